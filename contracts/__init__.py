"""What every part agrees on, with no I/O. The names exported here are the tool author's API."""

from interlock.contracts.tools import Context, NotApplied, Toolbox, ToolError, TransientError

__all__ = ["Context", "NotApplied", "ToolError", "Toolbox", "TransientError"]
