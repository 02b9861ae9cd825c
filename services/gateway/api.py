"""The verbs. Each takes a caller and a body, and answers only after what it adds is stored."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from interlock.contracts import events as e
from interlock.contracts.capabilities import Catalog
from interlock.contracts.envelopes import Malformed
from interlock.contracts.errors import InterlockError, did_you_mean
from interlock.contracts.ir import IR
from interlock.contracts.names import require_token
from interlock.contracts.settings import Settings
from interlock.contracts.values import Json
from interlock.contracts.views import AuditReport, Run, RunSummary, Task
from interlock.journal import catalog, export, routing
from interlock.journal.audit.verify import audit
from interlock.journal.run import views
from interlock.journal.run.cache import RunCache
from interlock.journal.run.state import RunState
from interlock.journal.storage import Conflict
from interlock.journal.store import Journal, Origin
from interlock.services.gateway import access, decisions, erasure, index, requests
from interlock.services.gateway.access import Caller
from interlock.services.gateway.disclosure import Disclosure
from interlock.services.gateway.lists import Lists
from interlock.services.gateway.run_queries import Reading
from interlock.services.gateway.submissions import Submissions

Verb = tuple[type[requests.Body], Callable[[Caller, Any], Awaitable[Any]]]


class Gateway:
    def __init__(
        self, journal: Journal, settings: Settings, runs: RunCache, offered: Callable[[], Awaitable[Catalog]]
    ) -> None:
        self._journal = journal
        self._settings = settings
        self._runs = runs
        disclosure = Disclosure(journal, settings)
        self._lists = Lists(journal, self._runs, disclosure)
        self._reading = reading = Reading(journal, self._runs, disclosure)
        submissions = Submissions(journal, settings, self._runs, offered)
        self._verbs: dict[str, Verb] = {
            "submit": (requests.Submit, submissions.submit),
            "run": (requests.Submit, submissions.submit),
            "check": (requests.AboutSpec, submissions.check),
            "publish": (requests.AboutSpec, submissions.publish),
            "status": (requests.AboutRun, self._status),
            "show": (requests.AboutRun, reading.show),
            "details": (requests.AboutRun, reading.details),
            "prompts": (requests.AboutRun, reading.prompts),
            "runs": (requests.ListRuns, self._lists.runs),
            "tasks": (requests.ListTasks, self._list_tasks),
            "approve": (requests.Approve, self._decide),
            "reject": (requests.Reject, self._decide),
            "answer": (requests.Answer, self._decide),
            "resolve": (requests.Resolve, self._decide),
            "signal": (requests.Signal, self._signal),
            "cancel": (requests.Cancel, self._cancel),
            "resume": (requests.AboutRun, self._resume),
            "erase": (requests.AboutRun, self._erase),
            "journal": (requests.Export, reading.export),
            "attestation": (requests.AboutRun, self._attestation),
            "key": (requests.Body, self._key),
            "audit": (requests.Audit, self._audit),
        }

    def caller(self, principal: str, sees_all: bool = False) -> Caller:
        name = require_token(principal, "a principal's name")
        return Caller(name, frozenset(self._settings.roles_of(name)), sees_all)

    async def handle(self, caller: Caller, verb: str, body: object) -> Any:
        """Returns a view, or a mapping of views. Raises `InterlockError`."""
        if verb not in self._verbs:
            hint = did_you_mean(verb, self._verbs) or f"the verbs are: {', '.join(self._verbs)}"
            raise InterlockError("invalid_request", f"there is no verb {verb!r:.80}; {hint}")
        kind, handler = self._verbs[verb]
        return await handler(caller, requests.read(body, kind))

    async def _ir(self, state: RunState) -> IR | None:
        return await self._journal.ir(state.ir) if state.ir else None

    async def _status(self, caller: Caller, request: requests.AboutRun) -> RunSummary:
        async with self._reading.visible(caller, request.run) as folded:
            return views.summary(folded.state)

    async def _list_tasks(self, caller: Caller, request: requests.ListTasks) -> dict[str, list[Task]]:
        if request.run is not None:
            await self._status(caller, requests.AboutRun(request.run))
        return await self._lists.tasks(caller, request)

    async def _add(
        self, caller: Caller, run: str, redact: bool, decide: Callable[[RunState, IR | None], list[e.Event]]
    ) -> Run:
        """By compare-and-set on the gateway's lane, so that of two rival decisions one is refused."""
        while True:
            async with self._reading.visible(caller, run) as folded:
                state = folded.state
                if state.inbox.erased:
                    raise InterlockError("conflict", f"the run {run} has been erased")
                events, was_ended = decide(state, await self._ir(state)), state.ended
                origin = Origin(run, state.ir, state.inbox.trace, key=state.inbox.key)
                try:
                    if events:
                        await self._deliver_again(state, events[-1])
                        await self._journal.append("gateway", routing.PLAN, origin, events, folded.lanes["gateway"])
                except Conflict:
                    continue
            if events and was_ended:
                async with self._runs.hold(run) as folded:
                    await index.update(self._journal, folded.state)
            return await self._reading.show(caller, requests.AboutRun(run, redact=redact))

    async def _deliver_again(self, state: RunState, event: e.Event) -> None:
        """The messages that `resume` takes back from being set aside."""
        for retried in event.retried if isinstance(event, e.ResumeRequested) else ():
            sequence = state.inbox.set_aside[retried][1].record
            record, *_ = await self._journal.read(self._journal.history(state.run), sequence - 1, sequence)
            with suppress(Malformed):
                if queue := routing.reader((await self._journal.open(record)).event):
                    await self._journal.queues.schedule(queue, record, self._journal.now())

    async def _decide(self, caller: Caller, request: requests.AboutTask) -> Run:
        run, decision = request.task.rpartition(".")[0], decisions.decision_of(caller, request)
        if not run:
            raise InterlockError("not_found", f"there is no task {request.task!r:.80}; a task's id looks like r-1.1")
        return await self._add(
            caller,
            run,
            request.redact,
            lambda state, ir: decisions.decide_task(caller, state, ir, decision, self._journal.now()),
        )

    async def _signal(self, caller: Caller, request: requests.Signal) -> Run:
        return await self._add(
            caller, request.run, request.redact, lambda state, ir: decisions.signal(caller, state, ir, request)
        )

    async def _cancel(self, caller: Caller, request: requests.Cancel) -> Run:
        return await self._add(
            caller, request.run, request.redact, lambda state, _: decisions.cancel(caller, state, request)
        )

    async def _resume(self, caller: Caller, request: requests.AboutRun) -> Run:
        return await self._add(caller, request.run, request.redact, lambda state, _: decisions.resume(caller, state))

    async def _erase(self, caller: Caller, request: requests.AboutRun) -> Run:
        if not (caller.sees_all or access.OPERATOR in caller.roles):
            raise InterlockError("forbidden", f"{caller.name} may not erase runs; the role {access.OPERATOR} may")
        while True:
            with suppress(Conflict):
                async with self._reading.visible(caller, request.run) as folded:
                    await erasure.erase(self._journal, folded, caller.name)
                return await self._reading.show(caller, request)

    async def _attestation(self, caller: Caller, request: requests.AboutRun) -> dict[str, Json]:
        async with self._reading.visible(caller, request.run) as folded:
            if not (attestations := folded.state.inbox.attestations):
                raise InterlockError("not_found", f"the run {request.run} has not ended, so it has no attestation yet")
            return {"attestation": attestations[max(attestations)].attestation}

    async def _key(self, caller: Caller, request: requests.Body) -> dict[str, Json]:
        if not (keys := await catalog.public_keys(self._journal)):
            raise InterlockError("not_found", "there is no signing key yet: commit announces it when it starts")
        return {"key": keys[-1], "keys": keys}

    async def _audit(self, caller: Caller, request: requests.Audit) -> AuditReport:
        await self._status(caller, request)
        keys = [request.key] if request.key else await catalog.public_keys(self._journal)
        return audit(await export.gather(self._journal, request.run), keys)
