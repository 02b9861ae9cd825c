"""A least-recently-used cache that is bounded by the size of its values, not by their number."""

from collections import OrderedDict
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class SizedCache(Generic[K, V]):
    """A cache that drops its least recently used entries while their sizes add up to more than `limit_bytes`.

    No entry counts for more than a quarter of the limit. The largest values cost the most to make again, so one of them
    must not be pushed out by the next small one.
    """

    def __init__(self, limit_bytes: int) -> None:
        self._limit_bytes = limit_bytes
        self._held_bytes = 0
        self._entries: OrderedDict[K, tuple[V, int]] = OrderedDict()
        self.keys = self._entries.keys()
        """A live view of the keys. Testing it is faster than `get`, and does not count as a use."""

    def get(self, key: K) -> V | None:
        if (entry := self._entries.get(key)) is None:
            return None
        self._entries.move_to_end(key)
        return entry[0]

    def put(self, key: K, value: V, size_bytes: int) -> V:
        self.drop(key)
        size_bytes = min(size_bytes, self._limit_bytes // 4)
        self._entries[key] = value, size_bytes
        self._held_bytes += size_bytes
        while self._held_bytes > self._limit_bytes:
            self.drop(next(iter(self._entries)))
        return value

    def drop(self, key: K) -> None:
        if entry := self._entries.pop(key, None):
            self._held_bytes -= entry[1]
