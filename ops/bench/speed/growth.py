"""Measures how costs grow with a run's length, the journal's size, the number of waiting runs, and uptime."""

import argparse
import asyncio
import secrets
import subprocess
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import psutil
import uvloop

from interlock.contracts.views import Run
from interlock.journal import subjects
from interlock.journal.run.cache import RunCache
from interlock.services.client import Client
from interlock.services.gateway import index
from interlock.services.host.local import children
from ops.bench.speed import ours
from ops.bench.speed.workload import IN_FLIGHT, ORDER, timed, under_load

_ROUNDS = 3


async def _many(count: int, one: Callable[[int], Awaitable[object]]) -> None:
    numbers = iter(range(count))

    async def take_turns() -> None:
        for number in numbers:
            await one(number)

    await asyncio.gather(*(take_turns() for _ in range(IN_FLIGHT)))


def _worker() -> psutil.Process:
    """Returns the process that hosts the stages."""
    return next((child for child in psutil.Process().children() if "serve" in child.cmdline()), psutil.Process())


def _megabytes() -> str:
    return f"{_worker().memory_info().rss / 1e6:.0f} MB"


def _loop(turns: int) -> dict[str, Any]:
    spec = ours.chain(1)
    step = spec["steps"][0] | {"writes": "order0", "checks": {"advanced": "self.n == order0.n + 1"}}
    steps = [{"while": f"order0.n < {turns}", "max": turns, "do": [step]}, {"end": "${order0}"}]
    return spec | {"steps": steps, "acceptance": {"advanced": f"output.n == {turns}"}}


async def length(deployment: str, folder: Path, size: int = 10_000) -> None:
    times: dict[int, list[float]] = {size // 100: [], size: []}
    stored = {}
    async with ours.deployed(deployment, folder) as client:
        for _ in range(_ROUNDS):
            for turns, found in times.items():
                started_at = time.perf_counter()
                run = await client.run(_loop(turns), {"order0": ORDER})
                found.append(1000 * (time.perf_counter() - started_at) / turns)
                if run.output != ORDER | {"n": turns}:
                    raise SystemExit(f"a run went wrong: {run.error}")
                stored[turns] = sum(len(record.data) for record in (await client.journal(run.run)).records) / turns
    for unit, (short, long) in {"ms": map(median, times.values()), "bytes": stored.values()}.items():
        print(f"{unit} a step: {short:.2f} at {size // 100} steps, {long:.2f} at {size}: {long / short:.2f} times")


async def resume(deployment: str, folder: Path, size: int = 10_000) -> None:
    """Times how long a planner takes to load a long run that it has not met, with snapshots and without."""
    spec = _loop(size)
    spec["steps"].insert(1, {"wait": {"signal": "go"}})
    async with ours.deployed(deployment, folder) as client:
        run = (await client.run(spec, {"order0": ORDER})).run
        journal = await client.project.open_journal()
        times: dict[str | None, list[float]] = {None: [], "snapshots-all": []}
        for _ in range(_ROUNDS):
            for table, found in times.items():
                started_at = time.perf_counter()
                steps = len((await RunCache(journal, snapshot_table=table).load(run)).state.steps)
                found.append(1000 * (time.perf_counter() - started_at))
                if steps != size + 1:
                    raise SystemExit(f"the run was loaded with {steps} steps")
        await journal.storage.close()
    folded, restored = map(median, times.values())
    print(f"{folded:,.0f} ms to fold {size:,} steps, {restored:,.0f} ms to restore them: {restored / folded:.2f} times")


async def storage(deployment: str, folder: Path, size: int = 2000) -> None:
    async with ours.deployed(deployment, folder) as client:
        run = await ours.runner(client)
        await _many(size - 1, lambda _: timed(run))
        await run(last := secrets.token_hex(8))
        written = sum(len(record.data) for record in (await client.journal(last)).records)
    files = [path for path in (folder / ".interlock").rglob("*") if path.is_file() and path.suffix != ".log"]
    on_disk = sum(path.stat().st_size for path in files) / size
    print(f"a run: {written / 1000:.1f} KB of records, and {on_disk / 1000:.1f} KB on disk")


async def _fill(client: Client, count: int) -> None:
    """Fills the journal with copies of one run's records and list entry. No stage consumes the copies."""
    await (await ours.runner(client))("original")
    journal, records = await client.project.open_journal(), (await client.journal("original")).records
    entry = await journal.tables.get(index.ALL, "original") or b""

    async def copy(number: int) -> None:
        await journal.tables.put(index.ALL, f"copy-{number}", entry)
        for record in records:
            sender = subjects.sender_of(record.subject)
            address = subjects.run_address(f"copy-{number}", journal.storage.shards, sender, None)
            await journal.storage.append(address, record.data)

    await _many(-(-count // len(records)), copy)
    await journal.storage.close()


async def full(deployment: str, folder: Path, size: int = 1_000_000) -> None:
    async with ours.deployed(deployment, folder / "full") as client:
        await _fill(client, size)
        rates: list[tuple[float, float]] = []
        for turn in range(_ROUNDS):
            async with ours.deployed(deployment, folder / f"empty-{turn}") as other:
                runs = [await ours.runner(other), await ours.runner(client)]
                rates.append((await under_load(runs[0], 5), await under_load(runs[1], 5)))
    empty, filled = map(median, zip(*rates, strict=True))
    print(f"steps/s: {empty:,.0f} when empty, {filled:,.0f} with {size:,} records: {filled / empty:.2f} times")


async def parked(deployment: str, folder: Path, size: int = 100_000) -> None:
    """Measures the cost of many runs that each wait on a task, with a timer for the task's expiry."""
    question = {"id": "said", "ask": {"role": "clerk", "question": "Well?", "expires": "7d"}}
    spec = ours.chain(0) | {"capabilities": [], "steps": [question, {"end": "${order0}"}]}
    async with ours.deployed(deployment, folder) as client:
        workflow = (await client.publish(spec)).workflow

        async def park(_: int) -> Run:
            run = await client.run(workflow=workflow, inputs={"order0": ORDER})
            if not run.tasks:
                raise SystemExit(f"a run did not park: {run.error}")
            return run

        first = await park(0)
        for count, total in ((size // 10, size // 10), (size - size // 10, size)):
            await _many(count, park)
            print(f"{total:,} parked: {_megabytes()}", flush=True)
        processes, seconds = {_worker(), *psutil.Process().children()}, min(300, size / 100)
        for process in processes:
            process.cpu_percent()
        await asyncio.sleep(seconds)
        used = ", ".join(f"{process.name()} {process.cpu_percent():.1f}%" for process in processes)
        print(f"of one core over {seconds:.0f} s: {used}; then {_megabytes()}")
        if (await client.acting_as("clerk").answer(first.tasks[0].id, "Yes.")).status != "succeeded":
            raise SystemExit("the oldest run did not go on")


async def soak(deployment: str, folder: Path, size: int = 600) -> None:
    async with ours.deployed(deployment, folder) as client:
        run = await ours.runner(client)
        for tenth in range(1, 11):
            rate = await under_load(run, size / 10)
            print(f"after {tenth * size / 10:.0f} s: {_megabytes()}, {rate:,.0f} steps/s", flush=True)


async def start(deployment: str, folder: Path, size: int = 5) -> None:
    """Times how long the commands take to start. Each first run is made in a new project."""

    def seconds(*arguments: str, cwd: Path = folder) -> float:
        started_at = time.perf_counter()
        subprocess.run([*children.INTERLOCK, *arguments], cwd=cwd, check=True, capture_output=True)
        return time.perf_counter() - started_at

    helps, runs = [], []
    for turn in map(str, range(size)):
        helps.append(seconds("--help"))
        seconds("init", turn)
        runs.append(seconds("run", "workflow.yaml", "--input", "input.json", cwd=folder / turn))
    print(f"--help: {median(helps):.2f} s; a first run: {median(runs):.2f} s")


if __name__ == "__main__":
    trials = {trial.__name__: trial for trial in (length, resume, storage, full, parked, soak, start)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trial", choices=trials)
    parser.add_argument("deployment", choices=("embedded", "one"), nargs="?", default="embedded")
    parser.add_argument("--size", type=int, help="steps, runs, records or seconds, instead of the trial's own")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        uvloop.run(trials[options.trial](options.deployment, Path(scratch), *filter(None, [options.size])))
