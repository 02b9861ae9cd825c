"""Creates the JetStream streams and consumers that Interlock needs, and checks the settings of existing ones."""

from typing import Any

from interlock.contracts.errors import InterlockError
from interlock.journal.backends.jetstream.api import STREAM_NOT_FOUND, Api, Refused
from interlock.journal.backends.jetstream.names import BLOBS, LEDGER, SECRETS, TABLES, TIMERS, journal_stream

_SHARDS = "interlock.shards"
_NAME_IN_USE = 10058
_CONSUMER_NOT_FOUND = 10014
# If a subject lost its records, a write that expects it to be empty would succeed again, and an effect could repeat.
_PERMANENT = {
    "deny_delete": True,
    "deny_purge": True,
    "allow_direct": True,
    "allow_rollup_hdrs": False,
    "max_msgs_per_subject": -1,
}
# No stream may have a limit or an expiry, which would also drop timers, signing keys and published workflows.
_UNLIMITED = {"max_msgs": -1, "max_bytes": -1, "max_age": 0, "max_msg_size": -1}
_UNSET_ON_STREAMS = dict.fromkeys(("no_ack", "sealed", "persist_mode", "subject_transform", "mirror", "sources"), False)
_UNSET_ON_CONSUMERS = dict.fromkeys(
    ("deliver_subject", "headers_only", "inactive_threshold", "backoff", "max_batch", "max_expires", "mem_storage"),
    False,
)
_WRITE_ONCE = {"max_msgs_per_subject": 1, "discard": "new", "discard_new_per_subject": True}


async def prepare(api: Api, shards: int, replicas: int) -> tuple[int, frozenset[str]]:
    """Creates or checks every stream. Returns the number of shards, and the streams that allow atomic batches.

    The first process to create the streams sets that number, and later processes' `shards` is ignored.
    """
    batched = set()

    async def ensure(name: str, subject: str, wanted: dict[str, Any], **initial: Any) -> dict[str, Any]:
        wanted = {"name": name, "subjects": [subject], "storage": "file", "retention": "limits", **_UNLIMITED, **wanted}
        config = await _get_or_create(api, name, wanted | initial | {"num_replicas": replicas})
        _require_same(f"stream {name}", wanted | _UNSET_ON_STREAMS, config)
        if config.get("allow_atomic"):
            batched.add(name)
        return config

    await _require_ledger_if_runs_exist(api)
    ledger = await ensure(LEDGER, "interlock.ledger.>", _PERMANENT, metadata={_SHARDS: str(shards)}, allow_atomic=True)
    shards = int(ledger["metadata"].get(_SHARDS, 1))
    for shard in range(shards):
        await ensure(journal_stream(shard), f"interlock.journal.{shard}.>", _PERMANENT, allow_atomic=True)
    await ensure(BLOBS, "interlock.blob.>", _PERMANENT | _WRITE_ONCE)
    await ensure(
        TABLES,
        "interlock.table.>",
        {"max_msgs_per_subject": 1, "allow_direct": True, "allow_msg_ttl": True},
        allow_atomic=True,
    )
    await ensure(SECRETS, "interlock.secret.>", _PERMANENT | {"deny_delete": False, "allow_direct": False})
    # Timers need their own stream, because allowing message schedules on a stream switches `deny_purge` off.
    await ensure(TIMERS, "interlock.timer.>", {"retention": "workqueue", "allow_msg_schedules": True})
    return shards, frozenset(batched)


async def _require_ledger_if_runs_exist(api: Api) -> None:
    """Raises if the journal has runs but the ledger's stream is gone, as after a partial restore.

    Creating an empty ledger then would let every effect repeat.
    """
    journal = await _info(api, journal_stream(0))
    if journal and journal["state"]["messages"] and await _info(api, LEDGER) is None:
        message = f"the journal has runs, but the stream {LEDGER} is gone; restore all streams from one backup"
        raise InterlockError("damaged_journal", message)


async def _try_call(
    api: Api, operation: str, tolerated: int, body: dict[str, Any] | None = None
) -> dict[str, Any] | None:
    """Calls the JetStream API. Returns None if the server refuses with the error number `tolerated`."""
    try:
        return await api.call(operation, body)
    except Refused as refusal:
        if refusal.number != tolerated:
            raise
        return None


async def _info(api: Api, stream: str) -> dict[str, Any] | None:
    return await _try_call(api, f"STREAM.INFO.{stream}", STREAM_NOT_FOUND)


async def _get_or_create(api: Api, name: str, config: dict[str, Any]) -> dict[str, Any]:
    """Returns a stream's actual configuration. Another process may create the stream at the same moment."""
    found = await _info(api, name) or await _try_call(api, f"STREAM.CREATE.{name}", _NAME_IN_USE, config)
    return dict((found or await api.call(f"STREAM.INFO.{name}"))["config"])


async def consumer(api: Api, stream: str, name: str) -> dict[str, Any] | None:
    """Returns the server's description of a consumer, or None if there is no such consumer."""
    return await _try_call(api, f"CONSUMER.INFO.{stream}.{name}", _CONSUMER_NOT_FOUND)


async def ensure_consumer(api: Api, stream: str, name: str, pattern: str, lease_s: float) -> None:
    """Creates a consumer, or corrects its lease and limits. Raises if any other setting differs."""
    fixed = {"durable_name": name, "filter_subject": pattern, "ack_policy": "explicit", "deliver_policy": "all"}
    tunable = {"ack_wait": int(lease_s * 1e9), "max_deliver": -1, "max_ack_pending": 20_000}
    if found := await consumer(api, stream, name):
        config = found["config"]
        # A wrong filter is not corrected: the consumer would never get the records that it has already skipped.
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
