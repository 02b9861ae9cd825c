"""A storage wrapper that often injects the faults which a real backend is allowed to have."""

import random

from interlock.contracts.errors import Unavailable


class Unreliable:
    def __init__(self, storage, seed, rate=0.25):
        self._storage, self._random, self._rate = storage, random.Random(seed), rate
        self._just_failed = set()
        self.injected = {"duplicate": 0, "unknown": 0, "stale": 0}

    def __getattr__(self, name):
        return getattr(self._storage, name)

    def _happens(self, fault):
        happens = self._random.random() < self._rate
        self.injected[fault] += happens
        return happens

    async def append(self, address, data, expect=None):
        """May fail with or without storing the record. It never fails twice running, so that runs can finish."""
        if data in self._just_failed or not self._happens("unknown"):
            self._just_failed.discard(data)
            return await self._storage.append(address, data, expect)
        if self._random.random() < 0.5:
            await self._storage.append(address, data, expect)
        self._just_failed.add(data)
        raise Unavailable("no answer")

    async def put_if_absent(self, table, key, value):
        """May fail with or without storing the value. It never fails twice running."""
        write = (table, key, value)
        if write in self._just_failed or not self._happens("unknown"):
            self._just_failed.discard(write)
            return await self._storage.put_if_absent(*write)
        if self._random.random() < 0.5:
            await self._storage.put_if_absent(*write)
        self._just_failed.add(write)
        raise Unavailable("no answer")

    async def read(self, history, after=0, limit=None):
        records = await self._storage.read(history, after, limit)
        return records[: self._random.randrange(len(records))] if records and self._happens("stale") else records

    async def consume(self, queue, handler, concurrency):
        async def twice(delivery):
            done = await handler(delivery)
            return await handler(delivery) if done and self._happens("duplicate") else done

        await self._storage.consume(queue, twice, concurrency)
