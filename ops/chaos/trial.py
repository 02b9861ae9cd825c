"""Runs one cluster trial: starts everything, keeps the refunds and the faults in step, then checks the results."""

import asyncio
import math
import os
import random
import shutil
import signal
import socket
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import uvloop

from interlock.contracts.schedules import tick_run_id
from interlock.contracts.throttles import limits_of
from interlock.journal.backends.jetstream import accounts, logins
from interlock.journal.subjects import ATTEST, Queue
from interlock.services.host.nats import server
from interlock.services.project import Project
from ops.chaos import checks, faults, people, processes, provider
from ops.chaos.checks import Refund
from ops.chaos.cluster import NODES, Cluster

_EMPTYING_S = 60
_QUEUES = (
    *map(Queue, ("gateway", "parse", "check", "plan", "verify")),
    *(Queue("execute", "orders.get"), Queue("commit", "payments.refund"), Queue("commit", "payments.other"), ATTEST),
)


@dataclass
class Options:
    refunds: int
    faults: int
    leader_kills: int
    restarts: int
    partitions: int
    server_pauses: int
    in_flight: int
    patience_s: float
    seed: int


def run(options: Options, folder: Path) -> list[str]:
    """Returns the violations."""
    shutil.copytree(Path(__file__).with_name("project"), folder, dirs_exist_ok=True)
    with ExitStack() as stack:
        with socket.create_server(("127.0.0.1", 0), backlog=512) as listener:
            port = listener.getsockname()[1]
            stack.callback(processes.kill, processes.fork(lambda: provider.serve(listener, options.seed)))
        cluster = Cluster(folder / "nats", server.find())
        stack.callback(cluster.kill, *NODES)
        for name in [name for name in os.environ if name.startswith("INTERLOCK_")]:
            del os.environ[name]
        os.environ["INTERLOCK_JOURNAL"] = ",".join(cluster.urls)
        os.environ["CHAOS_PROVIDER_PORT"] = str(port)
        os.environ["CHAOS_SETTLES_WITHIN"] = f"{faults.SETTLES_WITHIN_S}s"
        fork_server = processes.ForkServer()
        stack.callback(fork_server.close)
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.default_int_handler)
        return uvloop.run(_Trial(options, folder, cluster, fork_server, port).run())


class _Trial:
    def __init__(
        self, options: Options, folder: Path, cluster: Cluster, fork_server: processes.ForkServer, port: int
    ) -> None:
        chance = random.Random(options.seed)
        self._options, self._cluster, self._provider_port = options, cluster, port
        self._refunds = people.requests(options.refunds, chance)
        self._schedule = faults.schedule(
            options.faults, options.leader_kills, options.restarts, options.partitions, options.server_pauses, chance
        )
        self._faults = faults.Faults(cluster, fork_server, folder, chance, self._new_fee_paid)
        self._project = project = Project.load(folder)
        cluster.access = server.access(project)
        cluster.login = logins.connection_options(project.settings, folder, accounts.GATEWAY)
        self._people = people.People(project, port, options.patience_s)
        [self._rate] = [limit for limit in limits_of(project.settings.throttle) if limit.period_s]
        self._pace = asyncio.Condition()
        self._started = self._finished = 0
        self._stalls: list[str] = []
        self._began = time.monotonic()

    def _say(self, text: str) -> None:
        print(f"{time.monotonic() - self._began:6.0f}s  {text}", flush=True)

    async def run(self) -> list[str]:
        await self._cluster.route_through_proxies()
        await self._cluster.start(*NODES)
        async with self._people.client, asyncio.TaskGroup() as group:
            background = [group.create_task(self._faults.supervise()), group.create_task(self._report_progress())]
            await asyncio.wait_for(self._faults.all_ready(), self._options.patience_s)
            self._say(f"{len(NODES)} servers and {len(self._faults.workers)} workers are up, each with its own login")
            ready_at = time.time()
            await asyncio.gather(self._inject(), self._each(self._follow, self._refunds))
            fees = await asyncio.wait_for(self._people.stop_schedule("fee", ready_at), self._options.patience_s)
            await self._each(self._people.follow, fees)
            self._refunds += fees
            self._say("the faults are over, and every run has been followed; auditing")
            await self._each(self._people.audit, self._refunds)
            left = await self._left_in_queues()
            for task in background:
                task.cancel()
        self._cluster.kill(*NODES)
        for link in self._cluster.links_of(*NODES):
            await link.close()
        payments, rate = provider.record(self._provider_port), self._rate
        self._summarize(payments)
        throttled = checks.throttle_violations(payments, rate.calls, rate.period_s, self._faults.pauses)
        exits = [f"a worker exited by itself: {each}" for each in self._faults.exits]
        return [*checks.violations(self._refunds, payments), *throttled, *self._stalls, *left, *exits]

    async def _new_fee_paid(self) -> None:
        """Waits until the provider has the fee of a tick that has yet to come. Every stage is needed for that."""
        fee, ticks = self._project.settings.schedules["fee"], [time.time()]
        while True:
            while ticks[-1] <= time.time():
                ticks.append(fee.tick_after(ticks[-1]) or math.inf)
            for tick in ticks[1:]:
                if await asyncio.to_thread(provider.record, self._provider_port, tick_run_id("fee", tick)):
                    return
            await asyncio.sleep(0.5)

    async def _left_in_queues(self) -> list[str]:
        """Reports any queue that does not drain. Every run has ended, so every message must get acknowledged."""
        storage = (await self._project.open_journal(accounts.GATEWAY)).storage
        give_up_at = time.monotonic() + _EMPTYING_S
        try:
            while True:
                counts = {queue.token: (await storage.backlog(queue))[0] for queue in _QUEUES}
                if not any(counts.values()) or time.monotonic() > give_up_at:
                    return [f"stuck: {count} messages wait for {queue}" for queue, count in counts.items() if count]
                await asyncio.sleep(0.25)
        finally:
            await storage.close()

    async def _each(self, work: Callable[[Refund], Awaitable[None]], refunds: list[Refund]) -> None:
        waiting = iter(refunds)

        async def lane() -> None:
            for refund in waiting:
                await work(refund)

        await asyncio.gather(*(lane() for _ in range(self._options.in_flight)))

    def _due_at(self, fault: int) -> float:
        """Returns how many runs must have started before this fault is injected."""
        return (fault + 1) * len(self._refunds) / (len(self._schedule) + 1)

    async def _follow(self, refund: Refund) -> None:
        """Runs one refund, after waiting for the faults to catch up, so that every fault hits runs in progress."""
        async with self._pace:
            await self._pace.wait_for(lambda: self._started < self._due_at(self._faults.injected.total() + 1))
            self._started += 1
            self._pace.notify_all()
        await self._people.follow(refund)
        self._finished += 1
        for problem in refund.problems:
            self._say(problem)

    async def _inject(self) -> None:
        for kind in self._schedule:
            async with self._pace:
                await self._pace.wait_for(lambda: self._started >= self._due_at(self._faults.injected.total()))
            await asyncio.sleep(random.uniform(0.1, 0.6))
            try:
                await asyncio.wait_for(self._faults.inject(kind), self._options.patience_s)
            except TimeoutError:
                self._stalls.append(f"stuck: work did not go on during one of the {kind}")
                self._faults.injected[kind] += 1
            async with self._pace:
                self._pace.notify_all()

    async def _report_progress(self) -> None:
        while True:
            await asyncio.sleep(15)
            audited = sum(refund.audited for refund in self._refunds)
            self._say(f"{self._finished} runs followed, {self._faults.injected.total()} faults, {audited} audited")

    def _summarize(self, payments: list[provider.Payment]) -> None:
        ends = Counter(f"runs {each.ended.status if each.ended else 'not ended'}" for each in self._refunds)
        checked = {"refunds": self._options.refunds, "runs, with repeated refunds and fees": len(self._refunds)}
        checked |= ends | self._people.counts
        checked["workers that met an outage as they started, and were started again"] = self._faults.false_starts
        due = {each.order: each for each in self._refunds if each.verdict != "reject"}.values()
        checked["refunds that were due"] = sum(not each.is_scheduled for each in due)
        checked["goodwill payments that upgrades made due"] = sum(each.is_upgraded for each in due)
        checked["fees that the schedule's ticks made due"] = sum(each.is_scheduled for each in due)
        checked["payments at the provider"] = len(payments)
        busiest = checks.busiest_period(payments, self._rate.period_s, self._faults.pauses)
        checked[f"refunds in the busiest period, under the throttle {self._rate.words}"] = busiest
        checked["audits passed"] = sum(refund.audited for refund in self._refunds)
        self._say(f"done; the slowest run took {self._people.slowest_s:.0f}s")
        for title, counts in (("Injected", self._faults.injected), ("Checked", checked)):
            print(title, *(f"{count:8,}  {name}" for name, count in counts.items()), sep="\n")
        print(
            f"A pause lasted at most {faults.LONGEST_PAUSE_S}s, and settles_within was {faults.SETTLES_WITHIN_S}s. "
            "The promise does not cover a request held up beyond its deadline plus settles_within."
        )
