"""The limits that a server or an account puts on JetStream: their names, and the streams' sizes. It does no I/O."""

import re
from typing import Any

from interlock.journal.backends.jetstream import names

# A record or a blob's chunk takes up to half of this.
SMALLEST_MAX_PAYLOAD = 512 * 1024
ACK_PENDING_EXCEEDED = 10121
_ACCOUNT_FULL, _SERVER_FULL, _STORE_FAILED = 10002, 10023, 10077
_NO_ROOM = (
    "the account's max_file or the server's max_file_store has no room for it; raise that, or lower `nats.max_bytes`"
)
_ON_CREATING = {
    10026: "raise the account's max_consumers: a stream needs 6, and one for each capability",
    10027: "raise the account's max_streams: Interlock needs 5, and one for each shard",
    10047: _NO_ROOM,
    _ACCOUNT_FULL: _NO_ROOM,
    _SERVER_FULL: "the server has reached its max_file_store or max_ha_assets",
    10074: "this server is not in a cluster; set `replicas: 1`",
    10120: "the account has no JetStream tier for this number of `replicas`",
    10122: "raise the account's disk_max_stream_bytes, or lower `nats.max_bytes`",
}
_DEFAULT_BYTES = 2**30
# Each stream's part of the space, in hundredths. The journal's shards divide the rest.
_SHARES = {names.LEDGER: 15, names.BLOBS: 20, names.TABLES: 10, names.TIMERS: 10, names.SECRETS: 2}


def advice_on_creating(number: int | None) -> str | None:
    """Returns what to do about the server's refusal to create a stream or a consumer, if a known limit caused it."""
    return _ON_CREATING.get(number or 0)


def full_store(error: dict[str, Any]) -> str | None:
    """Returns which limit has been reached, if the server refused a write for lack of room."""
    number, description = error.get("err_code"), error.get("description", "")
    if number == _STORE_FAILED and "maximum bytes" in description:
        return "a stream has reached its max_bytes"
    if number == _STORE_FAILED and "no space left" in description:
        return "the server's disk has no room"
    if number == _ACCOUNT_FULL:
        return "the account has reached its max_file"
    return "the server has reached its max_file_store" if number == _SERVER_FULL else None


def stated_in(description: str) -> int | None:
    """Returns the limit with which a refusal's text ends. A client cannot learn a server's own limits any other way."""
    found = re.search(r" of (\d+)$", description)
    return int(found[1]) if found else None


def tier(account: dict[str, Any], replicas: int) -> dict[str, Any]:
    """Returns the part of an account's information that applies to streams with this many replicas."""
    return dict(account.get("tiers", {}).get(f"R{replicas}", account))


def stream_bytes(stream: str, shards: int, replicas: int, total: int | None, account: dict[str, Any]) -> int:
    """Returns a stream's `max_bytes`.

    Without a `total`, the streams together get half of the account's storage, or 1 GiB if that has no limit.
    """
    limits = tier(account, replicas).get("limits", {})
    if total is None:
        # An account without tiers is charged for each replica.
        copies = 1 if account.get("tiers") else replicas
        total = limits["max_storage"] // (2 * copies) if limits.get("max_storage", -1) > 0 else _DEFAULT_BYTES
    size = int(total * _SHARES.get(stream, (100 - sum(_SHARES.values())) / shards) / 100)
    largest = limits.get("storage_max_stream_bytes", -1)
    return min(size, largest) if largest > 0 else size
