"""The pydantic base class and field types for specs, settings and scenarios, and their errors as `Finding`s."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationError, WithJsonSchema

from interlock.contracts.durations import seconds
from interlock.contracts.errors import ErrorCode, FieldPath, InvalidValue, closest, did_you_mean, path_text
from interlock.contracts.names import PRINCIPAL_FORMS, TOKEN, as_principal
from interlock.contracts.positions import Finding
from interlock.contracts.values import Json


class Model(BaseModel):
    """The base of the documents that people write. It refuses unknown keys, and converts no types."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, defer_build=True)


def _positive_seconds(text: object) -> float:
    if (value := seconds(text)) <= 0:
        raise ValueError("this duration must be longer than zero")
    return value


def _token(name: str) -> str:
    if not re.fullmatch(TOKEN, name):
        raise InvalidValue(f"{name!r} is not a valid name", "use 1 to 64 letters, digits, '_' or '-'")
    return name


def _principal(name: str) -> str:
    if (principal := as_principal(name)) is None:
        raise InvalidValue(f"{name!r} is not a valid name", f"use {PRINCIPAL_FORMS}")
    return principal


_DURATION_SCHEMA = WithJsonSchema({"type": "string", "examples": ["90s", "1h30m", "3d"]})
Seconds = Annotated[float, BeforeValidator(seconds), _DURATION_SCHEMA]
PositiveSeconds = Annotated[float, BeforeValidator(_positive_seconds), _DURATION_SCHEMA]
Token = Annotated[str, AfterValidator(_token)]
PrincipalName = Annotated[str, AfterValidator(_principal)]
# YAML reads a bare `true` as a boolean, so a condition accepts one and turns it back into text.
Condition = Annotated[
    str,
    BeforeValidator(lambda value: str(value).lower() if isinstance(value, bool) else value),
    WithJsonSchema({"type": ["string", "boolean"]}),
]
Names = Annotated[
    list[str],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value, json_schema_input_type=str | list[str]),
]


def name_as_shorthand(model: type[Model]) -> BeforeValidator:
    """Lets an entry that has only a `name` be written as just that name, with no mapping."""
    return BeforeValidator(lambda entry: {"name": entry} if isinstance(entry, str) else entry, str | model)


_EXPECTED = {
    "string_type": "text",
    "int_type": "a whole number",
    "float_type": "a number",
    "bool_type": "true or false",
    "list_type": "a list",
    "dict_type": "a mapping",
    "model_type": "a mapping",
    "model_attributes_type": "a mapping",
}
_BOUNDS = {
    "greater_than_equal": ("is too small", "write {ge} or more"),
    "less_than_equal": ("is too large", "write {le} or less"),
    "literal_error": ("cannot have this value", "write {expected}"),
    "string_too_short": ("is empty", "write some text here"),
    "too_short": ("is empty", "list at least {min_length}"),
}


def findings(error: ValidationError, model: type[BaseModel], value: Json, code: ErrorCode) -> Iterator[Finding]:
    """Turns pydantic's errors into one finding for each wrong field, worded for the document's author."""
    seen: set[FieldPath] = set()
    problems = error.errors(include_url=False)
    # A misspelt key is one mistake. It is reported where it is written, and not again as a missing key.
    unknown = (problem["loc"] for problem in problems if problem["type"] == "extra_forbidden")
    misspelt = {(*location[:-1], closest(str(location[-1]), _fields_beside(model, location))) for location in unknown}
    for problem in problems:
        kind, location = problem["type"], problem["loc"]
        path, parent = _written_path(value, location, kind == "missing")
        if path in seen:
            continue
        seen.add(path)
        where = path_text(path) or "the document"
        if kind == "missing":
            if location not in misspelt:
                yield Finding(code, f"{where} is missing", path, f"add '{path[-1]}'")
        elif kind == "extra_forbidden":
            known = _fields_beside(model, location)
            key, unused = str(path[-1]), known - set(parent)
            hint, meant = did_you_mean(key, unused), closest(key, unused)
            if problem["input"] is None and not key.isidentifier():
                hint, meant = "inside { }, a comma starts another key: put text that has one in quotes", None
            hint = hint or f"the keys here are: {', '.join(sorted(known))}"
            yield Finding(code, f"unknown key {key!r}", path, hint, on_key=True, meant=meant)
        elif kind in _EXPECTED:
            quote = kind == "string_type" and isinstance(problem["input"], int | float)
            hint = "put it in quotes" if quote else f"write {_EXPECTED[kind]} here"
            if kind == "model_type" and location:
                hint = f"its keys are: {', '.join(sorted(_fields_beside(model, (*location, ''))))}"
            yield Finding(code, f"{where} must be {_EXPECTED[kind]}", path, hint)
        elif kind in _BOUNDS:
            message, hint = (text.format(**problem["ctx"]) for text in _BOUNDS[kind])
            yield Finding(code, f"{where} {message}", path, hint)
        else:
            context = problem.get("ctx", {})
            message, hint = str(context.get("error", problem["msg"])), context.get("hint")
            if isinstance(cause := context.get("error"), InvalidValue):
                message, hint = cause.problem, cause.hint
            message = re.sub(r"^(Input|String|List) should", f"{where} should", message)
            yield Finding(code, message, path, hint, on_key=location[-1:] == ("[key]",))


def _written_path(value: Json, location: FieldPath, missing: bool) -> tuple[FieldPath, Json]:
    """Returns pydantic's location without the names of union members, and the value that holds its last field."""
    path: list[str | int] = []
    parent = value
    for index, part in enumerate(location):
        if (isinstance(value, dict) and part in value) or (isinstance(value, list) and isinstance(part, int)):
            parent, value = value, value[part]  # type: ignore[index]
            path.append(part)
        elif missing and index == len(location) - 1:
            path.append(part)
    return tuple(path), parent


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)


def _fields_beside(model: type[BaseModel], location: FieldPath) -> set[str]:
    """The keys allowed in the mapping that holds `location`. Pydantic names a union's members by their classes."""
    candidates = [model]
    for part in location[:-1]:
        tagged = [candidate for candidate in candidates if candidate.__name__ == part]
        inner = [
            found
            for candidate in candidates
            for name, field in candidate.model_fields.items()
            if (field.alias or name) == part
            for found in _models_in(field.annotation)
        ]
        candidates = tagged or inner or candidates
    return {field.alias or name for name, field in candidates[0].model_fields.items()}
