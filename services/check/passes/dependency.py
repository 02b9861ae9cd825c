"""The dependency pass checks a spec's flow of data and control.

On every path, an artifact must be written before it is read. Every step must be reachable, and every path must end.
"""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import chain

from interlock.contracts import spec as s
from interlock.contracts.errors import ErrorCode, FieldPath, path_text
from interlock.contracts.positions import Finding
from interlock.services.check import nesting, ordering
from interlock.services.check.analysis import Analysis, Facts
from interlock.services.check.expression_reader import Unassigned

CODE: ErrorCode = "invalid_graph"
# Hints for the error of reading a step's artifact in a section that is evaluated before any step runs, by section.
_AT_THE_START: dict[str | int, str] = {
    "telemetry": "`trace` reads only inputs and `run`: give `labels` to the step that writes this value",
    "intent": "the task reads only inputs and `run`: give this value to the agent in its `prompt` or `with`",
    "inputs": "an input's `fresh` reads only `self`, inputs and `run`: put `fresh` on the step instead",
}


def findings(analysis: Analysis) -> Iterator[Finding]:
    yield from _reads(analysis)
    yield from _order(analysis)
    for path in analysis.unreachable:
        name = analysis.facts[path].name
        yield Finding(CODE, f"no path reaches {name}", path, "remove it, or change the end or condition above it")
    if analysis.lacks_end:
        steps = analysis.spec.steps
        last = ("steps", len(steps) - 1) if steps else ("steps",)
        hint = "add `- end: {...}` or `- fail: REASON`"
        yield Finding(CODE, "a path gets past the last step without an end", last, hint)
    for path, facts in analysis.facts.items():
        if isinstance(facts.step, s.EndStep) and analysis.fan_outs_around(facts):
            hint = "return the item's value with `collect`, and end after the for_each"
            yield Finding(CODE, "an item of a for_each cannot end the run", (*path, "end"), hint, on_key=True)
        if facts.overwrites_outer:
            message = f"{facts.name} cannot write {facts.overwrites_outer!r}, which is defined outside its for_each"
            yield Finding(CODE, message, path, "`collect` each item's value, and combine them after the for_each")
        if isinstance(facts.step, s.TryStep):
            yield from _shadowed_catches(facts.step, path)


def _reads(analysis: Analysis) -> Iterator[Finding]:
    for facts, reading in () if ("inputs",) in analysis.structure.broken else analysis.readings():
        for name, (offset, unassigned) in reading.unwritten.items():
            if name in s.RESERVED_NAMES or reading.path[0] == "capabilities":
                continue
            who = facts.name if facts else path_text(reading.path)
            message, hint = _why_unwritten(analysis, facts, name, unassigned)
            if reading.path[0] in _AT_THE_START and name in analysis.writers:
                message = ", which a step writes, but it is computed before any step runs"
                hint = _AT_THE_START[reading.path[0]]
            part = reading.part(offset, len(name))
            yield Finding(CODE, f"{who} reads {name!r}{message}", reading.path, hint, part=part)


def _why_unwritten(analysis: Analysis, reader: Facts | None, name: str, unset: Unassigned | None) -> tuple[str, str]:
    if unset:
        hint = f"give it a first value above, or write it on every path with `writes: {name}`"
        return f", which is not written by {unset.reason}", hint
    if name not in analysis.writers:
        if (step := analysis.by_id.get(name)) and (written := nesting.artifact(step.step)):
            return ", which is a step and not an artifact", f"that step writes {written!r}"
        guess = analysis.suggest(name, chain(analysis.inputs, analysis.writers))
        return ", which no input or step provides", guess or f"declare it, or write '{name}' in quotes if it is text"
    writer = analysis.writers[name][0]
    if reader and nesting.run_together(reader.path, writer.path):
        return f", which {writer.name} writes in another branch", "read it after the parallel, or move one of the steps"
    if writer is reader:
        hint = f"a check calls the candidate `self`; to revise {name!r}, give it a first value above"
        return ", which is its own result", hint
    if analysis.fan_outs_around(writer) - set(reader.loops if reader else ()):
        return ", which exists only inside a for_each", "pass it out with `collect`"
    own = nesting.artifact(reader.step) if reader else None
    if own and own in writer.reads:
        return f", and {writer.name} reads {own!r}: a cycle", "break the cycle, or give one of them a first value above"
    return f" before {writer.name} writes it", "a read sees only what is written above it on its own path"


def _order(analysis: Analysis) -> Iterator[Finding]:
    position = {path: index for index, path in enumerate(analysis.facts)}
    blocks = [(analysis.spec.steps, nesting.STEPS)]
    inner = [block for path, facts in analysis.facts.items() for block in nesting.blocks(facts.step, path)]
    for group in (group for block in (*blocks, *inner) for group in nesting.groups(*block)):
        members = {path for _, path in group}
        named = [(step, path) for step, path in group if isinstance(step, s.ValueStep) and step.after]
        for step, path in named:
            for index, other in enumerate(step.after):
                here, target = (*path, "after", index), analysis.by_id.get(other)
                if target is None and other not in analysis.structure.maybe_defined:
                    hint = analysis.suggest(other, analysis.by_id) or "name a step's id"
                    yield Finding(CODE, f"there is no step {other!r} to come after", here, hint)
                elif target and nesting.run_together(path, target.path):
                    message = f"{analysis.facts[path].name} cannot come after {other}, which is in another branch"
                    yield Finding(CODE, message, here, "move it after the parallel, or into that branch")
                elif target and (
                    target.path == path or (position[target.path] > position[path] and target.path not in members)
                ):
                    message = f"{analysis.facts[path].name} cannot come after {other}, which waits for it: a cycle"
                    yield Finding(CODE, message, here, "move the step down, or remove `after`")
        if named and len(group) > 1:
            yield from _cycle(analysis, [analysis.facts[path] for _, path in group])


def _cycle(analysis: Analysis, group: list[Facts]) -> Iterator[Finding]:
    order = {step: [each for each in before if each != step] for step, before in ordering.predecessors(group).items()}
    try:
        TopologicalSorter(order).prepare()
    except CycleError as error:
        cycle = error.args[1]
        with_after = (each for each in group if each.step.id in cycle and getattr(each.step, "after", None))
        message = f"these steps wait for each other in a cycle: {' -> '.join(cycle)}"
        yield Finding(CODE, message, (*next(with_after, group[0]).path, "after"), "remove an `after`")


def _shadowed_catches(step: s.TryStep, path: FieldPath) -> Iterator[Finding]:
    caught: set[str] | None = set()
    for index, catch in enumerate(step.catch):
        if caught is None or (catch.codes and caught.issuperset(catch.codes)):
            hint = "the catches above it handle all of its codes: move it above them, or remove it"
            yield Finding(CODE, "no error reaches this catch", (*path, "catch", index), hint)
        caught = None if caught is None or catch.codes is None else caught | set(catch.codes)
