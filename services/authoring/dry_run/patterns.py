"""Makes up texts that match a regular expression."""

import re
import string
from collections.abc import Sequence
from random import Random
from typing import Any

from rstr.xeger import Xeger

_MAX_CHARACTERS = 1000
_READABLE = frozenset(string.ascii_letters + string.digits + " ")


class _Plain(Random):
    """Chooses readable characters and a set number of repeats, and the same ones in every process."""

    def __init__(self, repeats: int) -> None:
        super().__init__(repeats)
        self._repeats, self._left = repeats, _MAX_CHARACTERS

    def randint(self, low: int, high: int) -> int:
        times = max(low, min(high, self._repeats))
        self._left -= times
        if self._left < 0:
            raise OverflowError
        return times

    def choice(self, options: Sequence[Any]) -> Any:  # type: ignore[override]
        if all(isinstance(each, str) for each in options):
            options = sorted(_READABLE.intersection(options) or options)
        return super().choice(options)


def matching(pattern: str) -> list[str]:
    """Returns a few texts of different lengths that match, or none if the pattern is beyond Python's `re`."""
    try:
        return list(dict.fromkeys(Xeger(_Plain(repeats)).xeger(pattern) for repeats in (3, 1, 12)))
    except (re.error, LookupError, ValueError, OverflowError):
        return []
