"""Validates the inputs of a run, or of a called workflow, against the schemas in its spec."""

from interlock.contracts.errors import InterlockError, did_you_mean
from interlock.contracts.ir import IR, Workflow
from interlock.contracts.json_schema import schemas, subschemas
from interlock.contracts.values import Json


def accept_inputs(ir: IR | Workflow, given: dict[str, Json]) -> dict[str, Json]:
    """Returns the inputs with defaults filled in, and with each number converted to the type that its schema declares.

    Raises `invalid_input` if the inputs do not fit their schemas.
    """
    for name in given.keys() - ir.inputs.keys():
        hint = did_you_mean(name, ir.inputs) or f"its inputs are: {', '.join(ir.inputs) or 'none'}"
        raise InterlockError("invalid_input", f"{ir.workflow} has no input {name!r:.80}; {hint}", path=name[:80])
    accepted = {}
    for name, declared in ir.inputs.items():
        if name not in given and not (defaults := subschemas.defaults(declared.schema, declared.schema)):
            raise InterlockError("invalid_input", f"the input {name!r} is missing", path=name)
        value = schemas.with_defaults(declared.schema, given[name] if name in given else defaults[0])
        accepted[name] = schemas.conform(declared.schema, value, "invalid_input", name, assert_formats=True)
    return accepted
