"""Python functions as tools. Their schemas come from their annotations, through pydantic."""

import asyncio
import inspect
import math
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from typing import Any, get_type_hints

import msgspec
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, create_model
from pydantic.fields import FieldInfo

from interlock.contracts import schemas
from interlock.contracts.capabilities import Capability
from interlock.contracts.errors import InterlockError, path_text
from interlock.contracts.tools import Context, Effect, NotApplied, Tool
from interlock.contracts.values import Json
from interlock.services.adapters.adapter import Arguments
from interlock.services.adapters.python_schemas import ToolSchema


class _Function:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self._is_async = inspect.iscoroutinefunction(function)
        self.hints = get_type_hints(function, include_extras=True)
        self.result: TypeAdapter[Any] = TypeAdapter(self.hints.get("return", Any))
        parameters = inspect.signature(function).parameters.values()
        if any(each.kind in (each.POSITIONAL_ONLY, each.VAR_POSITIONAL) for each in parameters):
            raise TypeError("arguments are passed by name, so a parameter cannot be positional-only or *args")
        self.takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
        named = [each for each in parameters if each.kind is not each.VAR_KEYWORD]
        self.context = next((p.name for p in named if p.name == "ctx" or self.hints.get(p.name) is Context), None)
        self.parameters = {each.name: each for each in named if each.name != self.context}

    def schema(self) -> Json:
        return self.result.json_schema(mode="serialization", schema_generator=ToolSchema)

    async def __call__(self, values: dict[str, Any], context: Context, mutates: bool = False) -> Json:
        values = {name: value for name, value in values.items() if self.takes_any or name in self.parameters}
        if self.context:
            values[self.context] = context
        if self._is_async:
            result = await self.function(**values)
        else:
            result = await _on_thread(lambda: self.function(**values), context, mutates)
            result = await result if inspect.isawaitable(result) else result
        return self._as_json(result, mutates)

    def _as_json(self, result: Any, mutates: bool) -> Json:
        # A receipt is kept whatever it holds: the effect has happened.
        options: dict[str, Any] = {"by_alias": True, "warnings": False, "fallback": repr if mutates else None}
        try:
            value = self.result.dump_python(result, mode="json", **options)
        except (ValueError, TypeError):
            if mutates:
                return repr(result)
            raise
        return _keep_non_finite(value, self.result.dump_python(result, **options)) if _has_null(value) else value


def _has_null(value: Json) -> bool:
    if isinstance(value, dict | list):
        return any(map(_has_null, value.values() if isinstance(value, dict) else value))
    return value is None


def _keep_non_finite(dumped: Json, source: Any) -> Json:
    """pydantic may write NaN and infinity as null, which would hide them from the check that refuses them."""
    if isinstance(dumped, dict) and isinstance(source, dict) and len(dumped) == len(source):
        return {key: _keep_non_finite(dumped[key], each) for key, each in zip(dumped, source.values(), strict=True)}
    if isinstance(dumped, list) and isinstance(source, list | tuple) and len(dumped) == len(source):
        return [_keep_non_finite(*pair) for pair in zip(dumped, source, strict=True)]
    return source if isinstance(source, float) and not math.isfinite(source) else dumped


async def _on_thread(work: Callable[[], Any], context: Context, mutates: bool) -> Any:
    """A thread of its own: in a pool a call could start after its deadline, and a stuck one would block exit."""
    outcome: Future[Any] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            plain = isinstance(error, Exception) and not isinstance(error, StopIteration)
            outcome.set_exception(error if plain else RuntimeError(f"the tool raised {error!r}"))

    threading.Thread(target=copy_context().run, args=(run,), daemon=True, name=f"tool {context.step}").start()
    waiting = asyncio.wrap_future(outcome)
    try:
        return await asyncio.shield(waiting)
    except asyncio.CancelledError:
        waiting.add_done_callback(lambda done: done.cancelled() or done.exception())
        task = asyncio.current_task()
        if not mutates or task is None:
            raise
        # The thread goes on regardless, so its receipt is still worth having. A second cancellation gives up.
        task.uncancel()
        return await waiting


class PythonAdapter:
    def __init__(self, tool: Tool[..., Any]) -> None:
        self._main = _Function(tool.function)
        effect = tool if isinstance(tool, Effect) else None
        self._previewer = self._companion(effect and effect.previewer)
        self._reconciler = self._companion(effect and effect.reconciler)
        self._undoer = self._companion(effect and effect.undoer, takes_receipt=True)
        # Aliases, because an argument may be called `schema`, `json` or anything else that a model's field may not.
        fields: dict[str, Any] = {
            f"field_{index}": (self._main.hints.get(name, Any), _field(name, parameter.default))
            for index, (name, parameter) in enumerate(self._main.parameters.items())
        }
        config = ConfigDict(extra="allow" if self._main.takes_any else "forbid", title=tool.name)
        self._arguments = create_model("Arguments", __config__=config, **fields)
        arguments = self._arguments.model_json_schema(schema_generator=ToolSchema)
        self.capability = Capability(
            name=tool.name,
            kind="effect" if effect else "read",
            description=inspect.getdoc(tool.function) or "",
            arguments=arguments,
            result=self._main.schema(),
            preview=(self._previewer.schema() if self._previewer else arguments) if effect else None,
            authoritative=tool.authoritative,
            untrusted=tool.untrusted if isinstance(tool.untrusted, bool) else tuple(tool.untrusted),
            can_reconcile=self._reconciler is not None,
            can_undo=self._undoer is not None,
            idempotent_for_s=effect.idempotent_for_s if effect else None,
            settles_within_s=effect.settles_within_s if effect else None,
            key_prefix=effect.key_prefix if effect else "",
        )

    def _companion(self, function: Callable[..., Any] | None, takes_receipt: bool = False) -> _Function | None:
        if function is None:
            return None
        companion = _Function(function)
        names = [name for name in companion.parameters if name not in self._main.parameters]
        needed = [name for name in names if companion.parameters[name].default is inspect.Parameter.empty]
        if takes_receipt:
            self._receipt_name = needed.pop(0) if needed else "receipt"
            self._receipt: TypeAdapter[Any] = TypeAdapter(companion.hints.get(self._receipt_name, Any))
        if needed and not self._main.takes_any:
            raise TypeError(f"{function.__name__} takes {needed[0]!r}, which is not an argument of the effect")
        return companion

    def _bind(self, args: Arguments) -> dict[str, Any]:
        model = self._arguments.model_validate_json(msgspec.json.encode(args))
        values = {name: getattr(model, f"field_{index}") for index, name in enumerate(self._main.parameters)}
        return values | (model.model_extra or {})

    def complete(self, args: Arguments) -> Arguments:
        self.validate(args)
        return args

    def validate(self, args: Arguments) -> None:
        # The schema goes first, because pydantic would turn "5" into 5, and send what nobody approved.
        problems = schemas.violations(self.capability.arguments, args)
        try:
            if not problems:
                self._bind(args)
        except ValidationError as error:
            problems = [(problem["loc"], problem["msg"]) for problem in error.errors()]
        except Exception as error:
            problems = [((), f"a validator raised {type(error).__name__}")]
        if problems:
            where = path_text(("args", *problems[0][0]))
            raise InterlockError(
                "tool_error", f"{self.capability.name} cannot take {where}: {problems[0][1]}", path=where
            )

    async def call(self, args: Arguments, context: Context) -> Json:
        return await self._main(self._bind(args), context, self.capability.kind == "effect")

    async def preview(self, args: Arguments, context: Context) -> Json:
        return await self._previewer(self._bind(args), context) if self._previewer else args

    async def reconcile(self, args: Arguments, context: Context) -> Json:
        assert self._reconciler is not None
        return await self._reconciler(self._bind(args), context)

    async def undo(self, args: Arguments, receipt: Json, context: Context) -> Json:
        if self._undoer is None:
            raise NotApplied(f"{self.capability.name} no longer has a rollback function")
        try:
            values = self._bind(args) | {self._receipt_name: self._receipt.validate_json(msgspec.json.encode(receipt))}
        except ValidationError:
            raise NotApplied("the receipt is not what the rollback function takes") from None
        return await self._undoer(values, context, mutates=True)


def _field(name: str, default: Any) -> Any:
    if isinstance(default, FieldInfo):
        raise TypeError(f"write {name}: Annotated[..., Field(...)] rather than giving Field as its default")
    return Field(alias=name) if default is inspect.Parameter.empty else Field(default, alias=name)
