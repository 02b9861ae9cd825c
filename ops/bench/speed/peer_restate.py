"""Runs the workload on Restate, which syncs its log by default. `variant` is its number of partitions.

restate-server looks up a public host when it starts, even with telemetry off. So this module refuses to start it unless
loopback is the only network interface.
"""

import asyncio
import os
import socket
import subprocess
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import aiohttp
import restate
from hypercorn.asyncio import serve
from hypercorn.config import Config

from ops.bench.speed.servers import LOOPBACK, START_S, free_port
from ops.bench.speed.workload import IN_FLIGHT, ORDER, STEPS, Order, Runner, advance

orders = restate.Workflow("orders")


# The SDK would run a plain function on a thread, which is slower.
async def _step(order: Order) -> Order:
    return advance(order)


@orders.main()
async def run(context: restate.WorkflowContext, order: Order) -> Order:
    for _ in range(STEPS):
        order = await context.run_typed("advance", _step, order=order)
    return order


def _settings(partitions: str, node: str, admin: str, ingress: str) -> str:
    return f"""
        disable-telemetry = true
        log-filter = "error"
        default-num-partitions = {partitions}
        listen-mode = "tcp"
        bind-ip = "{LOOPBACK}"
        advertised-host = "{LOOPBACK}"
        bind-address = "{node}"
        admin.bind-address = "{admin}"
        ingress.bind-address = "{ingress}"
    """


async def _register(http: aiohttp.ClientSession, admin: str, service: str) -> None:
    """Tells the server where the workflow is served, as soon as the server has started."""
    with suppress(TimeoutError):
        async with asyncio.timeout(START_S):
            while True:
                with suppress(aiohttp.ClientError):
                    async with http.post(f"http://{admin}/deployments", json={"uri": f"http://{service}"}):
                        return
                await asyncio.sleep(0.2)
    raise SystemExit("restate-server did not start")


@asynccontextmanager
async def engine(variant: str, folder: Path) -> AsyncIterator[Runner]:
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise SystemExit("Restate must run in a network namespace that has only loopback")
    node, admin, ingress, service = (f"{LOOPBACK}:{free_port()}" for _ in range(4))
    (folder / "restate.toml").write_text(_settings(variant, node, admin, ingress))
    config, stop = Config(), asyncio.Event()
    config.bind, config.errorlog, config.graceful_timeout = [service], None, 0.1
    config.h2_max_concurrent_streams, config.keep_alive_max_requests = 2 * IN_FLIGHT, 2**31
    server = await asyncio.create_subprocess_exec(
        *("restate-server", "--config-file", "restate.toml"),
        cwd=folder,
        stdout=subprocess.DEVNULL,
        env=os.environ | {"DO_NOT_TRACK": "1"},
    )
    serving = asyncio.create_task(serve(restate.app([orders]), config, shutdown_trigger=stop.wait))
    try:
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=IN_FLIGHT), raise_for_status=True
        ) as http:
            await _register(http, admin, service)

            async def start(id: str) -> Order:
                async with http.post(f"http://{ingress}/orders/{id}/run", json=ORDER) as reply:
                    return dict(await reply.json())

            yield start
    finally:
        server.kill()
        await server.wait()
        stop.set()
        await serving
