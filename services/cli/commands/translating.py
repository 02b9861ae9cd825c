"""Commands that turn a spec into another form, or another form into a spec."""

from collections.abc import Callable

COMMANDS: tuple[Callable[..., int], ...] = ()
