"""Rewrites `map` and `filter` so that their memory does not grow with the square of a list's length.

The CEL library adds each item with `result + [item]`, and keeps every copy to the end: over a gigabyte for
9,000 items. The rewritten loop holds `[done, chunk]`, adds to the short `chunk`, and now and then moves that to `done`.
No source text can spell such a loop, so the serialized syntax tree is edited. The field numbers are those in `syntax`.
"""

from collections.abc import Callable, Mapping

from interlock.contracts.cel.syntax import wire_fields

CHUNK = 100

Fields = list[tuple[int, bytes | int]]
Edit = Callable[[bytes], bytes]

_CONSTANT, _IDENT, _SELECT, _CALL, _LIST, _STRUCT, _LOOP = range(3, 10)
_FUNCTION, _ARGUMENT = 2, 3
_ACCUMULATOR, _INITIAL, _STEP, _RESULT = 3, 4, 6, 7
_BUILT = b"@result"


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


def _message(fields: Fields) -> bytes:
    return b"".join(
        _varint(8 * number) + _varint(value)
        if isinstance(value, int)
        else _varint(8 * number + 2) + _varint(len(value)) + value
        for number, value in fields
    )


def _edited(data: bytes, edits: Mapping[int, Edit]) -> bytes:
    return _message(
        [(number, edits[number](value) if number in edits else value) for number, value in wire_fields(data)]
    )


def _each(edit: Edit, *numbers: int) -> Edit:
    return lambda data: _edited(data, dict.fromkeys(numbers, edit))


def _call(function: bytes, *arguments: bytes) -> bytes:
    return _message([(_CALL, _message([(_FUNCTION, function), *((_ARGUMENT, each) for each in arguments)]))])


def _list(*items: bytes) -> bytes:
    return _message([(_LIST, _message([(1, each) for each in items]))])


def _whole(number: int) -> bytes:
    return _message([(_CONSTANT, _message([(3, number)]))])


_DONE, _CHUNK = (_call(b"_[_]", _message([(_IDENT, _message([(1, _BUILT)]))]), _whole(index)) for index in (0, 1))
_HAS_ROOM, _ALL = _call(b"_<_", _call(b"size", _CHUNK), _whole(CHUNK)), _call(b"_+_", _DONE, _CHUNK)


def chunked(serialized: bytes) -> bytes:
    """Rewrites a `ParsedExpr` that is wrapped in a `google.protobuf.Any`."""
    return _each(_each(_expression, 2), 2)(serialized)


def with_root(serialized: bytes, root: bytes) -> bytes:
    """Replaces the whole tree of such a `ParsedExpr` with the `Expr` message `root`."""
    return _each(_each(lambda _: root, 2), 2)(serialized)


def _expression(data: bytes) -> bytes:
    return _edited(data, _CHILDREN)


def _loop(data: bytes) -> bytes:
    data = _each(_expression, 2, _INITIAL, 5, _STEP, _RESULT)(data)
    fields = dict(wire_fields(data))
    if fields[_ACCUMULATOR] != _BUILT or _LIST not in dict(wire_fields(fields[_INITIAL])):
        return data
    return _edited(data, {_INITIAL: lambda _: _list(_list(), _list()), _STEP: _step, _RESULT: lambda _: _ALL})


def _step(data: bytes) -> bytes:
    """Rewrites `result + [item]`, or `condition ? result + [item] : result`."""
    call = list(wire_fields(dict(wire_fields(data))[_CALL]))
    first, second, *rest = (value for number, value in call if number == _ARGUMENT)
    if rest:
        return _call(b"_?_:_", first, _step(second), *rest)
    done, chunk = _call(b"_?_:_", _HAS_ROOM, _DONE, _ALL), _call(b"_?_:_", _HAS_ROOM, _CHUNK, _list())
    return _list(done, _call(b"_+_", chunk, second))


_CHILDREN: dict[int, Edit] = {
    _SELECT: _each(_expression, 1),
    _CALL: _each(_expression, 1, _ARGUMENT),
    _LIST: _each(_expression, 1),
    _STRUCT: _each(_each(_expression, 3, 4), 2),
    _LOOP: _loop,
}
