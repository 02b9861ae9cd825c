"""Tracks the IR version of the run that is being evaluated.

A run that was stored under version 1 must evaluate by version 1's rules, or its replay would differ.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

_IS_FIRST: ContextVar[bool] = ContextVar("is_first_ir_version", default=False)
_UNCHANGED = nullcontext()


def evaluating_as(version: int) -> AbstractContextManager[None]:
    """Applies the rules of this IR version to the expressions and schemas inside the `with` block."""
    return _UNCHANGED if _IS_FIRST.get() == (version == 1) else _switched_to(version)


@contextmanager
def _switched_to(version: int) -> Iterator[None]:
    token = _IS_FIRST.set(version == 1)
    try:
        yield
    finally:
        _IS_FIRST.reset(token)


def is_first() -> bool:
    """Whether the rules of IR version 1 apply."""
    return _IS_FIRST.get()
