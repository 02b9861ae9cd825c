"""Decisions about a run as a whole: starting, cancelling, running out of time, parking and finishing."""

from interlock.contracts import events as e
from interlock.contracts.cel import expressions, ir_version, limits
from interlock.contracts.errors import Failure, InterlockError
from interlock.contracts.program import Program
from interlock.journal.run.state import OVERTIME, ROLLBACK, ROOT, RunState, Thread
from interlock.services.plan import freshness, interruption
from interlock.services.plan.context import DecisionContext, Events
from interlock.services.plan.decide import NOTHING, Decision

# A run whose pause ends within this many seconds is not parked, so that a CLI command keeps waiting for the run.
SHORT_PAUSE_S = 60.0


def steer(program: Program | None, state: RunState, now: float) -> Decision:
    """Returns the decision about the whole run, if any, that must be made before any thread moves.

    That decision starts, upgrades, reopens or halts the run, or handles a spent time budget.
    """
    checked = state.inbox.checked
    if state.inbox.upgrade and (request := state.pending_upgrade):
        return Decision(_upgrade(state, request))
    if state.finished and state.wanted_round > state.round:
        return Decision([e.Reopened(now), *(interruption.arm_again(program.ir, state, now) if program else ())])
    if state.halted or checked is None:
        return NOTHING
    if isinstance(checked, e.Rejected):
        return Decision([e.Halted("failed", checked.failure)])
    if state.inbox.cancels and (cancel := state.cancel_in(state.round)):
        return Decision([e.Halted("cancelled", rollback=cancel.rollback)])
    assert program is not None
    ir = program.ir
    if state.began is None:
        with ir_version.evaluating_as(ir.version), limits.Budget():
            return Decision(_begin(DecisionContext(program, state, Thread(ROOT), now)))
    if ir.overtime is None or ir.telemetry.time_s is None or OVERTIME in state.threads:
        return NOTHING
    context = DecisionContext(program, state, Thread(ROOT), now)
    if context.has_passed(state.budget_from + ir.telemetry.time_s):
        entered = e.NodeEntered(OVERTIME, ir.overtime, context.move(ir.overtime).ready)
        return Decision([e.ThreadStarted(OVERTIME), entered])
    return Decision([], context.wake_at)


def _upgrade(state: RunState, request: e.UpgradeRequested) -> Events:
    """Returns the events that move the run to a new revision. No stage acts on them, so they share one record."""
    tasks = (state.steps[name].task for name in (*request.restarted, *request.retired))
    restarts = (e.Restarted(name, "person") for name in request.restarted)
    return [*(e.TaskClosed(task, "replaced") for task in tasks if task), e.Upgraded(), *restarts, *request.pauses]


def _begin(context: DecisionContext) -> Events:
    ir, state, now = context.ir, context.state, context.now
    scope = state.first_scope(now)
    try:
        expiry = {
            name: freshness.expiry(declared.fresh, scope | {"self": scope[name]}, name, now)
            for name, declared in ir.inputs.items()
            if declared.fresh
        }
        task = None if ir.intent.task is None else context.text(ir.intent.task, scope)
        labels = {label: expressions.evaluate(source, scope) for label, source in ir.telemetry.trace.items()}
    except InterlockError as error:
        return [e.Halted("failed", error.failure("plan"))]
    return [e.RunStarted(now, expiry, task, labels), context.move(ir.entry)]


def conclude(program: Program | None, state: RunState, now: float) -> Events:
    """Returns the events that follow once no thread can move: to announce tasks, roll back, finish or park."""
    if state.unannounced:
        return [e.TasksAnnounced(tuple(state.unannounced))]
    if state.finished:
        return []
    if state.halted and not state.in_flight and not state.open_tasks:
        if state.halted.rollback and state.began and ROLLBACK not in state.threads:
            return [e.ThreadStarted(ROLLBACK)]
        return [e.Finished(state.round, state.halted.failure or _failed_undo(state))]
    if _only_waits(state, now) and not (state.parked and state.seen >= state.inbox.last_request):
        return [e.Parked()]
    return [e.LabelsAnnounced()] if program and must_announce_labels(program, state) else []


def must_announce_labels(program: Program, state: RunState) -> bool:
    """Whether the gateway has yet to hear of a label. Runs of IR version 1 never told it, and must replay unchanged."""
    return state.has_new_labels and program.ir.version > 1


def _failed_undo(state: RunState) -> Failure | None:
    undos = (step for step in state.steps.values() if step.thread == ROLLBACK) if ROLLBACK in state.threads else ()
    return next((step.failures[-1] for step in undos if step.status == "failed"), None)


def _only_waits(state: RunState, now: float) -> bool:
    if OVERTIME in state.threads and not state.halted:
        return True
    if state.in_flight or not (state.open_tasks or state.paused):
        return False
    pauses = (state.steps[name] for name in state.paused)
    return not any(not step.signals and step.until and step.until - now <= SHORT_PAUSE_S for step in pauses)
