"""Branch coverage: lists the branches of a spec, and finds which of them a run took. This module does no I/O."""

from collections.abc import Iterator

from interlock.contracts import events as e
from interlock.contracts.cel import notes
from interlock.contracts.errors import FieldPath, path_text
from interlock.contracts.ir import IR, Branch, Effect, Interrupt, Loop
from interlock.contracts.signals import name_of
from interlock.contracts.step_ref import StepRef
from interlock.services.authoring.dry_run import conditions
from interlock.services.authoring.dry_run.runner import DryRun
from interlock.services.check.analysis import Analysis

BranchKey = tuple[str, int | str, int]


def written_paths(analysis: Analysis) -> dict[FieldPath, str]:
    """Returns the path in the IR of every step, with the steps of a called workflow after their call.

    Each comes with its place in words: its path in its own spec and, for a called one, the call and the file.
    """
    called = f"{analysis.call.id} ({analysis.call.callee.file}) " if analysis.call else ""
    paths = {}
    for path, facts in analysis.facts.items():
        for own in (path, *(effect.path for effect in facts.proposable)):
            paths[analysis.placed(own)] = called + path_text(own)
        paths |= written_paths(facts.callee) if facts.callee else {}
    return paths


def causes(interrupt: Interrupt) -> Iterator[str | None]:
    """Yields an interrupt's signals, and then None if it has a time limit."""
    yield from interrupt.signals
    if interrupt.after_s is not None:
        yield None


def choices(analysis: Analysis) -> Iterator[tuple[FieldPath, str, conditions.Choice]]:
    """Yields each `?:` in the steps' values and conditions, after its step's path in the IR and its name."""
    for each in analysis.family():
        for path, facts in each.facts.items():
            for reading in (*facts.readings, *facts.collect_readings):
                for choice in conditions.choices_in(reading.source) if reading.tree else ():
                    yield each.placed(path), _choice_name(reading.source, choice), choice


def _choice_name(source: str, choice: conditions.Choice) -> str:
    """Names a `?:` by its text and offset, since a run says only which expressions it evaluated."""
    return f"{choice.offset}:{notes.detach(source)[0]}"


def branches(ir: IR, analysis: Analysis) -> dict[BranchKey, str]:
    """Returns every branch of a spec with its description, in the spec's order.

    A key has three parts: the kind ("node", "choice", "interrupt", "catch", "approval" or "proposal"); the node's
    index, the name of a `?:`, the handler's index or the step's id; and the index of the arm, or of the
    interrupt's cause.
    """
    found: list[tuple[str, BranchKey, str]] = []
    for index, node in enumerate(ir.nodes):
        if isinstance(node, Branch):
            arms = [f"{condition} holds" for condition, _ in node.arms]
            arms.append(f"{node.arms[0][0]} does not hold" if len(arms) == 1 else "no case holds")
            found += [(node.path, ("node", index, arm), words) for arm, words in enumerate(arms)]
        elif isinstance(node, Loop):
            arms = ["the loop takes a turn", *([] if node.condition == "true" else ["the loop's condition ends it"])]
            found += [(node.path, ("node", index, arm), words) for arm, words in enumerate(arms)]
    for path, name, choice in choices(analysis):
        arms = [f"{choice.condition} holds", f"{choice.condition} does not hold"]
        found += [(path_text(path), ("choice", name, arm), words) for arm, words in enumerate(arms)]
    for index, handler in enumerate(ir.handlers):
        for arm, signal in enumerate(causes(handler.interrupt) if handler.interrupt else ()):
            cause = f"the signal {signal}" if signal else "the time limit"
            found.append((handler.path, ("interrupt", index, arm), f"{cause} interrupts the block"))
        for arm, (codes, _) in enumerate(handler.catches):
            found.append((handler.path, ("catch", index, arm), f"{' or '.join(codes or ['an error'])} is caught"))
    for step in ir.steps.values():
        if isinstance(step, Effect) and step.approval and step.approval.when:
            arms = [f"{step.id} needs no approval", f"{step.id} needs approval"]
            found += [(step.path, ("approval", step.id, arm), words) for arm, words in enumerate(arms)]
        if isinstance(step, Effect) and step.chosen_by:
            found.append((step.path, ("proposal", step.id, 0), f"{step.chosen_by} proposes {step.use.capability}"))
    places = {path_text(path): place for path, place in written_paths(analysis).items()}
    rank = {path: index for index, path in enumerate(places)}
    return {
        branch: f"{places[path]}: {notes.written(words)}"
        for path, branch, words in sorted(found, key=lambda each: rank[each[0]])
    }


def taken(ir: IR, dry_run: DryRun) -> set[BranchKey]:
    """Returns the branches that a dry run took."""
    found: set[BranchKey] = {
        ("choice", _choice_name(source, choice), arm)
        for source, scopes in dry_run.evaluated.items()
        for scope in scopes
        for choice, arm in conditions.arms_taken(source, scope)
    }
    at: dict[str, int] = {}
    fired: dict[tuple[str, str | None], BranchKey] = {}
    for event in dry_run.events:
        if isinstance(event, e.NodeEntered):
            if event.arm is not None:
                kind, index = ("node", at[event.thread]) if event.caught is None else ("catch", event.caught)
                found.add((kind, index, event.arm))
            at[event.thread] = event.node
        elif isinstance(event, e.FanOutStarted) and event.effect:
            found.add(("proposal", StepRef.parse(event.effect).id, 0))
        elif isinstance(event, e.InterruptFired) and (interrupt := ir.handlers[event.handler].interrupt):
            arm = list(causes(interrupt)).index(event.signal and name_of(event.signal))
            fired[event.thread, ir.handlers[event.handler].path] = "interrupt", event.handler, arm
        elif isinstance(event, e.ErrorRaised) and event.failure.code == "interrupted":
            # An interrupt that fires too late to stop anything raises no error, and does not count.
            found.update(filter(None, [fired.get((event.thread, event.failure.path))]))
        elif isinstance(event, e.Apply) and not StepRef.parse(event.step).is_undo:
            found.add(("approval", StepRef.parse(event.step).id, int(bool(event.required))))
        elif isinstance(event, e.TaskOpened) and isinstance(step := ir.step(event.step), Effect) and step.approval:
            reasons = step.approval.requirement.reasons if step.approval.requirement else ()
            found.update(("approval", step.id, 1) for why in reasons if why in event.reasons)
    return found
