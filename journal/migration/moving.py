"""The steps of a migration, a backup and a restore. Each can be killed at any point, and repeated.

A migration marks the source, marks the target, closes the source, copies, checks, and then completes the two marks. A
journal whose `Arrival` is not complete cannot be opened. So there is no moment at which both journals take work.
"""

import asyncio
import secrets
import time
from contextlib import closing, suppress
from typing import NamedTuple, Protocol

import msgspec
from msgspec.structs import replace

from interlock.contracts import envelopes
from interlock.contracts.errors import InterlockError
from interlock.journal.ledger import History
from interlock.journal.migration import marks, numbering
from interlock.journal.migration.contents import Contents
from interlock.journal.migration.copying import Copy, Counts, Progress
from interlock.journal.migration.marks import ARRIVAL, DEPARTURE, Arrival, Departure
from interlock.journal.migration.scratch import Scratch
from interlock.journal.storage import Storage

_LONGEST_WAIT_S = 45.0


class Target(Protocol):
    """The place that a journal is copied to."""

    name: str
    files: str
    """What to move away to make the place empty."""

    async def existing(self) -> Contents | None:
        """Opens what is there, if anything is, and creates nothing."""

    async def create(self) -> tuple[Storage, Contents]:
        """Opens the journal that is there, or a new one."""

    async def discard(self) -> None:
        """Removes an unfinished backup."""


class Source(NamedTuple):
    name: str
    contents: Contents


class Moved(NamedTuple):
    counts: Counts | None
    """What was copied, or None if an earlier command had finished the migration."""
    is_restore: bool = False


async def migrate(source: Source, target: Target, progress: Progress, dry_run: bool) -> Moved:
    """Moves a journal, or restores a backup. A backup stays as it is, and can be restored again."""
    row = await source.contents.mark(DEPARTURE)
    departure = marks.departure_in(row)
    is_restore = departure is not None and departure.target is None
    arrival = await _arrival_at(source, target)
    is_repeat = arrival is not None and departure is not None and arrival.id == departure.id
    if is_repeat and arrival and arrival.is_complete:
        return Moved(None, is_restore)
    if not is_repeat:
        if departure and departure.is_complete and not is_restore:
            raise InterlockError("conflict", departure.reason)
        await _require_empty(target, arrival)
    if dry_run:
        return Moved(await _count(source, progress), is_restore)
    storage, copy = await target.create()
    if not is_repeat:
        await _require_empty(target, None)  # Streams may have been there without the rest of a journal.
    if departure is None or not (is_repeat or is_restore):
        # The new id also means that an unfinished copy at another target can never be finished.
        departure = Departure(secrets.token_hex(8), target.name)
        await _swap(source.contents, DEPARTURE, marks.departure_in(row), departure)
    if arrival is None:
        await _swap(copy, ARRIVAL, None, arrival := Arrival(departure.id, source.name))
    if not (is_restore or departure.is_complete):
        await source.contents.close_runs(departure.reason)
        await _await_receipts(source.contents)
        await source.contents.close_all(departure.reason)
    counts, complete = await _copy(source, storage, copy, arrival, progress)
    if await source.contents.has_grown():
        raise InterlockError("unavailable", f"{source.name} gained a record while it was copied; repeat the command")
    if not is_restore:
        gone = replace(departure, is_complete=True)
        await _swap(source.contents, DEPARTURE, departure, gone)
        await source.contents.close_all(gone.reason)
    await _swap(copy, ARRIVAL, arrival, complete)
    return Moved(counts, is_restore)


async def back_up(source: Source, target: Target, progress: Progress, dry_run: bool) -> Counts:
    """Copies a journal that stays open. The copy is closed, since the two would each apply the same effects."""
    departure = marks.departure_in(await source.contents.mark(DEPARTURE))
    if departure and departure.is_complete and departure.target:
        raise InterlockError("conflict", departure.reason)
    found = await _arrival_at(source, target)
    is_unfinished = found is not None and found.is_backup and not found.is_complete
    if not is_unfinished:
        await _require_empty(target, found)
    if dry_run:
        return await _count(source, progress)
    if is_unfinished:
        await target.discard()
    storage, copy = await target.create()
    await _swap(copy, ARRIVAL, None, arrival := Arrival(secrets.token_hex(8), source.name, is_backup=True))
    counts, complete = await _copy(source, storage, copy, arrival, progress)
    await _swap(copy, DEPARTURE, None, closed := Departure(secrets.token_hex(8), None, is_complete=True))
    await copy.close_all(closed.reason)
    await _swap(copy, ARRIVAL, arrival, complete)
    return counts


async def abandon(source: Source, dry_run: bool) -> None:
    """Opens a journal again whose migration has not finished."""
    departure = marks.departure_in(await source.contents.mark(DEPARTURE))
    if departure is None:
        raise InterlockError("conflict", f"{source.name} is not being migrated")
    if departure.is_complete:
        raise InterlockError("conflict", f"it is too late to abandon the migration: {departure.reason}")
    if not dry_run:
        # A new id comes first, so that the copy can no longer be finished, even by a command that is still running.
        await _swap(source.contents, DEPARTURE, departure, void := replace(departure, id=secrets.token_hex(8)))
        await source.contents.reopen()
        await _swap(source.contents, DEPARTURE, void, None)


async def _arrival_at(source: Source, target: Target) -> Arrival | None:
    marks.require_complete(marks.arrival_in(await source.contents.mark(ARRIVAL)))
    if (found := await target.existing()) is None:
        return None
    if found.identity == source.contents.identity:
        raise InterlockError("invalid_request", f"{target.name} is the journal that is in use; name another")
    return marks.arrival_in(await found.mark(ARRIVAL))


async def _require_empty(target: Target, arrival: Arrival | None) -> None:
    if arrival and not arrival.is_complete:
        message = f"{target.name} holds an unfinished copy of {arrival.source} that this command cannot finish"
        raise InterlockError("conflict", f"{message}; remove it, or name another journal")
    if found := await target.existing():
        departure = marks.departure_in(await found.mark(DEPARTURE))
        if departure and departure.is_complete:
            held = f"the closed journal that was moved to {departure.target}" if departure.target else "a backup"
            advice = f"move {target.files} away first, or name another journal"
            raise InterlockError("conflict", f"{target.name} is not empty: it holds {held}; {advice}")
        if arrival or departure or await found.count_records():
            raise InterlockError("conflict", f"{target.name} is not empty, and journals cannot be merged; name another")
        await _require_unused(found, target.name)


async def _require_unused(copy: Contents, name: str) -> None:
    if await copy.has_workers():
        message = f"services are running on {name}; stop them, and start them when the copy is made"
        raise InterlockError("conflict", f"{message}. For the server of `interlock up`, stop that and pass `--to up`")


async def _count(source: Source, progress: Progress) -> Counts:
    with closing(Scratch()) as scratch:
        copy = Copy(scratch, None, progress)
        await copy.make(source.contents)
        return copy.counts


async def _copy(
    source: Source, storage: Storage, written: Contents, arrival: Arrival, progress: Progress
) -> tuple[Counts, Arrival]:
    """Makes and checks the copy. Returns what it holds, and the mark that completes it."""
    with closing(Scratch()) as scratch:
        copy = Copy(scratch, storage, progress)
        await copy.make(source.contents)
        await copy.drop_erased_keys(written, arrival)
        complete = replace(arrival, is_complete=True, offset=copy.offset, last_copied=copy.last_copied)
        await copy.check(written, complete)
    await _require_unused(written, "the new journal")
    return copy.counts, complete


async def _swap(journal: Contents, name: str, old: Arrival | Departure | None, new: Arrival | Departure | None) -> None:
    expected, value = (msgspec.json.encode(mark) if mark else b"" for mark in (old, new))
    if not await journal.swap_mark(name, expected or None, value):
        raise InterlockError("conflict", marks.RIVAL)


async def _await_receipts(source: Contents) -> None:
    """Gives the effects that workers are sending the time to store their outcomes, so that none needs a look-up."""
    arrival = marks.arrival_in(await source.mark(ARRIVAL))
    give_up_at, position = time.time() + _LONGEST_WAIT_S, 0
    sending: dict[str, History] = {}
    while await source.has_workers():
        while page := await source.ledger_after(position):
            position = page[-1].sequence
            for record in (numbering.as_seen(arrival, stored) for stored in page):
                with suppress(InterlockError):
                    for entry in envelopes.decode(record.data).events:
                        sending.setdefault(record.subject, History()).add(entry)
            sending = {key: each for key, each in sending.items() if _is_sending(each)}
        if time.time() > give_up_at or not any(map(_is_sending, sending.values())):
            return
        await asyncio.sleep(0.1)


def _is_sending(history: History) -> bool:
    return any(attempt.deadline > time.time() for attempt in history.open)
