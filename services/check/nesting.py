"""Functions that walk the tree of a spec's steps."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import assert_never

from interlock.contracts import spec as s
from interlock.contracts.cel import templates
from interlock.contracts.errors import FieldPath

Block = Sequence[s.Step]
Placed = tuple[s.Step, FieldPath]

STEPS: FieldPath = ("steps",)
_KIND_NAMES = {model: key for key, model in s.STEP_KINDS.items()}


def kind(step: s.AnyStep) -> str:
    return _KIND_NAMES[type(step)]


def blocks(step: s.Step, path: FieldPath) -> list[tuple[Block, FieldPath]]:
    """Returns the blocks directly inside a step, each with its path, in the order in which a run considers them."""
    match step:
        case s.IfStep():
            return [(step.then, (*path, "then")), (step.else_, (*path, "else"))]
        case s.SwitchStep():
            cases = [(case.then, (*path, "switch", index, "then")) for index, case in enumerate(step.switch)]
            return [*cases, (step.default, (*path, "default"))]
        case s.WhileStep() | s.ForEachStep():
            return [(step.do, (*path, "do"))]
        case s.ParallelStep():
            return [(branch, (*path, "parallel", name)) for name, branch in step.parallel.items()]
        case s.TryStep():
            catches = [(each.then, (*path, "catch", index, "then")) for index, each in enumerate(step.catch)]
            return [(step.try_, (*path, "try")), *catches]
        case s.ValueStep() | s.UndoStep() | s.EndStep() | s.FailStep():
            return []
    assert_never(step)


def conditions(step: s.IfStep | s.SwitchStep, path: FieldPath) -> list[tuple[str, FieldPath]]:
    if isinstance(step, s.IfStep):
        return [(step.if_, (*path, "if"))]
    return [(case.when, (*path, "switch", index, "when")) for index, case in enumerate(step.switch)]


def placed(block: Block, path: FieldPath) -> list[Placed]:
    """Pairs each step of a block with its path."""
    return [(step, (*path, index)) for index, step in enumerate(block)]


def walk(block: Block, path: FieldPath = STEPS) -> Iterator[Placed]:
    """Yields every step in the block, including nested steps, from top to bottom."""
    for step, here in placed(block, path):
        yield step, here
        for inner in blocks(step, here):
            yield from walk(*inner)


def is_concurrent(step: s.Step) -> bool:
    """Whether the step may run at the same time as adjacent steps. Any other step is a barrier."""
    return isinstance(step, s.CallStep | s.SetStep) or (isinstance(step, s.AgentStep) and not step.agent.effects)


def groups(block: Block, path: FieldPath) -> Iterator[list[Placed]]:
    """Yields each group of adjacent steps that may run concurrently. A barrier is a group by itself."""
    for together, members in groupby(placed(block, path), lambda each: is_concurrent(each[0])):
        adjacent = list(members)
        yield from [adjacent] if together else ([each] for each in adjacent)


def artifact(step: s.AnyStep) -> str | None:
    """The name of the artifact that the step writes, if it writes one."""
    if isinstance(step, s.AgentEffect):
        return step.writes
    return (step.writes or step.id) if isinstance(step, s.ValueStep) else None


def artifacts(step: s.AnyStep) -> list[str]:
    """The names of the step's artifact and, for an agent, of the lists of receipts that its effects write."""
    effects = step.agent.effects if isinstance(step, s.AgentStep) else []
    return [name for name in map(artifact, [step, *effects]) if name]


def reads_reason(step: s.TryStep) -> bool:
    """Whether a `catch` of the step names `error.reason`.

    Only then does `error` have that field. A spec that passes `error` on whole may have a schema that would refuse it.
    """
    return catch_reads(step, "reason")


def catch_reads(step: s.TryStep, field: str) -> bool:
    """Whether a `catch` of the step names that field of `error`."""
    pattern = re.compile(rf"""\berror\s*(\.\??|\[\??\s*['"])\s*{field}\b""")
    texts = (text for catch in step.catch for _, text in templates.strings_in(catch.model_dump(exclude_unset=True)))
    return any(map(pattern.search, texts))


def is_inside(path: FieldPath, outer: FieldPath) -> bool:
    return path[: len(outer)] == outer


def branches_around(path: FieldPath) -> list[FieldPath]:
    """Returns the paths of the `parallel` branches that a step is inside, outermost first."""
    return [path[: at + 2] for at in range(len(path) - 2) if path[at] == "parallel" and isinstance(path[at + 1], str)]


def run_together(first: FieldPath, second: FieldPath) -> bool:
    """Whether two steps are in different branches of one `parallel`."""
    return any(is_inside(second, each[:-1]) and not is_inside(second, each) for each in branches_around(first))
