"""`Gateway` routes each verb in `contracts/verbs.py` to its handler."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from msgspec import Struct

from interlock.contracts import events as e
from interlock.contracts import verbs
from interlock.contracts.capabilities import Catalog
from interlock.contracts.envelopes import Malformed
from interlock.contracts.errors import InterlockError, did_you_mean
from interlock.contracts.ir import IR
from interlock.contracts.names import CONSOLE, require_principal
from interlock.contracts.schedules import schedule_of
from interlock.contracts.settings import Settings
from interlock.contracts.verbs import VERBS, ReplyT, RequestT, Verb
from interlock.contracts.views import AuditReport, Run, RunSummary
from interlock.journal import catalog, export, people, routing
from interlock.journal.audit.verify import audit
from interlock.journal.run import views
from interlock.journal.run.cache import RunCache
from interlock.journal.run.state import RunState
from interlock.journal.storage import Conflict
from interlock.journal.store import Journal, Origin
from interlock.services.gateway import access, decisions, erasure, index, stranded
from interlock.services.gateway.access import Caller
from interlock.services.gateway.calls.handlers import Calls
from interlock.services.gateway.calls.repeats import is_call_run
from interlock.services.gateway.console_requests import PUBLIC_VERB, ConsoleRequests
from interlock.services.gateway.descriptions import Descriptions
from interlock.services.gateway.disclosure import Disclosure
from interlock.services.gateway.inbox import Inboxes
from interlock.services.gateway.label_index import LabelIndex
from interlock.services.gateway.lists import Lists
from interlock.services.gateway.run_details import RunDetails
from interlock.services.gateway.run_queries import RunQueries
from interlock.services.gateway.schedules import Schedules
from interlock.services.gateway.submissions import Submissions
from interlock.services.gateway.task_details import TaskQueries
from interlock.services.gateway.tokens import Tokens
from interlock.services.gateway.upgrades.handler import Upgrades
from interlock.services.parse.folders import WorkflowFolders

Handler = Callable[[Caller, RequestT], Awaitable[ReplyT]]


def _route(verb: Verb[RequestT, ReplyT], handler: Handler[RequestT, ReplyT]) -> tuple[str, Handler[Any, Struct]]:
    """Pairs a verb's name with its handler. mypy checks here that the handler takes and returns the verb's types."""
    return verb.name, handler


class Gateway:
    """Serves principals' requests. A request that changes a run is answered only after the change is stored."""

    def __init__(
        self,
        journal: Journal,
        settings: Settings,
        runs: RunCache,
        get_catalog: Callable[[], Awaitable[Catalog]],
        folders: WorkflowFolders | None = None,
    ) -> None:
        self._journal = journal
        self._settings = settings
        self._runs = runs
        disclosure = Disclosure(journal, settings)
        self._labels = LabelIndex(journal, runs, disclosure)
        self._lists = Lists(journal, runs, disclosure, self._labels)
        self._queries = queries = RunQueries(journal, runs, disclosure)
        folders = folders or WorkflowFolders()
        self._submissions = submissions = Submissions(journal, settings, runs, get_catalog, folders)
        self.schedules = Schedules(journal, settings, runs, folders, self._submit_scheduled)
        calls = Calls(journal, settings, runs, get_catalog, folders, submissions)
        self._console = ConsoleRequests(journal, settings, self.handle)
        self._tokens = tokens = Tokens(journal, settings)
        descriptions = Descriptions(journal, submissions, folders)
        routes = (
            _route(verbs.SUBMIT, self._submit),
            _route(verbs.RUN, self._submit),
            _route(verbs.CALL, calls.call),
            _route(verbs.OFFERS, calls.offers),
            _route(verbs.CHECK, submissions.check),
            _route(verbs.DESCRIBE, descriptions.describe),
            _route(verbs.WORKFLOWS, descriptions.workflows),
            _route(verbs.PUBLISH, submissions.publish),
            _route(verbs.STATUS, self._status),
            _route(verbs.SHOW, queries.show),
            _route(verbs.DETAILS, RunDetails(journal, disclosure, queries).details),
            _route(verbs.PROMPTS, queries.prompts),
            _route(verbs.RUNS, self._lists.runs),
            _route(verbs.REINDEX, self._lists.reindex),
            _route(verbs.SCHEDULES, self.schedules.list_all),
            _route(verbs.PAUSE_SCHEDULE, self.schedules.pause),
            _route(verbs.RESUME_SCHEDULE, self.schedules.resume),
            _route(verbs.RUN_SCHEDULE, self.schedules.run_now),
            _route(verbs.PEOPLE, self._console.people.list_all),
            _route(verbs.REVOKE_PERSON, self._console.people.revoke),
            _route(verbs.TASKS, self._list_tasks),
            _route(verbs.INBOX, Inboxes(journal, runs, disclosure, self._lists).inbox),
            _route(verbs.TASK, TaskQueries(journal, settings, runs, queries).task),
            _route(verbs.APPROVE, self._decide),
            _route(verbs.REJECT, self._decide),
            _route(verbs.ANSWER, self._decide),
            _route(verbs.AMEND, self._decide),
            _route(verbs.RESOLVE, self._decide),
            _route(verbs.SIGNAL, self._signal),
            _route(verbs.CANCEL, self._cancel),
            _route(verbs.RESUME, self._resume),
            _route(verbs.UPGRADE, Upgrades(journal, settings, runs, get_catalog, submissions, queries).upgrade),
            _route(verbs.ERASE, self._erase),
            _route(verbs.JOURNAL, queries.export),
            _route(verbs.ATTESTATION, self._attestation),
            _route(verbs.KEY, self._key),
            _route(verbs.TOKEN, tokens.change),
            _route(verbs.TOKENS, tokens.list_all),
            _route(verbs.VERIFY_TOKEN, tokens.verify),
            _route(verbs.AUDIT, self._audit),
        )
        self._handlers = dict(routes)
        if unhandled := VERBS.keys() - self._handlers.keys():
            raise NotImplementedError(f"the gateway has no handler for {', '.join(sorted(unhandled))}")

    def caller(self, principal: str, sees_all: bool = False) -> Caller:
        return Caller.named(CONSOLE if principal == CONSOLE else require_principal(principal), self._settings, sees_all)

    async def handle(self, caller: Caller, verb: str, body: object) -> Struct:
        """Serves one request, given its verb's name and plain body. Returns the reply, or raises `InterlockError`."""
        if caller.name == CONSOLE and verb != PUBLIC_VERB:
            return await self._console.handle(verb, body)
        if verb not in VERBS:
            hint = did_you_mean(verb, VERBS) or f"the verbs are: {', '.join(VERBS)}"
            raise InterlockError("invalid_request", f"there is no verb {verb!r:.80}; {hint}")
        settings = await people.current(self._journal, self._settings, caller.name)
        caller, body = await self._tokens.identify(Caller.named(caller.name, settings, caller.sees_all), body)
        return await self._handlers[verb](caller, VERBS[verb].read(body))

    async def _ir(self, state: RunState) -> IR | None:
        return await self._journal.ir(state.ir) if state.ir else None

    async def _submit(self, caller: Caller, request: verbs.Submit) -> RunSummary:
        # Otherwise any principal could take the id of a schedule's next run, and so keep that run from starting.
        if request.id and schedule_of(request.id) in self._settings.schedules:
            message = f"ids like {request.id!r:.80} are kept for that schedule's runs; write one '-' instead of '--'"
            raise InterlockError("invalid_request", message)
        if request.id and is_call_run(request.id):
            raise InterlockError("invalid_request", f"ids like {request.id!r} are kept for calls; choose another")
        return await self._submissions.submit(caller, request)

    async def _submit_scheduled(self, caller: Caller, request: verbs.Submit) -> RunSummary:
        """Submits a schedule's run, and indexes the label that names the schedule."""
        summary = await self._submissions.submit(caller, request)
        async with self._runs.hold(summary.run) as cached:
            await self._labels.update(cached.state)
        return summary

    async def _status(self, caller: Caller, request: verbs.AboutRun) -> RunSummary:
        async with self._queries.visible(caller, request.run) as cached:
            return await stranded.summary(self._journal, cached.state)

    async def _list_tasks(self, caller: Caller, request: verbs.ListTasks) -> verbs.TaskList:
        if request.run is not None:
            await self._status(caller, verbs.AboutRun(request.run))
        return await self._lists.tasks(caller, request)

    async def _append(
        self,
        caller: Caller,
        request: verbs.AboutRun,
        decide: Callable[[RunState, IR | None], list[e.Event]],
        dry_run: bool = False,
    ) -> Run:
        """Appends to a run the events that `decide` returns, and returns the updated run.

        The append is a compare-and-set on the gateway's lane. If another request appends first, `decide` is called
        again with the new state, so the second of two conflicting decisions is refused.

        A dry run stores nothing. It returns none of the run's values, since seeing them would have to be recorded.
        """
        run = request.run
        while True:
            async with self._queries.visible(caller, run) as cached:
                state = cached.state
                if state.inbox.erased:
                    raise InterlockError("conflict", f"the run {run} has been {state.inbox.erased.words}")
                events, was_ended = caller.with_token(decide(state, await self._ir(state))), state.ended
                if dry_run:
                    now = views.summary(state)
                    return Run(
                        run=run,
                        workflow=now.workflow,
                        status=now.status,
                        principal=now.principal,
                        submitted_at=now.submitted_at,
                        truncated=True,
                    )
                origin = Origin(run, state.ir, state.inbox.trace, key=state.inbox.key)
                try:
                    if events:
                        await self._redeliver(state, events[-1])
                        await index.wake(self._journal, state)
                        # A decision must not pass a planner's record that closes its task when a time runs out.
                        task = state.tasks[events[-1].task] if isinstance(events[-1], e.TaskDecided) else None
                        is_timed = bool(task and (state.watching or task.expires_at))
                        races = is_timed and self._journal.storage.lanes_exclude
                        expect = cached.position if races else cached.lanes["gateway"]
                        await self._journal.append("gateway", routing.PLAN, origin, events, expect, whole_run=races)
                except Conflict:
                    continue
            if events and was_ended:
                async with self._runs.hold(run) as cached:
                    await index.update(self._journal, cached.state)
            return await self._queries.show(caller, request)

    async def _redeliver(self, state: RunState, event: e.Event) -> None:
        """If `event` is a `ResumeRequested`, puts the set-aside records that it retries back on their queues."""
        for retried in event.retried if isinstance(event, e.ResumeRequested) else ():
            sequence = state.inbox.set_aside[retried][1].record
            record, *_ = await self._journal.read(self._journal.history(state.run), sequence - 1, sequence)
            with suppress(Malformed):
                if queue := routing.reader((await self._journal.open(record)).event):
                    await self._journal.queues.schedule(queue, record, self._journal.now())

    async def _decide(self, caller: Caller, request: verbs.AboutTask) -> Run:
        run, decision = request.task.rpartition(".")[0], decisions.decision_of(caller, request)
        if not run:
            raise InterlockError("not_found", f"there is no task {request.task!r:.80}; a task's id looks like r-1.1")
        return await self._append(
            caller,
            verbs.AboutRun(run, redact=request.redact),
            lambda state, ir: decisions.decide_task(caller, state, ir, decision, self._journal.now()),
        )

    async def _signal(self, caller: Caller, request: verbs.Signal) -> Run:
        return await self._append(caller, request, lambda state, ir: decisions.signal(caller, state, ir, request))

    async def _cancel(self, caller: Caller, request: verbs.Cancel) -> Run:
        view = await self._append(
            caller, request, lambda state, _: decisions.cancel(caller, state, request), request.dry_run
        )
        if not request.dry_run:
            await stranded.release(self._journal, self._runs, caller.name, view)
        return view

    async def _resume(self, caller: Caller, request: verbs.Resume) -> Run:
        return await self._append(caller, request, lambda state, _: decisions.resume(caller, state), request.dry_run)

    async def _erase(self, caller: Caller, request: verbs.AboutRun) -> Run:
        if not access.is_operator(caller):
            raise InterlockError("forbidden", f"{caller.name} may not erase runs; the role {access.OPERATOR} may")
        while True:
            with suppress(Conflict):
                async with self._queries.visible(caller, request.run) as cached:
                    await erasure.erase(self._journal, cached, caller.name)
                return await self._queries.show(caller, request)

    async def _attestation(self, caller: Caller, request: verbs.AboutRun) -> verbs.Attestation:
        async with self._queries.visible(caller, request.run) as cached:
            if isinstance(gone := cached.state.inbox.erased, e.Archived):
                raise InterlockError("not_found", f"the run {request.run} has been {gone.words}")
            if not (attestations := cached.state.inbox.attestations):
                raise InterlockError("not_found", f"the run {request.run} has not ended, so it has no attestation yet")
            return verbs.Attestation(attestations[max(attestations)].attestation)

    async def _key(self, caller: Caller, request: verbs.Request) -> verbs.PublicKeys:
        if not (keys := await catalog.public_keys(self._journal)):
            raise InterlockError("not_found", "there is no signing key yet: commit announces it when it starts")
        return verbs.PublicKeys(keys[-1], keys)

    async def _audit(self, caller: Caller, request: verbs.Audit) -> AuditReport:
        await self._status(caller, request)
        keys = [request.key] if request.key else await catalog.public_keys(self._journal)
        return audit(await export.gather(self._journal, request.run), keys)
