"""Throughput with one execute worker and with four, then with workers added and drained under load.

Run it as `python -m ops.bench.scaling`. It needs a nats-server. Calls are counted in the tool's own log.
"""

import asyncio
import subprocess
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import uvloop

from interlock.services.client import Client
from interlock.services.host.local import children, up
from interlock.services.project import Project

STEPS, CONCURRENCY, RUNS_PER_WORKER = 10, 2, 40
TOOLS = """
import asyncio, pathlib
from interlock.contracts import Context, Toolbox
tools, LOG = Toolbox(), pathlib.Path(__file__).with_name("calls").open("a", buffering=1)
@tools.read("slow")
async def slow(n: int, ctx: Context) -> int:
    LOG.write(f"{ctx.run}/{ctx.step}\\n")
    await asyncio.sleep(0.05)
    return n + 1
"""
SETTINGS = "tools: [{python: tools.py}]\npolicy: [{name: all, allow: '*'}]\n"
SPEC = {
    "version": 1,
    "workflow": "chain",
    "intent": {"owner": "bench", "objective": "Count, slowly."},
    "capabilities": ["slow"],
    "steps": [
        {"id": "n", "set": 0},
        *({"id": f"s{index}", "writes": "n", "call": "slow", "with": {"n": "${n}"}} for index in range(STEPS)),
        {"end": "${n}"},
    ],
    "acceptance": {"counted": f"output == {STEPS}"},
}


class Bench:
    def __init__(self, folder: Path, url: str, client: Client) -> None:
        self.folder, self.url, self.client = folder, url, client
        self.workers: list[children.Child] = []

    async def add_worker(self) -> None:
        command = [*children.INTERLOCK, "serve", "execute", "--config", str(self.folder / "execute.yaml")]
        self.workers.append(children.spawn(command, {"INTERLOCK_JOURNAL": self.url}, subprocess.PIPE))
        await children.first_line(self.workers[-1])

    async def load(self, runs: int) -> float:
        """Returns the calls per second, from the first submission to the last attestation."""
        before, started_at = self.calls(), time.perf_counter()
        ended = await asyncio.gather(*(self.client.run(SPEC) for _ in range(runs)))
        seconds, made = time.perf_counter() - started_at, self.calls() - before
        if any(run.output != STEPS for run in ended) or list(made.values()) != [1] * (runs * STEPS):
            raise SystemExit("a run went wrong, or a call was lost or repeated")
        return runs * STEPS / seconds

    def calls(self) -> Counter[str]:
        return Counter((self.folder / "calls").read_text().split())

    async def churn(self) -> None:
        await children.stop([self.workers.pop(0)], 60)
        await self.add_worker()
        await children.stop([self.workers.pop(0)], 60)


async def main(folder: Path) -> None:
    (folder / "tools.py").write_text(TOOLS)
    (folder / "interlock.yaml").write_text(SETTINGS)
    (folder / "execute.yaml").write_text(f"{SETTINGS}workers: {{concurrency: {CONCURRENCY}}}\n")
    async with (
        up.running(Project.load(folder), 0, quiet=True) as services,
        Client(folder, journal=services.url) as client,
    ):
        await children.stop([services.services.pop("execute")], 60)
        bench, rates = Bench(folder, services.url, client), {}
        try:
            for count in (1, 4):
                while len(bench.workers) < count:
                    await bench.add_worker()
                await bench.load(count)
                rates[count] = await bench.load(RUNS_PER_WORKER * count)
                print(f"{count} execute workers: {rates[count]:.1f} calls/s")
            print(f"ratio: {rates[4] / rates[1]:.2f}")
            loading = asyncio.create_task(bench.load(RUNS_PER_WORKER * 4))
            await asyncio.sleep(2)
            await bench.churn()
            if loading.done():
                raise SystemExit("the load ended before the workers had changed")
            await loading
            print(f"two workers drained and one added under load: all {RUNS_PER_WORKER * 4 * STEPS:,} calls made once")
        finally:
            await children.stop(bench.workers, 60)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        uvloop.run(main(Path(scratch)))
