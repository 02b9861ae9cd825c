"""Validates what a Python tool returns against its return annotation, and converts it to JSON."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import msgspec
from pydantic import BaseModel, RootModel, TypeAdapter, ValidationError

from interlock.contracts.errors import InterlockError, path_text
from interlock.contracts.json_schema import schemas
from interlock.contracts.tools import ToolError
from interlock.contracts.values import Json, coerce_storable, require_storable
from interlock.services.adapters.adapter import UnstorableReceipt
from interlock.services.adapters.python import types
from interlock.services.adapters.python.equality import differences, is_same
from interlock.services.adapters.python.json_paths import ABSENT
from interlock.services.adapters.python.matching import Reader
from interlock.services.adapters.python.schemas import json_schema
from interlock.services.adapters.python.storing import ValueProblem, Writer, attributes, store_nearest, store_untyped
from interlock.services.adapters.python.values import is_json


class ResultType:
    """A function's return annotation, with its JSON Schema and the means to store values of that type."""

    def __init__(self, annotation: Any) -> None:
        self.annotation = annotation
        self._adapter: TypeAdapter[Any] = TypeAdapter(annotation)
        self._adapter.rebuild()
        core = self._adapter.core_schema
        self.schema = json_schema(core, "serialization")
        self._reader = Reader(core)
        self._checked, self._unchecked = Writer(core, checked=True), Writer(core, checked=False)
        self._is_plain = types.is_plain(core)
        self._has_generator = any(each["type"] == "generator" for each in types.descendants(core))

    def result(self, returned: Any, name: str = "result") -> Json:
        """Returns the JSON of what a read or a preview returned. Raises `ToolError` if it cannot be stored."""
        try:
            return self._store(returned)[0]
        except ValueProblem as problem:
            # A result that breaks its schema is returned, so that the verify stage refuses it and a repair can run.
            nearest, lost = store_nearest(returned)
            if not lost and not _why_unstorable(nearest) and schemas.violations(self.schema, nearest):
                return nearest
            raise ToolError(_message(name, problem)) from None

    def receipt(self, returned: Any, must_round_trip: bool = False) -> Json:
        """Returns the JSON of what an effect, look-up or undo returned. Raises `UnstorableReceipt`.

        With `must_round_trip`, the JSON must also read back as the same value. Set it when a rollback function takes
        the receipt as this type.
        """
        try:
            stored, value = self._store(returned)
        except ValueProblem as problem:
            raise UnstorableReceipt(_nearest(returned), _message("receipt", problem)) from None
        if reason := _why_unstorable(stored) or self.mismatch(stored):
            raise UnstorableReceipt(coerce_storable(stored), reason)
        if must_round_trip and not self._has_generator and (loss := self._round_trip_problem(stored, value)):
            raise UnstorableReceipt(stored, _message("receipt", loss))
        return stored

    def is_type_of(self, value: Any) -> bool:
        return isinstance(self.annotation, type) and self.annotation in type(value).__mro__

    def mismatch(self, stored: Json) -> str | None:
        """Says how a stored receipt breaks this type's JSON Schema, or returns None."""
        problems = schemas.violations(self.schema, stored)
        return f"{path_text(('receipt', *problems[0][0]))}: {problems[0][1]}" if problems else None

    def _store(self, returned: Any) -> tuple[Json, Any]:
        """Returns the JSON, and the value of the declared type that the JSON represents. Raises `ValueProblem`."""
        if self._is_plain and is_json(returned):
            with suppress(ValidationError):
                value = self._adapter.validate_python(returned, strict=True)
                # The copy keeps the tool from changing the result later.
                return msgspec.to_builtins(value), value
        if self._has_generator and isinstance(returned, Iterator):
            returned = list(returned)
        try:
            value = self._validated(returned)
        except ValueProblem:
            if (stored := self._store_if_lossless(returned)) is ABSENT:
                raise
            return stored, returned
        # Prefer the value as returned: validating a type such as Base64Bytes a second time would change it.
        if not is_same(value, returned) and (stored := self._store_if_lossless(returned)) is not ABSENT:
            return stored, returned
        with suppress(Exception):
            return self._checked.store(value), value
        # Validate field by field, because a dataclass does not check its fields, and a model does not check a value
        # that is assigned to a field.
        with suppress(Exception):
            checked = self._validated(_as_input(value))
            return self._checked.store(checked), checked
        try:
            return self._unchecked.store(value), value
        except Exception as error:
            lost = store_nearest(value)[1]
            reason = f"cannot be stored: a serializer raised {type(error.__cause__ or error).__name__}"
            raise (lost[0] if lost else ValueProblem((), reason)) from None

    def _validated(self, value: Any) -> Any:
        try:
            return self._adapter.validate_python(value, strict=False, by_name=True)
        except ValidationError as error:
            first = error.errors()[0]
            problem = ValueProblem(first["loc"], f"is not of its declared type: {first['msg']}")
        except Exception as error:
            problem = ValueProblem((), f"is not of its declared type: a validator raised {type(error).__name__}")
        # The value may already be in its stored form, as when a tool returns a provider's JSON unchanged.
        with suppress(Exception):
            if isinstance(value, dict | list | str):
                return self._reader.read(store_untyped(value), lenient=True)
        raise problem

    def _store_if_lossless(self, value: Any) -> Json:
        """Returns the value's JSON if that reads back as the same value. Otherwise returns `ABSENT`."""
        with suppress(Exception):
            stored = self._checked.store(value)
            if is_same(self._reader.read(stored, lenient=True), value):
                return stored
        return ABSENT

    def _round_trip_problem(self, stored: Json, value: Any) -> ValueProblem | None:
        """Says where reading `stored` fails to give `value` back, or returns None."""
        try:
            back = self._reader.read(stored, lenient=True)
        except Exception as error:
            path = error.errors()[0]["loc"] if isinstance(error, ValidationError) else ()
            return ValueProblem(path, "cannot be read back for the rollback once it is stored")
        for path in differences(value, back, as_stored=True):
            # A subclass may come back as the declared class, which is all that the rollback's annotation asks for.
            with suppress(Exception):
                if _became_base_class(value, back, path) and self._unchecked.store(back) == stored:
                    continue
            where = tuple(key if isinstance(key, int) else str(key) for key in path)
            return ValueProblem(where, "would reach the rollback changed by a validator or serializer")
        return None


def _became_base_class(value: Any, back: Any, path: tuple[Any, ...]) -> bool:
    for key in path:
        value, back = (attributes(value) or value)[key], (attributes(back) or back)[key]
    return type(value) is not type(back) and isinstance(value, type(back))


def _as_input(value: Any) -> Any:
    """Returns the value with its dataclasses and invalid models as dictionaries, so pydantic checks each field."""
    if (fields := attributes(value)) is not None:
        if isinstance(value, BaseModel):
            with suppress(Exception):
                Writer(value.__pydantic_core_schema__, checked=True).store(value)
                return value
        return _as_input(fields["root"] if isinstance(value, RootModel) else fields)
    if isinstance(value, Mapping):
        return {key: _as_input(each) for key, each in value.items()}
    return [_as_input(each) for each in value] if isinstance(value, list | tuple) else value


def _nearest(returned: Any) -> Json:
    """Returns as much of an unstorable receipt as can be stored."""
    nearest, lost = store_nearest(returned)
    if nearest is None and lost:
        # For an object such as an SDK's response, keep the public attributes, so a person can look the effect up.
        public = {name: each for name, each in getattr(returned, "__dict__", {}).items() if not name.startswith("_")}
        nearest = store_nearest(public)[0]
    return coerce_storable(nearest)


def _why_unstorable(stored: Json) -> str | None:
    try:
        require_storable(stored, "tool_error", "receipt")
    except InterlockError as error:
        return error.message
    return None


def _message(name: str, problem: ValueProblem) -> str:
    return f"{path_text((name, *problem.path))} {problem.reason}"
