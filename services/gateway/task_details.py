"""The handler of `task`, which returns everything that the console shows of one task, open or closed."""

from msgspec.structs import replace

from interlock.contracts import events as e
from interlock.contracts import verbs
from interlock.contracts.capabilities import Capability
from interlock.contracts.console_views import Amendment, Decision, KeyUse, Outcome, TaskDetails
from interlock.contracts.durations import instant_text
from interlock.contracts.errors import InterlockError
from interlock.contracts.ir import IR, Effect
from interlock.contracts.settings import Settings
from interlock.contracts.values import Json
from interlock.contracts.views import Task
from interlock.journal import catalog, ledger, people
from interlock.journal.ownership import Ownership
from interlock.journal.run import views
from interlock.journal.run.cache import RunCache
from interlock.journal.run.state import RunState
from interlock.journal.store import Journal, Origin
from interlock.services.gateway import access, approval_reasons, details, labels
from interlock.services.gateway.access import Caller
from interlock.services.gateway.disclosure import Disclosure, is_addressed_to
from interlock.services.gateway.redaction.redactor import Redaction
from interlock.services.gateway.run_queries import RunQueries


class TaskQueries:
    """Reads one task for a caller. Whoever may decide a task sees what it asked, also once it is closed."""

    def __init__(self, journal: Journal, settings: Settings, runs: RunCache, queries: RunQueries) -> None:
        self._journal, self._settings, self._runs, self._queries = journal, settings, runs, queries
        self._disclosure = Disclosure(journal, settings)
        self._ownership = Ownership(journal, settings)

    async def task(self, caller: Caller, request: verbs.AboutTask) -> TaskDetails:
        missing = InterlockError("not_found", f"there is no task {request.task!r:.80}")
        if not (run := request.task.rpartition(".")[0]):
            raise missing
        async with self._queries.visible(caller, run) as cached:
            state = cached.state
            if (task := state.tasks.get(request.task)) is None:
                raise InterlockError("not_found", f"the run {run} has been erased") if state.inbox.erased else missing
            if task.step not in state.steps:
                raise InterlockError("not_found", f"the task {task.id} closed when {run} was upgraded; see that run")
            ir, redaction = await self._journal.ir(state.ir), await self._disclosure.redaction(state, details.HIDDEN)
            hides = redaction.has_secrets and self._disclosure.hides_from(caller, state.principal, request.redact)
            found = _from_state(caller, state, ir, task, redaction if hides else None, self._journal.now())
            found = replace(found, labels=labels.public(state, redaction))
            found = _as_it_was_asked(caller, found) if hides and not found.is_open else found
            if not is_addressed_to(caller, found.task):
                if hides:
                    return replace(found, task=redaction.task(found.task), amendments=())
                await self._disclosure.record_seen(caller, state)
            elif found.decision and found.decision.principal != caller.name and found.decision.value is not None:
                await self._disclosure.record_seen(caller, state)
            if (mutation := state.steps[task.step].mutation) is None:
                return found
            tool = (await catalog.capabilities(self._journal)).get(mutation.capability)
            found = replace(found, arguments=_arguments(ir, task, tool))
            if found.is_open and task.kind == "approval":
                rules = await self._policy(caller, state, ir, found.task, tool)
                told = approval_reasons.explain(
                    state, ir, task, rules, redaction if hides else None, self._journal.now()
                )
                found = replace(found, reasons=told.reasons)
                if told.shows_more:
                    await self._disclosure.record_seen(caller, state)
        # The run's lock is given up first, since the key may lead to another run, which could be waiting for this one.
        return await self._with_ledger(caller, found, mutation) if found.is_open else found

    async def _policy(
        self, caller: Caller, state: RunState, ir: IR, task: Task, tool: Capability | None
    ) -> approval_reasons.Policy:
        """A submitter is told no rule's condition, which would show how to stay just inside it."""
        if not (is_addressed_to(caller, task) or access.is_operator(caller) or access.AUDITOR in caller.roles):
            return approval_reasons.Policy([], {}, None)
        prepared = (await self._journal.program(state.ir)).step(task.step)
        standing = await self._ownership.of(state.run, ir.workflow, state.inbox.submitted)
        settings = await people.current(self._journal, self._settings, task.submitter)
        who = {"principal": task.submitter, "key_owner": task.submitter, "roles": settings.roles_of(task.submitter)}
        return approval_reasons.Policy(
            settings.policy, {**prepared.facts, **standing.facts, **who, "key": task.key}, tool
        )

    async def _with_ledger(self, caller: Caller, found: TaskDetails, mutation: e.Mutation) -> TaskDetails:
        task = found.task
        history = await ledger.Ledger(self._journal, ledger.address_of(task.step, mutation), Origin(task.run)).refresh()
        if task.kind == "reconcile":
            sent = (history.started[attempt].at for attempt in task.reasons if attempt in history.started)
            return replace(found, sent_at=tuple(map(instant_text, sent)))
        own = ledger.owner(ledger.command_name(task.run, task.step, 0))
        attempts = [*(history.started[name] for name in history.applied if name in history.started), *history.open]
        if (attempt := next((each for each in attempts if ledger.owner(each.command) != own), None)) is None:
            return found
        async with self._runs.hold(other := ledger.run_of(attempt.command)) as cached:
            is_visible = cached.state.exists and access.may_see(caller, views.summary(cached.state))
        use = KeyUse(
            "undone" if history.undone else "applied" if attempt.command in history.applied else "unknown",
            instant_text(attempt.at),
            attempt.args in (task.args, mutation.args),
            other if is_visible else None,
        )
        return replace(found, key_use=use)


def _as_it_was_asked(caller: Caller, closed: TaskDetails) -> TaskDetails:
    """Leaves out what came later and may be secret: another's answer, and the step's history and conversation."""
    decision = closed.decision
    if decision and decision.principal != caller.name:
        decision = Decision(decision.principal, decision.verdict)
    return replace(closed, task=replace(closed.task, history=(), conversation=()), decision=decision)


def _arguments(ir: IR, task: e.TaskOpened, tool: Capability | None) -> Json:
    """An amendment is checked against the schema that the run was compiled with, so that one comes first."""
    effect = ir.step(task.step)
    pinned = effect.approval.arguments if isinstance(effect, Effect) and effect.approval else None
    return pinned or (tool.arguments if tool else None)


def _from_state(
    caller: Caller, state: RunState, ir: IR, task: e.TaskOpened, redaction: Redaction | None, now: float
) -> TaskDetails:
    decision, current = state.inbox.decisions.get(task.id), state.steps[task.step].task
    is_open = task.id in state.open_tasks and decision is None and now < (task.expires_at or now + 1)
    return TaskDetails(
        task=views.task_view(state, ir, task),
        run=views.summary(state),
        is_open=is_open,
        amendments=_amendments(state, task),
        decision=Decision(decision.principal, decision.verdict, decision.reason, decision.value) if decision else None,
        outcome=None if is_open else _outcome(caller, state, ir, task, redaction),
        successor=current if current != task.id and current not in state.inbox.decisions else None,
    )


def _amendments(state: RunState, task: e.TaskOpened) -> tuple[Amendment, ...]:
    """Returns the amendments that led to this task's arguments, oldest first."""
    tasks, args, found = [each for each in state.tasks.values() if each.step == task.step], task.args, []
    for earlier in reversed(tasks[: tasks.index(task)]):
        if (decision := state.inbox.decisions.get(earlier.id)) and decision.verdict == "amended":
            # A failed run that is resumed starts again from the spec's arguments.
            if not isinstance(args, dict) or any(args.get(name) != new for name, new in decision.value.items()):
                break
            args = earlier.args
            found.append(Amendment(decision.principal, {k: (args.get(k), new) for k, new in decision.value.items()}))
    return tuple(reversed(found))


def _outcome(
    caller: Caller, state: RunState, ir: IR, task: e.TaskOpened, redaction: Redaction | None
) -> Outcome | None:
    step = state.steps[task.step]
    if (effect := next((each for each in views.run_view(state, None).effects if each.step == step.name), None)) is None:
        return None
    if effect.state != "not_applied":
        return Outcome(effect.state)
    result = state.result(step)
    failure = result.failure if isinstance(result, e.Failed) else step.failures[-1] if step.status == "failed" else None
    if failure and redaction:
        failure = details.cause(caller, state, ir, failure, redaction)
    return Outcome(effect.state, failure, step.status == "retrying")
