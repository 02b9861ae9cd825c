"""Fills in a tool's default arguments, so that the policy is checked against the complete arguments."""

from interlock.contracts.errors import InterlockError
from interlock.services.adapters.adapter import Adapter, Arguments


def complete(tool: Adapter | None, args: Arguments) -> tuple[Arguments, InterlockError | None]:
    """Returns the arguments with their defaults, and an error if the tool refuses the arguments.

    Refused arguments are returned unchanged. The error is returned and not raised, so that the caller can report a
    denial by policy first.
    """
    try:
        return tool.complete(args) if tool else args, None
    except InterlockError as error:
        return args, error
