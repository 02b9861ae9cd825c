"""The key-value operations that take several JetStream requests: a conditional put, a scan and a page."""

import asyncio
import math
from weakref import WeakKeyDictionary, proxy

from interlock.contracts.errors import Unavailable
from interlock.journal.backends.jetstream.api import IN_FLIGHT_TRIES, RIVAL_IN_FLIGHT, WRONG_LAST_SEQUENCE, Api, Refused
from interlock.journal.backends.jetstream.names import TABLES
from interlock.journal.backends.jetstream.paging import Pager
from interlock.journal.lru import LruCache
from interlock.journal.storage import Record

_STALE_READ_TRIES = 50
_MAX_PAGERS = 256
# Each connection's pagers by table, with the number of times that the client had reconnected when each was made.
_PAGERS: WeakKeyDictionary[Api, LruCache[str, tuple[int, Pager]]] = WeakKeyDictionary()


def subject(table: str, key: str = "*") -> str:
    return f"interlock.table.{table}.{key}"


def expiry(ttl_s: float | None) -> dict[str, str]:
    """Returns the headers that make the server remove a message after this long, if a time is given."""
    return {"Nats-TTL": f"{math.ceil(ttl_s)}s"} if ttl_s else {}


def _key(record: Record) -> str:
    return record.subject.rpartition(".")[2]


async def put_if_absent(api: Api, table: str, key: str, value: bytes) -> bytes:
    """Stores the value unless the key has one, and returns what the key then holds."""
    return await _exchange(api, table, key, b"", value) or value


async def put_if_unchanged(
    api: Api, table: str, key: str, expected: bytes | None, value: bytes, ttl_s: float | None
) -> bool:
    """Stores the value if the key holds `expected`, and returns whether it did."""
    return await _exchange(api, table, key, expected or b"", value, ttl_s) == (expected or b"")


async def _exchange(api: Api, table: str, key: str, expected: bytes, value: bytes, ttl_s: float | None = None) -> bytes:
    """Stores the value if the key holds `expected`, and returns what the key held. Empty bytes mean no value.

    The write is a compare-and-set on the key's subject, so a write that timed out and arrives late cannot replace
    another writer's value.
    """
    for attempt in range(IN_FLIGHT_TRIES):
        last = await api.one(TABLES, last_by_subj=subject(table, key))
        if (held := last.data if last else b"") != expected:
            return held
        # A deleted key keeps an empty record for a while, so the expected sequence is not always 0.
        headers = {"Nats-Expected-Last-Subject-Sequence": str(last.sequence if last else 0)}
        try:
            await api.publish(subject(table, key), value, headers | expiry(ttl_s))
            return held
        except Refused as refusal:
            if refusal.number not in (WRONG_LAST_SEQUENCE, RIVAL_IN_FLIGHT):
                raise
        await asyncio.sleep(min(0.002 * 2**attempt, 0.5))
    raise Unavailable("another write to this key is still being replicated")


async def scan(api: Api, table: str) -> dict[str, bytes]:
    """Returns a whole table, reading again until the replica has caught up with the leader's last write.

    A stale read could otherwise miss a capability or a signing key.
    """
    for attempt in range(_STALE_READ_TRIES):
        if (newest := await api.one(TABLES, last_by_subj=subject(table))) is None:
            return {}
        records = await api.many(TABLES, subject(table), 0)
        if records and records[-1].sequence >= newest.sequence:
            latest = {_key(record): record.data for record in records}
            return {key: value for key, value in latest.items() if value}
        await asyncio.sleep(0.002 * attempt)
    raise Unavailable("the journal's replica is behind")


async def page(api: Api, table: str, limit: int, before: str | None) -> list[tuple[str, bytes]]:
    """Returns a table's newest entries, newest first. If `before` names a key, they are older than that key's entry."""
    pager = _pager(api, table)
    if not before:
        end = await pager.end()
    elif (anchor := await api.one(TABLES, last_by_subj=subject(table, before))) and anchor.data:
        end = anchor.sequence
    else:
        return []
    return [(_key(record), record.data) for record in await pager.rows_before(end, limit)]


def _pager(api: Api, table: str) -> Pager:
    """Returns the table's pager, or a new one if the client has reconnected.

    A server that was restored from a backup, or lost its last writes, uses sequences again that a pager knows as gaps.
    """
    reconnects, pagers = api.client.stats["reconnects"], _PAGERS.setdefault(api, LruCache(_MAX_PAGERS))
    if (known := pagers.get(table)) is None or known[0] != reconnects:
        known = pagers.put(table, (reconnects, Pager(proxy(api), subject(table))))
    return known[1]
