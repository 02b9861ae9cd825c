"""The tool author's API: declare reads and effects in a `Toolbox`."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Generic, ParamSpec, TypeVar

from interlock.contracts.durations import seconds
from interlock.contracts.names import is_capability
from interlock.contracts.values import Json, why_unstorable

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])

_ToolT = TypeVar("_ToolT", bound="Tool[..., Any]")
Duration = str | float | timedelta
Lifespan = Callable[[], Any]


def _optional_seconds(duration: Duration | None) -> float | None:
    if isinstance(duration, timedelta):
        duration = duration.total_seconds()
    if isinstance(duration, int | float):
        if not 0 <= duration < 1e9:
            raise ValueError(f"{duration!r} is not a duration in seconds")
        return float(duration)
    return None if duration is None else seconds(duration)


@dataclass(frozen=True, kw_only=True)
class Context:
    """Describes the current call. A tool receives it by having a parameter named `ctx`."""

    run: str
    step: str
    principal: str
    attempt: int
    deadline: float
    """The time after which the tool must send nothing, in seconds since the epoch."""
    idempotency_key: str = ""
    """The effect's `key`, the same on every attempt and in every run. Empty for a read."""
    check: str | None = None
    """The name of the check that this call scores, if the tool is called as an evaluator."""
    feedback: tuple[str, ...] = ()
    """Why each earlier result failed the gate, when the tool is asked again for a better one."""
    written: dict[str, Json] | None = field(default=None, repr=False, compare=False)
    """The arguments as the step wrote them, before defaults were filled in. A tool must not change them."""


class ToolError(Exception):
    """A read raises this when it has failed and a retry would not help."""


class TransientError(Exception):
    """A read raises this to be retried, no sooner than `retry_after`."""

    def __init__(self, message: str = "", *, retry_after: Duration | None = None) -> None:
        super().__init__(message)
        self.retry_after_s = _optional_seconds(retry_after)


class NotApplied(Exception):
    """An effect raises this to promise that nothing happened. After any other exception, its outcome is unknown."""

    def __init__(self, message: str = "", *, retry: bool = False, retry_after: Duration | None = None) -> None:
        super().__init__(message)
        self.retry_after_s = _optional_seconds(retry_after)
        self.retry = bool(retry) or retry_after is not None


class Tool(Generic[P, R]):
    """A declared function. It can still be called directly, as in the author's own tests."""

    lifespans: Sequence[Lifespan] = ()
    """The lifespans of the tool's toolbox."""

    def __init__(
        self, name: str, function: Callable[P, R], authoritative: bool, untrusted: bool | Sequence[str]
    ) -> None:
        self.name = name
        self.function = function
        self.authoritative = authoritative
        self.untrusted = (untrusted,) if isinstance(untrusted, str) else untrusted

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)


class Effect(Tool[P, R]):
    """A tool that changes something, with its optional functions to preview, reconcile and roll back that change."""

    idempotent_for_s: float | None = None
    settles_within_s: float | None = None
    key_prefix: str = ""
    previewer: Callable[..., Any] | None = None
    reconciler: Callable[..., Any] | None = None
    undoer: Callable[..., Any] | None = None

    def preview(self, function: F) -> F:
        """Registers a function that describes the effect and changes nothing. An approval is for that description."""
        self.previewer = function
        return function

    def reconcile(self, function: F) -> F:
        """Registers a function that returns an earlier call's receipt, or None if the provider has no record of it."""
        self.reconciler = function
        return function

    def rollback(self, function: F) -> F:
        """Registers a function that undoes the effect, given its receipt."""
        self.undoer = function
        return function


class Toolbox:
    """A set of tools. `interlock.yaml` names the file or module that holds the toolbox."""

    def __init__(self) -> None:
        self.tools: dict[str, Tool[..., Any]] = {}
        self.lifespans: list[Lifespan] = []

    def read(
        self, name: str, *, authoritative: bool = False, untrusted: bool | Sequence[str] = False
    ) -> Callable[[Callable[P, R]], Tool[P, R]]:
        """Declares a tool that is safe to repeat.

        An `authoritative` tool is a system of record: its result is trusted even if its arguments are untrusted.
        `untrusted` marks the whole result, or the fields at those dotted paths, as text from outside.
        """
        self._require_name(name)

        return lambda function: self._add(Tool(name, function, authoritative, untrusted))

    def effect(
        self,
        name: str,
        *,
        idempotent_for: Duration | None = None,
        settles_within: Duration | None = None,
        key_prefix: str = "",
        untrusted: bool | Sequence[str] = False,
    ) -> Callable[[Callable[P, R]], Effect[P, R]]:
        """Declares a tool that changes something.

        `settles_within` is how long after a call's deadline the provider might still act on the call. If
        `settles_within` is not given, an effect with an unknown outcome is never sent again automatically.
        `idempotent_for` is how long the provider honours the key. `key_prefix` is put before the step's key in
        `ctx.idempotency_key`, for effects that share a provider's keys.
        """
        self._require_name(name)
        if not isinstance(key_prefix, str) or why_unstorable(key_prefix):
            raise ValueError(f"key_prefix must be plain text, not {key_prefix!r}")

        def declare(function: Callable[P, R]) -> Effect[P, R]:
            effect = Effect(name, function, False, untrusted)
            effect.idempotent_for_s = _optional_seconds(idempotent_for)
            effect.settles_within_s = _optional_seconds(settles_within)
            effect.key_prefix = key_prefix
            return self._add(effect)

        return declare

    def lifespan(self, function: F) -> F:
        """Marks a generator, sync or async, that yields once: to open and close what the tools share, such as a pool.

        A worker runs it up to the `yield` before it first calls a tool of this toolbox, and the rest when it stops.
        """
        source = inspect.unwrap(function)
        name = getattr(source, "__name__", repr(source))
        if not (inspect.isgeneratorfunction(source) or inspect.isasyncgenfunction(source)):
            raise TypeError(f"the lifespan {name} must be a generator; put a `yield` between its setup and its cleanup")
        try:
            inspect.signature(function).bind()
        except TypeError:
            raise TypeError(f"the lifespan {name} is called with no arguments, so it cannot require any") from None
        if function not in self.lifespans:
            self.lifespans.append(function)
        return function

    def _add(self, tool: _ToolT) -> _ToolT:
        if tool.name in self.tools:
            raise ValueError(f"{tool.name} is declared twice")
        self.tools[tool.name], tool.lifespans = tool, self.lifespans
        return tool

    @staticmethod
    def _require_name(name: str) -> None:
        if not is_capability(name):
            raise ValueError(f'a tool needs a dotted name, as in @tools.read("orders.get"), not {name!r}')
