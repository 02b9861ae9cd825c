"""A broken promise, as a checker reports it."""

from typing import NamedTuple


class Violation(NamedTuple):
    kind: str
    detail: str
