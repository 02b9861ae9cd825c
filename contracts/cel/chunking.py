"""Rewrites `map` and `filter` so that their memory does not grow with the square of a list's length.

The CEL library adds each item with `result + [item]`, and keeps every copy to the end: over a gigabyte for
9,000 items. The rewritten loop holds `[done, chunk]`, adds to the short `chunk`, and now and then moves that to `done`.
"""

from interlock.contracts.cel import editing
from interlock.contracts.cel.editing import (
    ACCUMULATOR,
    ARGUMENT,
    CALL,
    INITIAL,
    LIST,
    LOOP,
    RESULT,
    STEP,
    call,
    list_of,
)
from interlock.contracts.cel.syntax import wire_fields

CHUNK = 100

_BUILT = "@result"
_DONE, _CHUNK = (call("_[_]", editing.variable(_BUILT), editing.whole(index)) for index in (0, 1))
_HAS_ROOM, _ALL = call("_<_", call("size", _CHUNK), editing.whole(CHUNK)), call("_+_", _DONE, _CHUNK)


def chunked(serialized: bytes) -> bytes:
    """Rewrites a `ParsedExpr` that is wrapped in a `google.protobuf.Any`."""
    return editing.with_root(serialized, _expression)


def _expression(data: bytes) -> bytes:
    return editing.edited(editing.with_children(data, _expression), {LOOP: _loop})


def _loop(data: bytes) -> bytes:
    fields = dict(wire_fields(data))
    if fields[ACCUMULATOR] != _BUILT.encode() or LIST not in dict(wire_fields(fields[INITIAL])):
        return data
    return editing.edited(data, {INITIAL: lambda _: list_of(list_of(), list_of()), STEP: _step, RESULT: lambda _: _ALL})


def _step(data: bytes) -> bytes:
    """Rewrites `result + [item]`, or `condition ? result + [item] : result`."""
    fields = wire_fields(dict(wire_fields(data))[CALL])
    first, second, *rest = (value for number, value in fields if number == ARGUMENT)
    if rest:
        return call("_?_:_", first, _step(second), *rest)
    done, chunk = call("_?_:_", _HAS_ROOM, _DONE, _ALL), call("_?_:_", _HAS_ROOM, _CHUNK, list_of())
    return list_of(done, call("_+_", chunk, second))
