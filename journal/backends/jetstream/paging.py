"""Reads a table newest first, from a stream that all tables share and that can only be read forwards.

Two requests take the server longer as a table grows, because it visits every subject that matches their wildcard: a
batched get, which counts the messages that are pending, and `last_by_subj`. A request for the next message after a
sequence does not. So a page is read with many of those, in spans of sequences that are walked at the same time.

A sequence that holds no row of a table never will, since every write gets a new sequence. The pager remembers such
gaps, and so crosses other tables' records and the tombstones of deleted rows only once. It remembers no rows: each row
of a page is read from the stream's leader.
"""

import asyncio
from collections.abc import Sequence

from interlock.journal.backends.jetstream.api import Api
from interlock.journal.backends.jetstream.names import TABLES
from interlock.journal.backends.jetstream.spans import SpanSet
from interlock.journal.storage import Record

_MAX_GAPS = 4096
_MAX_WALKS = 100
# A span is sized to hold about `_RECORDS_PER_SPAN` records. The walk of a more crowded one stops at `_MAX_STEPS`.
_RECORDS_PER_SPAN, _MAX_STEPS = 3, 8
# If a table has a record this close to the stream's end, its last record is found without `last_by_subj`.
_NEAR_END = 32
_TOMBSTONES_BEFORE_BATCHING = 32


class Pager:
    """Reads pages of the table whose subjects match `pattern`. Several pages may be read at once."""

    def __init__(self, api: Api, pattern: str) -> None:
        self._api = api
        self._pattern = pattern
        self._gaps = SpanSet(_MAX_GAPS)
        # The sequences from just after the table's last record to the stream's end, when they were last looked at.
        self._tail: range | None = None

    async def end(self) -> int:
        """Returns the sequence after the table's last record, which may be a tombstone or may have expired."""
        # The server finds the last message of a whole stream without a search, and finds none if that has expired.
        last = await self._api.one(TABLES, last_by_subj=">")
        stream_end, tail = last.sequence + 1 if last else 0, self._tail
        if tail is not None and await self._next(tail.stop) is None:
            end, stream_end = tail.start, max(stream_end, tail.stop)
        elif last and (recent := await self._next(max(1, stream_end - _NEAR_END))):
            end = await self._bisect_end(recent.sequence + 1, stream_end)
        else:
            newest = await self._api.one(TABLES, last_by_subj=self._pattern)
            end = newest.sequence + 1 if newest else 1
        self._tail = range(end, max(end, stream_end))
        return end

    async def _bisect_end(self, low: int, high: int) -> int:
        """Returns the sequence after the table's last record, given that it lies between `low` and `high`."""
        while low < high:
            middle = (low + high) // 2
            if record := await self._next(middle):
                low = record.sequence + 1
            else:
                high = middle
        return low

    async def rows_before(self, end: int, limit: int) -> list[Record]:
        """Returns up to `limit` of the rows whose sequences are below `end`, newest first."""
        rows: dict[str, Record] = {}
        width, searches, tombstones = _RECORDS_PER_SPAN, limit, 0
        while len(rows) < limit and (spans := self._plan(end, width, searches, limit - len(rows))):
            searched = found = 0
            for span, records in zip(spans, await asyncio.gather(*map(self._walk, spans)), strict=True):
                if len(records) == _MAX_STEPS and (unread := span.stop - records[-1].sequence - 1):
                    width, searches = (unread + 1) // 2, 1
                    break
                for record in reversed(records):
                    if record.data:
                        rows.setdefault(record.subject, record)
                    else:
                        tombstones += 1
                end, searched, found = span.start, searched + len(span), found + len(records)
            else:
                # A walk that finds nothing makes the server scan on to the next record, so few cross an empty stretch.
                width, searches = _RECORDS_PER_SPAN * searched // max(1, found), max(1, found)
                if tombstones >= _TOMBSTONES_BEFORE_BATCHING and found:
                    await self._skim(end, searched / found, limit - len(rows))
                    tombstones = 0
        return list(rows.values())[:limit]

    def _plan(self, end: int, width: int, searches: int, wanted: int) -> list[range]:
        """Returns the next spans to walk: enough for `wanted` rows, with at most `searches` of the full width."""
        spans = []
        for span in self._gaps.missing_before(end, width):
            spans.append(span)
            wanted -= min(len(span), _RECORDS_PER_SPAN)
            searches -= len(span) == width
            if wanted <= 0 or searches == 0 or len(spans) == _MAX_WALKS:
                break
        return spans

    async def _walk(self, span: range) -> list[Record]:
        """Returns the table's first records in the span, up to `_MAX_STEPS` of them."""
        records: list[Record] = []
        start = span.start
        while start < span.stop and len(records) < _MAX_STEPS:
            record = await self._next(start)
            if record is None or record.sequence >= span.stop:
                break
            records.append(record)
            start = record.sequence + 1
        return records

    async def _skim(self, end: int, spacing: float, wanted: int) -> None:
        """Notes the gaps below `end`, until it has passed `wanted` rows or most records are no longer tombstones.

        A batch is the quicker way through many records. A replica that is behind may answer it with rows that have
        since changed, so its rows are not kept. `spacing` is the expected distance from one record to the next.
        """
        count = 2 * _TOMBSTONES_BEFORE_BATCHING
        while wanted > 0 and (span := next(self._gaps.missing_before(end, int(count * spacing)), None)):
            start, rows, tombstones = span.start, 0, 0
            while start < span.stop:
                expected = int((span.stop - start) / spacing)
                records, _ = await self._api.some(TABLES, self._pattern, start - 1, expected + _MAX_STEPS)
                if not records:
                    return
                self._note_gaps(start, records)
                start = records[-1].sequence + 1
                rows += sum(bool(record.data) for record in records if record.sequence < span.stop)
                tombstones += sum(not record.data for record in records if record.sequence < span.stop)
            if rows >= tombstones:
                return
            end, wanted = span.start, wanted - rows
            count, spacing = 2 * (rows + tombstones), len(span) / (rows + tombstones)

    async def _next(self, start: int) -> Record | None:
        """Returns the table's first record at the sequence `start` or after it."""
        record = await self._api.one(TABLES, seq=start, next_by_subj=self._pattern)
        if record:
            self._note_gaps(start, [record])
        return record

    def _note_gaps(self, start: int, records: Sequence[Record]) -> None:
        """Notes the gaps in a read from `start`. A server that returns a record has stored all that came before it."""
        for record in records:
            self._gaps.add(start, record.sequence if record.data else record.sequence + 1)
            start = record.sequence + 1
