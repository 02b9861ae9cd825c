"""A crowd of runs is submitted at once and parks on timers, and then its worker is killed. Every run must still end.

    python -m ops.crowd --runs 21000 --wait 600 [--journal nats://127.0.0.1:4222]

`--wait` is each timer's length in seconds, and must leave time for all the runs to park. Meanwhile the
trial times the lists of a principal who may see none of the runs.
"""

import argparse
import asyncio
import json
import secrets
import subprocess
import time
from collections.abc import Awaitable, Callable, Sized
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol

import uvloop

from interlock.contracts.errors import InterlockError
from interlock.contracts.views import RunStatus
from interlock.services.client import Client
from interlock.services.host.local import children

SPEC = """
version: 1
workflow: crowd
intent: {owner: trial, objective: Wait for a time.}
steps:
  - try: [{id: never, wait: {signal: never}, timeout: %gs}]
    catch: [{codes: [budget_exceeded], then: []}]
  - end: woken
acceptance: {woken: output == 'woken'}
"""
_AT_ONCE = 5000
_PAGE = 1000


class Worker(Protocol):
    def kill(self) -> None: ...

    def wait(self) -> object: ...


def write_project(folder: Path, journal: str | None) -> None:
    settings = {"principals": {"owner": {"roles": []}, "stranger": {"roles": []}}, "workers": {"lease": "1s"}}
    (folder / "interlock.yaml").write_text(json.dumps(settings | {"journal": journal or "journal.db"}))


async def _listed(client: Client, status: RunStatus) -> set[str]:
    """Returns the runs that have a status, or those listed before the gateway gave up on passing over a backlog."""
    runs: set[str] = set()
    before = None
    try:
        while page := await client.runs(status=status, limit=_PAGE, before=before):
            runs |= {each.run for each in page}
            before = page[-1].cursor
    except InterlockError as error:
        if error.code != "too_large":
            raise
        print(f"A list of the {status} runs was refused after {len(runs)} of them: {error.message}", flush=True)
    return runs


async def _await_all(client: Client, runs: set[str], statuses: tuple[RunStatus, ...], patience_s: float) -> None:
    async with asyncio.timeout(patience_s):
        while True:
            for status in statuses:
                runs -= await _listed(client, status)
            if not runs:
                return
            await asyncio.sleep(0.1 + len(runs) / 2000)


async def _milliseconds(request: Awaitable[Sized]) -> float:
    began_at = time.perf_counter()
    if await request:
        raise SystemExit("a stranger was shown a run")
    return 1000 * (time.perf_counter() - began_at)


async def trial(folder: Path, serve: Callable[[], Worker], size: int, wait_s: float) -> dict[str, float]:
    """Raises unless every run succeeds. Returns the lists' times, and how many runs were parked at the kill."""
    prefix, worker = secrets.token_hex(4), serve()
    runs = [f"{prefix}-{number}" for number in range(size)]
    try:
        async with Client(folder, principal="owner", host_detached=False) as client:
            for start in range(0, size, _AT_ONCE):
                batch = runs[start : start + _AT_ONCE]
                await asyncio.gather(*(client.run(SPEC % wait_s, id=run, detach=True) for run in batch))
            await _await_all(client, set(runs), ("waiting", "succeeded"), 60 + wait_s)
            stranger = client.acting_as("stranger")
            times = {"runs_ms": await _milliseconds(stranger.runs(limit=5))}
            times["tasks_ms"] = await _milliseconds(stranger.tasks())
            times["parked"] = size - len(await client.runs(status="succeeded", limit=size))
            worker.kill()
            worker.wait()
            worker = serve()
            await _await_all(client, set(runs), ("succeeded",), wait_s + 60 + size / 20)
    finally:
        worker.kill()
        worker.wait()
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=21_000)
    parser.add_argument("--wait", type=float, default=600)
    parser.add_argument("--journal")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        write_project(folder := Path(scratch), options.journal)

        def serve() -> Worker:
            command = [*children.INTERLOCK, "serve", "all", "--config", scratch]
            child = children.spawn(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
            assert child.stdout is not None
            child.stdout.readline()
            return child

        times = uvloop.run(trial(folder, serve, options.runs, options.wait))
    print(f"All {options.runs} runs ended, and {times['parked']} of them were parked when the worker was killed.")
    print(f"A stranger's runs took {times['runs_ms']:.1f} ms, and tasks {times['tasks_ms']:.1f} ms.")


if __name__ == "__main__":
    main()
