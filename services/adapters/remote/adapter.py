"""The adapter for HTTP and MCP tools.

It turns a transport's failure into the exception that the stages expect, and runs the `reconcile` and `rollback` calls
that the operator configured.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

from interlock.contracts.capabilities import Capability
from interlock.contracts.cel import templates
from interlock.contracts.errors import FieldPath, InterlockError, did_you_mean, path_text
from interlock.contracts.json_schema import schemas
from interlock.contracts.tool_settings import HttpSource, Reconcile, RemoteTool, Rollback
from interlock.contracts.tools import Context, Lifespan, NotApplied, ToolError, TransientError
from interlock.contracts.values import Json, require_storable
from interlock.services.adapters.adapter import Adapter, Arguments, lifespans_of
from interlock.services.adapters.remote.endpoint import Endpoint, RemoteFailure
from interlock.services.adapters.remote.long_numbers import refused_long_number

Kind = Literal["read", "effect"]


class OutcomeUnknown(Exception):
    """An effect's request failed, and the provider may or may not have applied it."""


class NotFound(ToolError):
    """A read got HTTP 404 or the outcome `not_found`. In a look-up, this means that the effect left no trace."""


class RemoteAdapter:
    """The `Adapter` of one HTTP or MCP tool. Its companions are the tools that `reconcile` and `rollback` call."""

    has_preview = False

    def __init__(self, tool: RemoteTool, kind: Kind, arguments: Json, endpoint: Endpoint) -> None:
        self._tool = tool
        self._endpoint = endpoint
        self._companions: dict[str, Adapter] = {}
        untrusted = not tool.authoritative if tool.untrusted is None else tool.untrusted
        self.capability = Capability(
            name=tool.name,
            kind=kind,
            description=tool.description,
            arguments=arguments,
            result={} if tool.result is None else tool.result,
            preview=arguments if kind == "effect" else None,
            authoritative=tool.authoritative,
            untrusted=untrusted if isinstance(untrusted, bool) else tuple(untrusted),
            can_reconcile=tool.reconcile is not None,
            can_undo=tool.rollback is not None,
            idempotent_for_s=tool.idempotent_for,
            settles_within_s=tool.settles_within,
            key_prefix=tool.key_prefix,
            provider=endpoint.provider if kind == "effect" else "",
        )

    @property
    def companions(self) -> list[str]:
        """The names of the tools that `reconcile` and `rollback` call."""
        return list(self._companions)

    @property
    def lifespans(self) -> list[Lifespan]:
        """The lifespans of this tool's endpoint, and of its companions."""
        needed = list(self._endpoint.lifespans)
        for each in self._companions.values():
            # A companion's own companions are never called from here, and may lead back to this tool.
            needed += each._endpoint.lifespans if isinstance(each, RemoteAdapter) else lifespans_of(each)
        return list(dict.fromkeys(needed))

    def link(self, adapters: Mapping[str, Adapter]) -> None:
        """Finds and checks the tools that `reconcile` and `rollback` name. Call it after all tools are loaded."""
        plans = (("reconcile", self._tool.reconcile, "read"), ("rollback", self._tool.rollback, "effect"))
        for option, plan, kind in plans:
            if plan is None:
                continue
            if problem := _companion_problem(plan, kind, adapters):
                raise InterlockError("invalid_settings", f"the {option} of {self._tool.name} {problem}")
            self._companions[plan.call] = adapters[plan.call]

    def complete(self, args: Arguments) -> Arguments:
        """Checks the arguments, and returns them with the schema's defaults filled in.

        Defaults are sent explicitly so that the provider cannot apply different ones from those that were approved. A
        default is left out if it is null, if the tool would refuse it, or if the request is a PATCH. In those cases,
        sending the default would not mean the same as omitting the argument.
        """
        if problems := self._problems(args):
            where = path_text(("args", *problems[0][0]))
            raise InterlockError("tool_error", f"{self._tool.name} cannot take {where}: {problems[0][1]}", path=where)
        if isinstance(self._tool, HttpSource) and self._tool.method == "PATCH":
            return args
        filled = _without_added_nulls(schemas.with_defaults(self.capability.arguments, args), args)
        for name, value in filled.items():
            if not self._problems(args | {name: value}):
                args = args | {name: value}
        return args

    def _problems(self, args: Arguments) -> list[tuple[FieldPath, str]]:
        is_our_schema = isinstance(self._tool, HttpSource)
        problems = schemas.violations(self.capability.arguments, args, assert_bounds=is_our_schema)
        return problems or list(self._endpoint.argument_problems(args))

    async def call(self, args: Arguments, context: Context) -> Json:
        try:
            result = await self._endpoint.send(args, context)
        except RemoteFailure as failure:
            raise self._as_tool_error(failure) from None
        if self.capability.kind == "read" and (path := refused_long_number(self.capability.result, result)) is not None:
            raise ToolError(
                f"{path_text(('result', *path))} is past 2^53, so its digits are given as text, which the "
                "tool's schema refuses; in the tool's `result`, give it `type: string` or no type"
            )
        return result

    def _as_tool_error(self, failure: RemoteFailure) -> Exception:
        message = str(failure)
        if self.capability.kind == "effect":
            if failure.not_applied:
                return NotApplied(message, retry=failure.transient, retry_after=failure.retry_after_s)
            return OutcomeUnknown(message)
        if failure.transient:
            return TransientError(message, retry_after=failure.retry_after_s)
        return NotFound(message) if failure.not_found else ToolError(message)

    async def preview(self, args: Arguments, context: Context) -> Json:
        return args

    def _look_up_scope(self, args: Arguments, context: Context) -> dict[str, Json]:
        # The look-up must search for the key in the encoded form in which the provider received it.
        return {"args": args, "key": self._endpoint.key_as_sent(context.idempotency_key)}

    def look_up_call(self, args: Arguments, context: Context) -> tuple[str, Arguments]:
        """Returns the tool that `reconcile` calls, and that tool's arguments."""
        plan = self._tool.reconcile
        assert plan is not None
        return plan.call, self._companion_arguments(plan, self._look_up_scope(args, context))

    def undo_call(self, args: Arguments, receipt: Json, context: Context) -> tuple[str, Arguments]:
        """Returns the tool that `undo` calls, and that tool's arguments."""
        plan = self._tool.rollback
        assert plan is not None
        key = self._endpoint.key_as_sent(context.idempotency_key.removeprefix("undo:"))
        return plan.call, self._companion_arguments(plan, {"args": args, "key": key, "receipt": receipt})

    async def reconcile(self, args: Arguments, context: Context) -> Json:
        plan = self._tool.reconcile
        assert plan is not None
        look_up, scope = self._companions[plan.call], self._look_up_scope(args, context)
        try:
            _, arguments = self.look_up_call(args, context)
            result = await look_up.call(arguments, replace(context, idempotency_key=""))
            require_storable(result, "tool_error", "result")
            result = schemas.conform(look_up.capability.result, result, "tool_error", "result")
            receipt = templates.render(plan.receipt, scope | {"result": result})
        except NotFound:
            return None
        except InterlockError as error:
            raise ToolError(error.message) from None
        # An empty value probably comes from a search with no hits. Accepting it as a receipt would report an unsent
        # effect as applied.
        if receipt is False or receipt in ("", [], {}):
            raise ToolError("the receipt template gave false or an empty value; it must give null for no trace")
        return receipt

    async def undo(self, args: Arguments, receipt: Json, context: Context) -> Json:
        if self._tool.rollback is None:
            raise NotApplied(f"{self._tool.name} no longer has a rollback")
        try:
            name, arguments = self.undo_call(args, receipt, context)
        except InterlockError as error:
            raise NotApplied(error.message) from None
        return await self._companions[name].call(arguments, context)

    def _companion_arguments(self, plan: Reconcile | Rollback, scope: dict[str, Json]) -> Arguments:
        arguments: Arguments = templates.render(plan.arguments, scope)
        # `complete` is called only to check the arguments. They are sent as the operator wrote them, without defaults.
        self._companions[plan.call].complete(arguments)
        return arguments


def _without_added_nulls(filled: Json, written: Json) -> Json:
    """Returns `filled` without the null defaults that were added to `written`."""
    if isinstance(filled, list):
        return [_without_added_nulls(*pair) for pair in zip(filled, written, strict=True)]
    if not isinstance(filled, dict):
        return filled
    return {
        name: _without_added_nulls(value, written[name]) if name in written else value
        for name, value in filled.items()
        if name in written or value is not None
    }


def _companion_problem(plan: Reconcile | Rollback, kind: str, adapters: Mapping[str, Adapter]) -> str | None:
    """Says why a `reconcile` or `rollback` setting cannot call the tool that it names, or returns None."""
    if plan.call not in adapters:
        hint = did_you_mean(plan.call, adapters) or "list it under tools"
        return f"calls {plan.call}, which no tool offers; {hint}"
    capability = adapters[plan.call].capability
    if capability.kind != kind:
        return f"calls {plan.call}, which is not {'a read' if kind == 'read' else 'an effect'}"
    schema = capability.arguments if isinstance(capability.arguments, dict) else {}
    if missing := [name for name in schema.get("required", ()) if name not in plan.arguments]:
        return f"does not give {plan.call} its argument {missing[0]!r}"
    # Unknown arguments are refused, because a look-up that ignored a misspelt filter could find the wrong record.
    closed = "properties" in schema and not (schema.get("additionalProperties") or "patternProperties" in schema)
    known = {*schema.get("properties", ()), *schema.get("required", ())}
    if closed and (unknown := [name for name in plan.arguments if name not in known]):
        return f"gives {plan.call} the argument {unknown[0]!r}, which it does not take"
    return None
