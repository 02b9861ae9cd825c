"""Upper bounds on how large a value may be, from which `cost` works out what an expression may take.

A value's *weight* is about the bytes that it takes in memory: `SLOT` for it and for each of its parts, and its text.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import Any, Literal

SLOT = 32
ANY_NUMBER = 1e19
MAX_TEXTS = 10_000

Part = Literal["item", "member"] | tuple[str]
"""What an index may give, what a macro's variable may hold, or the field with this name."""


class Size:
    """The most that a value may hold. This base class knows nothing of the value but its weight."""

    texts: frozenset[str] | None = None
    """Every text that the value may be, if they are known."""
    is_hashed = False
    """Whether it is text or a whole number for certain, which `distinct()` need not compare pair by pair."""
    is_text = False
    """Whether it is actual text for certain."""
    may_be_mapping = True
    breadth = 1
    """How many values must be looked at to find one of this one's parts."""
    combined_weight = math.inf
    """The weight of all the values that it may be, together, if they are known."""

    def __init__(self, weight: float) -> None:
        self.weight = weight
        self.chars = weight - SLOT
        """Its length in bytes, if it is text."""
        self.length = self.listed = weight // SLOT - 1
        """How many entries it has if it is a list or a mapping, and how many if it is a list."""
        self.number = ANY_NUMBER
        """Its magnitude, if it is a number."""
        self._parts: dict[Part, Size] = {}
        self._counts: dict[str, float] = {}

    def part(self, which: Part) -> "Size":
        if which not in self._parts:
            self._parts[which] = self._part(which)
        return self._parts[which]

    def count(self, character: str) -> float:
        """Returns how often the character may occur in the value, if that is text."""
        if character not in self._counts:
            self._counts[character] = min(self.chars, self._count(character))
        return self._counts[character]

    def _part(self, which: Part) -> "Size":
        return self

    def _count(self, character: str) -> float:
        return self.chars


class Scalar(Size):
    """A number, a boolean, a time or null."""

    may_be_mapping = False

    def __init__(self, number: float = ANY_NUMBER) -> None:
        super().__init__(SLOT)
        self.number = min(number, ANY_NUMBER)


SCALAR = Scalar()


def within_json(size_bytes: int) -> Size:
    """Returns the size of any value whose JSON is no longer than this."""
    size = Size(SLOT + size_bytes * SLOT / 2)
    size.chars = size_bytes
    return size


class Text(Size):
    """A computed text. `count` bounds how often a character occurs in it."""

    may_be_mapping = False

    def __init__(self, chars: float, count: Callable[[str], float] | None = None) -> None:
        super().__init__(SLOT + chars)
        self.length = self.listed = 0
        self._counter, self.is_hashed = count, True

    def _part(self, which: Part) -> Size:
        return SCALAR

    def _count(self, character: str) -> float:
        return self._counter(character) if self._counter else self.chars


class Items(Size):
    """A computed list."""

    may_be_mapping = False

    def __init__(self, length: float, item: Size, weight: float | None = None) -> None:
        most = SLOT + length * item.weight
        super().__init__(most if weight is None else min(weight, most))
        self.chars, self.length, self.listed, self._item = 0, length, length, item

    def _part(self, which: Part) -> Size:
        return self._item


class Fields(Size):
    """A mapping that an expression spells out. `named` has the values whose keys are constants."""

    def __init__(self, keys: Sequence[Size], named: Mapping[str, Sequence[Size]], others: Sequence[Size]) -> None:
        self._keys, self._named, self._others = keys, named, others
        self._values = [*chain(*named.values()), *others]
        super().__init__(SLOT + sum(each.weight for each in (*keys, *self._values)))
        self.chars, self.length, self.listed, self.breadth = 0, len(keys), 0, len(keys)

    def _part(self, which: Part) -> Size:
        if isinstance(which, tuple):
            return either([*self._named.get(which[0], ()), *self._others])
        return either(self._keys if which == "member" else self._values)


class Either(Size):
    """A value that may be any of several."""

    def __init__(self, options: Sequence[Size]) -> None:
        super().__init__(max(each.weight for each in options))
        self._options = options
        self.chars = max(each.chars for each in options)
        self.length = max(each.length for each in options)
        self.listed = max(each.listed for each in options)
        self.number = max(each.number for each in options)
        self.is_hashed = all(each.is_hashed for each in options)
        self.may_be_mapping = any(each.may_be_mapping for each in options)
        self.breadth = sum(each.breadth + 10 for each in options)

    @cached_property
    def texts(self) -> frozenset[str] | None:  # type: ignore[override]
        known = [each.texts for each in self._options if each.texts is not None]
        is_known = len(known) == len(self._options) and sum(map(len, known)) <= MAX_TEXTS
        return frozenset().union(*known) if is_known else None

    def _part(self, which: Part) -> Size:
        return either([each.part(which) for each in self._options])

    def _count(self, character: str) -> float:
        return max(each.count(character) for each in self._options)


def either(options: Iterable[Size]) -> Size:
    distinct = list(dict.fromkeys(options))
    return Either(distinct) if len(distinct) > 1 else distinct[0] if distinct else SCALAR


class Sum(Either):
    """Two numbers added, two texts or lists joined, or two mappings merged."""

    def __init__(self, first: Size, second: Size) -> None:
        super().__init__([first, second])
        self.weight, self.chars = first.weight + second.weight - SLOT, first.chars + second.chars
        self.length, self.listed = first.length + second.length, first.listed + second.listed
        self.number = min(first.number + second.number, ANY_NUMBER)

    @cached_property
    def texts(self) -> frozenset[str] | None:  # type: ignore[override]
        first, second = (each.texts for each in self._options)
        if first is None or second is None or len(first) * len(second) * (self.chars + 1) > 100 * MAX_TEXTS:
            return None
        return frozenset(left + right for left in first for right in second)

    def _count(self, character: str) -> float:
        return sum(each.count(character) for each in self._options)


class Known(Size):
    """A value that is one of these actual values."""

    def __init__(self, values: Sequence[Any]) -> None:
        weights = list(map(weight_of, values))
        super().__init__(max(weights, default=SLOT))
        self.combined_weight = sum(weights)
        self._values, self.breadth = values, len(values)
        kinds = set(map(type, values))
        self.is_hashed, self.is_text = kinds <= {str, int}, kinds == {str}
        self.may_be_mapping = any(issubclass(kind, dict) for kind in kinds)
        self.chars = self.length = self.listed = self.number = 0
        for value in values:
            if isinstance(value, str | bytes | bytearray):
                self.chars = max(self.chars, _bytes_in(value))
            elif isinstance(value, list | tuple):
                self.listed = max(self.listed, len(value))
            elif isinstance(value, dict):
                self.length = max(self.length, len(value))
            else:
                self.number = max(self.number, abs(value) if isinstance(value, int | float) else 0)
        self.length, self.number = max(self.length, self.listed), min(self.number, ANY_NUMBER)

    @cached_property
    def texts(self) -> frozenset[str] | None:  # type: ignore[override]
        if any(isinstance(each, bytes | bytearray) for each in self._values):
            return None
        return frozenset(each for each in self._values if isinstance(each, str))

    def _part(self, which: Part) -> Size:
        mappings = [each for each in self._values if isinstance(each, dict)]
        if isinstance(which, tuple):
            return Known([each[which[0]] for each in mappings if which[0] in each])
        lists = (each for each in self._values if isinstance(each, list | tuple))
        return Known([*chain(*lists), *chain(*(mappings if which == "member" else map(dict.values, mappings)))])

    def _count(self, character: str) -> float:
        return self.chars if self.texts is None else max((each.count(character) for each in self.texts), default=0)


def _bytes_in(text: str | bytes | bytearray) -> int:
    return len(text) if not isinstance(text, str) or text.isascii() else len(text.encode(errors="replace"))


def weight_of(value: Any) -> int:
    kind = type(value)
    if kind is int or kind is float:
        return SLOT
    if isinstance(value, str | bytes | bytearray):
        return SLOT + _bytes_in(value)
    if isinstance(value, dict):
        return SLOT + sum(map(weight_of, value)) + sum(map(weight_of, value.values()))
    return SLOT + sum(map(weight_of, value)) if isinstance(value, list | tuple) else SLOT
