"""Makes a journal, moves it to a three-node cluster through two SIGKILLs, and finishes, audits and repeats its runs."""

import asyncio
import json
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import NamedTuple, Protocol

from interlock.contracts.errors import InterlockError
from interlock.contracts.views import Run
from interlock.journal.concurrency import each_at_once
from interlock.journal.migration.marks import DEPARTURE
from interlock.services.client import Client
from interlock.services.host.maintenance.places import place
from interlock.services.host.nats import server
from interlock.services.project import Project
from ops.chaos.cluster import NODES, Cluster
from ops.migration import fill

ROOT = Path(__file__).parents[2]
_PATIENCE_S = 600
_AT_ONCE = 16


class Process(Protocol):
    """The part of `subprocess.Popen` that the trial uses."""

    def poll(self) -> int | None: ...
    def wait(self) -> int | None: ...
    def send_signal(self, number: int, /) -> None: ...


class Options(NamedTuple):
    ended: int
    parked: int
    timer: str
    """How long the runs that wait for a time do so."""
    release: str | None
    """The commit whose code makes the journal, or None for the code that is running."""


def make_project(folder: Path, timer: str) -> None:
    shutil.copytree(Path(__file__).with_name("project"), folder, dirs_exist_ok=True)
    (folder / "invoice.yaml").write_text((folder / "invoice.yaml").read_text().replace("TIMER", timer))


def _fill_with_release(folder: Path, release: str, ended: int, parked: int) -> None:
    (code := folder / "release" / "interlock").mkdir(parents=True)
    files = subprocess.run(["git", "archive", release], cwd=ROOT, capture_output=True, check=True).stdout
    subprocess.run(["tar", "-x", "-C", code], input=files, check=True)
    command = [sys.executable, fill.__file__, str(folder), str(ended), str(parked)]
    used = subprocess.run(command, env={"PYTHONPATH": str(code.parent)}, stdout=subprocess.PIPE, text=True, check=True)
    if Path(used.stdout.strip()) != code.resolve():
        raise RuntimeError(f"the journal was made by the code in {used.stdout.strip()}, and not by {release}")


class Trial:
    """`start` runs `interlock` in the folder with the arguments that it is given."""

    def __init__(self, options: Options, folder: Path, start: Callable[[Sequence[str]], Process]) -> None:
        self._options, self._folder, self._start = options, folder, start
        self._cases = fill.cases(options.ended, options.parked)
        self._began = time.monotonic()
        self._violations: list[str] = []

    def _say(self, text: str) -> None:
        print(f"{time.monotonic() - self._began:6.0f}s  {text}", flush=True)

    def _calls(self) -> Counter[str]:
        return Counter((self._folder / "provider.log").read_text().splitlines())

    async def run(self) -> list[str]:
        """Returns the violations."""
        ended, parked, timer, release = self._options
        make_project(self._folder, timer)
        cluster = Cluster(self._folder / "nats", server.find())
        async with AsyncExitStack() as stack, asyncio.timeout(_PATIENCE_S + ended + parked):
            stack.callback(cluster.kill, *NODES)
            await cluster.start(*NODES)
            if release:
                await asyncio.to_thread(_fill_with_release, self._folder, release, ended, parked)
            else:
                await fill.fill(self._folder, ended, parked)
            self._say(f"{release or 'this code'} has made {ended} ended and {parked} parked runs")
            if (made := self._calls().total()) != 3 * ended + 2 * parked:
                return [f"the provider had {made} calls before the migration; give the timers longer"]
            await self._migrate(url := ",".join(cluster.urls))
            await self._try_old_journal()
            settings = self._folder / "interlock.yaml"
            settings.write_text(f"journal: {json.dumps(url)}\n{settings.read_text()}")
            stack.callback(_kill, self._start(["serve", "all"]))
            await self._finish(await stack.enter_async_context(Client(self._folder, principal="clerk")))
        return self._violations

    async def _migrate(self, url: str) -> None:
        project, command = Project.load(self._folder), ["migrate", "--to", url, "--replicas", "3", "--shards", "2"]
        async with place(project, None) as old, place(project, url) as new:
            source = (await old.as_source()).contents
            total = await source.count_records()
            for share in (0.2, 0.6):
                process, copied = self._start(command), 0
                try:
                    # The command runs only between looks at the copy, so that it cannot finish during one.
                    while copied < share * total and process.poll() is None:
                        process.send_signal(signal.SIGCONT)
                        await asyncio.sleep(0.02 if copied else 0.05)
                        if await source.mark(DEPARTURE):
                            process.send_signal(signal.SIGSTOP)
                            copied = await (await new.as_source()).contents.count_records()
                finally:
                    status = _kill(process)
                if status != -signal.SIGKILL:
                    raise RuntimeError(f"migrate exited with {status} before it could be killed")
                self._say(f"killed migrate with {copied} of {total} records copied")
        if status := await asyncio.to_thread(self._start(command).wait):
            raise RuntimeError(f"migrate exited with {status}")
        self._say("migrate has finished")

    async def _try_old_journal(self) -> None:
        (inputs := self._folder / "new.json").write_text('{"invoice": "new", "pause": "none"}')
        if not await asyncio.to_thread(self._start(["run", "invoice.yaml", "--input", str(inputs)]).wait):
            self._violations.append("the old journal took a new run")

    async def _finish(self, client: Client) -> None:
        spec, key = ((self._folder / name).read_text() for name in ("invoice.yaml", "public.pem"))

        async def finish(invoice: str) -> None:
            if self._cases[invoice] == "task":
                await client.acting_as("lead").answer(tasks[invoice], "yes", detach=True)
            elif self._cases[invoice] == "signal":
                await client.signal(invoice, "delivered", detach=True)
            if (run := await _ended(client, invoice)).status != "succeeded":
                self._violations.append(f"{invoice} is {run.status}: {run.error}")
            if problems := (await client.audit(await client.journal(invoice), key)).problems:
                self._violations.append(f"{invoice} fails its audit: {problems}")

        async def resubmit(invoice: str) -> None:
            same = await client.run(spec, {"invoice": invoice, "pause": self._cases[invoice]}, id=invoice)
            other = await client.run(spec, {"invoice": invoice, "pause": "none"})
            if (same.status, [effect.state for effect in other.effects]) != ("succeeded", ["reused"] * 2):
                self._violations.append(f"{invoice} was not reused: {same.status}, {other.error}, {other.effects}")

        tasks = await _tasks(client.acting_as("lead"))
        await each_at_once(finish, self._cases, _AT_ONCE)
        self._say(f"{len(self._cases)} runs have ended and been audited")
        self._require_calls(reads=1)
        await each_at_once(resubmit, self._cases, _AT_ONCE)
        payments = sum(count for call, count in self._calls().items() if call.startswith("pay"))
        self._say(
            f"every case has been submitted again; the provider has {payments} payments of {2 * len(self._cases)} due"
        )
        self._require_calls(reads=2)

    def _require_calls(self, reads: int) -> None:
        due = {f"pay {invoice} {part}": 1 for invoice in self._cases for part in ("deposit", "rest")}
        due, calls = due | {f"price {invoice}": reads for invoice in self._cases}, self._calls()
        wrong = (call for call in {*due, *calls} if calls[call] != due.get(call, 0))
        self._violations += [f"the provider counted {calls[call]} of `{call}`" for call in sorted(wrong)]


async def _tasks(client: Client) -> dict[str, str]:
    """Returns each run's open task from the inbox, once the gateway is up."""
    while True:
        try:
            return {task.run: task.id for task in await client.tasks(limit=10_000)}
        except InterlockError as error:
            if error.code != "unavailable":
                raise
        await asyncio.sleep(0.1)


async def _ended(client: Client, run: str) -> Run:
    while (view := await client.show(run)).status in ("running", "waiting"):  # noqa: ASYNC110
        await asyncio.sleep(0.1)
    return view


def _kill(process: Process) -> int | None:
    process.send_signal(signal.SIGKILL)
    return process.wait()
