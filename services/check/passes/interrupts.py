"""The interrupts pass checks each `interrupt`, and that its `catch` does not overlook an applied effect."""

from collections.abc import Iterator

from interlock.contracts import spec as s
from interlock.contracts.errors import ErrorCode, FieldPath
from interlock.contracts.positions import Finding
from interlock.services.check import nesting
from interlock.services.check.analysis import Analysis, Facts

CODE: ErrorCode = "invalid_graph"
_STOPPABLE = s.CallStep | s.AgentStep | s.EffectStep | s.AskStep | s.WaitStep


def findings(analysis: Analysis) -> Iterator[Finding]:
    for path, facts in analysis.facts.items():
        if not isinstance(step := facts.step, s.TryStep):
            continue
        own = [analysis.facts[here] for _, here in nesting.walk(step.try_, (*path, "try"))]
        if step.interrupt:
            yield from _interrupt(step.interrupt, path, own)
            yield from _applied_unnoticed(analysis, step, path, own)
        elif not any(each.unlinked or _interrupts(each) for each in _with_called(own)):
            for index, catch in enumerate(step.catch):
                if "interrupted" in (catch.codes or ()):
                    hint = "add `interrupt: {signal: NAME}` or `{after: 2d}` beside `try`"
                    yield Finding(CODE, "nothing interrupts this try", (*path, "catch", index, "codes"), hint)


def _with_called(steps: list[Facts]) -> list[Facts]:
    return [each for facts in steps for _, each in facts.with_called()]


def _interrupts(facts: Facts) -> s.Interrupt | None:
    return facts.step.interrupt if isinstance(facts.step, s.TryStep) else None


def _can_stop(facts: Facts) -> bool:
    """Whether an interrupt could stop the step, or any step that it calls."""
    for _, each in facts.with_called():
        checks = each.step.checks.values() if isinstance(each.step, s.ValueStep) else ()
        if isinstance(each.step, _STOPPABLE) or each.unlinked or not all(isinstance(check, str) for check in checks):
            return True
    return False


def _interrupt(interrupt: s.Interrupt, path: FieldPath, own: list[Facts]) -> Iterator[Finding]:
    where = (*path, "interrupt")
    if not any(map(_can_stop, own)):
        hint = "an interrupt stops calls, agents, effects, questions and waits: put one in the block, or remove it"
        yield Finding(CODE, "nothing in this block can be interrupted", where, hint, "warning", on_key=True)
    for facts in _with_called(own):
        taker = facts.step.wait if isinstance(facts.step, s.WaitStep) else _interrupts(facts)
        for name in sorted({*taker.signals} & {*interrupt.signals}) if taker and taker.about == interrupt.about else ():
            message = f"the signal {name} interrupts this block, so {facts.name} inside it would never get it"
            yield Finding(CODE, message, (*where, "signal"), "use the signal in one of the two places")


def _applied_unnoticed(analysis: Analysis, step: s.TryStep, path: FieldPath, own: list[Facts]) -> Iterator[Finding]:
    """Warns if the `catch` may run after an effect was applied, and neither undoes it nor asks whether it was."""
    catch = next((each for each in step.catch if each.codes is None or "interrupted" in each.codes), None)
    if catch is None or nesting.catch_reads(step, "applied"):
        return
    undone = {name for each, _ in nesting.walk(catch.then) if isinstance(each, s.UndoStep) for name in each.undo}
    for name in _applied_before_a_stop(analysis, own, path):
        if not any(f"{name}.".startswith(f"{each}.") for each in undone):
            message = f"{name} may already be applied when this block is interrupted, and the catch takes no notice"
            hint = f"end the block with it, undo it in the catch, or test `'{name}' in error.applied` there"
            yield Finding("unsafe_effect", message, (*path, "interrupt"), hint, "warning", on_key=True)
            return


def _applied_before_a_stop(analysis: Analysis, steps: list[Facts], block: FieldPath) -> Iterator[str]:
    """Yields the ids of the effects among `steps` after which another of the steps may be stopped."""
    stoppable = [(position, facts.path) for position, facts in enumerate(steps) if _can_stop(facts)]
    for position, facts in enumerate(steps):
        if not facts.effects():
            continue
        repeats = facts.proposable or any(nesting.is_inside(loop, block) for loop in facts.loops)
        if repeats or any(_may_follow(analysis, facts.path, other, at > position) for at, other in stoppable):
            yield from facts.effects()
        elif facts.callee:
            inner = _applied_before_a_stop(facts.callee, list(facts.callee.facts.values()), ())
            yield from (f"{facts.name}.{name}" for name in inner)


def _may_follow(analysis: Analysis, first: FieldPath, second: FieldPath, is_below: bool) -> bool:
    """Whether the step at `second` may still be running once the one at `first` is done."""
    if not is_below:
        return nesting.run_together(first, second)
    shared = next(at for at, (one, other) in enumerate(zip(first, second, strict=False)) if one != other)
    fork = analysis.facts.get(first[: shared - (first[shared - 1] == "switch")])
    return not (fork and isinstance(fork.step, s.IfStep | s.SwitchStep))
