"""Simulates the people who submit refunds, decide tasks and audit.

They never call `resume`, since that would hide a stuck run.
"""

import asyncio
import math
import random
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import datetime
from typing import TypeVar

from interlock.contracts.errors import InterlockError
from interlock.contracts.ledger_entries import Applied, FoundNotApplied
from interlock.contracts.schedules import tick_run_id
from interlock.contracts.views import Run, Task
from interlock.services.client import Client
from interlock.services.client.remote import Remote
from interlock.services.project import Project
from ops.chaos import provider
from ops.chaos.checks import Refund
from ops.chaos.faults import SETTLES_WITHIN_S

T = TypeVar("T")

_POLL_S = 1.5


def requests(count: int, chance: random.Random) -> list[Refund]:
    """Makes up the refunds. In each ten, one is approved, one is rejected, and one is requested by two runs at once.

    Half of those that wait for finance need two people, and a third are upgraded while they wait. Neighbours share a
    vendor, so they compete for its throttle.
    """
    refunds = []
    for n in range(count):
        refund = Refund(f"r-{n}", f"o-{n}", chance.randint(1, 10_000), by_hand=chance.random() < 0.2)
        refund.vendor = f"v-{n // 3}"
        if n % 5 == 3:
            refund.approvers, refund.is_upgraded = 1 + n // 10 % 2, n // 10 % 3 == 1
            refund.amount += 10_000 * refund.approvers
            refund.verdict = "approve" if n % 10 == 3 else "reject"
            refund.by_hand &= not refund.is_upgraded
        refunds.append(refund)
        if n % 10 == 1:
            refunds.append(Refund(f"r-{n}-again", refund.order, refund.amount, vendor=refund.vendor))
    return refunds


def _seconds(instant: str) -> float:
    return datetime.fromisoformat(instant).timestamp()


async def _with_retry(request: Callable[[], Awaitable[T]]) -> T:
    while True:
        try:
            return await request()
        except InterlockError as error:
            if error.code not in ("unavailable", "overloaded"):
                raise
        await asyncio.sleep(0.5)


class People:
    def __init__(self, project: Project, provider_port: int, patience_s: float) -> None:
        self._remote, self._provider_port, self._patience_s = Remote(project), provider_port, patience_s
        self.client = Client(project, principal="support-bot", transport=self._remote)
        self._finance = self.client.acting_as("finance-lead")
        self._deputy, self._admin = self.client.acting_as("finance-deputy"), self.client.acting_as("admin")
        self._spec = (project.folder / "refund.yaml").read_text()
        self._keys: list[str] = []
        self.counts: Counter[str] = Counter()
        self.slowest_s = 0.0

    async def follow(self, refund: Refund) -> None:
        spec = self._spec.replace("unknown: reconcile", "unknown: escalate") if refund.by_hand else self._spec
        inputs = {"order": refund.order, "amount": refund.amount, "vendor": refund.vendor}
        decided, began = set(), time.monotonic()
        run: Run | None = None
        try:
            async with asyncio.timeout(self._patience_s):
                with self._remote.changes.of(refund.run) as changed:
                    if refund.is_scheduled:
                        run = await _with_retry(lambda: self.client.show(refund.run))
                    else:
                        run = await _with_retry(lambda: self.client.run(spec, inputs, id=refund.run, detach=True))
                    while run.status in ("running", "waiting"):
                        if run.error and run.error.code == "set_aside":
                            refund.problems.append(f"stuck: {refund.run} was set aside: {run.error.message}")
                            return
                        for task in (task for task in run.tasks if task.id not in decided):
                            decided.add(task.id)
                            await self._decide(refund, task)
                        with suppress(TimeoutError):
                            await asyncio.wait_for(changed.wait(), _POLL_S)
                        changed.clear()
                        run = await _with_retry(lambda: self.client.show(refund.run))
            refund.ended, self.slowest_s = run, max(self.slowest_s, time.monotonic() - began)
        except TimeoutError:
            refund.problems.append(f"stuck: after {self._patience_s:g}s, {refund.run} was last seen as {run}")
        except InterlockError as error:
            refund.problems.append(f"refused: {refund.run} met {error.code}: {error.message}")

    async def _decide(self, refund: Refund, task: Task) -> None:
        if task.kind == "reconcile":
            await self._resolve(task)
        elif task.kind != "approval" or refund.verdict is None or refund.approved_at or task.count != refund.approvers:
            refund.problems.append(f"wrong task: {task}")
        else:
            await self._before_verdict(refund, task)
            await self._give_verdict(refund, task)

    async def _before_verdict(self, refund: Refund, task: Task) -> None:
        """Gives the first of two approvals, twice over, and upgrades the run. Neither may let the payment go."""
        if refund.approvers == 2:
            for _ in range(2):
                await _with_retry(lambda: self._deputy.approve(task.id, task.hash, detach=True))
            self.counts["first approvals of two"] += 1
        if refund.is_upgraded:
            await self._upgrade(refund)
            self.counts["upgrades"] += 1
        if refund.approvers == 2 or refund.is_upgraded:
            await asyncio.sleep(_POLL_S)

    async def _upgrade(self, refund: Refund) -> None:
        """Upgrades a run. One that is still taking in an approval is `running`, and refuses until it waits again."""
        while True:
            try:
                await _with_retry(lambda: self._admin.upgrade(refund.run, "refund"))
                return
            except InterlockError as error:
                if error.code != "conflict":
                    raise
                self.counts["upgrades that were refused at first"] += 1
            await asyncio.sleep(_POLL_S)

    async def _give_verdict(self, refund: Refund, task: Task) -> None:
        if refund.verdict == "approve":
            refund.approved_at = time.time()
            await _with_retry(lambda: self._finance.approve(task.id, task.hash, detach=True))
            self.counts["approvals"] += 1
        else:
            await _with_retry(lambda: self._finance.reject(task.id, detach=True))
            self.counts["rejections"] += 1

    async def _resolve(self, task: Task) -> None:
        """Resolves an effect in doubt.

        The task opens after the effect's deadline, but "not applied" is certain only once `settles_within` has passed
        too.
        """
        assert isinstance(task.args, dict)
        charge = str(task.args["charge"])
        if not (paid := await asyncio.to_thread(provider.record, self._provider_port, charge)):
            await asyncio.sleep(SETTLES_WITHIN_S)
            paid = await asyncio.to_thread(provider.record, self._provider_port, charge)
        try:
            if paid:
                receipt = {"id": paid[0].id, "amount": paid[0].amount}
                await _with_retry(lambda: self._finance.resolve(task.id, receipt=receipt, detach=True))
            else:
                await _with_retry(lambda: self._finance.resolve(task.id, not_applied=True, detach=True))
        except InterlockError as error:
            if error.code != "conflict":
                raise
            self.counts["reconcile tasks overtaken by a late receipt"] += 1
        else:
            self.counts[f"reconcile tasks resolved as {'paid' if paid else 'not paid'}"] += 1

    async def stop_schedule(self, name: str, since: float) -> list[Refund]:
        """Pauses a schedule once it has caught up, and returns a fee for each tick that had to start a run.

        Those are the ticks from `since`, or from the schedule's first run if that is earlier, to its last run.
        """
        until, schedule = time.time(), self.client.project.settings.schedules[name]
        while True:
            [view] = await _with_retry(self.client.schedules)
            if view.last and _seconds(view.last.at) >= until:
                break
            await asyncio.sleep(0.5)
        await _with_retry(lambda: self.client.pause_schedule(name))
        # A tick that was claimed before the pause still starts its run.
        await asyncio.sleep(_POLL_S)
        [view] = await _with_retry(self.client.schedules)
        until, fees = _seconds(view.recent[0].at), []
        paid = {each.charge for each in await asyncio.to_thread(provider.record, self._provider_port)}
        at = since - self._patience_s
        while (at := schedule.tick_after(at) or math.inf) <= until:
            if fees or at > since or tick_run_id(name, at) in paid:
                fees.append(Refund(tick_run_id(name, at), tick_run_id(name, at), 1, is_scheduled=True))
        return fees

    async def audit(self, refund: Refund) -> None:
        """Checks that the run is still as it was reported, and that its journal matches its attestation."""
        if (ended := refund.ended) is None:
            return
        try:
            async with asyncio.timeout(self._patience_s):
                self._keys = self._keys or await _with_retry(self.client.keys)
                export = await _with_retry(lambda: self.client.journal(refund.run, sealed=True))
                report = await self.client.audit(export, self._keys[-1])
        except (InterlockError, TimeoutError) as error:
            refund.problems.append(f"lost: the journal of {refund.run} cannot be had: {error!r}")
            return
        refund.audited = report.ok and (report.run, report.status) == (refund.run, ended.status)
        refund.problems += [f"audit: {refund.run}: {problem}" for problem in report.problems]
        for records in () if refund.run.endswith("-again") else export.ledgers.values():
            for entry in (message.event for message in export.messages(records)):
                if isinstance(entry, Applied | FoundNotApplied) and entry.witness == "lookup":
                    self.counts[
                        f"attempts looked up and found {'paid' if isinstance(entry, Applied) else 'not paid'}"
                    ] += 1
