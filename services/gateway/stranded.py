"""What the gateway shows and does for a run that waits for a tool which has been removed."""

import asyncio
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from interlock.contracts import events as e
from interlock.contracts.views import Run, RunSummary
from interlock.journal import catalog, ledger, routing
from interlock.journal.run import unserved, views
from interlock.journal.run.cache import RunCache
from interlock.journal.run.state import RunState
from interlock.journal.store import Journal, Origin
from interlock.journal.subjects import Queue


async def attended(journal: Journal, state: RunState) -> set[Queue]:
    """Returns the queues that have a live worker. It reads nothing if the run waits for no tool."""
    return set(await catalog.workers(journal)) if unserved.unanswered(state) else set()


async def summary(journal: Journal, state: RunState) -> RunSummary:
    return _summary(state, await attended(journal, state))


def _summary(state: RunState, workers: Collection[Queue]) -> RunSummary:
    brief = views.summary(state)
    return replace(brief, status="waiting") if unserved.is_stranded(state, workers) else brief


class Summaries:
    """Gives the summaries of one list's runs. It reads the table of live workers at most once."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._workers: set[Queue] | None = None
        self._reading = asyncio.Lock()
        self._may_strand: dict[str, bool] = {}

    async def _attended(self) -> set[Queue]:
        async with self._reading:
            if self._workers is None:
                self._workers = set(await catalog.workers(self._journal))
            return self._workers

    async def of(self, state: RunState) -> RunSummary:
        return _summary(state, await self._attended() if unserved.unanswered(state) else ())

    async def may_strand(self, ir: str) -> bool:
        """Whether the IR with this digest uses a tool that is gone."""
        if ir not in self._may_strand:
            self._may_strand[ir] = unserved.may_strand(await self._journal.ir(ir), await self._attended())
        return self._may_strand[ir]


async def shown(journal: Journal, state: RunState, view: Run, workers: Collection[Queue]) -> Run:
    """Shows a stranded run as waiting, and none of its effects as `sending` unless the ledger has an attempt."""
    if not unserved.is_stranded(state, workers):
        return view
    unsent = set()
    for command in unserved.unserved(state, workers):
        if isinstance(command, e.EffectCommand):
            address = ledger.address_of(command.step, command.mutation)
            history = await ledger.Ledger(journal, address, Origin(state.run)).refresh()
            if ledger.command_name(state.run, command.step, command.turn) not in history.started:
                unsent.add(command.step)
    effects = (replace(x, state="previewed") if x.step in unsent and x.state == "sending" else x for x in view.effects)
    steps = (replace(step, status="waiting") if step.id in state.in_flight else step for step in view.steps)
    return replace(view, status="waiting", effects=tuple(effects), steps=tuple(steps))


async def release(journal: Journal, runs: RunCache, principal: str, cancelled: Run) -> None:
    """Abandons a cancelled run's commands whose tools are gone."""
    if any(each.startswith(views.NO_WORKER) for each in cancelled.waiting_for):
        async with runs.hold(cancelled.run) as cached:
            commands = unserved.unserved(cached.state, await attended(journal, cached.state))
            await abandon(journal, cached.state, principal, commands)


async def abandon(journal: Journal, state: RunState, principal: str, commands: Sequence[e.Command]) -> None:
    """Asks the commit stage to answer these commands without their tools."""
    if named := tuple(each for x in commands if (each := (x.step, x.turn)) not in state.inbox.abandoned):
        event, origin = e.AbandonRequested(principal, named), Origin(state.run, state.ir, key=state.inbox.key)
        await journal.append("gateway", routing.reader(event), origin._replace(trace=state.inbox.trace), [event])
