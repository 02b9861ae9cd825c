"""A storage wrapper that counts what is asked of the storage."""

import asyncio
from collections import Counter


class Counting:
    def __init__(self):
        self.counts, self.handling = Counter(), set()

    async def idle(self):
        """Waits for the handlers that are running now."""
        if self.handling:
            await asyncio.wait(self.handling)

    def wrap(self, storage):
        return _Counted(storage, self.counts, self.handling)


class _Counted:
    def __init__(self, storage, counts, handling):
        self._storage, self._counts, self._handling = storage, counts, handling

    def __getattr__(self, name):
        return getattr(self._storage, name)

    async def append(self, address, data, expect=None):
        self._counts.update({"appends": 1, "record bytes": len(data)})
        return await self._storage.append(address, data, expect)

    async def read(self, history, after=0, limit=None):
        records = await self._storage.read(history, after, limit)
        self._counts.update({"reads": 1, "records read": len(records)})
        return records

    async def head(self, history):
        self._counts["reads"] += 1
        return await self._storage.head(history)

    async def put_blob(self, data):
        self._counts.update({"blob writes": 1, "blob bytes": len(data)})
        return await self._storage.put_blob(data)

    async def get_blob(self, blob):
        self._counts["blob reads"] += 1
        return await self._storage.get_blob(blob)

    async def put(self, table, key, value, ttl_s=None):
        self._counts["table writes"] += table != "workers"
        await self._storage.put(table, key, value, ttl_s)

    async def put_rows(self, key, values):
        self._counts["table writes"] += len(values)
        await self._storage.put_rows(key, values)

    async def delete(self, table, key):
        self._counts["table writes"] += table != "workers"
        await self._storage.delete(table, key)

    async def get(self, table, key):
        self._counts["table reads"] += 1
        return await self._storage.get(table, key)

    async def consume(self, queue, handler, concurrency):
        async def counted(delivery):
            self._counts["deliveries"] += 1
            self._handling.add(task := asyncio.current_task())
            task.add_done_callback(self._handling.discard)
            return await handler(delivery)

        await self._storage.consume(queue, counted, concurrency)
