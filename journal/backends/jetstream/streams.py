"""The streams and consumers that Interlock needs: created if absent, and never trusted to be right."""

from typing import Any

from interlock.contracts.errors import InterlockError
from interlock.journal.backends.jetstream.api import STREAM_NOT_FOUND, Api, Refused
from interlock.journal.backends.jetstream.names import BLOBS, LEDGER, SECRETS, TABLES, TIMERS, journal_stream

_SHARDS = "interlock.shards"
_NAME_IN_USE = 10058
_CONSUMER_NOT_FOUND = 10014
# With any limit, a trimmed subject would accept "expect nothing" again, and an effect could repeat.
_PERMANENT = {
    "deny_delete": True,
    "deny_purge": True,
    "allow_direct": True,
    "allow_rollup_hdrs": False,
    "max_msgs_per_subject": -1,
}
# Every stream: a limit or an expiry would also drop timers, signing keys and published workflows.
_UNLIMITED = {"max_msgs": -1, "max_bytes": -1, "max_age": 0, "max_msg_size": -1}
_UNSET_ON_STREAMS = dict.fromkeys(("no_ack", "sealed", "persist_mode", "subject_transform", "mirror", "sources"), False)
_UNSET_ON_CONSUMERS = dict.fromkeys(
    ("deliver_subject", "headers_only", "inactive_threshold", "backoff", "max_batch", "max_expires", "mem_storage"),
    False,
)
_WRITE_ONCE = {"max_msgs_per_subject": 1, "discard": "new", "discard_new_per_subject": True}


async def prepare(api: Api, shards: int, replicas: int) -> int:
    """Returns the number of shards, which is fixed by whoever creates the first stream."""

    async def ensure(name: str, subject: str, wanted: dict[str, Any], **initial: Any) -> dict[str, Any]:
        wanted = {"name": name, "subjects": [subject], "storage": "file", "retention": "limits", **_UNLIMITED, **wanted}
        config = await _stream(api, wanted | initial | {"num_replicas": replicas})
        _require_same(f"stream {name}", wanted | _UNSET_ON_STREAMS, config)
        return config

    await _require_ledger_of_old_runs(api)
    ledger = await ensure(LEDGER, "interlock.ledger.>", _PERMANENT, metadata={_SHARDS: str(shards)})
    shards = int(ledger["metadata"].get(_SHARDS, 1))
    for shard in range(shards):
        await ensure(journal_stream(shard), f"interlock.journal.{shard}.>", _PERMANENT)
    await ensure(BLOBS, "interlock.blob.>", _PERMANENT | _WRITE_ONCE)
    await ensure(TABLES, "interlock.table.>", {"max_msgs_per_subject": 1, "allow_direct": True, "allow_msg_ttl": True})
    await ensure(SECRETS, "interlock.secret.>", _PERMANENT | {"deny_delete": False, "allow_direct": False})
    # Schedules need a stream of their own, because they switch `deny_purge` off.
    await ensure(TIMERS, "interlock.timer.>", {"retention": "workqueue", "allow_msg_schedules": True})
    return shards


async def _require_ledger_of_old_runs(api: Api) -> None:
    """An empty ledger beside a journal that has runs, as after a partial restore, would let every effect repeat."""
    journal = await _info(api, journal_stream(0))
    if journal and journal["state"]["messages"] and await _info(api, LEDGER) is None:
        message = f"the journal has runs, but the stream {LEDGER} is gone; restore all streams from one backup"
        raise InterlockError("damaged_journal", message)


async def _info(api: Api, stream: str) -> dict[str, Any] | None:
    try:
        return await api.call(f"STREAM.INFO.{stream}")
    except Refused as refusal:
        if refusal.number != STREAM_NOT_FOUND:
            raise
        return None


async def _stream(api: Api, config: dict[str, Any]) -> dict[str, Any]:
    for operation, tolerated in (("INFO", STREAM_NOT_FOUND), ("CREATE", _NAME_IN_USE), ("INFO", None)):
        try:
            answer = await api.call(f"STREAM.{operation}.{config['name']}", config if operation == "CREATE" else None)
            break
        except Refused as refusal:
            if refusal.number != tolerated:
                raise
    return dict(answer["config"])


async def consumer(api: Api, stream: str, name: str) -> dict[str, Any] | None:
    try:
        return await api.call(f"CONSUMER.INFO.{stream}.{name}")
    except Refused as refusal:
        if refusal.number != _CONSUMER_NOT_FOUND:
            raise
        return None


async def ensure_consumer(api: Api, stream: str, name: str, pattern: str, lease_s: float) -> None:
    fixed = {"durable_name": name, "filter_subject": pattern, "ack_policy": "explicit", "deliver_policy": "all"}
    tunable = {"ack_wait": int(lease_s * 1e9), "max_deliver": -1, "max_ack_pending": 20_000}
    if found := await consumer(api, stream, name):
        config = found["config"]
        # Changing the filter in place would skip the records that the old one passed over.
        _require_same(f"consumer {name} of {stream}", fixed | _UNSET_ON_CONSUMERS, config)
        if all(config.get(key) == value for key, value in tunable.items()):
            return
    await api.call(f"CONSUMER.CREATE.{stream}.{name}", {"stream_name": stream, "config": fixed | tunable})


def _require_same(what: str, wanted: dict[str, Any], found: dict[str, Any]) -> None:
    differences = [
        f"{key} is {found.get(key)!r} and must be {'unset' if value is False else repr(value)}"
        for key, value in wanted.items()
        if found.get(key, False) != value
    ]
    if differences:
        raise InterlockError("invalid_settings", f"the {what} has other settings: {'; '.join(differences)}")
