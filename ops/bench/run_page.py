"""How long the console takes to open a run of 500 payments of which one failed, and an inbox of 500 approvals.

Run it as `python -m ops.bench.run_page [ITEMS]`. It needs a nats-server. The console is started after the runs are
stored. So on SQLite its first request folds the run from the journal; on JetStream the gateway has the run cached.
"""

import asyncio
import re
import statistics
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx2
import uvloop

from interlock.services.client import Client
from interlock.services.host.local import up
from interlock.services.project import Project
from ops.bench.lists import signed_in

REPEATS = 9
TOOLS = """
from interlock.contracts import NotApplied, Toolbox
tools = Toolbox()
@tools.effect("pay")
async def pay(to: str, amount: int) -> dict:
    if to == "closed":
        raise NotApplied("the account is closed")
    return {"to": to, "amount": amount}
"""
SETTINGS = """
tools: [{python: tools.py}]
principals: {bot: {roles: []}, clerk: {roles: [clerk]}}
policy: [{name: all, allow: '*'}]
"""
SPEC = """
version: 1
workflow: payouts
intent: {owner: bench, objective: Pay each payee.}
inputs: {payees: {schema: {type: array, items: {type: string}}}, asks: {schema: {type: boolean}}}
capabilities: [pay]
steps:
  - id: all
    for_each: "${payees}"
    max: 10000
    concurrency: 20
    do:
      - {id: one, effect: pay, with: {to: "${item}", amount: 1}, key: "${run.id}:${item}", rollback: none,
         approval: {role: clerk, when: asks}}
  - end: done
acceptance: {ends: output == 'done'}
escalation: {role: clerk}
"""


async def report(name: str, browser: httpx2.AsyncClient, path: str, expected: str) -> None:
    times_ms = []
    for _ in range(1 + REPEATS):
        started_at = time.perf_counter()
        page = await browser.get(path)
        times_ms.append(1000 * (time.perf_counter() - started_at))
        if not re.search(expected, page.text, re.DOTALL):
            raise SystemExit(f"{path} does not show {expected}")
    first, median = times_ms[0], statistics.median(times_ms[1:])
    print(f"{name}: {first:.0f} ms at first, then {median:.0f} ms; {len(page.content) / 1000:.0f} KB")


async def measure(name: str, project: Project, items: int) -> None:
    payees = [f"payee-{n}" for n in range(items - 1)]
    async with Client(project, principal="bot") as client:
        await client.run(SPEC, {"payees": [*payees, "closed"], "asks": False}, id="large")
        for start in range(0, items, 50):
            some = [*payees, "last"][start : start + 50]
            await asyncio.gather(*(client.run(SPEC, {"payees": [payee], "asks": True}) for payee in some))
    async with signed_in(project) as browser:
        failed_first = rf'<div class="effect">\s*<p><strong>all\[{items - 1}\]\.one.*<strong>all\[0\]'
        await report(f"{name}, a run of {items} items", browser, "/runs/large", failed_first)
        await report(f"{name}, an inbox of {items} runs", browser, "/?sort=amount", f'"count">{items}<')


async def main(folder: Path, items: int) -> None:
    (folder / "tools.py").write_text(TOOLS)
    (folder / "interlock.yaml").write_text(SETTINGS)
    await measure("SQLite", Project.load(folder, str(folder / "journal.db")), items)
    async with up.running(Project.load(folder), 0, quiet=True) as services:
        await measure("JetStream", Project.load(folder, services.url), items)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        uvloop.run(main(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 500))
