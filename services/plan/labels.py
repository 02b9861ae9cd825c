"""Evaluates the labels that a step gives its run."""

from interlock.contracts.cel.expressions import ExpressionError
from interlock.contracts.errors import InterlockError
from interlock.contracts.ir import Effect, Step
from interlock.contracts.values import Json
from interlock.services.plan.context import DecisionContext

MAX_LENGTH = 256


def of_step(context: DecisionContext, definition: Step, value: Json) -> dict[str, Json]:
    """Returns the step's labels, given its value. A label that is null is left out.

    So is an effect's label that cannot be evaluated, because an effect that has been applied must not fail.
    """
    labels = {}
    for name, template in definition.labels.items():
        try:
            if (label := _checked(name, context.render(template, definition.reads, {"self": value}))) is not None:
                labels[name] = label
        except InterlockError:
            if not isinstance(definition, Effect):
                raise
    return labels


def _checked(name: str, label: Json) -> Json:
    if isinstance(label, dict | list) or (isinstance(label, str) and len(label) > MAX_LENGTH):
        raise ExpressionError(f"the label {name} must be a number, or text of at most {MAX_LENGTH} characters")
    return label
