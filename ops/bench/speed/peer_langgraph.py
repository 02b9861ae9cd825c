"""Runs the workload on LangGraph, storing each checkpoint before the next node starts.

A checkpoint saver does one thing at a time, so PostgreSQL gets eight savers.
"""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import cycle
from pathlib import Path
from typing import TypedDict

from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph

from ops.bench.speed import servers
from ops.bench.speed.workload import ORDER, STEPS, Order, Runner, advance


class State(TypedDict):
    order: Order


async def step(state: State) -> State:
    return {"order": advance(state["order"])}


@asynccontextmanager
async def engine(variant: str, folder: Path) -> AsyncIterator[Runner]:
    graph = StateGraph(State).add_sequence([(f"step{n}", step) for n in range(STEPS)]).add_edge(START, "step0")
    async with AsyncExitStack() as stack:
        if variant == "postgres":
            url = stack.enter_context(servers.postgres(folder))
            savers = [await stack.enter_async_context(AsyncPostgresSaver.from_conn_string(url)) for _ in range(8)]
        else:
            savers = [await stack.enter_async_context(AsyncSqliteSaver.from_conn_string(str(folder / "graph.db")))]
        await savers[0].setup()
        graphs = cycle([graph.compile(saver) for saver in savers])

        async def run(thread: str) -> Order:
            config = {"configurable": {"thread_id": thread}}
            return dict((await next(graphs).ainvoke({"order": ORDER}, config, durability="sync"))["order"])

        yield run
