"""An index of a list whose items hold decimals or times, which answers `in` without comparing every item.

Two values are equal when their parts are, in the order in which `operations.equal` reads them. So the index is a trie
of those parts. A search also fails as a scan would: with the error of the last item that cannot be compared.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from interlock.contracts.cel import operations
from interlock.contracts.cel.notes import Operation, TextType
from interlock.contracts.cel.operations import Operand


class _Part(NamedTuple):
    operand: Operand
    key: tuple[type, object]
    """What equal parts share. For a list that is only its length, and for a mapping its keys."""
    kind: object
    """What decides whether the part can be compared with one that has another key."""


def _parts(whole: Operand, other: TextType) -> Iterator[_Part]:
    """Yields a value and everything inside it, as it is read for a comparison with a value of the type `other`."""
    pending = [(whole, other)]
    while pending:
        operand, other = pending.pop()
        value = operand.value
        if isinstance(value, list):
            yield _Part(operand, (list, len(value)), list)
            pending += [(each, other.part()) for each in reversed(operand.parts())]
        elif isinstance(value, dict):
            yield _Part(operand, (dict, frozenset(value)), dict)
            keys = sorted(value, key=lambda key: (str(key), isinstance(key, str)), reverse=True)
            pending += [(Operand(value[key], operand.type.part(key)), other.part(key)) for key in keys]
        else:
            read = bytes(value) if isinstance(value, bytearray) else operations.read_for(operand, other)
            yield _Part(operand, (type(read), read), (type(value), type(read), value == ""))


class _Branch:
    """The items that agree on their first parts. Their next part is read when a search first comes this way."""

    __slots__ = ("_branches", "_samples", "unread")

    def __init__(self) -> None:
        self.unread: list[tuple[int, Iterator[_Part]]] = []
        """Each item's position in the list, and its remaining parts."""
        self._branches: dict[object, _Branch] = {}
        self._samples: tuple[tuple[int, _Part], ...] = ()

    def follow(self, key: object) -> "_Branch | None":
        if self.unread:
            self._split()
        return self._branches.get(key)

    def differing_from(self, part: _Part) -> Iterator[tuple[int, _Part]]:
        """Yields parts with another key, with their items' positions. The last such part of each kind is among them."""
        return (sample for sample in self._samples if sample[1].key != part.key)

    def _split(self) -> None:
        last_two: dict[object, list[tuple[int, _Part]]] = {}
        for item in self.unread:
            position, part = item[0], next(item[1])
            (self._branches.get(part.key) or self._branches.setdefault(part.key, _Branch())).unread.append(item)
            others = [each for each in last_two.get(part.kind, ()) if each[1].key != part.key]
            last_two[part.kind] = [*others[-1:], (position, part)]
        self.unread.clear()
        self._samples = tuple(each for pair in last_two.values() for each in pair)


class SearchIndex:
    """The right operand of an `in`: a list, or a mapping's keys."""

    def __init__(self, operation: Operation, container: Any) -> None:
        self._item_type, container_type = operation.operands
        options = Operand(container, container_type).parts()
        self._option_type = options[0].type if options else TextType()
        self._root = _Branch()
        self._root.unread += enumerate(_parts(each, self._item_type) for each in options)
        self._failures: dict[object, Exception | None] = {}

    def contains(self, item: Any) -> bool:
        branch, path = self._root, []
        for part in _parts(Operand(item, self._item_type), self._option_type):
            path.append((branch, part))
            if (following := branch.follow(part.key)) is None:
                break
            branch = following
        else:
            return True
        failures = {
            position: failure
            for branch, part in path
            for position, other in branch.differing_from(part)
            if (failure := self._failure(part, other))
        }
        if failures:
            raise failures[max(failures)].with_traceback(None)
        return False

    def _failure(self, part: _Part, other: _Part) -> Exception | None:
        """Returns the error of comparing two unequal parts. It is kept, since `other` may be a long text to parse."""
        if (key := (part.kind, id(other))) not in self._failures:
            self._failures[key] = None
            try:
                operations.equal(part.operand, other.operand)
            except (TypeError, ValueError) as error:
                self._failures[key] = error.with_traceback(None)
        return self._failures[key]
