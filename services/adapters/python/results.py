"""What a Python tool returns, taken as its declared type and stored."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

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


class ResultType:
    """The return annotation of a function."""

    def __init__(self, annotation: Any) -> None:
        self.annotation = annotation
        self._adapter: TypeAdapter[Any] = TypeAdapter(annotation)
        self._adapter.rebuild()
        core = self._adapter.core_schema
        self.schema = json_schema(core, "serialization")
        self._reader = Reader(core)
        self._checked, self._unchecked = Writer(core, checked=True), Writer(core, checked=False)
        self._has_generator = any(each["type"] == "generator" for each in types.descendants(core))

    def result(self, returned: Any, name: str = "result") -> Json:
        """The result of a read or a preview."""
        try:
            return self._store(returned)[0]
        except ValueProblem as problem:
            # A result that its schema refuses fails verification, where the step can ask for a repair.
            nearest, lost = store_nearest(returned)
            if not lost and not _why_unstorable(nearest) and schemas.violations(self.schema, nearest):
                return nearest
            raise ToolError(_message(name, problem)) from None

    def receipt(self, returned: Any, must_round_trip: bool = False) -> Json:
        """Raises `UnstorableReceipt`. `must_come_back` is for a receipt that a rollback takes as this type."""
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
        problems = schemas.violations(self.schema, stored)
        return f"{path_text(('receipt', *problems[0][0]))}: {problems[0][1]}" if problems else None

    def _store(self, returned: Any) -> tuple[Json, Any]:
        """The JSON, and the value of the declared type that it stands for. Raises `ValueProblem`."""
        if self._has_generator and isinstance(returned, Iterator):
            returned = list(returned)
        try:
            value = self._validated(returned)
        except ValueProblem:
            if (stored := self._store_if_lossless(returned)) is ABSENT:
                raise
            return stored, returned
        # Validating a value such as Base64Bytes again would change it.
        if not is_same(value, returned) and (stored := self._store_if_lossless(returned)) is not ABSENT:
            return stored, returned
        with suppress(Exception):
            return self._checked.store(value), value
        # A dataclass does not check its fields, and a model does not check an assignment.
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
        # It may be in its stored form already, as when a tool passes on a provider's JSON.
        with suppress(Exception):
            if isinstance(value, dict | list | str):
                return self._reader.read(store_untyped(value), lenient=True)
        raise problem

    def _store_if_lossless(self, value: Any) -> Json:
        with suppress(Exception):
            stored = self._checked.store(value)
            if is_same(self._reader.read(stored, lenient=True), value):
                return stored
        return ABSENT

    def _round_trip_problem(self, stored: Json, value: Any) -> ValueProblem | None:
        try:
            back = self._reader.read(stored, lenient=True)
        except Exception as error:
            path = error.errors()[0]["loc"] if isinstance(error, ValidationError) else ()
            return ValueProblem(path, "cannot be read back for the rollback once it is stored")
        for path in differences(value, back, as_stored=True):
            # A subclass is stored as the declared class, and the rollback asked for no more than that.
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
    """The value with its dataclasses and models as dictionaries, which pydantic validates field by field."""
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
    nearest, lost = store_nearest(returned)
    if nearest is None and lost:
        # A provider's own response object: its public attributes are what a person can look the effect up by.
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
