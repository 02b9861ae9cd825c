"""Fills in a tool's default arguments before policy reads them."""

from interlock.contracts.errors import InterlockError
from interlock.services.adapters.adapter import Adapter, Arguments


def complete(tool: Adapter | None, args: Arguments) -> tuple[Arguments, InterlockError | None]:
    """Arguments that the tool refuses come back unchanged, with the refusal, so that policy can answer first."""
    try:
        return tool.complete(args) if tool else args, None
    except InterlockError as error:
        return args, error
