"""The data types and pure functions that all of Interlock shares. The names exported here are the tool author's API."""

from interlock.contracts.tools import Context, NotApplied, Toolbox, ToolError, TransientError

__all__ = ["Context", "NotApplied", "ToolError", "Toolbox", "TransientError"]
