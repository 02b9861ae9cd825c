"""The floor: the least that Interlock's own journal could do for the workload, with no engine around it.

A straight loop checks each step's schema and condition, and appends as many hash-linked records as the engine does. It
has no policy, fold, index, attestation, metrics or client.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from interlock.contracts.cel import expressions
from interlock.contracts.events import Verified
from interlock.contracts.json_schema.schemas import PreparedSchema
from interlock.journal import routing, subjects
from interlock.journal.storage import Delivery
from interlock.journal.store import Origin
from interlock.services.host.local import up
from ops.bench.speed import ours
from ops.bench.speed.workload import IN_FLIGHT, ORDER, STEPS, Order, Runner, advance


class Shape(NamedTuple):
    """The records of a run, as `tests/services/host/test_costs.py` counts them."""

    per_step: int = 1
    others: int = 3
    queue: subjects.Queue | None = None
    """The queue through which each record must come back before the next is stored, if there is one."""


_SHAPES = {"": Shape(), "effects": Shape(per_step=4), "hops": Shape(3, 7, routing.PLAN)}


@asynccontextmanager
async def engine(variant: str, folder: Path) -> AsyncIterator[Runner]:
    backend, _, shape = variant.partition("-")
    per_step, others, queue = _SHAPES[shape]
    async with AsyncExitStack() as stack:
        project, schema = ours.project_in(folder), PreparedSchema(ours.SCHEMA)
        if backend == "jetstream":
            server = await stack.enter_async_context(up.running(project, 0, True, ()))
            project = ours.project_in(folder, server.url)
        journal = await project.open_journal()
        stack.push_async_callback(journal.storage.close)
        arrivals: dict[str, asyncio.Semaphore] = {}

        async def arrive(delivery: Delivery) -> bool:
            arrivals[subjects.run_of(delivery.record.subject)].release()
            return True

        if queue:
            await journal.queues.consume(queue, arrive, IN_FLIGHT)

        async def run(id: str) -> Order:
            order, origin, last = ORDER, Origin(id), 0
            arrivals[id] = asyncio.Semaphore(0)
            for number in range(1, STEPS + 1):
                order = schema.conform(advance(order), "verification_failed", "order")
                if not expressions.holds(f"self.n == {number}", {"self": order}):
                    raise RuntimeError("a step failed its check")
                for _ in range(per_step + others if number == STEPS else per_step):
                    record = await journal.append("plan", queue, origin, [Verified("order", 1, order)], last, True)
                    origin, last = Origin(id, causes=(record.hash,)), record.sequence
                    if queue:
                        await arrivals[id].acquire()
            del arrivals[id]
            return order

        yield run
