"""The burden metrics, which measure how complex a spec is. docs/reference/compiler.md gives their formulas."""

from collections.abc import Iterable, Iterator

from interlock.contracts import spec as s
from interlock.contracts.errors import FieldPath, path_text
from interlock.contracts.positions import Finding
from interlock.contracts.types import inference
from interlock.contracts.types.shapes import Shape
from interlock.contracts.views import Burden, StepBurden
from interlock.services.check import nesting
from interlock.services.check.analysis import Analysis, Facts, names_read

_CHARACTERS_PER_TOKEN = 4
_TOKENS = {"null": 1, "bool": 1, "int": 2, "double": 3, "string": 16, "list": 0, "map": 0}
_TOKENS_WHEN_UNKNOWN = 64
_ITEMS_PER_LIST = 5
_ADVICE = {
    "cyclomatic": "move some of its conditions into a tool, or split the workflow",
    "context_tokens": "have it produce less, or split it",
    "live_artifacts": "combine what is still needed there into one `set`, or split the workflow",
}


def measure(analysis: Analysis) -> Burden:
    """Measures a spec. A `workflow` step bears the whole burden of the workflow that it calls."""
    called = {path: measure(facts.callee) for path, facts in analysis.facts.items() if facts.callee}
    own_tokens = {path: _step_tokens(facts) for path, facts in analysis.facts.items()}
    decisions = {path: _decisions(facts) for path, facts in analysis.facts.items()}
    liveness = _Liveness(analysis)
    live_at_start = liveness.before(analysis.spec.steps, nesting.STEPS, 0, 0, record=True).bit_count()
    for path, inner in called.items():
        own_tokens[path] += inner.context_tokens
        decisions[path] += inner.cyclomatic - 1
        liveness.counts[path] += inner.live_artifacts
    steps = tuple(
        StepBurden(
            id=facts.step.id or path_text(path),
            cyclomatic=1 + decisions[path],
            context_tokens=own_tokens[path],
            live_artifacts=liveness.counts[path],
        )
        for path, facts in analysis.facts.items()
    )
    intent = analysis.spec.intent
    fixed = _text_tokens([intent.objective, intent.task or "", *intent.constraints])
    fixed += sum(map(value_tokens, analysis.inputs.values()))
    return Burden(
        cyclomatic=1 + sum(step.cyclomatic - 1 for step in steps),
        context_tokens=fixed + max(_longest(analysis.spec.steps, nesting.STEPS, own_tokens)),
        live_artifacts=max([live_at_start, *liveness.counts.values()]),
        steps=steps,
    )


def findings(analysis: Analysis, burden: Burden) -> Iterator[Finding]:
    """Reports each metric that is over the spec's `limits`."""
    for metric, advice in _ADVICE.items():
        limit, total = getattr(analysis.spec.limits, metric), getattr(burden, metric)
        if limit is not None and total > limit and burden.steps:
            values = [getattr(step, metric) for step in burden.steps]
            heaviest = list(analysis.facts.values())[values.index(max(values))]
            culprit = f"the step to split is {heaviest.name} ({max(values)})"
            message = f"{metric} is {total}, past its limit of {limit}; {culprit}"
            yield Finding("invalid_spec", message, heaviest.path, advice)


def _decisions(facts: Facts) -> int:
    step = facts.step
    count = sum(inference.decisions(reading.tree) for reading in facts.all_readings if reading.tree)
    if isinstance(step, s.WhileStep | s.ForEachStep):
        return count + 1
    if isinstance(step, s.EffectStep) and step.approval and step.approval.when is not None:
        return count + 1
    if isinstance(step, s.ParallelStep):
        return 0
    if isinstance(step, s.TryStep) and step.interrupt:
        count += 1
    return count + max(0, len(nesting.blocks(step, facts.path)) - 1)


def _text_tokens(texts: Iterable[str]) -> int:
    return -(-sum(map(len, texts)) // _CHARACTERS_PER_TOKEN)


def value_tokens(shape: Shape) -> int:
    """Estimates how many tokens a value of this shape takes in a prompt."""
    if len(shape.kinds) == len(_TOKENS) or (shape.kinds & {"list", "map"} and not shape.parts and not shape.closed):
        return _TOKENS_WHEN_UNKNOWN
    fields = _text_tokens(shape.fields) + sum(map(value_tokens, shape.fields.values()))
    rest = _ITEMS_PER_LIST * value_tokens(shape.rest) if shape.rest else 0
    return max([fields + rest, *(_TOKENS[kind] for kind in shape.kinds)])


def _step_tokens(facts: Facts) -> int:
    text = _text_tokens(reading.source for reading in facts.all_readings)
    if isinstance(facts.step, s.AgentStep):
        text += _text_tokens([facts.step.agent.prompt]) + sum(value_tokens(each.shape) for each in facts.readings)
    return text + (value_tokens(facts.artifact) if nesting.artifact(facts.step) else 0)


def _longest(block: nesting.Block, path: FieldPath, own: dict[FieldPath, int]) -> tuple[int, int]:
    """Returns the token counts of two paths through a block, given each step's own count in `own`.

    The first is the costliest path that continues past the block, or -1 if no path does. The second is the costliest
    path that ends the run inside the block.
    """
    passing, ending = 0, 0
    for step, here in nesting.placed(block, path):
        passing += own[here]
        inner = [_longest(*each, own) for each in nesting.blocks(step, here)] or [(0, 0)]
        past, within = max(each[0] for each in inner), max(each[1] for each in inner)
        if isinstance(step, s.WhileStep):
            past, within = max(past, 0) * step.max, max(past, 0) * (step.max - 1) + within
        elif isinstance(step, s.ForEachStep):
            past, within = 0, max(past, within)
        elif isinstance(step, s.ParallelStep):
            within = sum(map(max, inner))
            past = -1 if any(each[0] < 0 for each in inner) else sum(each[0] for each in inner)
        elif isinstance(step, s.TryStep) and step.catch:
            body, caught = max(inner[0]), max(each[0] for each in inner[1:])
            past = max(inner[0][0], body + caught if caught >= 0 else -1)
            within = body + max(each[1] for each in inner[1:])
        elif isinstance(step, s.EndStep | s.FailStep):
            past = -1
        ending = max(ending, passing + within)
        if past < 0:
            return -1, ending
        passing += past
    return passing, ending


class _Liveness:
    """Backward live-variable analysis. A set of artifacts is held as an integer, with one bit for each artifact."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        self._bits: dict[str, int] = {}
        self.counts: dict[FieldPath, int] = {}
        self._at_end = self._set(names_read(analysis.acceptance))

    def _set(self, names: Iterable[str | None]) -> int:
        artifacts = (name for name in names if name and name not in s.RESERVED_NAMES)
        return sum(1 << self._bits.setdefault(name, len(self._bits)) for name in artifacts)

    def before(self, block: nesting.Block, path: FieldPath, live: int, on_error: int, record: bool) -> int:
        """Returns the artifacts that are live before a block.

        `live` holds those that are live after the block, and `on_error` those that an enclosing `catch` needs. If
        `record` is set, the number of artifacts that are live after each step is stored in `counts`.
        """
        for step, here in reversed(nesting.placed(block, path)):
            facts, inner = self._analysis.facts[here], nesting.blocks(step, here)
            if isinstance(step, s.EndStep | s.FailStep):
                live = 0
            after, reads = live, self._set({name for each in (facts, *facts.proposable) for name in each.reads})
            live &= ~self._set(set(nesting.artifacts(step)))
            if isinstance(step, s.WhileStep):
                live |= reads | self.before(*inner[0], 0, on_error, False)
                if record:
                    self.before(*inner[0], live, on_error, True)
            elif isinstance(step, s.ForEachStep):
                collected, item = self._set(names_read(facts.collect_readings)), self._set([step.as_])
                live |= self.before(*inner[0], live | collected, on_error, record) & ~item
            elif isinstance(step, s.TryStep):
                caught = on_error
                for catch in inner[1:]:
                    caught |= self.before(*catch, live, on_error, record)
                live = self.before(*inner[0], live, caught, record)
            elif isinstance(step, s.ParallelStep):
                for branch in reversed(inner):
                    live = self.before(*branch, live, on_error, record)
            elif inner:
                live = 0
                for branch in inner:
                    live |= self.before(*branch, after, on_error, record)
            live |= reads | on_error | (self._at_end if isinstance(step, s.EndStep) else 0)
            if record:
                self.counts[here] = after.bit_count()
        return live
