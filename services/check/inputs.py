"""A run's inputs against what its spec declares."""

from interlock.contracts import schemas
from interlock.contracts.errors import InterlockError, did_you_mean
from interlock.contracts.ir import IR
from interlock.contracts.values import Json


def accept_inputs(ir: IR, given: dict[str, Json]) -> dict[str, Json]:
    """The inputs as the run will see them. Raises `invalid_input`."""
    for name in given.keys() - ir.inputs.keys():
        hint = did_you_mean(name, ir.inputs) or f"its inputs are: {', '.join(ir.inputs) or 'none'}"
        raise InterlockError("invalid_input", f"{ir.workflow} has no input {name!r:.80}; {hint}", path=name[:80])
    accepted = {}
    for name, declared in ir.inputs.items():
        has_default = isinstance(declared.schema, dict) and "default" in declared.schema
        if name not in given and not has_default:
            raise InterlockError("invalid_input", f"the input {name!r} is missing", path=name)
        value = given[name] if name in given else declared.schema["default"]
        accepted[name] = schemas.conform(declared.schema, value, "invalid_input", name)
    return accepted
