"""The key of an effect that is called on its own: from a template in the settings, or else from its arguments."""

from decimal import Decimal
from typing import Annotated

from pydantic import AfterValidator

from interlock.contracts.capabilities import Capability
from interlock.contracts.cel import expressions, templates
from interlock.contracts.cel.syntax import BUILT_IN_NAMES
from interlock.contracts.errors import InterlockError, InvalidValue, did_you_mean
from interlock.contracts.json_schema import formats, schemas
from interlock.contracts.types import from_schema
from interlock.contracts.types.shapes import Shape
from interlock.contracts.values import Json, canonical_digest

_VARIABLES = ("args", "principal", "request_id")


def _holes(template: str) -> list[str]:
    return [part.source for part in templates.split(template) if isinstance(part, templates.Hole)]


def _key_template(template: str) -> str:
    try:
        names = {name for source in _holes(template) for name in expressions.names_in(source)} - BUILT_IN_NAMES
        if unknown := sorted(names - set(_VARIABLES)):
            hint = did_you_mean(unknown[0], _VARIABLES) or f"it reads {', '.join(_VARIABLES)}"
            raise InvalidValue(f"a key cannot read {unknown[0]!r}", hint)
        if not names:
            hint = 'name what is changed, such as "invoice:${args.invoice}"'
            raise InvalidValue("this key is the same for every call, so only one would ever be applied", hint)
        for source in _holes(template):
            expressions.type_check(expressions.environment(_VARIABLES), source)
    except expressions.ExpressionError as error:
        raise InvalidValue(error.problem, error.hint) from None
    return template


KeyTemplate = Annotated[str, AfterValidator(_key_template)]


def from_template(template: str, tool: Capability, args: dict[str, Json], principal: str, request_id: str) -> str:
    """Renders a key. Raises `invalid_input` if the arguments do not give each part of it a value."""
    scope = {"args": schemas.with_defaults(tool.arguments, args), "principal": principal, "request_id": request_id}
    try:
        for source in _holes(template):
            if source.strip() != "request_id" and expressions.evaluate(source, scope) in (None, ""):
                raise expressions.ExpressionError(f"`{source}` is empty")
        # An agent may write 7 in one call and 7.0 in the next.
        return templates.render_text(template, scope, whole_numbers=True)
    except expressions.ExpressionError as error:
        raise InterlockError("invalid_input", f"the key of {tool.name} cannot be made: {error.message}") from None


def from_arguments(tool: Capability, args: dict[str, Json], request_id: str) -> str:
    """Returns a key that is the same however the arguments are spelt.

    It must stay the same in every release, or a repeated call would be applied again. Arguments that equal their
    defaults are left out, rather than filled in, so that a tool can gain an optional argument and keep its keys.
    """
    shape = from_schema.shape_of(tool.arguments)
    defaults = _by_value(schemas.with_defaults(tool.arguments, {}), shape)
    chosen = {
        name: value
        for name, value in _by_value(args, shape).items()
        if name not in defaults or canonical_digest(value) != canonical_digest(defaults[name])
    }
    return "call:" + canonical_digest([tool.name, chosen, request_id]).removeprefix("sha256:")[:32]


def _by_value(value: Json, shape: Shape) -> Json:
    """Returns the value with one spelling for each decimal, time and duration that the shape declares."""
    if isinstance(value, dict):
        return {name: _by_value(each, shape.fields.get(name, shape.other)) for name, each in value.items()}
    if isinstance(value, list):
        return [_by_value(each, shape.other) for each in value]
    is_readable = isinstance(value, str) or (type(value) in (int, float) and formats.DECIMAL in shape.formats)
    if not is_readable or (read := formats.read(str(value), shape.formats)) is None:
        return value
    try:
        text = formats.write(read)
    except OverflowError:  # A time in the year 1 or 9999 may have no spelling in UTC.
        return value
    return text.rstrip("0").rstrip(".") if isinstance(read, Decimal) and "." in text else text
