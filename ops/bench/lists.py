"""How long `runs`, `tasks` and the console's lists take with 1,000 runs stored, and with 100,000.

Run it as `python -m ops.bench.lists`. It needs a nats-server. At each size 300 real runs are made: a fifth
wait for a person, and a fifth fail. The others are filler: an ended run's list entry, and one record.
It prints each list's median, and its first call, which finds less in the gateway's caches.
"""

import asyncio
import json
import re
import statistics
import subprocess
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sized
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx2
import msgspec
import uvloop

from interlock.contracts.events import Seen
from interlock.journal.store import Journal, Origin
from interlock.services.client import Client
from interlock.services.gateway import index
from interlock.services.host.local import children, up
from interlock.services.project import Project

SIZES, REAL, REPEATS = (1000, 100_000), 300, 15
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


def lists(client: Client, browser: httpx2.AsyncClient) -> dict[str, Callable[[], Awaitable[Sized]]]:
    async def links(page: str, kind: str) -> set[str]:
        return set(re.findall(f'href="/{kind}/([^"?]+)"', (await browser.get(page)).text))

    return {
        "runs": client.runs,
        "runs --status waiting": lambda: client.runs(status="waiting", limit=20),
        "runs --status failed": lambda: client.runs(status="failed", limit=20),
        "tasks": lambda: client.tasks(limit=20),
        "the console's runs": lambda: links("/runs", "runs"),
        "the console's inbox": lambda: links("/", "tasks"),
    }


@asynccontextmanager
async def signed_in(project: Project) -> AsyncIterator[httpx2.AsyncClient]:
    command = [*children.INTERLOCK, "console", "--port", "0", "--json", "--config", str(project.file)]
    console = children.spawn(
        command, {"INTERLOCK_JOURNAL": project.settings.journal}, subprocess.PIPE, subprocess.DEVNULL
    )
    try:
        url = json.loads(await children.first_line(console))["url"]
        async with httpx2.AsyncClient(base_url=url, trust_env=False) as browser:
            csrf = re.findall('name="csrf" value="([^"]+)"', (await browser.get("/sign-in")).text)[0]
            password = (project.folder / ".interlock/logins/clerk").read_text().strip()
            await browser.post("/sign-in", data={"csrf": csrf, "principal": "clerk", "password": password})
            yield browser
    finally:
        await children.stop([console], 10)


async def fill(journal: Journal, numbers: range) -> None:
    entries = [entry async for entry in index.newest(journal, index.ALL) if entry.summary.status == "succeeded"]

    async def one(run: str) -> None:
        await journal.append("gateway", None, Origin(run), [Seen("filler")])
        entry = index.Entry(msgspec.structs.replace(entries[0].summary, run=run))
        await journal.tables.put(index.ALL, run, msgspec.json.encode(entry))

    for at in range(numbers.start, numbers.stop, 200):
        await asyncio.gather(*(one(f"filler-{n}") for n in range(at, min(at + 200, numbers.stop))))


async def times_ms(ask: Callable[[], Awaitable[Sized]]) -> list[float]:
    times = []
    for _ in range(REPEATS):
        started_at = time.perf_counter()
        if len(await ask()) < 20:
            raise SystemExit("a list came back short")
        times.append(1000 * (time.perf_counter() - started_at))
    return times


async def measure(name: str, project: Project) -> None:
    journal, stored = await project.open_journal(), 0
    found: dict[str, list[list[float]]] = {}
    async with Client(project) as client, signed_in(project) as browser:
        for size in SIZES:
            await asyncio.gather(*(client.run(SPEC, {"n": n}) for n in range(REAL)))
            await fill(journal, range(stored + REAL, size))
            stored = size
            for words, ask in lists(client, browser).items():
                found.setdefault(words, []).append(await times_ms(ask))
    await journal.storage.close()
    for words, sizes in found.items():
        small, large = map(statistics.median, sizes)
        first = ", then ".join(f"{times[0]:.1f} ms" for times in sizes)
        print(f"{name}, {words}: {small:.1f} ms, then {large:.1f} ms: {large / small:.2f} times (first call {first})")


async def main(folder: Path) -> None:
    (folder / "interlock.yaml").write_text("principals: {clerk: {roles: [clerk]}}\n")
    await measure("SQLite", Project.load(folder, str(folder / "journal.db")))
    async with up.running(Project.load(folder), 0, quiet=True) as services:
        await measure("JetStream", Project.load(folder, services.url))


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        uvloop.run(main(Path(scratch)))
