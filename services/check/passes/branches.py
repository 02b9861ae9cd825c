"""The branches pass checks that the branches of a `parallel` give the same result in whatever order they run."""

from collections.abc import Iterator

from interlock.contracts import spec as s
from interlock.contracts.errors import ErrorCode, FieldPath
from interlock.contracts.positions import Finding
from interlock.services.check import nesting
from interlock.services.check.analysis import Analysis, Facts

CODE: ErrorCode = "invalid_graph"


def findings(analysis: Analysis) -> Iterator[Finding]:
    for path, facts in analysis.facts.items():
        if isinstance(facts.step, s.ParallelStep):
            yield from _races(analysis, facts.step, path)
        elif isinstance(facts.step, s.EndStep) and nesting.branches_around(path):
            hint = "write the branch's result to an artifact, and end after the parallel"
            yield Finding(CODE, "a branch of a parallel cannot end the workflow", (*path, "end"), hint, on_key=True)


def _races(analysis: Analysis, step: s.ParallelStep, path: FieldPath) -> Iterator[Finding]:
    branches = {
        str(where[-1]): [analysis.facts[here] for _, here in nesting.walk(block, where)]
        for block, where in nesting.blocks(step, path)
    }
    writers: dict[str, str] = {}
    for branch, steps in branches.items():
        for facts in (each for each in steps if _outlives_branch(analysis, each, path)):
            for name in (each for each in nesting.artifacts(facts.step) if writers.setdefault(each, branch) != branch):
                message = f"the branches {writers[name]} and {branch} both write {name!r}"
                yield Finding(CODE, message, facts.path, "write one artifact in each, and combine them afterwards")
    for branch, steps in branches.items():
        own = {name for facts in steps for name in nesting.artifacts(facts.step)}
        own |= {facts.step.as_ for facts in steps if isinstance(facts.step, s.ForEachStep)}
        for facts, reading in ((each, reading) for each in steps for reading in each.all_readings):
            for name, offset in reading.names.items():
                if name in writers and name not in own:
                    message = f"{facts.name} in {branch} reads {name!r}, which {writers[name]} may be overwriting"
                    hint = f"have the branch {writers[name]} write under another name"
                    yield Finding(CODE, message, reading.path, hint, part=reading.part(offset, len(name)))


def _outlives_branch(analysis: Analysis, facts: Facts, parallel: FieldPath) -> bool:
    """Whether what the step writes is still there after its branch. What a `for_each` item writes is not."""
    return not any(nesting.is_inside(loop, parallel) for loop in analysis.fan_outs_around(facts))
