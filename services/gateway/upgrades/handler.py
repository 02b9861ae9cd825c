"""The handler of the verb `upgrade`."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from msgspec.structs import replace

from interlock.contracts import events as e
from interlock.contracts import verbs
from interlock.contracts.capabilities import Catalog
from interlock.contracts.envelopes import Malformed
from interlock.contracts.errors import InterlockError
from interlock.contracts.ir import IR
from interlock.contracts.library import Library, WorkflowText
from interlock.contracts.program import Program
from interlock.contracts.settings import Settings
from interlock.contracts.values import digest
from interlock.journal import people, routing
from interlock.journal.lru import LruCache
from interlock.journal.ownership import Ownership
from interlock.journal.run import unserved, views
from interlock.journal.run.cache import RunCache
from interlock.journal.run.state import RunState
from interlock.journal.storage import Conflict
from interlock.journal.store import Journal, OpenedRecord, Origin
from interlock.journal.subjects import Queue
from interlock.services.gateway import access, index, stranded
from interlock.services.gateway.access import Caller
from interlock.services.gateway.calls.specs import with_untrusted_inputs
from interlock.services.gateway.run_queries import RunQueries
from interlock.services.gateway.submissions import Submissions, compile_text
from interlock.services.gateway.upgrades import placement
from interlock.services.gateway.upgrades.differences import Difference
from interlock.services.gateway.upgrades.retracing import Retracing


class Upgrades:
    """Compiles a revision for a run's submitter, compares it with the run, and asks the plan stage to move the run."""

    def __init__(
        self,
        journal: Journal,
        settings: Settings,
        runs: RunCache,
        get_catalog: Callable[[], Awaitable[Catalog]],
        submissions: Submissions,
        queries: RunQueries,
    ) -> None:
        self._journal, self._settings, self._runs, self._get_catalog = journal, settings, runs, get_catalog
        self._submissions, self._queries = submissions, queries
        self._ownership = Ownership(journal, settings)
        self._compiled: LruCache[tuple[object, ...], tuple[Catalog, Program, str, str]] = LruCache(64)

    async def upgrade(self, caller: Caller, request: verbs.Upgrade) -> verbs.Upgrading:
        while True:
            with suppress(Conflict):
                return await self._try(caller, request)

    async def _try(self, caller: Caller, request: verbs.Upgrade) -> verbs.Upgrading:
        """Raises `Conflict` if another request about the run is stored first."""
        run = request.run
        async with self._queries.visible(caller, run) as cached:
            submitted, workflow = _require_started(caller, cached.state)
        named, _ = await self._submissions.named(request.to)
        revision, program, text = await self._compile(named, submitted)
        if program.ir.workflow != workflow:
            raise InterlockError(
                "conflict", f"the run {run} is of {workflow}, so it cannot become {program.ir.workflow}"
            )
        async with self._runs.hold(run) as cached:
            state, position, lane = cached.state, cached.position, cached.lanes["gateway"]
            _require_started(caller, state)
            pending = state.pending_upgrade
            current = (pending.revision.spec, pending.revision.ir) if pending else (state.revision, state.ir)
            if current == (revision.spec, revision.ir):
                return verbs.Upgrading(run, revision.spec, is_repeat=True)
            gone = await self._unserved(state)
            if not gone:
                _require_at_rest(state)
            origin = Origin(run, state.ir, state.inbox.trace, key=state.inbox.key)
            irs = {each: await self._journal.ir(each) for each in state.irs}
        if origin.key is None and await self._submissions.classifies(named, revision.called):
            reason = "it needs an encrypted run, and this run's values are stored in the clear"
            raise _refusal(run, request.to, reason)
        if denial := (await self._ownership.of(run, workflow, submitted)).denial:
            raise InterlockError("policy_denied", denial)
        retraced, messages = Retracing(run, irs, program), await self._messages(run, position)
        try:
            await asyncio.to_thread(retraced.follow, messages)
            if gone:
                # The run must first fail on those commands. The caller then asks again.
                await stranded.abandon(self._journal, retraced.recorded, caller.name, [] if request.dry_run else gone)
                return verbs.Upgrading(run, revision.spec)
            event = await asyncio.to_thread(placement.request, caller.name, revision, retraced)
        except Difference as difference:
            raise _refusal(run, request.to, str(difference)) from None
        if not request.dry_run:
            await self._store(origin, lane, replace(event, token=caller.token), retraced.recorded, text, program.ir)
        return verbs.Upgrading(run, revision.spec, restarted=event.restarted)

    async def _unserved(self, state: RunState) -> Sequence[e.Command]:
        """Returns the run's commands in flight, if all of them wait for tools that are gone."""
        workers = await stranded.attended(self._journal, state)
        if not self._settings.on_nats:  # The stages of an embedded journal may not have started yet.
            workers |= {Queue(stage, unserved.EVERY_TOOL) for stage in ("execute", "commit")}
            workers |= set(map(routing.pool_of, (await self._get_catalog()).values()))
        commands = unserved.unserved(state, workers)
        return commands if len(commands) == len(state.in_flight) and not state.halted else []

    async def _compile(self, named: str, submitted: e.Submitted) -> tuple[e.Revision, Program, str]:
        """Compiles a stored spec as if the run's submitter had submitted it. Returns its text too."""
        journal, catalog, called = self._journal, await self._get_catalog(), await self._submissions.callees.pin(named)
        principal = submitted.principal
        settings = await people.current(journal, self._settings, principal)
        key = named, principal, tuple(settings.roles_of(principal)), submitted.is_call, *called.items()
        if (known := self._compiled.get(key)) is None or known[0] != catalog:
            text = (await journal.get_blob(named)).decode()
            text = await asyncio.to_thread(with_untrusted_inputs, text) if submitted.is_call else text
            texts = {
                name: WorkflowText((await journal.get_blob(blob)).decode(), file)
                for name, (blob, file) in called.items()
            }
            result = await asyncio.to_thread(compile_text, text, catalog, settings, principal, Library(texts))
            if result.ir is None:
                raise InterlockError.from_diagnostics(result.diagnostics)
            known = self._compiled.put(key, (catalog, Program(result.ir), digest(result.ir.encode()), text))
        _, program, ir, text = known
        return e.Revision(digest(text.encode()), ir, called, program.ir.escalation.role), program, text

    async def _messages(self, run: str, position: int) -> list[OpenedRecord]:
        messages = []
        for record in await self._journal.read(self._journal.history(run), 0, position):
            if record.sequence <= position:
                with suppress(Malformed):
                    messages.append(await self._journal.open(record))
        return messages

    async def _store(
        self, origin: Origin, lane: int, event: e.UpgradeRequested, state: RunState, text: str, ir: IR
    ) -> None:
        await self._journal.put_blob(text.encode())
        await self._journal.put_blob(ir.encode())
        resumed = [e.ResumeRequested(event.principal, state.round + 1)] if state.ended else []
        async with self._runs.hold(state.run) as cached:
            await index.wake(self._journal, cached.state)
        await self._journal.append("gateway", routing.PLAN, origin, [event, *resumed], lane)
        if resumed:
            async with self._runs.hold(state.run) as cached:
                await index.update(self._journal, cached.state)


def _require_started(caller: Caller, state: RunState) -> tuple[e.Submitted, str]:
    """Returns the submission and the workflow's name of a run that has started, if the caller may upgrade it."""
    if state.inbox.erased:
        raise InterlockError("conflict", f"the run {state.run} has been {state.inbox.erased.words}")
    # The revision runs with the submitter's rights. So the run's escalation role, which may resume it, may not.
    if caller.name != state.principal and access.OPERATOR not in caller.roles:
        message = f"{caller.name} may not upgrade the run {state.run}; its submitter or an operator may"
        raise InterlockError("forbidden", message)
    if not (state.began and state.inbox.submitted and isinstance(state.inbox.checked, e.Compiled)):
        how = "never started; submit it under a new id" if state.halted else "has not started yet"
        raise InterlockError("conflict", f"the run {state.run} {how}")
    return state.inbox.submitted, state.inbox.checked.workflow


def _require_at_rest(state: RunState) -> None:
    """Requires that the run has failed, or that it waits with nothing in flight."""
    status = views.status(state)
    if status == "failed":
        return
    if status != "waiting" or state.in_flight or not state.parked or state.pending_upgrade:
        how = {"succeeded": "has succeeded", "cancelled": "was cancelled"}.get(status, "is still running")
        raise InterlockError("conflict", f"the run {state.run} {how}; only a waiting or failed run can be upgraded")
    failed_items = {item for step in state.steps.values() if step.fan for item in step.fan.failed}
    unwinds = any(thread.error and name not in failed_items for name, thread in state.threads.items())
    watches = (
        watch for name in state.watching if name not in failed_items for watch in state.threads[name].watches.values()
    )
    if state.halted or unwinds or any(watch.fired_at is not None for watch in watches):
        raise InterlockError("conflict", f"the run {state.run} is stopping some of its steps; decide its tasks first")


def _refusal(run: str, to: str, reason: str) -> InterlockError:
    return InterlockError("conflict", f"{to} would not have had the same history as the run {run}: {reason}")
