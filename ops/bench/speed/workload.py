"""Defines the workload that every engine runs, and how it is timed. This module imports no engine."""

import asyncio
import secrets
import statistics
import time
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

Order = dict[str, Any]
# A runner takes a new run's id, and returns the order that came out of the last step.
Runner = Callable[[str], Awaitable[Order]]

STEPS, IN_FLIGHT = 10, 200
ORDER: Order = {"n": 0, "order": "ord-000123", "amount": 4200, "currency": "USD", "note": "x" * 120}
_WARM_UP_RUNS, _RUNS_ALONE = 10, 100


class Figures(NamedTuple):
    steps_per_s: float
    run_ms: float


def advance(order: Order) -> Order:
    return order | {"n": order["n"] + 1}


async def timed(run: Runner, steps: int = STEPS) -> float:
    started_at = time.perf_counter()
    result = await run(secrets.token_hex(8))
    seconds = time.perf_counter() - started_at
    if result != ORDER | {"n": steps}:
        raise RuntimeError(f"a run gave the wrong result: {result}")
    return seconds


async def under_load(run: Runner, seconds: float) -> float:
    """Returns the steps per second. No run starts after `seconds`, and timing goes on until the last has ended."""
    started_at, ended = time.perf_counter(), 0

    async def one_after_another() -> None:
        nonlocal ended
        while time.perf_counter() - started_at < seconds:
            await timed(run)
            ended += 1

    await asyncio.gather(*(one_after_another() for _ in range(IN_FLIGHT)))
    return ended * STEPS / (time.perf_counter() - started_at)


async def measure(run: Runner, seconds: float) -> Figures:
    for _ in range(_WARM_UP_RUNS):
        await timed(run)
    alone: list[float] = []
    while len(alone) < _RUNS_ALONE and sum(alone) < seconds / 2:
        alone.append(await timed(run))
    return Figures(await under_load(run, seconds), 1000 * statistics.median(alone))
