"""How long `runs` and `tasks` take with 1,000 runs stored, and with 100,000, on each journal.

Run it as `python -m ops.bench.lists`. It needs a nats-server. At each size 100 real runs are made: a fifth
wait for a person, and a fifth fail. The others are filler: an ended run's list entry, and one record.
"""

import asyncio
import statistics
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import uvloop

from interlock.contracts.events import Seen
from interlock.journal.store import Journal, Origin
from interlock.services.client import Client
from interlock.services.gateway import index
from interlock.services.host import stack
from interlock.services.host.project import Project

SIZES, REAL, REPEATS = (1000, 100_000), 100, 15
SPEC = """
version: 1
workflow: mixed
intent: {owner: bench, objective: Wait or fail or succeed.}
inputs: {n: {schema: {type: integer}}}
steps:
  - switch:
      - {when: n % 5 == 0, then: [{id: said, ask: {role: clerk, question: Well?}}]}
      - {when: n % 5 == 1, then: [{fail: unlucky}]}
    default: []
  - end: "${n}"
acceptance: {same: output == n}
"""


def lists(client: Client) -> dict[str, Callable[[], Awaitable[list[object]]]]:
    return {
        "runs": client.runs,
        "runs --status waiting": lambda: client.runs(status="waiting", limit=20),
        "runs --status failed": lambda: client.runs(status="failed", limit=20),
        "tasks": lambda: client.tasks(limit=20),
    }


async def fill(journal: Journal, numbers: range) -> None:
    entries = [entry async for entry in index.newest(journal, index.ALL) if entry.summary.status == "succeeded"]

    async def one(run: str) -> None:
        await journal.append("gateway", None, Origin(run), [Seen("filler")])
        entry = index.Entry(msgspec.structs.replace(entries[0].summary, run=run))
        await journal.port.put(index.ALL, run, msgspec.json.encode(entry))

    for at in range(numbers.start, numbers.stop, 200):
        await asyncio.gather(*(one(f"filler-{n}") for n in range(at, min(at + 200, numbers.stop))))


async def median_ms(ask: Callable[[], Awaitable[list[object]]]) -> float:
    times = []
    for _ in range(REPEATS):
        started_at = time.perf_counter()
        if len(await ask()) < 20:
            raise SystemExit("a list came back short")
        times.append(1000 * (time.perf_counter() - started_at))
    return statistics.median(times)


async def measure(name: str, project: Project) -> None:
    journal, stored = await project.open_journal(), 0
    found: dict[str, list[float]] = {}
    async with Client(project) as client:
        for size in SIZES:
            await asyncio.gather(*(client.run(SPEC, {"n": n}) for n in range(REAL)))
            await fill(journal, range(stored + REAL, size))
            stored = size
            for words, ask in lists(client).items():
                found.setdefault(words, []).append(await median_ms(ask))
    await journal.port.close()
    for words, (small, large) in found.items():
        print(f"{name}, {words}: {small:.1f} ms, then {large:.1f} ms: {large / small:.2f} times")


async def main(folder: Path) -> None:
    (folder / "interlock.yaml").write_text("principals: {clerk: {roles: [clerk]}}\n")
    await measure("SQLite", Project.load(folder))
    async with stack.running(Project.load(folder), 0, quiet=True) as services:
        await measure("JetStream", Project.load(folder, services.url))


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        uvloop.run(main(Path(scratch)))
