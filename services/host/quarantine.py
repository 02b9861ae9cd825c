"""Finds the command whose tool kills its worker, without blaming the commands that ran beside it.

A command that is delivered again may have killed a worker, so its try is noted in a table, and the note is deleted
afterwards. A note that is still there counts a death. The more deaths a command has met, the less company it gets:

    no note     it runs like any other
    one death   it takes turns with the other such commands, while new ones go on
    two deaths  it runs alone
    three       it is set aside

A first delivery costs nothing. A try is paused while its command waits for a throttle, since it can kill nothing there.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from functools import partial

import msgspec

from interlock.contracts.errors import InterlockError, Unavailable
from interlock.journal import subjects
from interlock.journal.storage import Record
from interlock.journal.store import Journal
from interlock.journal.subjects import Queue
from interlock.services.adapters import reads
from interlock.services.adapters.worker import CURRENT_TRY, wait_unless_stopped

_TAKES_TURNS, _RUNS_ALONE, _SET_ASIDE = 1, 2, 3
_NOTE_TTL_S = 7 * 86_400.0
# These bound how long one slow call can hold up the others.
_LONGEST_TURN_S, _LONGEST_DRAIN_S = 60.0, 10.0
_DRAIN_POLL_S = 0.05


class KillsWorkers(InterlockError):
    """A command has had its last try. The caller sets it aside, and then has the quarantine `forget` it."""


class _Try:
    """One try of a command. While it is under way, its note counts one more death than the command has met."""

    def __init__(
        self,
        journal: Journal,
        table: str,
        key: str,
        deaths: int,
        writer: str,
        company: Callable[[], AbstractAsyncContextManager[None]],
    ) -> None:
        self._tables, self._table, self._key = journal.tables, table, key
        self._deaths, self._writer, self._company = deaths, writer, company
        self._stack, self._is_paused = AsyncExitStack(), True

    async def resume(self) -> None:
        if self._is_paused:
            await self._stack.enter_async_context(self._company())
            self._is_paused = False
            await self._note(self._deaths + 1, self._writer)

    async def pause(self) -> None:
        if not self._is_paused:
            self._is_paused = True
            await self.leave_company()
            with suppress(Unavailable):
                await self._note(self._deaths, "")

    async def end(self) -> None:
        """A command that left a throttle's line without a call keeps the deaths that it has met."""
        if not (self._is_paused and self._deaths):
            with suppress(Unavailable):
                await self._tables.delete(self._table, self._key)

    async def leave_company(self) -> None:
        await self._stack.aclose()

    async def _note(self, deaths: int, writer: str) -> None:
        await self._tables.put(self._table, self._key, msgspec.json.encode((deaths, writer)), _NOTE_TTL_S)


class Quarantine:
    """One worker's care for the commands that it is delivered a second time."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._name = secrets.token_hex(8)
        self._turn: asyncio.Future[None] | None = None
        """Resolves when the turn in progress ends."""
        self._is_alone = False

    def is_closed(self) -> bool:
        """Whether a command is running alone, so that no other call may start."""
        return self._is_alone and self._turn is not None and not self._turn.done()

    async def opened(self) -> None:
        while self._turn and self.is_closed():
            await wait_unless_stopped(self._turn)

    @asynccontextmanager
    async def trying(self, queue: Queue, record: Record) -> AsyncIterator[None]:
        """Notes a try of a command, for as long as the block runs. Raises `KillsWorkers` if it has had its last."""
        table, key = _note_of(queue, record)
        deaths = await self._deaths(table, key)
        if deaths >= _SET_ASIDE:
            raise KillsWorkers(
                "set_aside", f"each worker that called {queue.pool} died; correct it, and resume the run"
            )
        attempt = _Try(self._journal, table, key, deaths, self._name, partial(self._company, deaths))
        CURRENT_TRY.set(attempt)
        try:
            await attempt.resume()
            # A cancellation leaves the note: it is how the event loop ends when one of a tool's tasks calls exit().
            try:
                yield
            except Exception:
                await attempt.end()
                raise
            await attempt.end()
        finally:
            await attempt.leave_company()

    async def forget(self, queue: Queue, record: Record) -> None:
        with suppress(Unavailable):
            await self._journal.tables.delete(*_note_of(queue, record))

    async def _deaths(self, table: str, key: str) -> int:
        note = await self._journal.tables.get(table, key)
        deaths, writer = msgspec.json.decode(note, type=tuple[int, str]) if note else (0, "")
        # This worker's own note was left by an outage, not by a death.
        return deaths - (writer == self._name)

    @asynccontextmanager
    async def _company(self, deaths: int) -> AsyncIterator[None]:
        if deaths < _TAKES_TURNS:
            await self.opened()
            yield
            return
        while self._turn and not self._turn.done():
            await wait_unless_stopped(self._turn)
        loop = asyncio.get_running_loop()
        turn = self._turn = loop.create_future()
        self._is_alone, timer = deaths >= _RUNS_ALONE, loop.call_later(_LONGEST_TURN_S, turn.cancel)
        try:
            until = loop.time() + _LONGEST_DRAIN_S
            while deaths >= _RUNS_ALONE and loop.time() < until:
                await wait_unless_stopped(turn, _DRAIN_POLL_S)
                if not reads.is_any_running():
                    break
            yield
        finally:
            timer.cancel()
            turn.cancel()


def _note_of(queue: Queue, record: Record) -> tuple[str, str]:
    """Returns the table and the key of a record's note. Each stage has its own table, which no other may write."""
    return f"tries-{queue.stage}", f"{subjects.run_of(record.subject)}-{record.sequence}"
