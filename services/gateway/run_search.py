"""Chooses the runs that a list should look at, from the index's rows alone."""

import asyncio
import math
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from interlock.contracts import run_filters, verbs
from interlock.contracts.errors import InterlockError
from interlock.contracts.names import require_token
from interlock.contracts.views import RunSummary
from interlock.journal.run.cache import RunCache
from interlock.journal.store import Journal
from interlock.services.gateway import access, index
from interlock.services.gateway.access import Caller
from interlock.services.gateway.index_backfill import Backfill
from interlock.services.gateway.stranded import Summaries

_MAX_LABELS = 20
# How far apart the clocks of two gateways may be, without `since` missing a run.
_CLOCK_SKEW_S = 300
# The index lags a moment behind the journal. So this many moving runs are looked at even if their rows do not match.
_MAX_DOUBTS = 50
# After a burst, thousands of runs may wait to be compiled. A list reads only a sample of those.
_FIRST_TRIES, _LATER_TRY_EVERY = 10, 50


class Filter(NamedTuple):
    """Which runs a caller has asked for."""

    caller: Caller
    request: verbs.ListRuns
    labels: list[tuple[str, str]]
    since: float

    @staticmethod
    def of(caller: Caller, request: verbs.ListRuns, now: float) -> "Filter":
        """Reads a request's filters, or raises `invalid_request`."""
        pairs = list(run_filters.label_pairs(request.labels or {}))
        if len(pairs) > _MAX_LABELS or [] in (request.labels or {}).values():
            raise InterlockError("invalid_request", f"give each label a value, and at most {_MAX_LABELS} in all")
        if request.error is not None:
            run_filters.require_error_code(request.error)
        since = 0 if request.since is None else run_filters.parse_since(request.since, now)
        return Filter(caller, request, pairs, since)

    def matches(self, run: RunSummary, labelled: str | None = "") -> bool:
        """Applies every filter but `labels`. `labelled` has the run's labels' values, or is None if they are unread."""
        name = f"{run.run} {run.workflow or ''} {labelled}".lower()
        return (
            self.request.status in (None, run.status)
            and self.request.workflow in (None, run.workflow)
            and self.request.error in (None, run.error)
            and (not self.since or datetime.fromisoformat(run.submitted_at).timestamp() >= self.since)
            and (labelled is None or all(word in name for word in (self.request.search or "").lower().split()))
            and access.may_see(self.caller, run)
        )


def cursor_of(position: index.Position) -> str:
    return f"{position.run}@{position.at!r}"


def read_cursor(before: str) -> tuple[str, index.Position | None]:
    """Returns the run that `before` names and, if it is a cursor and not just a run's id, the position."""
    run, _, time = before.partition("@")
    try:
        at = float(time)
    except ValueError:
        at = math.nan
    if not math.isfinite(at):
        return require_token(before, "a run's id"), None
    return require_token(run, "a run's id"), index.Position(at, run)


def sees_every_run(caller: Caller) -> bool:
    return access.is_operator(caller) or access.AUDITOR in caller.roles


class _Compiled(NamedTuple):
    """What the runs of one revision have in common once they are compiled."""

    workflow: str | None
    roles: tuple[str, ...]
    ir: str


class Sieve:
    """Says which rows of one list are worth a read of their run."""

    def __init__(self, runs: RunCache, summaries: Summaries, wanted: Filter, doubts_waiting: bool) -> None:
        """Set `doubts_waiting` if the rows of waiting runs do not yet say whether they may have woken."""
        self._runs = runs
        self.summaries = summaries
        self._wanted = wanted
        self._doubts_waiting = doubts_waiting
        self._doubts = 0
        self._compiled: dict[str, _Compiled] = {}
        self._tries: Counter[str] = Counter()

    async def passes(self, entry: index.Entry) -> bool:
        run, caller, request = entry.summary, self._wanted.caller, self._wanted.request
        labelled = None if entry.has_labels else ""
        if self._wanted.matches(run, labelled):
            return True
        may_have_woken = entry.waking or (self._doubts_waiting and run.status == "waiting")
        if may_have_woken and self._wanted.matches(replace(run, status="running"), labelled):
            return True
        # A run's submitter never changes, so a caller with no role sees no more than the row says.
        if not (entry.is_moving and (caller.roles or access.may_see(caller, run))):
            return False
        self._doubts += 1
        if self._doubts <= _MAX_DOUBTS:
            return True
        may_be_stranded = request.status == "waiting"  # No row says that a run waits for a tool which has been removed.
        may_lack_name = run.workflow is None and request.status in (None, "running")
        if request.error or not (may_be_stranded or may_lack_name) or not (compiled := await self._once_compiled(run)):
            return False
        if may_be_stranded and not await self.summaries.may_strand(compiled.ir):
            return False
        run = run if run.workflow else replace(run, workflow=compiled.workflow, roles=compiled.roles)
        if may_be_stranded:
            return self._wanted.matches(replace(run, status="waiting"), None)
        return self._wanted.matches(run)

    async def _once_compiled(self, run: RunSummary) -> _Compiled | None:
        """Returns what a new run's row lacks. It reads one compiled run of each revision, and a few that are not."""
        revision = run.revision or run.run
        if revision not in self._compiled:
            self._tries[revision] += 1
            if self._tries[revision] <= _FIRST_TRIES or self._tries[revision] % _LATER_TRY_EVERY == 0:
                async with self._runs.hold(run.run) as cached:
                    state = cached.state
                    if state.ir and (checked := state.inbox.checked):
                        roles = (state.escalation,) if state.escalation else ()
                        self._compiled[revision] = _Compiled(checked.workflow, roles, state.ir)
        return self._compiled.get(revision)


class RunSearch:
    """Finds the tables of the index that hold the fewest rows for a list to pass over."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.backfill = Backfill(journal)

    async def tables(self, wanted: Filter) -> Sequence[str]:
        """Returns tables that together list every run which passes the filter."""
        caller, request = wanted.caller, wanted.request
        if not await self.backfill.is_done():
            return index.LIVE if request.status in index.LIVE_STATUSES else [index.ALL]
        choices = [
            [index.table_of("error", request.error)] if request.error else None,
            None if sees_every_run(caller) else index.viewer_tables(caller.name, sorted(caller.roles)),
            None if request.workflow is None else [index.table_of("workflow", request.workflow)],
            [index.OF_STATUS[request.status]] if request.status else None,
        ]
        if not (narrow := list(filter(None, choices))):
            return [index.ALL]
        if len(narrow) > 1 and request.status and await self._one_page_is_enough(wanted, narrow[-1][0]):
            return [*narrow[-1], index.RUNNING]
        return [*await self.smallest(narrow), index.RUNNING]

    async def _one_page_is_enough(self, wanted: Filter, table: str) -> bool:
        """Whether the table's newest rows give the whole list. Asking costs far less than comparing tables' sizes."""
        request = wanted.request
        if request.before or wanted.labels or request.limit > index.PAGE:
            return False
        rows = await self._journal.tables.page(table, request.limit)
        return all(wanted.matches(index.decode(row).summary) for _, row in rows)

    async def smallest(self, choices: Sequence[Sequence[str]]) -> Sequence[str]:
        """Returns the tables with the fewest rows, or the first choice if each has more than a page of them."""
        if len(choices) == 1:
            return choices[0]
        sizes = await asyncio.gather(*map(self.size, choices))
        return choices[sizes.index(min(sizes))]

    async def size(self, tables: Sequence[str]) -> int:
        """Counts the rows of some tables, up to a page of them."""
        pages = await asyncio.gather(*(self._journal.tables.page(table, index.PAGE) for table in tables))
        return min(sum(map(len, pages)), index.PAGE)

    async def entries(self, wanted: Filter, tables: Sequence[str]) -> AsyncIterator[index.Entry]:
        """Yields the tables' entries after the request's `before`, until one was written before `since`."""
        after = None
        if wanted.request.before:
            run, after = read_cursor(wanted.request.before)
            if after is None:
                if (last := await index.entry_of(self._journal, run)) is None:
                    return
                # A row from an earlier release has a time only in the tables that it was copied to.
                own = index.table_of("principal", last.summary.principal)
                copy = None if last.written_at else await index.entry_of(self._journal, run, own)
                after = (copy or last).position
        source = tables[0] if len(tables) == 1 else tables
        # Running rows are in a list of ended runs only because the index lags, so a backlog need not be passed over.
        has_ended = wanted.request.status not in (None, *index.LIVE_STATUSES)
        skims = index.RUNNING if has_ended else None
        async for entry in index.newest(self._journal, source, after, wanted.request.limit, skims):
            if 0 < entry.written_at < wanted.since - _CLOCK_SKEW_S:
                return
            yield entry

    async def with_tasks(self, caller: Caller, first_page: int = index.PAGE) -> AsyncIterator[index.Entry]:
        """Yields the entries that have open tasks and that the caller may see, most recently changed first."""
        tables: str | list[str] = index.NEEDS_ATTENTION
        if not sees_every_run(caller) and await self.backfill.is_done():
            tables = index.viewer_tables(caller.name, sorted(caller.roles), with_tasks=True)
        async for entry in index.newest(self._journal, tables, first_page=first_page):
            if entry.tasks and access.may_see(caller, entry.summary):
                yield entry
