"""`Adapter` is the interface through which the execute and commit stages call any kind of tool."""

from collections.abc import Awaitable, Sequence
from typing import Protocol

from interlock.contracts.capabilities import Capability
from interlock.contracts.tools import Context, Lifespan, NotApplied, ToolError, TransientError
from interlock.contracts.values import Json, storable_text

Arguments = dict[str, Json]


class UnstorableReceipt(Exception):
    """An effect, look-up or undo succeeded, but what it returned cannot be stored exactly.

    `nearest` is as much of the receipt as can be stored.
    """

    def __init__(self, nearest: Json, reason: str) -> None:
        super().__init__(reason)
        self.nearest = nearest


class Adapter(Protocol):
    """One tool, whether it is a Python function, an HTTP endpoint or a tool of an MCP server.

    The methods return JSON, and the caller must still check that it can be stored. An exception that the tool raises is
    passed on unchanged.
    """

    @property
    def capability(self) -> Capability:
        """The tool's name, kind, schemas and guarantees."""

    @property
    def has_preview(self) -> bool:
        """Whether `preview` runs a function of the tool's own. If not, it only shows the arguments, and never waits."""

    def complete(self, args: Arguments) -> Arguments:
        """Returns the arguments with the tool's defaults filled in. Raises `tool_error` if the tool refuses them."""

    def call(self, args: Arguments, context: Context) -> Awaitable[Json]:
        """Runs a read and returns its result, or sends an effect and returns its receipt."""

    def preview(self, args: Arguments, context: Context) -> Awaitable[Json]:
        """Describes what an effect would do, without doing it."""

    def reconcile(self, args: Arguments, context: Context) -> Awaitable[Json]:
        """Asks the provider whether an effect was applied. Returns the receipt, or None if it has no such record."""

    def undo(self, args: Arguments, receipt: Json, context: Context) -> Awaitable[Json]:
        """Rolls back the effect that had these arguments and this receipt."""


def lifespans_of(tool: Adapter) -> Sequence[Lifespan]:
    """Returns what must be entered before the tool's code runs. Only an adapter that runs Python tools has any."""
    return getattr(tool, "lifespans", ())


def describe(error: BaseException) -> str:
    """Returns a tool's exception as text that can be stored in the journal."""
    try:
        text = storable_text(str(error))
    except Exception:
        text = ""
    if isinstance(error, ToolError | TransientError | NotApplied) and text:
        return text
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
