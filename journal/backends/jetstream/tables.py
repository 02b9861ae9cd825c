"""The key-value operations that take several JetStream requests: a conditional put, a scan and a page."""

import asyncio

from interlock.contracts.errors import Unavailable
from interlock.journal.backends.jetstream.api import IN_FLIGHT_TRIES, RIVAL_IN_FLIGHT, WRONG_LAST_SEQUENCE, Api, Refused
from interlock.journal.backends.jetstream.names import TABLES
from interlock.journal.storage import Record

_STALE_READ_TRIES = 50


def subject(table: str, key: str = "*") -> str:
    return f"interlock.table.{table}.{key}"


def _key(record: Record) -> str:
    return record.subject.rpartition(".")[2]


async def put_if_absent(api: Api, table: str, key: str, value: bytes) -> bytes:
    """Stores the value unless the key has one, and returns what the key then holds.

    The write is a compare-and-set on the key's subject, so a write that timed out and arrives late cannot replace
    another writer's value.
    """
    for attempt in range(IN_FLIGHT_TRIES):
        last = await api.one(TABLES, last_by_subj=subject(table, key))
        if last and last.data:
            return last.data
        # A deleted key keeps an empty record for a while, so the expected sequence is not always 0.
        expected = {"Nats-Expected-Last-Subject-Sequence": str(last.sequence if last else 0)}
        try:
            await api.publish(subject(table, key), value, expected)
            return value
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
    """Returns a table's newest entries, newest first. If `before` names a key, they are older than that key's entry.

    A stream can only be read forwards, so this reads windows of sequences, each earlier than the last. The window
    doubles after a complete read, and shrinks when it holds more records than one read returns.
    """
    anchor = await api.one(TABLES, last_by_subj=subject(table, before or "*"))
    if anchor is None or (before and not anchor.data):
        return []
    found = {_key(anchor): anchor.data} if anchor.data and not before else {}
    end, width, stale = anchor.sequence, 4 * limit, 0
    while len(found) < limit and end > 1:
        start = max(1, end - width)
        records, more = await api.some(TABLES, subject(table), start - 1, 2 * limit + 16)
        if records and records[-1].sequence >= end - 1:
            for record in reversed(records):
                if record.sequence < end and record.data:
                    found.setdefault(_key(record), record.data)
            end, width = start, 2 * width
        elif more and records:
            width = max(1, (end - records[-1].sequence) // 2)
        elif (stale := stale + 1) < _STALE_READ_TRIES:
            # The read ended early. Either this replica is behind, or the record that the page starts from has expired.
            if await api.one(TABLES, seq=anchor.sequence) is None:
                return await page(api, table, limit, before)
            await asyncio.sleep(0.002 * stale)
        else:
            raise Unavailable("the journal's replica is behind")
    return list(found.items())[: max(0, limit)]
