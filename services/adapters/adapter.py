"""What execute and commit need of a tool, whatever it is made of."""

from collections.abc import Awaitable
from typing import Protocol

from interlock.contracts.capabilities import Capability
from interlock.contracts.tools import Context, NotApplied, ToolError, TransientError
from interlock.contracts.values import Json, storable_text

Arguments = dict[str, Json]


class UnstorableReceipt(Exception):
    """An effect, look-up or undo succeeded, but what it returned cannot be stored exactly."""

    def __init__(self, nearest: Json, reason: str) -> None:
        super().__init__(reason)
        self.nearest = nearest


class Adapter(Protocol):
    """Results are JSON in form, but not yet admitted. Exceptions are the tool's own."""

    @property
    def capability(self) -> Capability: ...

    def complete(self, args: Arguments) -> Arguments:
        """The arguments with the tool's defaults filled in. Raises `tool_error`, as `validate` does."""

    def call(self, args: Arguments, context: Context) -> Awaitable[Json]: ...

    def preview(self, args: Arguments, context: Context) -> Awaitable[Json]: ...

    def reconcile(self, args: Arguments, context: Context) -> Awaitable[Json]:
        """The receipt, or None for no trace."""

    def undo(self, args: Arguments, receipt: Json, context: Context) -> Awaitable[Json]: ...


def describe(error: BaseException) -> str:
    """A tool's exception, as text that can be journaled."""
    try:
        text = storable_text(str(error))
    except Exception:
        text = ""
    if isinstance(error, ToolError | TransientError | NotApplied) and text:
        return text
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
