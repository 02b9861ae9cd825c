"""Finds the command whose tool kills its worker, without blaming the commands that ran beside it.

A command that is delivered again may have killed a worker, so its try is noted in a table, and the note is deleted
afterwards. A note that is still there counts a death. The more deaths a command has met, the less company it gets:

    no note     it runs like any other
    one death   it takes turns with the other such commands, while new ones go on
    two deaths  it runs alone
    three       it is set aside

A first delivery costs nothing.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import msgspec

from interlock.contracts.errors import InterlockError, Unavailable
from interlock.journal import subjects
from interlock.journal.storage import Record
from interlock.journal.store import Journal
from interlock.journal.subjects import Queue
from interlock.services.adapters import reads
from interlock.services.adapters.worker import wait_unless_stopped

_TAKES_TURNS, _RUNS_ALONE, _SET_ASIDE = 1, 2, 3
_NOTE_TTL_S = 7 * 86_400.0
# These bound how long one slow call can hold up the others.
_LONGEST_TURN_S, _LONGEST_DRAIN_S = 60.0, 10.0
_DRAIN_POLL_S = 0.05


class KillsWorkers(InterlockError):
    """A command has had its last try. The caller sets it aside, and then has the quarantine `forget` it."""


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
        async with self._company(deaths):
            await self._journal.tables.put(table, key, msgspec.json.encode((deaths + 1, self._name)), _NOTE_TTL_S)
            # A cancellation leaves the note: it is how the event loop ends when one of a tool's tasks calls exit().
            try:
                yield
            except Exception:
                await self.forget(queue, record)
                raise
            await self.forget(queue, record)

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
