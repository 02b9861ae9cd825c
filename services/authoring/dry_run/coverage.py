"""Branch coverage: lists the branches of a spec, and finds which of them a run took. This module does no I/O."""

from collections.abc import Iterable

from interlock.contracts import events as e
from interlock.contracts.cel import notes
from interlock.contracts.errors import path_text
from interlock.contracts.ir import IR, Branch, Effect, Loop
from interlock.contracts.step_ref import StepRef
from interlock.services.check.analysis import Analysis

BranchKey = tuple[str, int | str, int]


def branches(ir: IR, analysis: Analysis) -> dict[BranchKey, str]:
    """Returns every branch of a spec with its description, in the spec's order.

    A key has three parts: the kind ("node", "catch" or "approval"); the node's index, the handler's index or the step's
    id; and the arm's index.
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
    for index, handler in enumerate(ir.handlers):
        for arm, (codes, _) in enumerate(handler.catches):
            found.append((handler.path, ("catch", index, arm), f"{' or '.join(codes or ['an error'])} is caught"))
    for step in ir.steps.values():
        if isinstance(step, Effect) and step.approval and step.approval.when:
            arms = [f"{step.id} needs no approval", f"{step.id} needs approval"]
            found += [(step.path, ("approval", step.id, arm), words) for arm, words in enumerate(arms)]
    rank = {path_text(path): index for index, path in enumerate(analysis.facts)}
    return {
        branch: f"{path}: {notes.written(words)}"
        for path, branch, words in sorted(found, key=lambda each: rank[each[0]])
    }


def taken(ir: IR, events: Iterable[e.Event]) -> set[BranchKey]:
    """Returns the branches that a run's events show it took."""
    found: set[BranchKey] = set()
    at: dict[str, int] = {}
    for event in events:
        if isinstance(event, e.NodeEntered):
            if event.arm is not None:
                kind, index = ("node", at[event.thread]) if event.caught is None else ("catch", event.caught)
                found.add((kind, index, event.arm))
            at[event.thread] = event.node
        elif isinstance(event, e.Apply) and not StepRef.parse(event.step).is_undo:
            found.add(("approval", StepRef.parse(event.step).id, int(bool(event.required))))
        elif isinstance(event, e.TaskOpened) and isinstance(step := ir.step(event.step), Effect) and step.approval:
            reasons = step.approval.requirement.reasons if step.approval.requirement else ()
            found.update(("approval", step.id, 1) for why in reasons if why in event.reasons)
    return found
