"""Finds the mistakes in a scenario file that show only beside the spec and the settings. This module does no I/O."""

from collections.abc import Collection, Iterator

from interlock.contracts import diagram_words
from interlock.contracts.errors import ErrorCode, FieldPath, did_you_mean
from interlock.contracts.ir import IR, Effect, Step
from interlock.contracts.positions import Finding
from interlock.contracts.scenarios import Interruption, ScenarioFile, World
from interlock.contracts.signals import about_of, name_of
from interlock.contracts.step_ref import StepRef, own_id
from interlock.services.authoring.dry_run.interruptions import blocks_around, can_come, takes_time

_CODE: ErrorCode = "invalid_input"


def findings(parsed: ScenarioFile, ir: IR, capabilities: set[str], principals: Collection[str]) -> list[Finding]:
    found = [*_unknown_names(parsed, ir, capabilities), *_unknown_people(parsed, principals)]
    return found or list(_impossible_interrupts(parsed, ir))


def _worlds(parsed: ScenarioFile) -> Iterator[tuple[FieldPath, World]]:
    yield ("defaults",), parsed.defaults
    yield from ((("scenarios", index), each) for index, each in enumerate(parsed.scenarios))


def _unknown_people(parsed: ScenarioFile, principals: Collection[str]) -> Iterator[Finding]:
    for path, world in _worlds(parsed):
        for step, entries in world.people.items():
            for name in (name for entry in entries for name in entry.by or () if name not in principals):
                hint = _suggestion(name, principals)
                yield Finding(_CODE, f"the settings have no principal {name!r}", (*path, "people", step), hint)


def _unknown_names(parsed: ScenarioFile, ir: IR, capabilities: set[str]) -> Iterator[Finding]:
    """Reports each tool, step or signal that a scenario names and the spec lacks.

    Without this report, a misspelt name would silently script nothing.
    """
    checks = {f"{step.id}/{each.name}" for step in ir.steps.values() for each in step.assessors}
    with_about = {name for taker in ir.signal_takers if taker.about for name in taker.signals}
    known = {
        "tools": {*ir.steps, *capabilities, *checks},
        "people": set(ir.steps),
        "signals": ir.signals,
        "interrupts": set(ir.steps),
    }
    for path, world in _worlds(parsed):
        for section, names in known.items():
            for name in getattr(world, section):
                if section == "signals" and about_of(name) and name_of(name) in with_about:
                    continue
                step = StepRef.parse(name)
                in_loop = any(parent.position is not None for parent in step.parents)
                if step.original.name not in names and not (in_loop and step.id in names):
                    hint = _suggestion(name, sorted(names))
                    yield Finding(
                        _CODE, f"the spec has nothing called {name!r}", (*path, section, name), hint, on_key=True
                    )


def _suggestion(name: str, known: Collection[str]) -> str:
    if called := [each for each in known if own_id(each) == name]:
        return f"did you mean {' or '.join(map(repr, called))}?"
    return did_you_mean(name, known) or f"choose from: {', '.join(known) or 'none'}"


def _impossible_interrupts(parsed: ScenarioFile, ir: IR) -> Iterator[Finding]:
    for path, world in _worlds(parsed):
        for name, entries in world.interrupts.items():
            for message, hint in filter(None, (_why_not(ir, name, entry) for entry in entries)):
                yield Finding(_CODE, message, (*path, "interrupts", name), hint, on_key=True)


def _why_not(ir: IR, name: str, entry: Interruption) -> tuple[str, str] | None:
    """Returns a message and a hint if the interrupt cannot come at the step."""
    step = ir.step(name)
    if StepRef.parse(name).is_undo:
        return "an undo is never interrupted", _choices(ir, step)
    if not (around := blocks_around(ir, step).values()):
        return f"{name} is not inside a try that has an interrupt", _choices(ir, step)
    if not takes_time(step):
        return f"{name} does not itself wait or call anything", _choices(ir, step)
    if not can_come(ir, step, entry):
        cause = f"the signal {entry.signal}" if entry.signal else "a time limit"
        return (
            f"{name} is not interrupted by {cause}",
            f"it is interrupted {' or '.join(map(diagram_words.interrupt, around))}",
        )
    if entry.late and not isinstance(step, Effect):
        return f"{name} is not an effect, so no interrupt is too late for it", "remove 'late'"
    return None


def _choices(ir: IR, named: Step) -> str:
    """Lists the steps at which an interrupt can come: those inside the named step, if there are any."""
    steps = [step for step in ir.steps.values() if takes_time(step) and blocks_around(ir, step)]
    inside = [step for step in steps if step.path.startswith(f"{named.path}.")]
    return f"choose from: {', '.join(step.id for step in inside or steps) or 'none'}"
