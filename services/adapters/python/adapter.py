"""The adapter for tools that are Python functions. pydantic derives their schemas from their annotations."""

import inspect
from collections.abc import Callable
from typing import Any

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, create_model
from pydantic.fields import FieldInfo

from interlock.contracts.capabilities import Capability
from interlock.contracts.errors import FieldPath, InterlockError, path_text
from interlock.contracts.json_schema import schemas
from interlock.contracts.tools import Context, Effect, NotApplied, Tool
from interlock.contracts.values import Json
from interlock.services.adapters.adapter import Arguments, UnstorableReceipt
from interlock.services.adapters.python import defaults, previews, types
from interlock.services.adapters.python.functions import Function, require_finished
from interlock.services.adapters.python.matching import Part, Reader
from interlock.services.adapters.python.plain import plain_arguments
from interlock.services.adapters.python.results import ResultType
from interlock.services.adapters.python.schemas import json_schema
from interlock.services.adapters.python.storing import ValueProblem

_MASK = "**********"


class PythonAdapter:
    """The `Adapter` of one Python tool. It reads the arguments from JSON, and stores the result as JSON.

    An effect's companions are its preview, reconcile and rollback functions.
    """

    def __init__(self, tool: Tool[..., Any]) -> None:
        self._main = Function(tool.function, may_yield=not isinstance(tool, Effect))
        self.lifespans = tuple(tool.lifespans)
        self._result = ResultType(self._main.annotation("return"))
        effect = tool if isinstance(tool, Effect) else None
        self._previewer = self._companion(effect and effect.previewer, may_yield=True)
        self.has_preview = self._previewer is not None
        self._reconciler = self._companion(effect and effect.reconciler)
        self._undoer = self._companion(effect and effect.undoer, takes_receipt=True)
        companions = (self._previewer, self._reconciler, self._undoer)
        self._results = {each: ResultType(each.annotation("return")) for each in companions if each}
        # Fields are numbered and use aliases, because pydantic reserves names such as `schema` and `json`.
        fields: dict[str, Any] = {
            f"field_{index}": (self._main.annotation(name), _field(name, parameter.default))
            for index, (name, parameter) in enumerate(self._main.parameters.items())
        }
        config = ConfigDict(extra="allow" if self._main.takes_kwargs else "forbid", title=tool.name)
        self._arguments = _reader(create_model("Arguments", __config__=config, **fields))
        arguments = json_schema(self._arguments.schema, "validation")
        self._fits_schema = schemas.PreparedSchema(arguments).is_valid
        self._plain = plain_arguments(self._arguments.schema)
        self.capability = Capability(
            name=tool.name,
            kind="effect" if effect else "read",
            description=self._main.description,
            arguments=arguments,
            result=self._result.schema,
            preview=(self._results[self._previewer].schema if self._previewer else arguments) if effect else None,
            authoritative=tool.authoritative,
            untrusted=tool.untrusted if isinstance(tool.untrusted, bool) else tuple(tool.untrusted),
            can_reconcile=self._reconciler is not None,
            can_undo=self._undoer is not None,
            idempotent_for_s=effect.idempotent_for_s if effect else None,
            settles_within_s=effect.settles_within_s if effect else None,
            key_prefix=effect.key_prefix if effect else "",
        )

    def _companion(
        self, function: Callable[..., Any] | None, takes_receipt: bool = False, may_yield: bool = False
    ) -> Function | None:
        """Wraps a companion function, and checks that the effect's arguments supply its required parameters.

        With `takes_receipt`, the receipt goes to the companion's first required parameter that is not one of the
        effect's arguments.
        """
        if function is None:
            return None
        companion = Function(function, may_yield)
        names = [name for name in companion.parameters if name not in self._main.parameters]
        needed = [name for name in names if companion.parameters[name].default is inspect.Parameter.empty]
        if takes_receipt:
            self._receipt_name = needed.pop(0) if needed else "receipt"
            self._receipt_type = companion.annotation(self._receipt_name)
            self._receipt = _reader(self._receipt_type)
        if needed and not self._main.takes_kwargs:
            raise TypeError(f"{companion.name} takes {needed[0]!r}, which is not an argument of the effect")
        return companion

    def complete(self, args: Arguments) -> Arguments:
        try:
            self._require_schema(args)
            if self._plain and self._plain.covers(args):
                self._plain.check(args)
                return args
            completed: Arguments = defaults.with_defaults(self._arguments, self._arguments.match(args), self._read)
        except Exception as error:
            raise self._argument_error(error) from None
        return completed

    def _read(self, args: Arguments) -> Any:
        self._require_schema(args)
        return self._arguments.read(args)

    def _require_schema(self, args: Arguments) -> None:
        # The schema is checked first, because pydantic would turn "5" into 5 and so send a value that nobody approved.
        if not self._fits_schema(args):
            # For an unknown key, `match` raises a clearer error than the schema check, which may say only that no
            # choice of a union fits.
            self._arguments.match(args)
            raise ValueProblem(*schemas.violations(self.capability.arguments, args)[0])

    def _argument_error(self, error: Exception) -> InterlockError:
        path: FieldPath = ()
        if isinstance(error, ValueProblem):
            path, reason = error.path, error.reason
        elif isinstance(error, ValidationError):
            path, reason = error.errors()[0]["loc"], error.errors()[0]["msg"]
        else:
            reason = f"a validator raised {type(error).__name__}"
        where = path_text(("args", *path))
        return InterlockError("tool_error", f"{self.capability.name} cannot take {where}: {reason}", path=where)

    def _bind(self, args: Arguments, context: Context, already_sent: bool = False) -> dict[str, Any]:
        """Converts JSON arguments to the function's keyword arguments.

        Arguments that were `already_sent` are matched leniently, because they may be older than a rule that would now
        refuse them.
        """
        if self._plain and self._plain.covers(args):
            return self._plain.read(args)
        part = self._arguments.match(args, lenient=already_sent)
        model = self._arguments.validate_whole(part)
        if context.written is not None:
            defaults.unset_defaults(part, model, context.written)
        values = {name: getattr(model, f"field_{index}") for index, name in enumerate(self._main.parameters)}
        return values | (model.model_extra or {})

    async def call(self, args: Arguments, context: Context) -> Json:
        if self.capability.kind == "read":
            return self._result.result(await self._main(self._bind(args, context), context))
        try:
            values = self._bind(args, context)
        except Exception as error:
            raise NotApplied(self._argument_error(error).message) from None
        returned = await self._main(values, context, mutates=True)
        require_finished(returned, self._main.name)
        return self._result.receipt(returned, self._undo_takes_result)

    @property
    def _undo_takes_result(self) -> bool:
        declared = self._result.annotation
        return self._undoer is not None and declared is not Any and self._receipt_type == declared

    async def preview(self, args: Arguments, context: Context) -> Json:
        if self._previewer is None:
            completed = self.complete(args)
            is_plain = self._plain and self._plain.covers(completed)
            return completed if is_plain else previews.preview(self._arguments, completed)
        returned = await self._previewer(self._bind(args, context), context)
        return self._results[self._previewer].result(returned, "preview")

    async def reconcile(self, args: Arguments, context: Context) -> Json:
        assert self._reconciler is not None
        found = await self._reconciler(self._bind(args, context, already_sent=True), context)
        require_finished(found, self._reconciler.name)
        if found is None:
            return None
        own = self._results[self._reconciler]
        if self._result.annotation is Any:
            return own.receipt(found)
        try:
            return self._result.receipt(found, self._undo_takes_result)
        except UnstorableReceipt:
            # A look-up may return a different class than the effect does, provided that the returned value's JSON fits
            # the effect's result schema.
            if isinstance(found, dict) or self._result.is_type_of(found) or self._result.mismatch(own.receipt(found)):
                raise
            return own.receipt(found)

    async def undo(self, args: Arguments, receipt: Json, context: Context) -> Json:
        if self._undoer is None:
            raise NotApplied(f"{self.capability.name} no longer has a rollback function")
        try:
            part = self._receipt.match(receipt, lenient=True)
            values = self._bind(args, context, already_sent=True)
            values[self._receipt_name] = self._receipt.validate_whole(part)
        except Exception:
            raise NotApplied("the receipt is not what the rollback function takes") from None
        if self._holds_mask(part):
            raise NotApplied("the receipt holds asterisks in place of a secret that the rollback function takes")
        returned = await self._undoer(values, context, mutates=True)
        require_finished(returned, self._undoer.name)
        return self._results[self._undoer].receipt(returned)

    def _holds_mask(self, part: Part) -> bool:
        """Whether a receipt has asterisks in place of a secret, which is how older versions stored secrets."""
        if part.written == _MASK:
            return any(map(types.is_secret, types.layers(part.declared, self._receipt.definitions)))
        return any(self._holds_mask(child.part) for child in part.children)


def _reader(annotation: Any) -> Reader:
    adapter: TypeAdapter[Any] = TypeAdapter(annotation)
    adapter.rebuild()
    return Reader(adapter.core_schema)


def _field(name: str, default: Any) -> Any:
    if isinstance(default, FieldInfo):
        raise TypeError(f"write {name}: Annotated[..., Field(...)] rather than giving Field as its default")
    return Field(alias=name) if default is inspect.Parameter.empty else Field(default, alias=name)
