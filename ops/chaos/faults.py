"""Keeps the workers running, and injects faults: it kills or pauses workers, and kills, pauses or cuts off servers."""

import asyncio
import random
import signal
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

from interlock.journal.backends.jetstream import names
from interlock.journal.routing import STAGES
from ops.chaos.checks import Pause
from ops.chaos.cluster import NODES, Cluster
from ops.chaos.processes import ForkServer

WORKERS_PER_STAGE = 2
SETTLES_WITHIN_S = 6
# The longest pause exceeds the lease and the effect's timeout. It is less than `settles_within`, because a pause can
# begin at the effect's deadline.
LONGEST_PAUSE_S = 4
KILL, PAUSE = "SIGKILLs of workers", "pauses of workers"
LEADER, RESTART = "SIGKILLs of a stream's leader", "SIGKILLs of all servers at once"
STALL, CUT = "partitions that hold back a leader's traffic", "partitions that reset a leader's connections"
FREEZE = "pauses of a stream's leader"
_STREAMS = (names.journal_stream(0), names.LEDGER, names.TABLES, names.journal_stream(0), names.TIMERS)


@dataclass
class Worker:
    """One `interlock serve` process, which is restarted whenever it ends."""

    stage: str
    log: Path
    pid: int = 0
    log_start: int = 0
    killed: bool = False
    spared_until: float = 0

    @property
    def output(self) -> str:
        """What the worker has logged since it last started."""
        with self.log.open("rb") as file:
            file.seek(self.log_start)
            return file.read().decode(errors="replace")

    @property
    def ready(self) -> bool:
        return not self.killed and "ready: serving" in self.output


def schedule(
    workers: int, leaders: int, restarts: int, partitions: int, freezes: int, chance: random.Random
) -> list[str]:
    """Returns the faults in the order to inject them, with each kind spread evenly over the trial."""
    places = [((n + 0.5) / workers, KILL if chance.random() < 0.6 else PAUSE) for n in range(workers)]
    places += [((n + 0.3) / leaders, LEADER) for n in range(leaders)]
    places += [((n + 0.7) / restarts, RESTART) for n in range(restarts)]
    places += [((n + 0.45) / partitions, CUT if n % 2 else STALL) for n in range(partitions)]
    places += [((n + 0.9) / freezes, FREEZE) for n in range(freezes)]
    return [kind for _, kind in sorted(places)]


class Faults:
    """Supervises the workers, and injects one fault at a time."""

    def __init__(
        self,
        cluster: Cluster,
        fork_server: ForkServer,
        folder: Path,
        chance: random.Random,
        progress: Callable[[], Awaitable[None]],
    ) -> None:
        """`progress` returns once a run that started after the call has made its payment."""
        self._progress = progress
        self._cluster, self._fork_server, self._folder, self._chance = cluster, fork_server, folder, chance
        self.workers = [Worker(s, folder / f"{s}-{n}.log") for s in STAGES for n in range(WORKERS_PER_STAGE)]
        self.injected: Counter[str] = Counter()
        self.pauses: list[Pause] = []
        self.exits: list[str] = []
        """Workers that ended without being killed."""
        self.false_starts = 0
        """How many workers exited because they started during an outage. `serve` needs a server in order to start."""

    async def supervise(self) -> None:
        while True:
            for worker in self.workers:
                if not worker.pid or self._fork_server.has_ended(worker.pid):
                    if worker.pid and not worker.killed:
                        self._note_exit(worker)
                    worker.log.touch()
                    worker.log_start, worker.killed = worker.log.stat().st_size, False
                    worker.pid = self._fork_server.start(
                        ["serve", worker.stage, "--config", str(self._folder)], worker.log
                    )
            await asyncio.sleep(0.25)

    def _note_exit(self, worker: Worker) -> None:
        if self.injected and not worker.ready and "error[unavailable]" in worker.output:
            self.false_starts += 1
        else:
            self.exits.append(f"{worker.log.stem}: {worker.output.strip()[-200:]!r}")

    async def all_ready(self) -> None:
        while not all(worker.pid and worker.ready for worker in self.workers):
            if self.exits:
                raise RuntimeError(f"a worker did not start: {self.exits[0]}")
            await asyncio.sleep(0.1)

    async def inject(self, kind: str) -> None:
        if kind == RESTART:
            self._cluster.kill(*NODES)
            await self._cluster.start(*NODES)
            await self._cluster.leader(_STREAMS[0])
        elif kind == LEADER:
            stream = self._next_stream()
            self._cluster.kill(node := await self._cluster.leader(stream))
            await self._cluster.leader(stream)
            await self._cluster.start(node)
        elif kind in (STALL, CUT, FREEZE):
            await self._isolate_leader(kind)
        else:
            worker = await self._victim()
            worker.killed = kind == KILL
            self._fork_server.signal(worker.pid, signal.SIGKILL if worker.killed else signal.SIGSTOP)
            if kind == PAUSE:
                # The worker is spared for a while, since consecutive pauses would add up to more than the longest
                # pause.
                worker.spared_until = time.monotonic() + LONGEST_PAUSE_S + 1
                pause_s = self._chance.uniform(0.5, LONGEST_PAUSE_S)
                asyncio.get_running_loop().call_later(pause_s, self._wake, worker.pid, time.time())
        self.injected[kind] += 1

    def _wake(self, pid: int, paused_at: float) -> None:
        self._fork_server.signal(pid, signal.SIGCONT)
        self.pauses.append(Pause(pid, paused_at, time.time()))

    def _next_stream(self) -> str:
        return _STREAMS[sum(self.injected[kind] for kind in (LEADER, STALL, CUT, FREEZE)) % len(_STREAMS)]

    async def _isolate_leader(self, kind: str) -> None:
        """Keeps a leader from the other servers until they have replaced it, and a new run has been paid without it.

        Its clients can still reach it, and must leave it by themselves.
        """
        node = await self._cluster.leader(stream := self._next_stream())
        if kind == FREEZE:
            self._cluster.pause(node)
        for link in self._cluster.links_of(node) if kind != FREEZE else ():
            link.stall() if kind == STALL else link.cut()
        try:
            await self._cluster.leader(stream, without=node)
            await self._progress()
        finally:
            self._cluster.wake(node)
            for link in self._cluster.links_of(node):
                link.mend()

    async def _victim(self) -> Worker:
        """Picks a worker that is serving. Commit workers make the payments, so they are picked most often."""
        while True:
            if able := [each for each in self.workers if each.spared_until < time.monotonic() and each.ready]:
                return self._chance.choices(able, [5 if each.stage == "commit" else 1 for each in able])[0]
            await asyncio.sleep(0.1)
