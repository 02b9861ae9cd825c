"""Evaluates expressions over large values without converting those values for each evaluation.

The CEL library copies a variable's whole value when an expression reads any part of it. An *activation* keeps its
copies, but its variables cannot change. So the large values that recur are *pinned* in an activation, and the
expression is wrapped in `cel.bind` macros that fetch its other variables through a function.

A large value is recognized by its identity, so it must not be changed once it has been in a scope.
"""

import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from time import perf_counter
from typing import NamedTuple

import msgspec
from cel_expr_python import cel

from interlock.contracts.cel import membership, syntax
from interlock.contracts.cel.sizes import Known, Size
from interlock.contracts.sized_cache import SizedCache
from interlock.contracts.values import Json

# Up to this size as JSON, a value is converted for each evaluation.
LARGE_BYTES = 2048
FETCH = "_variable_"
_INDEX = "_index_"
_CACHE_BYTES = 8 * 1024 * 1024
# An activation frees nothing until it is dropped, and the library does not say how much it holds. Time bounds that
# amount, so an activation is dropped once it has evaluated for this many times as long as its conversion took.
_LIFETIME = 8
# The wrapper could change what these names mean.
_RESERVED = syntax.BUILT_IN_NAMES | {"cel", "google"}
_SIZED = frozenset({dict, list, tuple, str})
_UNMEASURED_BYTES = 2**30

_encode = msgspec.json.Encoder().encode


class Reading(NamedTuple):
    """What an expression reads. `source` is the text that CEL compiles."""

    source: str
    variables: tuple[str, ...]
    """The variables that may be in a scope."""
    searched: tuple[str, ...]
    """The paths that the expression searches with `in`."""
    can_wrap: bool = True

    @staticmethod
    def of(source: str, tree: syntax.Node) -> "Reading":
        names = dict.fromkeys(syntax.free_names(tree))
        variables = tuple(syntax.LOOP_ALIAS if name == "loop" else name.lstrip(".") for name in names)
        if "cel" in names or FETCH in source or _INDEX in source or any(name.startswith(".") for name in names):
            return Reading(source, variables, (), can_wrap=False)
        shadowed = {node.name for node in syntax.walk(tree) if node.kind == "loop"}
        searched = tuple(path for path in membership.paths_in(source) if path.partition(".")[0] not in shadowed)
        return Reading(source, variables, searched)


@dataclass(slots=True)
class _Seen:
    """A large value that has been in a scope. While it is held here, no other object can have its `id`."""

    value: Json
    size_bytes: int
    uses: int = 0
    size: Size | None = None


@dataclass(slots=True)
class _Pinned:
    """An activation, with the values that it has converted."""

    activation: cel.Activation
    values: dict[str, Json]
    indexes: tuple[tuple[str, str], ...]
    """For each searched list that has an index: its path, and the variable that holds the index."""
    others: dict[str, Json]
    """The variables that the evaluation in progress fetches."""
    remaining_s: float


class LargeValues(threading.local):
    """The large values that recent evaluations have read, and the activations in which some of them are pinned.

    Each thread has its own, because the library lets an activation call a function only in the thread that made it.
    """

    def __init__(self, environment: Callable[[], cel.Env], build: Callable[[str], cel.Expression | None]) -> None:
        """`environment` has `cel.bind` and declares `FETCH`. `build` compiles in it, and gives None on any fault."""
        self._environment = environment
        self._build = lru_cache(maxsize=4096)(build)
        self._wrapped = lru_cache(maxsize=4096)(self._wrap)
        self._seen: SizedCache[int, _Seen] = SizedCache(_CACHE_BYTES)
        self._pinned: SizedCache[object, _Pinned] = SizedCache(_CACHE_BYTES)

    def measure(self, reading: Reading, scope: Mapping[str, Json]) -> tuple[int, dict[str, int]]:
        """Returns the size as JSON of the largest variable that the expression reads, and of each large one."""
        largest, sizes, known = 0, {}, self._seen.keys
        for name in reading.variables:
            if type(value := scope.get(name)) not in _SIZED:
                continue
            if id(value) in known and (seen := self._seen.get(id(value))):
                size_bytes = seen.size_bytes
            else:
                try:
                    size_bytes = len(_encode(value))
                except (TypeError, ValueError, OverflowError, RecursionError):
                    return _UNMEASURED_BYTES, {}
            if size_bytes > largest:
                largest = size_bytes
            if size_bytes > LARGE_BYTES:
                sizes[name] = size_bytes
        return largest, sizes

    def size_of(self, value: Json, size_bytes: int | None) -> Size:
        """Returns what `cost` needs to know of a value. For a large one, which has `size_bytes`, that is kept."""
        if size_bytes is None:
            return Known([value])
        seen = self._note(value, size_bytes)
        seen.size = seen.size or Known([value])
        return seen.size

    def _note(self, value: Json, size_bytes: int) -> _Seen:
        return self._seen.get(id(value)) or self._seen.put(id(value), _Seen(value, size_bytes), size_bytes)

    def evaluate(self, reading: Reading, scope: Mapping[str, Json], sizes: dict[str, int]) -> cel.Value | None:
        """Returns the expression's result, or None if the caller should evaluate it in the ordinary way."""
        return self._evaluate(reading, scope, self._worth_pinning(sizes, scope)) if reading.can_wrap else None

    def _worth_pinning(self, sizes: dict[str, int], scope: Mapping[str, Json]) -> dict[str, int]:
        """Returns the sizes of the values whose earlier conversions have cost as much as converting the largest does.

        To pin one more value, all must be converted again. So an item's own large value, which is read only a few
        times, must not be pinned beside a far larger one that every item reads.
        """
        largest, chosen = max(sizes.values()), {}
        for name, size_bytes in sizes.items():
            seen = self._note(scope[name], size_bytes)
            if seen.uses * size_bytes >= largest:
                chosen[name] = size_bytes
            seen.uses += 1
        return chosen

    def _evaluate(self, reading: Reading, scope: Mapping[str, Json], sizes: dict[str, int]) -> cel.Value | None:
        present = [name for name in reading.variables if name in scope]
        if not sizes or not _RESERVED.isdisjoint(present):
            return None
        others = tuple(name for name in present if name not in sizes)
        if (program := self._wrapped(reading.source, others, ())) is None:
            return None
        key = frozenset((name, id(scope[name])) for name in sizes), reading.searched
        if (pinned := self._pinned.get(key)) is None:
            pinned = self._pin({name: scope[name] for name in sizes}, reading.searched)
            self._pinned.put(key, pinned, sum(sizes.values()))
        pinned.others.update((name, scope[name]) for name in others)
        began_at = perf_counter()
        try:
            if pinned.indexes and (indexed := self._wrapped(reading.source, others, pinned.indexes)):
                with suppress(RuntimeError):
                    if (result := indexed.eval(pinned.activation)).type() != cel.Type.ERROR:
                        return result
            return program.eval(pinned.activation)
        finally:
            pinned.others.clear()
            pinned.remaining_s -= perf_counter() - began_at
            if pinned.remaining_s < 0:
                self._pinned.drop(key)

    def _pin(self, values: dict[str, Json], searched: tuple[str, ...]) -> _Pinned:
        began_at = perf_counter()
        data, indexes = dict(values), {}
        for number, path in enumerate(searched):
            if (index := membership.index_of(path, values)) is not None:
                indexes[path] = f"{_INDEX}{number}"
                data[indexes[path]] = index
        others: dict[str, Json] = {}
        fetch = cel.Function(FETCH, [cel.Type.STRING], False, others.__getitem__, cel.Type.DYN)
        activation = self._environment().Activation(data, [fetch], cel.Arena())
        # The library converts a variable when it is first read. Reading each one now makes that part of the time.
        for name in data:
            if program := self._build(f"{name} == null"):
                program.eval(activation)
        return _Pinned(activation, values, tuple(indexes.items()), others, _LIFETIME * (perf_counter() - began_at))

    def _wrap(
        self, source: str, others: tuple[str, ...], indexes: tuple[tuple[str, str], ...]
    ) -> cel.Expression | None:
        """Compiles the wrapped expression. Returns None if the wrapper takes it past the limit on nesting."""
        bindings = "".join(f'cel.bind({name}, {FETCH}("{name}"), ' for name in others)
        # The line break ends a comment.
        return self._build(f"{bindings}{membership.rewritten(source, dict(indexes))}\n{')' * len(others)}")
