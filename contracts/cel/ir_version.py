"""The IR version of the run in hand. A run that was stored under version 1 evaluates as it did then, so it replays."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_IS_FIRST: ContextVar[bool] = ContextVar("is_first_ir_version", default=False)


@contextmanager
def evaluating_as(version: int) -> Iterator[None]:
    token = _IS_FIRST.set(version == 1)
    try:
        yield
    finally:
        _IS_FIRST.reset(token)


def is_first() -> bool:
    return _IS_FIRST.get()
