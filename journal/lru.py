"""A least-recently-used cache, for values that are made asynchronously and so cannot use `functools.lru_cache`."""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class LruCache(Generic[K, V]):
    """A cache that drops its least recently used entry when it is full."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._items: OrderedDict[K, V] = OrderedDict()
        self._create_lock = asyncio.Lock()

    def get(self, key: K) -> V | None:
        if key in self._items:
            self._items.move_to_end(key)
        return self._items.get(key)

    def put(self, key: K, value: V) -> V:
        self._items[key] = value
        if len(self._items) > self._size:
            self._items.popitem(last=False)
        return value

    async def get_or_create(self, key: K, make: Callable[[K], Awaitable[V]]) -> V:
        """Returns the cached value, or calls `make` for it. Concurrent callers for one key share a single call."""
        if (value := self.get(key)) is None:
            async with self._create_lock:
                if (value := self.get(key)) is None:
                    value = self.put(key, await make(key))
        return value

    def drop(self, key: K) -> None:
        self._items.pop(key, None)
