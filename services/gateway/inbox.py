"""The handler of `inbox`, which counts, searches and sorts all the open tasks that a caller may see."""

import asyncio
from dataclasses import dataclass
from datetime import datetime

from interlock.contracts import verbs
from interlock.contracts.console_views import INBOX_PAGE, Inbox, InboxList, InboxRow
from interlock.contracts.durations import instant_text
from interlock.contracts.views import RunSummary
from interlock.journal.lru import LruCache
from interlock.journal.run import views
from interlock.journal.run.cache import RunCache
from interlock.journal.store import Journal
from interlock.services.gateway import access, inbox_rows, index
from interlock.services.gateway.access import Caller
from interlock.services.gateway.disclosure import Disclosure, is_addressed_to, sees_secrets
from interlock.services.gateway.lists import Lists

_MAX_REMEMBERED_RUNS = 50_000
_READS_AT_ONCE = 25
# The index lags a moment behind the journal, so this many of the latest moving runs are read as well.
_RECENT_RUNS = 10


@dataclass
class _Open:
    """One run's open tasks. They are read again only once the run's row in the index has changed."""

    written_at: float
    summary: RunSummary
    rows: list[tuple[InboxRow, str, str]]
    """Each row, with the words by which anyone can find it, and those that come from its values."""
    seen_by: set[str]


class Inboxes:
    """Builds each caller's inbox. Asking again reads the index, and the journal of no run that is still waiting."""

    def __init__(self, journal: Journal, runs: RunCache, disclosure: Disclosure, lists: Lists) -> None:
        self._journal, self._runs, self._disclosure, self._lists = journal, runs, disclosure, lists
        self._remembered: LruCache[str, _Open] = LruCache(_MAX_REMEMBERED_RUNS)

    async def inbox(self, caller: Caller, request: verbs.ListInbox) -> Inbox:
        async with self._lists.limited(caller):
            runs = await self._all(caller)
        own, others = self._divide(caller, list(runs.values()), inbox_rows.folded(request.search).split())
        approvals = [row for row in own if row.task.kind == "approval"]
        own = inbox_rows.ordered(approvals if request.only_approvals else own, request.order)
        of_others = _page(inbox_rows.ordered(others, request.order), request.others_page)
        for row in of_others.rows:
            if sees_secrets(caller, row.task.submitter) and not is_addressed_to(caller, row.task):
                await self._record_seen(caller, runs[row.task.run])
        ids = [row.task.id for row in own]
        at = ids.index(request.after) if request.after in ids else -1
        following = next((each for each in (*ids[at + 1 :], *ids) if each != request.after), None)
        return Inbox(_page(own, request.page), of_others, len(approvals), following)

    def _divide(self, caller: Caller, runs: list[_Open], words: list[str]) -> tuple[list[InboxRow], list[InboxRow]]:
        """Returns the matching rows that the caller may decide, and the others. A hidden value matches no search."""
        own: list[InboxRow] = []
        others: list[InboxRow] = []
        now, wanted = self._journal.now(), list(map(inbox_rows.spellings, words))
        for row, public, private in (each for run in runs if access.may_see(caller, run.summary) for each in run.rows):
            task = row.task
            if task.expires_at and datetime.fromisoformat(task.expires_at).timestamp() <= now:
                continue
            is_addressed = is_addressed_to(caller, task)
            is_readable = is_addressed or sees_secrets(caller, task.submitter)
            if all(any(each in public or (is_readable and each in private) for each in word) for word in wanted):
                is_own = is_addressed and caller.name not in task.approved_by
                (own if is_own else others).append(row if is_readable else inbox_rows.hidden(row))
        return own, others

    async def _record_seen(self, caller: Caller, run: _Open) -> None:
        if caller.name not in run.seen_by:
            async with self._runs.hold(run.summary.run) as cached:
                await self._disclosure.record_seen(caller, cached.state)
            run.seen_by.add(caller.name)

    async def _all(self, caller: Caller) -> dict[str, _Open]:
        recent = await self._journal.tables.page(index.RUNNING, _RECENT_RUNS)
        entries = {run: index.decode(row) for run, row in recent}
        entries |= {entry.summary.run: entry async for entry in self._lists.search.with_tasks(caller)}
        found, changed = {}, []
        for run, entry in entries.items():
            if (known := self._remembered.get(run)) and known.written_at == entry.written_at and not entry.is_moving:
                found[run] = known
            else:
                changed.append(entry)
        for start in range(0, len(changed), _READS_AT_ONCE):
            read = await asyncio.gather(*map(self._read, changed[start : start + _READS_AT_ONCE]))
            found |= {each.summary.run: each for each in read}
        return found

    async def _read(self, entry: index.Entry) -> _Open:
        async with self._runs.hold(entry.summary.run) as cached:
            state, rows = cached.state, []
            for task in views.open_tasks(state):
                view, listed = (
                    views.task_view(state, ir := await self._journal.ir(state.ir), task),
                    entry.tasks.get(task.id),
                )
                row = inbox_rows.row(view, ir.workflow, listed and instant_text(listed[1]))
                rows.append((row, inbox_rows.public_words(row), inbox_rows.private_words(view)))
            summary = views.summary(state)
            found = _Open(entry.written_at, summary, rows, {state.principal, *state.inbox.seen_by})
        if summary.status == "waiting" and not entry.is_moving:
            self._remembered.put(state.run, found)
        return found


def _page(rows: list[InboxRow], page: int) -> InboxList:
    """A page past the end gives the last one, since tasks may have closed meanwhile. Page 0 is empty."""
    page = min(page, max(1, -(-len(rows) // INBOX_PAGE)))
    return InboxList(rows[(page - 1) * INBOX_PAGE : page * INBOX_PAGE] if page else [], len(rows), page)
