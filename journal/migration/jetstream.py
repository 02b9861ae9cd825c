"""The `Contents` of a journal on JetStream.

Streams cannot be read at one instant, so the order of a reading is what makes it consistent. What the consumers have
acknowledged is read first, then the tables and the timers, and only then is the log's end fixed. Whatever a handler
changes meanwhile therefore comes from a delivery that the copy still has pending, or leads to one.
"""

import asyncio
import base64
import re
from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

import msgspec
import nats

from interlock.contracts import envelopes
from interlock.contracts.errors import InterlockError, Unavailable
from interlock.journal import subjects
from interlock.journal.backends.jetstream import connection, names, tables
from interlock.journal.backends.jetstream.api import STREAM_NOT_FOUND, Api, Refused
from interlock.journal.migration import marks, numbering
from interlock.journal.migration.contents import PAGE_BYTES, PAGE_ITEMS, Entry, Named, Row, Timer, queue_named
from interlock.journal.migration.marks import Arrival
from interlock.journal.storage import Record

_NO_MESSAGE = 10037
_SMALL_PAGE = 100
_STILL_LEDGER_TRIES = 1000
_FOR_EVER = "9999-01-01T00:00:00Z"
_CLOSED = "interlock.closed-by-migrate"


class _Message(NamedTuple):
    record: Record
    headers: dict[str, str]
    stored_at: str


class _Progress(NamedTuple):
    """How far a consumer has come. Between the two sequences, the server does not say which messages are done."""

    acknowledged: int = 0
    delivered: int = 0


class _ScanningApi(Api):
    """An `Api` that also reads a whole stream, with its messages' headers."""

    async def next_message(self, stream: str, after: int) -> _Message | None:
        """Reads from the stream's leader."""
        try:
            found = (await self.call(f"STREAM.MSG.GET.{stream}", {"seq": after + 1, "next_by_subj": ">"}))["message"]
        except Refused as refusal:
            if refusal.number == _NO_MESSAGE:
                return None
            raise
        headers = dict(re.findall(r"^(\S+): ?(.*?)\r$", base64.b64decode(found.get("hdrs", "")).decode(), re.MULTILINE))
        record = Record(found["seq"], found["subject"], base64.b64decode(found.get("data", "")))
        return _Message(record, headers, found["time"])

    async def one_by_one(self, stream: str) -> AsyncIterator[list[_Message]]:
        """Yields the pages of a stream that allows no direct reads."""
        page: list[_Message] = []
        after = 0
        while message := await self.next_message(stream, after):
            page.append(message)
            after = message.record.sequence
            if len(page) == _SMALL_PAGE:
                yield page
                page = []
        yield page

    async def pages(self, stream: str, after: int = 0) -> AsyncIterator[list[_Message]]:
        """Yields a stream's pages, until its leader has no more. A replica that is behind only slows it down."""
        while True:
            page = await self.with_retry(partial(self._batch, stream, after))
            if not page and (message := await self.next_message(stream, after)):
                page = [message]
            if not page:
                return
            after = page[-1].record.sequence
            yield page

    async def _batch(self, stream: str, after: int) -> list[_Message]:
        # With any narrower subject, the server would visit every subject of the stream for each batch.
        request = {"seq": after + 1, "next_by_subj": ">", "batch": PAGE_ITEMS, "max_bytes": PAGE_BYTES}
        *messages, last = await self._exchange(f"{self.prefix}.DIRECT.GET.{stream}", msgspec.json.encode(request))
        page: list[_Message] = []
        for message in messages:
            headers = message.headers or {}
            if int(headers["Nats-Last-Sequence"]) != (page[-1].record.sequence if page else 0):
                raise Unavailable("part of a read from NATS was lost")
            record = Record(int(headers["Nats-Sequence"]), headers["Nats-Subject"], message.data)
            page.append(_Message(record, headers, headers["Nats-Time-Stamp"]))
        if (status := (last.headers or {}).get("Status")) not in ("204", "404"):
            raise Unavailable(f"NATS refused a read (status {status})")
        return page


class JetStreamContents:
    """Implements `Contents`. It creates no stream, and needs no stream to have its usual settings."""

    def __init__(self, api: _ScanningApi, ledger: dict[str, Any]) -> None:
        self.identity: str = ledger["created"]
        self._api = api
        shards = range(int(ledger["config"]["metadata"].get("interlock.shards", 1)))
        self._shards = {names.journal_stream(shard): f"interlock.journal.{shard}.>" for shard in shards}
        self._arrival: Arrival | None = None
        self._progress: dict[tuple[str, str], _Progress] = {}
        self._ends: dict[str, int] = {}

    @staticmethod
    async def open(url: str, login: dict[str, Any]) -> "JetStreamContents | None":
        """Returns None if the server has no journal. `login` holds nats-py's options for signing in."""
        client = await connection.connect(url, nats.connect, name="interlock migrate", **login)
        try:
            api = _ScanningApi(client)
            await api.start()
            ledger = await api.call(f"STREAM.INFO.{names.LEDGER}")
            api.clustered = bool(ledger.get("cluster", {}).get("name"))
            # The streams are created in a fixed order, and the process that did so may have been killed.
            await api.call(f"STREAM.INFO.{names.TIMERS}")
            return JetStreamContents(api, ledger)
        except BaseException as error:
            await client.close()
            if isinstance(error, Refused) and error.number == STREAM_NOT_FOUND:
                return None
            raise

    async def mark(self, name: str) -> bytes | None:
        record = await self._api.one(names.TABLES, last_by_subj=tables.subject(marks.TABLE, name))
        return record.data if record and record.data else None

    async def swap_mark(self, name: str, expected: bytes | None, value: bytes) -> bool:
        swap = partial(tables.put_if_unchanged, self._api, marks.TABLE, name, expected, value, None)
        # A write whose answer was lost gives False.
        return await self._api.with_retry(swap) or await self.mark(name) == (value or None)

    async def has_workers(self) -> bool:
        return bool(await tables.scan(self._api, "workers"))

    async def count_records(self) -> int:
        return sum([(await self._info(stream))["state"]["messages"] for stream in (names.LEDGER, *self._shards)])

    async def ledger_after(self, position: int) -> list[Record]:
        return [each.record for each in await anext(self._api.pages(names.LEDGER, position), [])]

    async def close_runs(self, reason: str) -> None:
        """Takes the streams' subjects away. Unlike sealing a stream, that can be undone."""
        await self._pause({"pause_until": _FOR_EVER})
        for stream in self._shards:
            await self._listen(stream, f"{_CLOSED}.{stream}")

    async def close_all(self, reason: str) -> None:
        await self.close_runs(reason)
        await self._listen(names.LEDGER, f"{_CLOSED}.{names.LEDGER}")
        await self._listen(names.TABLES, tables.subject(marks.TABLE))

    async def reopen(self) -> None:
        others = {names.TABLES: "interlock.table.>", names.LEDGER: "interlock.ledger.>"}
        for stream, subject in (others | self._shards).items():
            await self._listen(stream, subject)
        await self._pause(None)

    async def _listen(self, stream: str, subject: str) -> None:
        config = (await self._info(stream))["config"]
        if config["subjects"] != [subject]:
            await self._api.call(f"STREAM.UPDATE.{stream}", config | {"subjects": [subject]})

    async def _pause(self, request: dict[str, str] | None) -> None:
        for stream in (*self._shards, names.TIMERS):
            for consumer in await self._consumers(stream):
                if bool(consumer.get("paused")) != bool(request):
                    await self._api.call(f"CONSUMER.PAUSE.{stream}.{consumer['name']}", request)

    async def _info(self, stream: str) -> dict[str, Any]:
        return await self._api.call(f"STREAM.INFO.{stream}")

    async def _consumers(self, stream: str) -> list[dict[str, Any]]:
        """Describes the consumers that are queues, and not those of other programs."""
        listed: list[str] = []
        while True:
            page = await self._api.call(f"CONSUMER.NAMES.{stream}", {"offset": len(listed)})
            listed += page["consumers"] or ()
            if len(listed) >= page["total"]:
                return [await self._api.call(f"CONSUMER.INFO.{stream}.{name}") for name in listed if "~" in name]

    async def begin(self, arrival: Arrival | None) -> None:
        self._arrival, self._progress = arrival, {}
        for stream in self._shards:
            for consumer in await self._consumers(stream):
                delivered = consumer["delivered"]["stream_seq"]
                acknowledged = consumer["ack_floor"]["stream_seq"] if consumer["num_ack_pending"] else delivered
                self._progress[stream, consumer["name"]] = _Progress(acknowledged, delivered)

    async def rows(self) -> AsyncIterator[list[Row]]:
        async for page in self._api.pages(names.TABLES):
            yield [_row(message) for message in page]

    async def timers(self) -> AsyncIterator[list[Timer]]:
        """A timer that falls due becomes a later message of the stream, so reading to the end misses none."""
        async for page in self._api.one_by_one(names.TIMERS):
            yield list(filter(None, await asyncio.gather(*map(self._timer, page))))

    async def _timer(self, message: _Message) -> Timer | None:
        """Returns None for a message that could never be delivered."""
        try:
            stream, position = msgspec.json.decode(message.record.data, type=tuple[str, int])
            at = _seconds(message.headers.get("Nats-Schedule", message.stored_at).removeprefix("@at "))
        except ValueError:
            return None
        queue = queue_named(message.headers.get("Nats-Schedule-Target", message.record.subject))
        stored = await self._api.one(stream, seq=position) if stream in self._shards else None
        return Timer(queue, numbering.as_seen(self._arrival, stored), at) if queue and stored else None

    async def _last_positions(self) -> dict[str, int]:
        """Returns each stream's end, at a moment when the ledger, which alone links runs, stood still."""

        async def end_of(stream: str) -> int:
            return int((await self._info(stream))["state"]["last_seq"])

        ledger = await end_of(names.LEDGER)
        for _ in range(_STILL_LEDGER_TRIES):
            ends = dict(zip(self._shards, await asyncio.gather(*map(end_of, self._shards)), strict=True))
            before, ledger = ledger, await end_of(names.LEDGER)
            if ledger == before:
                return {names.LEDGER: ledger, **ends}
        raise Unavailable("the ledger never stood still for long enough to copy it; try again under less load")

    async def records(self) -> AsyncIterator[list[Entry]]:
        self._ends = await self._last_positions()
        for stream, end in self._ends.items():
            async for page in self._api.pages(stream):
                stored = [each.record for each in page if each.record.sequence <= end]
                yield [Entry(self._seen(each), await self._is_pending(stream, each)) for each in stored]
                if page[-1].record.sequence >= end:
                    break

    def _seen(self, stored: Record) -> Record:
        return numbering.as_seen(self._arrival, stored)

    async def _is_pending(self, stream: str, stored: Record) -> bool:
        if stream == names.LEDGER or (queue := queue_named(stored.subject)) is None:
            return False
        acknowledged, delivered = self._progress.get((stream, subjects.escape(queue.token)), _Progress())
        if stored.sequence <= acknowledged:
            return False
        # Only execute would call out again for a record that it has handled. Its answer shows that it has.
        return stored.sequence > delivered or queue.stage != "execute" or not await self._is_answered(stream, stored)

    async def _is_answered(self, stream: str, stored: Record) -> bool:
        answers, cause = f"{stored.subject.rsplit('.', 3)[0]}.execute.*.*", self._seen(stored).hash
        for later in await self._api.many(stream, answers, stored.sequence):
            if later.sequence <= self._ends[stream] and queue_named((answer := self._seen(later)).subject):
                with suppress(InterlockError):
                    if cause in envelopes.decode(answer.data).causes:
                        return True
        return False

    async def blobs(self) -> AsyncIterator[list[Named]]:
        """A blob's chunk 0 is written last, and begins with the number of chunks."""
        async for page in self._api.pages(names.BLOBS):
            found, size = [], 0
            for first in (each.record for each in page if each.record.subject.endswith(".0")):
                prefix, (count, _, data) = first.subject.removesuffix(".0"), first.data.partition(b"\n")
                numbers = range(1, int(count) if count.isdigit() else 0)
                rest = [await self._api.one(names.BLOBS, last_by_subj=f"{prefix}.{number}") for number in numbers]
                data = b"".join([data, *(chunk.data for chunk in rest if chunk)])
                found.append(Named(f"sha256:{prefix.rpartition('.')[2]}", data))
                if (size := size + len(data)) >= PAGE_BYTES:
                    yield found
                    found, size = [], 0
            yield found

    async def secrets(self) -> AsyncIterator[list[Named]]:
        """A secret's last message counts, and an empty one means that the secret has been destroyed."""
        async for page in self._api.one_by_one(names.SECRETS):
            held = dict.fromkeys(each.record.subject for each in page)
            last = await asyncio.gather(*(self._api.one(names.SECRETS, last_by_subj=subject) for subject in held))
            yield [
                Named(each.subject.removeprefix("interlock.secret."), each.data) for each in last if each and each.data
            ]

    async def has_grown(self) -> bool:
        return await self._last_positions() != self._ends

    async def close(self) -> None:
        with suppress(*connection.NATS_FAULTS):
            await self._api.client.close()


def _seconds(instant: str) -> float:
    return datetime.fromisoformat(instant).timestamp()


def _row(message: _Message) -> Row:
    table, _, key = message.record.subject.removeprefix("interlock.table.").rpartition(".")
    ttl = message.headers.get("Nats-TTL", "").removesuffix("s")
    return Row(table, key, message.record.data, _seconds(message.stored_at) + int(ttl) if ttl.isdigit() else None)
