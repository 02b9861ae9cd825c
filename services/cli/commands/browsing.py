"""`console`."""

from collections.abc import Callable

COMMANDS: tuple[Callable[..., int], ...] = ()
