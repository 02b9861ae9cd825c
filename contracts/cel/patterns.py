"""Estimates what a regular expression costs RE2, which compiles it anew for each call of `matches()`."""

import re
from functools import lru_cache

from interlock.contracts.cel.sizes import Size

_MAX_REPEAT = 1000
_COMPILE_NS, _COMPILE_NS_PER_STATE, _COMPILE_NS_PER_UNICODE_CLASS = 10_000, 500, 1_200_000
_TOKEN = re.compile(
    r"\\Q.*?(?:\\E|\Z)|\\[pPx]\{[^}]{0,40}\}|\\[pP]?.|\[\^?\]?(?:\[:\^?[a-z]{1,9}:\]|\\.|[^\]])*\]?"
    r"|\{(?P<least>\d{1,9})(?:,(?P<most>\d{0,9}))?\}|.",
    re.DOTALL,
)
# Longer patterns are not read, since that would itself take long.
_MAX_CHARS_TO_READ = 200_000

Read = dict[frozenset[str], tuple[float, float]]
"""For each set of patterns that has been read, the most atoms and the most Unicode classes in any of them."""


def cost(pattern: Size, read: Read) -> tuple[float, float]:
    """Returns how many states a match may have to follow for each byte of text, and the nanoseconds to compile."""
    if pattern.texts is not None and sum(map(len, pattern.texts)) <= _MAX_CHARS_TO_READ:
        if pattern.texts not in read:
            measured = [(0.0, 0.0), *map(_measure, pattern.texts)]
            read[pattern.texts] = max(each[0] for each in measured), max(each[1] for each in measured)
        states, classes = read[pattern.texts]
    else:
        repeat = _MAX_REPEAT if pattern.count("{") else 1
        states = repeat * pattern.chars
        classes = repeat * min(pattern.count("\\"), pattern.count("p") + pattern.count("P"))
    return states, _COMPILE_NS + states * _COMPILE_NS_PER_STATE + classes * _COMPILE_NS_PER_UNICODE_CLASS


@lru_cache(maxsize=256)
def _measure(pattern: str) -> tuple[float, float]:
    """Counts a pattern's atoms and its Unicode classes, such as `\\pL`, with every repeat written out."""
    groups, last = [(0.0, 0.0)], (0.0, 0.0)
    for token in _TOKEN.finditer(pattern):
        if token[0] == "(":
            groups.append((0.0, 0.0))
            continue
        if token["least"]:
            times = min(max(int(token["most"] or token["least"]), 1), _MAX_REPEAT)
            added, last = (last[0] * (times - 1), last[1] * (times - 1)), (last[0] * times, last[1] * times)
            last = min(last[0], _MAX_REPEAT * len(pattern)), min(last[1], _MAX_REPEAT * len(pattern))
        elif token[0] == ")" and len(groups) > 1:
            added = last = groups.pop()
        else:
            atoms = len(token[0]) if token[0].startswith("\\Q") else 1
            added = last = atoms, token[0].lower().count("\\p")
        groups[-1] = groups[-1][0] + added[0], groups[-1][1] + added[1]
    return sum(group[0] for group in groups), sum(group[1] for group in groups)
