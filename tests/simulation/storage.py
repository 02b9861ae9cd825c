"""Storage in memory: one broker with leases, and each worker's unreliable connection to it."""

import asyncio
import contextvars
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass

from interlock.contracts.errors import Unavailable
from interlock.contracts.values import digest
from interlock.journal import subjects
from interlock.journal.storage import Conflict, Delivery, Record
from interlock.journal.subjects import Queue
from tests.simulation.timers import Timers

LEASE_S = 3.0
# A broken rule can write to one key for ever, and each entry makes the next slower.
_LONGEST_LEDGER = 300
# What the provider has shown to the handler of one delivery.
SHOWN = contextvars.ContextVar("shown")


@dataclass(eq=False)
class Parcel:
    queue: Queue
    delivery: Delivery
    acknowledged: bool = False


def _run_of(record):
    return record.subject.split(".")[3]


class Broker:
    def __init__(self, loop, chance):
        self.loop, self.chance = loop, chance
        self.histories, self.tables, self.blobs, self.secrets = defaultdict(list), defaultdict(dict), {}, {}
        self.stored_at = {}
        # For each record's data, the policy of the worker that wrote it.
        self.written_under = {}
        self.ports = []
        self.on_hand_off = self.on_timer = lambda *_: None
        """Told of a run's records with their queues, and of its timers with their times, so that people can race."""
        # Some schedules take the paths that a cluster needs.
        self.lanes_exclude = chance.random() < 0.75
        chance.counts["(schedule as on a cluster)"] += not self.lanes_exclude
        self.timers = Timers(loop, self._send)
        self._lanes = {}

    def store(self, address, data, expect):
        if expect is not None and self._lanes.get(address.lane, 0) != expect:
            self.chance.counts["(compare-and-set lost)"] += 1
            raise Conflict
        record = Record(len(self.stored_at) + 1, address.subject, data)
        self.stored_at[record.sequence] = self.loop.now
        sender = subjects.sender_of(address.subject)
        for lane in (address.lane, f"{address.history}.{sender}.*.*", f"{address.history}.*.*.*"):
            self._lanes[lane] = record.sequence
        self.histories[address.history].append(record)
        if ".ledger." in address.history and len(self.histories[address.history]) > _LONGEST_LEDGER:
            self.loop.is_runaway = True
        self.timers.release()
        if address.queue:
            self.on_hand_off(_run_of(record), address.queue)
            self._send(address.queue, Delivery(record))
        return record.sequence

    def store_unheard(self, address, data, expect):
        with suppress(Conflict):
            self.store(address, data, expect)

    def _send(self, queue, delivery):
        chance = self.chance
        delays = [chance.span(20) if chance.strikes("delivery reordered") else chance.random() * 0.02]
        if chance.strikes("delivery duplicated"):
            delays.append(chance.random() * 0.02)
        if chance.strikes("delivery repeated much later"):
            delays.append(chance.span(60))
        for delay in delays:
            self.loop.outside(delay, self.offer, Parcel(queue, delivery))

    def offer(self, parcel):
        if parcel.acknowledged:
            return
        if ports := [storage for storage in self.ports if parcel.queue in storage.handlers and storage.reachable]:
            self.chance.choice(ports).take(parcel)
        else:
            self.loop.outside(1, self.offer, parcel)


class SimulatedStorage:
    """One worker's connection to the broker. The checkers use one with no worker, which has no faults."""

    shards = 1
    disk_fault = None

    def __init__(self, broker, worker=None):
        self._broker, self._worker, self._chance, self._loop = broker, worker, broker.chance, broker.loop
        self.lanes_exclude = broker.lanes_exclude
        self.handlers, self._held, self._cut_until = {}, {}, 0.0

    @property
    def reachable(self):
        return not self._worker.dead and self._loop.now >= max(self._worker.frozen_until, self._cut_until)

    def count(self, outcome, times):
        self._chance.counts[outcome] += times

    def take(self, parcel):
        self._held[parcel] = self._worker.spawn(self._handle(parcel, self.handlers[parcel.queue]))

    async def _handle(self, parcel, handler):
        SHOWN.set({})
        done = False
        try:
            done = await handler(parcel.delivery)
        finally:
            self._held.pop(parcel, None)
            if done and self.reachable and not self._chance.strikes("acknowledgement lost"):
                parcel.acknowledged = True
            else:
                self._loop.outside(LEASE_S if done else 1, self._broker.offer, parcel)

    def stop_renewing(self):
        self._loop.outside(LEASE_S, self._lose_leases)

    def _lose_leases(self):
        if not self.reachable:
            for parcel in list(self._held):
                self._chance.counts["(lease ran out)"] += 1
                self._broker.offer(parcel)
            self._held.clear()

    async def _travel(self, writes=False):
        """Simulates one trip to the broker or back, with its delays and faults."""
        chance, worker = self._chance, self._worker
        if worker is None or not worker.started:
            return
        if writes:
            await worker.at_write()
            if chance.strikes("partition"):
                self._cut_until = self._loop.now + chance.span(20)
                self.stop_renewing()
        if chance.strikes("slow storage"):
            await asyncio.sleep(chance.span(8))
        elif chance.random() < (0.5 if writes else 0.15):
            await asyncio.sleep(chance.random() * 0.02)
        if self._loop.now < self._cut_until or chance.strikes("storage error"):
            raise Unavailable("no answer")

    async def append(self, address, data, expect=None):
        broker, chance = self._broker, self._chance
        broker.written_under[data] = self._worker.policy
        await self._travel(writes=True)
        if chance.strikes("append unknown, stored"):
            broker.store_unheard(address, data, expect)
        elif chance.strikes("append unknown, stored later"):
            self._loop.outside(chance.span(10), broker.store_unheard, address, data, expect)
        elif not chance.strikes("append unknown, lost"):
            sequence = broker.store(address, data, expect)
            await self._travel(writes=True)
            return sequence
        raise Unavailable("no answer")

    async def read(self, history, after=0, limit=None):
        records = [record for record in self._broker.histories.get(history, ()) if record.sequence > after][:limit]
        if records and self._worker and self._chance.strikes("stale read"):
            del records[self._chance.randrange(len(records)) :]
        await self._travel()
        return records

    async def head(self, history):
        records = self._broker.histories.get(history)
        head = records[-1].sequence if records else 0
        await self._travel()
        return head

    async def consume(self, queue, handler, concurrency):
        self.handlers[queue] = handler

    async def schedule(self, queue, record, at):
        await self._travel(writes=True)
        self._broker.timers.set(queue, record, at)
        self._broker.on_timer(_run_of(record), at)
        await self._travel(writes=True)

    async def put_blob(self, data):
        await self._travel()
        self._broker.blobs[blob := digest(data)] = data
        return blob

    async def get_blob(self, blob):
        await self._travel()
        return self._broker.blobs.get(blob)

    async def put(self, table, key, value, ttl_s=None):
        if ttl_s and self._worker.started:
            # This is a worker's heartbeat. It never returns, because repeating it would keep the schedule busy.
            await self._loop.create_future()
        await self._travel()
        self._broker.tables[table].pop(key, None)
        self._broker.tables[table][key] = value

    async def put_rows(self, key, values):
        for table, value in values.items():
            await (self.delete(table, key) if value is None else self.put(table, key, value))

    async def put_if_absent(self, table, key, value):
        await self._travel()
        held = self._broker.tables[table].setdefault(key, value)
        await self._travel()
        return held

    async def put_if_unchanged(self, table, key, expected, value, ttl_s=None):
        await self._travel(writes=True)
        if is_unchanged := self._broker.tables[table].get(key) == expected:
            self._broker.tables[table][key] = value
        await self._travel(writes=True)
        return is_unchanged

    async def get(self, table, key):
        return self._broker.tables[table].get(key)

    async def delete(self, table, key):
        await self._travel()
        self._broker.tables[table].pop(key, None)

    async def scan(self, table):
        return dict(self._broker.tables[table])

    async def page(self, table, limit):
        return list(reversed(self._broker.tables[table].items()))[:limit]

    async def put_secret(self, name, value):
        await self._travel()
        self._broker.secrets[name] = value

    async def get_secret(self, name):
        await self._travel()
        return self._broker.secrets.get(name)

    async def destroy_secret(self, name):
        self._broker.secrets.pop(name, None)

    async def drain(self, timeout_s):
        self.handlers = {}
        if self._held:
            await asyncio.wait(self._held.values(), timeout=timeout_s)
        tasks = list(self._held.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def close(self):
        await self.drain(0)
