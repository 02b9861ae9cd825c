"""Creates the JetStream streams and consumers that Interlock needs, and checks the settings of existing ones."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from interlock.contracts.errors import InterlockError
from interlock.journal.backends.jetstream import limits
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
# No stream may have a limit or an expiry, which would also drop timers, signing keys and published workflows. The one
# exception is a size, on a stream that refuses new messages when it is full, or that `TimerRoom` guards.
_UNLIMITED = {"max_msgs": -1, "max_bytes": -1, "max_age": 0, "max_msg_size": -1}
_UNSET_ON_STREAMS = dict.fromkeys(("no_ack", "sealed", "persist_mode", "subject_transform", "mirror", "sources"), False)
_UNSET_ON_CONSUMERS = dict.fromkeys(
    ("deliver_subject", "headers_only", "inactive_threshold", "backoff", "max_expires", "mem_storage"),
    False,
)
MAX_ACK_PENDING = 20_000
_WRITE_ONCE = {"max_msgs_per_subject": 1, "discard": "new", "discard_new_per_subject": True}


async def prepare(api: Api, shards: int, replicas: int, max_bytes: int | None = None) -> tuple[int, frozenset[str]]:
    """Creates or checks every stream. Returns the number of shards, and the streams that allow atomic batches.

    The first process to create the streams sets that number, and later processes' `shards` is ignored. New streams
    divide `max_bytes` between them. Without it, they have a size only if the account requires one.
    """
    batched = set()

    async def ensure(name: str, subject: str, wanted: dict[str, Any], **initial: Any) -> dict[str, Any]:
        wanted = {"name": name, "subjects": [subject], "storage": "file", "retention": "limits", **_UNLIMITED, **wanted}
        if (found := await _info(api, name)) is None:
            found = await _create(api, wanted | initial | {"num_replicas": replicas}, shards, max_bytes)
        config = dict(found["config"])
        if name == TIMERS:
            api.timers_have_size = config["max_bytes"] > 0
        if config["discard"] == "new" or name == TIMERS:
            del wanted["max_bytes"]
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


async def _create(api: Api, config: dict[str, Any], shards: int, max_bytes: int | None) -> dict[str, Any]:
    """Creates a stream, and returns its description. Another process may create it at the same moment."""
    name, replicas, account = config["name"], config["num_replicas"], await api.call("INFO")
    if max_bytes or limits.tier(account, replicas).get("limits", {}).get("max_bytes_required"):
        size = limits.stream_bytes(name, shards, replicas, max_bytes, account)
        config = config | {"max_bytes": size, "discard": "old" if name == TIMERS else "new"}
    with _naming_limits(f"the stream {name}"):
        created = await _try_call(api, f"STREAM.CREATE.{name}", _NAME_IN_USE, config)
    return created or await api.call(f"STREAM.INFO.{name}")


@contextmanager
def _naming_limits(what: str) -> Iterator[None]:
    """Turns a refusal to create something into `invalid_settings` if a limit caused it, so that nobody waits for it."""
    try:
        yield
    except Refused as refusal:
        if advice := limits.advice_on_creating(refusal.number):
            message = f"NATS refused to create {what} ({refusal.description}); {advice}"
            raise InterlockError("invalid_settings", message) from None
        raise


async def consumer(api: Api, stream: str, name: str) -> dict[str, Any] | None:
    """Returns the server's description of a consumer, or None if there is no such consumer."""
    return await _try_call(api, f"CONSUMER.INFO.{stream}.{name}", _CONSUMER_NOT_FOUND)


def _consumer_settings(name: str, pattern: str, lease_s: float) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the settings of a consumer that cannot be corrected, and those that can."""
    fixed = {"durable_name": name, "filter_subject": pattern, "ack_policy": "explicit", "deliver_policy": "all"}
    return fixed, {"ack_wait": int(lease_s * 1e9), "max_deliver": -1}


async def checked_consumer(api: Api, stream: str, name: str, pattern: str, lease_s: float) -> int | None:
    """Returns a consumer's `max_ack_pending`, or None if the consumer must be created or corrected.

    Raises if it has a setting that cannot be corrected.
    """
    if (found := await consumer(api, stream, name)) is None:
        return None
    (fixed, tunable), config = _consumer_settings(name, pattern, lease_s), found["config"]
    # A wrong filter is not corrected: the consumer would never get the records that it has already skipped.
    _require_same(f"consumer {name} of {stream}", fixed | _UNSET_ON_CONSUMERS, config)
    return int(config["max_ack_pending"]) if tunable.items() <= config.items() else None


async def ensure_consumer(api: Api, stream: str, name: str, pattern: str, lease_s: float) -> None:
    """Creates a consumer, or corrects its lease and limits. Raises if any other setting differs.

    Its `max_ack_pending` is as high as the server, the account and the stream allow, up to `MAX_ACK_PENDING`.
    """
    fixed, tunable = _consumer_settings(name, pattern, lease_s)
    found, wanted = await checked_consumer(api, stream, name, pattern, lease_s), MAX_ACK_PENDING
    with _naming_limits(f"the consumer {name} of {stream}"):
        while found != wanted:
            config = fixed | tunable | {"max_ack_pending": wanted}
            try:
                await api.call(f"CONSUMER.CREATE.{stream}.{name}", {"stream_name": stream, "config": config})
                return
            except Refused as refusal:
                allowed = limits.stated_in(refusal.description)
                if refusal.number != limits.ACK_PENDING_EXCEEDED or not allowed or allowed >= wanted:
                    raise
                wanted = allowed


def _require_same(what: str, wanted: dict[str, Any], found: dict[str, Any]) -> None:
    differences = [
        f"{key} is {found.get(key)!r} and must be {'unset' if value is False else repr(value)}"
        for key, value in wanted.items()
        if found.get(key, False) != value
    ]
    if differences:
        raise InterlockError("invalid_settings", f"the {what} has other settings: {'; '.join(differences)}")
