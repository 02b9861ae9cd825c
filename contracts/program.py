"""`Program`: an IR, prepared once for running."""

from functools import cached_property

from interlock.contracts import policy
from interlock.contracts.cel import ir_version
from interlock.contracts.errors import ErrorCode
from interlock.contracts.ir import IR, Agent, AnyStep, Call, Effect, End, Loop, Workflow
from interlock.contracts.json_schema import schemas
from interlock.contracts.step_ref import CALL, StepRef
from interlock.contracts.values import Json


class PreparedStep:
    """A step's definition, and what the stages derive from it. Each part is worked out when it is first needed."""

    def __init__(self, ir: IR, definition: AnyStep) -> None:
        self._ir = ir
        self.definition = definition
        self.check_names = tuple(definition.checks)

    @cached_property
    def _schema(self) -> schemas.PreparedSchema | None:
        step = self.definition
        with ir_version.evaluating_as(self._ir.version):
            return None if step.schema is None else schemas.PreparedSchema(step.schema, step.asserts_formats)

    def fitted(self, value: Json, code: ErrorCode, name: str) -> Json:
        """Returns the value with the schema's defaults filled in, and its numbers converted to the schema's types.

        Raises `code` if the value does not fit the schema.
        """
        if (schema := self._schema) is None:
            return value
        if schema.has_defaults and (isinstance(self.definition, End) or not ir_version.is_first()):
            value = schemas.with_defaults(self.definition.schema, value)
        return schema.conform(value, code, name)

    @cached_property
    def facts(self) -> dict[str, Json]:
        """What policy knows about the step's own use of its tool, before the run starts."""
        assert isinstance(self.definition, Call | Effect)
        return policy.facts(self._ir.workflow, self.definition.use)

    @cached_property
    def successors(self) -> list[tuple[str, list[str]]]:
        """Each step that comes after this one, with the other steps that it must wait for."""
        own, steps = self.definition.id, self._ir.steps
        return [(each, [other for other in steps[each].after if other != own]) for each in self.definition.unlocks]

    @cached_property
    def next_in_line(self) -> Call | Effect | None:
        """The one call or effect that starts when this step completes, if nothing can come between the two.

        Nothing can if this step is itself a call or an effect, with no assessor, `fresh` or label.
        """
        step = self.definition
        if not isinstance(step, Call | Effect) or step.assessors or step.fresh or step.labels or len(step.unlocks) != 1:
            return None
        following = self._ir.steps[step.unlocks[0]]
        return following if isinstance(following, Call | Effect) and following.after == (step.id,) else None


class Program:
    """An IR, with what the stages would otherwise work out again at every step."""

    def __init__(self, ir: IR) -> None:
        self.ir = ir
        self._steps = {name: PreparedStep(ir, step) for name, step in ir.steps.items()}
        calls = (StepRef(step.id).child(CALL).id for step in ir.steps.values() if isinstance(step, Agent))
        self.while_loops = frozenset({*calls, *(node.id for node in ir.nodes if isinstance(node, Loop))})
        """The ids of the parents whose iterations run one after another: `while` loops, and agents' calls."""
        self.has_interrupts = any(handler.interrupt for handler in ir.handlers)
        workflows: list[IR | Workflow] = [ir, *(step for step in ir.steps.values() if isinstance(step, Workflow))]
        inputs = (given for each in workflows for given in each.inputs.values())
        self.has_freshness = any(given.fresh for given in inputs) or any(step.fresh for step in ir.steps.values())
        """Whether any input or step declares `fresh`. If none does, no value ever goes stale."""

    def step(self, name: str) -> PreparedStep:
        """Returns the step that a name such as `payouts[17].pay` refers to."""
        return self._steps.get(name) or self._steps[StepRef.parse(name).id]
