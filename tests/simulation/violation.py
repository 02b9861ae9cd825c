"""What a checker reports."""

from typing import NamedTuple


class Violation(NamedTuple):
    kind: str
    detail: str
