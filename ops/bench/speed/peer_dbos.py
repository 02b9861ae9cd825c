"""Runs the workload on DBOS. Threads and a small connection pool are faster than its asyncio API and default pool."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, closing
from pathlib import Path

from dbos import DBOS, SetWorkflowID

from ops.bench.speed import servers
from ops.bench.speed.workload import IN_FLIGHT, ORDER, STEPS, Order, Runner, advance

step = DBOS.step()(advance)


@DBOS.workflow()
def orders(order: Order) -> Order:
    for _ in range(STEPS):
        order = step(order)
    return order


def _run(run: str) -> Order:
    with SetWorkflowID(run):
        return dict(orders(ORDER))


@asynccontextmanager
async def engine(variant: str, folder: Path) -> AsyncIterator[Runner]:
    with ExitStack() as stack:
        if variant == "postgres":
            url, pool = stack.enter_context(servers.postgres(folder)), 4
        else:
            url, pool = f"sqlite:///{folder / 'dbos.db'}", 2
            # By default, DBOS would use SQLite's slower rollback journal.
            with closing(sqlite3.connect(folder / "dbos.db")) as db:
                db.execute("PRAGMA journal_mode = WAL")
        quiet = {"log_level": "ERROR", "enable_otlp": False}
        DBOS(config={"name": "orders", "system_database_url": url, "sys_db_pool_size": pool, **quiet})
        DBOS.launch()
        stack.callback(DBOS.destroy)
        threads = stack.enter_context(ThreadPoolExecutor(IN_FLIGHT))
        yield lambda run: asyncio.get_running_loop().run_in_executor(threads, _run, run)
