"""The floor: the least that Interlock's own journal could do for the workload, with no engine around it.

A straight loop checks each step's schema and condition, and appends thirteen hash-linked records a run, as the engine
does. It has no policy, fold, queue, index, attestation, metrics or client.
"""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from interlock.contracts.cel import expressions
from interlock.contracts.events import Verified
from interlock.contracts.json_schema.schemas import PreparedSchema
from interlock.journal.store import Origin
from interlock.services.host.local import up
from ops.bench.speed import ours
from ops.bench.speed.workload import ORDER, STEPS, Order, Runner, advance

_OTHER_RECORDS = 3


@asynccontextmanager
async def engine(variant: str, folder: Path) -> AsyncIterator[Runner]:
    async with AsyncExitStack() as stack:
        project, schema = ours.project_in(folder), PreparedSchema(ours.SCHEMA)
        if variant == "jetstream":
            server = await stack.enter_async_context(up.running(project, 0, True, ()))
            project = ours.project_in(folder, server.url)
        journal = await project.open_journal()
        stack.push_async_callback(journal.storage.close)

        async def run(id: str) -> Order:
            order, origin, last = ORDER, Origin(id), 0
            for number in range(1, STEPS + _OTHER_RECORDS + 1):
                if number <= STEPS:
                    order = schema.conform(advance(order), "verification_failed", "order")
                    if not expressions.holds(f"self.n == {number}", {"self": order}):
                        raise RuntimeError("a step failed its check")
                record = await journal.append("plan", None, origin, [Verified("order", 1, order)], last, whole_run=True)
                origin, last = Origin(id, causes=(record.hash,)), record.sequence
            return order

        yield run
