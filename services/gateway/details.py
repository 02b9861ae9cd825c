"""Builds the reply to `details`, which is everything that the console shows of one run. It does no I/O."""

from collections.abc import Callable, Iterator
from functools import partial

from msgspec.structs import replace

from interlock.contracts import events as e
from interlock.contracts import verbs
from interlock.contracts.errors import Failure, InterlockError
from interlock.contracts.ir import IR, Effect
from interlock.contracts.verbs import Details
from interlock.contracts.views import Run, TimelineEntry
from interlock.journal.audit.timeline import FREE_TEXT, timeline
from interlock.journal.run import views
from interlock.journal.run.state import ROOT, RunState
from interlock.journal.store import OpenedRecord
from interlock.services.gateway import access, decisions
from interlock.services.gateway.access import Caller
from interlock.services.gateway.disclosure import is_addressed_to
from interlock.services.gateway.redaction.redactor import Redaction, inputs_of

# The marker that replaces a redacted value. A run's values cannot contain NUL, so none can be mistaken for the marker.
HIDDEN = "\x00redacted"


def details(
    caller: Caller, state: RunState, ir: IR | None, records: list[OpenedRecord], redaction: Redaction | None
) -> Details:
    """Builds a run's `Details`, with the timeline of `records` and no audit."""
    written = {step.writes for step in ir.steps.values()} if ir else set()
    held = state.threads[ROOT].artifacts if ROOT in state.threads else {}
    view = views.run_view(state, ir)
    whole = Details(
        view=view,
        summary=views.summary(state),
        ir=ir,
        erased_by=state.inbox.erased.principal if state.inbox.erased else None,
        inputs=inputs_of(state),
        artifacts={name: value for name, value in held.items() if name in written},
        statuses=views.statuses(state),
        timeline=list(_timeline(state, records)),
        audit=None,
        acts=_acts(caller, state, ir, view),
    )
    if redaction is None or not redaction.has_secrets:
        return whole
    told, shown = partial(cause, caller, state, ir, redaction=redaction), redaction.run(view)
    steps = tuple(replace(each, error=told(each.error)) if each.error else each for each in view.steps)
    return replace(
        whole,
        view=replace(shown, error=view.error and told(view.error), steps=steps),
        inputs={name: redaction.artifact(name, value) for name, value in whole.inputs.items()},
        artifacts={name: redaction.artifact(name, value) for name, value in whole.artifacts.items()},
        timeline=[_redacted_entry(entry, redaction) for entry in whole.timeline],
        redacted=True,
    )


def cause(caller: Caller, state: RunState, ir: IR | None, failure: Failure, redaction: Redaction) -> Failure:
    """Redacts a failure. Whoever was asked to approve an effect is still told why it could not be applied."""
    step = state.steps.get(failure.step or "")
    if ir and step and step.mutation and step.approvals and failure.stage == "commit":
        task = views.task_view(state, ir, state.tasks[step.approvals[-1]])
        if is_addressed_to(caller, task):
            sent = [task.args, task.preview, step.mutation.full_args, step.mutation.key]
            return redaction.tool_failure(failure, step.name, sent)
    return replace(failure, message=redaction.prose(failure.message), path=None)


def _timeline(state: RunState, records: list[OpenedRecord]) -> Iterator[TimelineEntry]:
    """Yields the entries of some of a run's records. A task may have been opened before the first of them."""
    for entry in timeline(records, brief=True):
        task = state.tasks.get(entry.detail.get("task", ""))
        yield replace(entry, step=task.step) if task else entry


def _redacted_entry(entry: TimelineEntry, redaction: Redaction) -> TimelineEntry:
    """Hides an entry's free text, and drops its hash, which could confirm a guess at the hidden values."""
    kept = {name: value for name, value in entry.detail.items() if name != "hash"}
    return replace(entry, detail=kept | {name: redaction.prose(kept[name]) for name in FREE_TEXT if name in kept})


def can_undo(ir: IR, step: str) -> bool:
    """Whether an effect has an undo."""
    effect = ir.step(step)
    return isinstance(effect, Effect) and effect.rollback == "tool"


def _acts(caller: Caller, state: RunState, ir: IR | None, view: Run) -> list[str]:
    """Returns which of `cancel`, `rollback`, `resume` and `signal` would change the run if the caller asked."""
    if state.inbox.erased:
        return []
    acts = {"cancel": partial(decisions.cancel, caller, state, verbs.Cancel(state.run))}
    if ir and any(each.state == "applied" and can_undo(ir, each.step) for each in view.effects):
        acts["rollback"] = partial(decisions.cancel, caller, state, verbs.Cancel(state.run, rollback=True))
    if state.ended or state.inbox.set_aside:
        acts["resume"] = partial(decisions.resume, caller, state)
    takes_signals = ir and ir.signals and not state.halted and _may_steer(caller, state)
    return [*(name for name, act in acts.items() if _adds_events(act)), *(["signal"] if takes_signals else [])]


def _may_steer(caller: Caller, state: RunState) -> bool:
    try:
        access.require_steering(caller, state, "signal")
    except InterlockError:
        return False
    return True


def _adds_events(act: Callable[[], list[e.Event]]) -> bool:
    try:
        return bool(act())
    except InterlockError:
        return False
