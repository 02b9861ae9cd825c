"""Says where a run stands in a new revision that has followed its history. It does no I/O.

The steps that the run is at may differ, as long as nothing of theirs can have taken effect. Each is kept as it is,
started again under its new definition, or retired.
"""

from contextlib import suppress

from msgspec.structs import replace

from interlock.contracts import events as e
from interlock.contracts import ir as i
from interlock.contracts.errors import InterlockError
from interlock.contracts.step_ref import StepRef
from interlock.contracts.values import Json
from interlock.journal.run.state import OVERTIME, RunState, StepState, Thread
from interlock.services.gateway.upgrades import outcomes
from interlock.services.gateway.upgrades.differences import Difference, changed_field, same
from interlock.services.gateway.upgrades.outcomes import Pair
from interlock.services.gateway.upgrades.retracing import Retracing, as_difference
from interlock.services.plan.steps import wait


def request(principal: str, revision: e.Revision, retraced: Retracing) -> e.UpgradeRequested:
    """Returns the event that asks for the upgrade. Raises `Difference`."""
    placement, state, shadow = _Placement(retraced), retraced.recorded, retraced.shadow
    threads = {name: placement.place(thread) for name, thread in state.threads.items()}
    for name in state.steps:
        if not isinstance(retraced.definition(name), type(retraced.old_ir.step(name))):
            placement.retired[name] = None
    fans = ((name, shadow.steps[name].fan) for thread in shadow.threads.values() for name in thread.active)
    assert shadow.began and isinstance(state.inbox.checked, e.Compiled)
    added = {name: value for name, value in retraced.inputs.items() if name not in state.inbox.checked.inputs}
    return e.UpgradeRequested(
        principal,
        replace(
            revision, added_inputs=added, inherited_labels=tuple(sorted(state.labels.keys() - shadow.labels.keys()))
        ),
        state.stops,
        threads,
        fan_outs={name: e.FanOutTerms(fan.source.item, fan.source.expiry, fan.expiry) for name, fan in fans if fan},
        restarted=tuple(placement.restarted),
        retired=tuple(placement.retired),
        pauses=tuple(placement.pauses),
        reads=placement.reads,
        labels={name: value for name, value in shadow.labels.items() if not same(value, state.labels.get(name))},
        task=shadow.began.task,
    )


def _has_failed(state: RunState, step: StepState) -> bool:
    """Whether the step has stopped on an error, or waits for a person to say what to do about one."""
    return step.status in ("failed", "cancelled") or bool(step.task and state.tasks[step.task].failure)


def _is_bound(state: RunState, step: StepState) -> bool:
    """Whether the step's effect has been applied or may yet be, so that it must stay exactly what it is."""
    is_unanswered = isinstance(step.command, e.EffectCommand) and state.result(step) is None
    return bool(step.name in state.inbox.receipts or step.doubt or is_unanswered)


class _Placement:
    def __init__(self, retraced: Retracing) -> None:
        self._retraced, self._state = retraced, retraced.recorded
        self.restarted: list[str] = []
        self.retired: dict[str, None] = {}
        self.pauses: list[e.Paused] = []
        self.reads: dict[str, dict[str, Json]] = {}

    def place(self, thread: Thread) -> e.ThreadPlace:
        retraced, state = self._retraced, self._state
        if thread.name == OVERTIME:
            if (node := retraced.program.ir.overtime) is None and not state.halted:
                raise Difference("it has no time budget, and this run waits because its own is spent")
            return e.ThreadPlace(i.NOWHERE) if node is None else e.ThreadPlace(node, active=tuple(thread.active))
        shadow, steps = retraced.shadow.threads[thread.name], [state.steps[name] for name in thread.active]
        # A fix may put other steps in the place of the one that failed.
        may_differ = state.halted or thread.error or any(_has_failed(state, step) for step in steps)
        for step in steps:
            if step.name in shadow.active:
                with as_difference(step.name):
                    self._carry(retraced.pair(step.name))
            elif may_differ and not _is_bound(state, step):
                self.retired[step.name] = None
            else:
                raise retraced.astray(shadow, f"it would not have come to {step.name}, where this run is")
        if (shadow.error and not thread.error) or not (may_differ or shadow.active.keys() <= thread.active.keys()):
            raise retraced.astray(shadow, "it would not be where this run is")
        held = thread.artifacts
        added = {name: new for name, new in shadow.artifacts.items() if name not in held or not same(new, held[name])}
        watches = retraced.watches(thread.name)
        return e.ThreadPlace(shadow.node, shadow.loops, tuple(shadow.active), added, shadow.expiry, watches)

    def _carry(self, pair: Pair) -> None:
        """Decides what becomes of a step that is active in both revisions."""
        step, state = pair.recorded, self._state
        is_stopped, changed = step.status in ("failed", "cancelled"), changed_field(pair.old, pair.new)
        if changed == "kind":
            if _is_bound(state, step) or not _has_failed(state, step):
                raise Difference(f"{step.name} has begun, and it is now another kind of step")
        elif StepRef.parse(step.name).is_undo:
            return
        elif step.mutation:
            self._carry_effect(pair, is_stopped)
        elif is_stopped:
            # A wait that was stopped would otherwise keep its old end.
            self.retired |= {step.name: None} if changed and isinstance(pair.new, i.Wait) else {}
        elif changed and not self._goes_on(pair):
            self.restarted.append(step.name)
            if isinstance(pair.new, i.Wait) and step.status == "paused":
                self.pauses.append(wait.start(pair.context, step, pair.new))

    def _goes_on(self, pair: Pair) -> bool:
        """Whether a step that has changed can go on from where it is."""
        task = self._state.tasks.get(pair.recorded.task or "")
        if task and task.kind == "question" and isinstance(pair.new, i.Ask):
            return same(outcomes.question(pair, pair.new), [task.message, task.show])
        return task is None and pair.recorded.fan is not None

    def _carry_effect(self, pair: Pair, is_stopped: bool) -> None:
        step, state = pair.recorded, self._state
        task = state.tasks.get(step.task or "")
        if _is_bound(state, step) or (step.amendment and not is_stopped):
            self.reads[step.name] = outcomes.require_same_mutation(pair).reads
        if is_stopped or step.doubt or step.name in state.inbox.receipts:
            return
        with suppress(Difference, InterlockError):
            mutation = outcomes.require_same_mutation(pair)
            # Commit asks policy again, and the planner asks for any approval that the new revision adds.
            is_previewed = task and not task.failure and outcomes.require_passing_preview(pair, mutation)
            if task and not changed_field(pair.old, pair.new, ["assessors"] if is_previewed else ()):
                self.reads[step.name] = mutation.reads
                return
        self.restarted.append(step.name)
