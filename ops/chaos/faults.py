"""The workers, and what is done to them and to the servers."""

import asyncio
import random
import signal
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from interlock.journal.backends.jetstream import names
from interlock.journal.routing import STAGES
from ops.chaos.cluster import NODES, Cluster
from ops.chaos.processes import Nursery

WORKERS_PER_STAGE = 2
SETTLES_WITHIN_S = 6
# Longer than the lease and the effect's timeout. Shorter than `settles_within`, as a pause can begin at the deadline.
LONGEST_PAUSE_S = 4
KILL, PAUSE = "SIGKILLs of workers", "pauses of workers"
LEADER, RESTART = "SIGKILLs of a stream's leader", "SIGKILLs of all servers at once"
_STREAMS = (names.journal_stream(0), names.LEDGER, names.journal_stream(0), names.TIMERS)


@dataclass
class Worker:
    stage: str
    log: Path
    pid: int = 0
    log_start: int = 0
    killed: bool = False
    spared_until: float = 0

    @property
    def said(self) -> str:
        with self.log.open("rb") as file:
            file.seek(self.log_start)
            return file.read().decode(errors="replace")

    @property
    def ready(self) -> bool:
        return not self.killed and "ready: serving" in self.said


def schedule(workers: int, leaders: int, restarts: int, chance: random.Random) -> list[str]:
    """Each kind is spread evenly over the trial."""
    places = [((n + 0.5) / workers, KILL if chance.random() < 0.6 else PAUSE) for n in range(workers)]
    places += [((n + 0.3) / leaders, LEADER) for n in range(leaders)]
    places += [((n + 0.7) / restarts, RESTART) for n in range(restarts)]
    return [kind for _, kind in sorted(places)]


class Faults:
    def __init__(self, cluster: Cluster, nursery: Nursery, folder: Path, chance: random.Random) -> None:
        self._cluster, self._nursery, self._folder, self._chance = cluster, nursery, folder, chance
        self.workers = [Worker(s, folder / f"{s}-{n}.log") for s in STAGES for n in range(WORKERS_PER_STAGE)]
        self.injected: Counter[str] = Counter()
        self.exits: list[str] = []
        """Workers that ended without being killed."""
        self.false_starts = 0
        """Workers that were started during an outage, and said so: `serve` needs a server to begin with."""

    async def supervise(self) -> None:
        while True:
            for worker in self.workers:
                if not worker.pid or self._nursery.has_ended(worker.pid):
                    if worker.pid and not worker.killed:
                        self._note_exit(worker)
                    worker.log.touch()
                    worker.log_start, worker.killed = worker.log.stat().st_size, False
                    worker.pid = self._nursery.start(["serve", worker.stage, "--config", str(self._folder)], worker.log)
            await asyncio.sleep(0.25)

    def _note_exit(self, worker: Worker) -> None:
        if self.injected and not worker.ready and "error[unavailable]" in worker.said:
            self.false_starts += 1
        else:
            self.exits.append(f"{worker.log.stem}: {worker.said.strip()[-200:]!r}")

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
            stream = _STREAMS[self.injected[LEADER] % len(_STREAMS)]
            self._cluster.kill(node := await self._cluster.leader(stream))
            await self._cluster.leader(stream)
            await self._cluster.start(node)
        else:
            worker = await self._victim()
            worker.killed = kind == KILL
            self._nursery.signal(worker.pid, signal.SIGKILL if worker.killed else signal.SIGSTOP)
            if kind == PAUSE:
                # Pauses of one worker that follow each other would add up.
                worker.spared_until = time.monotonic() + LONGEST_PAUSE_S + 1
                pause_s = self._chance.uniform(0.5, LONGEST_PAUSE_S)
                asyncio.get_running_loop().call_later(pause_s, self._nursery.signal, worker.pid, signal.SIGCONT)
        self.injected[kind] += 1

    async def _victim(self) -> Worker:
        """One that is serving. Commit, which pays, is chosen most often."""
        while True:
            if able := [each for each in self.workers if each.spared_until < time.monotonic() and each.ready]:
                return self._chance.choices(able, [5 if each.stage == "commit" else 1 for each in able])[0]
            await asyncio.sleep(0.1)
