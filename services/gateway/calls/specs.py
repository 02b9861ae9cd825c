"""The specs that calls run. It does no I/O.

A call's values are always a run's inputs and never part of its spec, so nothing in them is evaluated.
"""

from itertools import count
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from interlock.contracts.capabilities import Capability
from interlock.contracts.spec.options import Identifier
from interlock.contracts.types import from_schema
from interlock.contracts.values import Json
from interlock.services.gateway.submissions import spec_text
from interlock.services.parse.stage import parse

_STEP, _KEY = "result", "key"
_IDENTIFIER: TypeAdapter[str] = TypeAdapter(Identifier)


class Submission(NamedTuple):
    """What a call submits."""

    text: str
    inputs: dict[str, Json]
    only_reads: bool
    is_published: bool = False


def workflow_name(capability: str) -> str:
    """The `workflow` of a run that calls one tool. The prefix keeps it from passing for a workflow that is trusted."""
    return f"call-{capability.replace('.', '_')}"[:64]


def of_tool(tool: Capability, args: dict[str, Json], key: str | None, owner: str) -> Submission:
    """Returns a spec of one step, with an untrusted input for each argument. `key` is None for a read."""
    # A missing argument is declared too, so that the run fails with `invalid_input` and names it.
    inputs = _input_names(sorted({*args, *from_schema.shape_of(tool.arguments).required}))
    values = {inputs[name]: value for name, value in args.items()}
    step = {"id": _STEP, "with": {name: f"${{{each}}}" for name, each in inputs.items()}}
    declared = list(inputs.values())
    if key is None:
        step |= {"call": tool.name}
    else:
        rollback = "tool" if tool.can_undo else "none"
        step |= {"effect": tool.name, "key": f"${{{_KEY}}}", "rollback": rollback, "allow_untrusted": list(inputs)}
        values[_KEY], declared = key, [*declared, _KEY]
    spec = {
        "version": 1,
        "workflow": workflow_name(tool.name),
        "intent": {"owner": owner, "objective": f"Call {tool.name} for an outside agent."},
        "inputs": {name: {"untrusted": True} for name in declared},
        "capabilities": [tool.name],
        "steps": [step, {"end": f"${{{_STEP}}}"}],
        "acceptance": {"is_the_result": f"output == {_STEP}"},
    }
    return Submission(spec_text(spec), values, only_reads=key is None)


def _input_names(arguments: list[str]) -> dict[str, str]:
    """Names each argument's input: as the argument is named, if an expression can read that name."""
    spare = (name for number in count(1) if (name := f"argument_{number}") not in arguments)
    return {name: name if _is_free(name) else next(spare) for name in arguments}


def _is_free(name: str) -> bool:
    try:
        return _IDENTIFIER.validate_python(name) not in (_STEP, _KEY)
    except ValidationError:
        return False


def with_untrusted_inputs(text: str) -> str:
    """Returns a spec with every input marked `untrusted`. A spec that already says so keeps its text."""
    spec = parse(text).value
    inputs = spec.get("inputs")
    if not isinstance(inputs, dict):
        return text
    marked = {name: each | {"untrusted": True} if isinstance(each, dict) else each for name, each in inputs.items()}
    return text if marked == inputs else spec_text(spec | {"inputs": marked})
