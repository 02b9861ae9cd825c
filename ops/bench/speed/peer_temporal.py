"""Runs the workload on Temporal, with eager starts on and the sandbox off.

It uses ordinary activities, since local activities are not stored one by one.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from pathlib import Path

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from ops.bench.speed import servers
from ops.bench.speed.workload import IN_FLIGHT, ORDER, STEPS, Order, Runner, advance

_QUEUE = "orders"


@activity.defn
async def step(order: Order) -> Order:
    return advance(order)


@workflow.defn
class Orders:
    @workflow.run
    async def run(self, order: Order) -> Order:
        for _ in range(STEPS):
            order = await workflow.execute_activity(step, order, start_to_close_timeout=timedelta(minutes=1))
        return order


@asynccontextmanager
async def engine(variant: str, folder: Path) -> AsyncIterator[Runner]:
    with servers.temporal(folder) as address:
        client = await Client.connect(address)
        async with Worker(
            client,
            task_queue=_QUEUE,
            workflows=[Orders],
            activities=[step],
            workflow_runner=UnsandboxedWorkflowRunner(),
            max_concurrent_workflow_tasks=2 * IN_FLIGHT,
            max_concurrent_activities=2 * IN_FLIGHT,
            max_concurrent_workflow_task_polls=16,
        ):
            yield lambda run: client.execute_workflow(
                Orders.run, ORDER, id=run, task_queue=_QUEUE, request_eager_start=True
            )
