"""The simulated people, who submit, steer and decide through any gateway, and record its answers."""

import asyncio
from dataclasses import dataclass
from typing import NamedTuple

from interlock.contracts.errors import InterlockError, Unavailable
from interlock.contracts.step_ref import StepRef
from interlock.contracts.views import Task
from tests.simulation.policies import DISHONEST, ROLES, Policy
from tests.simulation.workloads import spec_text

_PATIENCE_S = 15
_ROLLBACK = {"rollback": True}
_OVERRULE = {"rollback": True, "overrule_reuse": True}


class Job(NamedTuple):
    shape: str
    capability: str
    amount: int
    submitter: str


@dataclass
class Act:
    principal: str
    verb: str
    run: str
    body: dict
    task: Task | None
    at: float
    policy: Policy
    """The policy of the worker whose gateway was asked."""
    answer: str = "none"
    """`accepted`, `none`, or the code of a refusal."""
    message: str = ""


class People:
    def __init__(self, fleet, provider, theme):
        self._fleet, self._provider, self._loop, self._chance = fleet, provider, fleet.loop, fleet.chance
        self.acts, self.runs = [], {}
        self._theme, self._noticed = theme, set()
        fleet.listener = self._hear

    def _soon(self, delay_s, act, *args):
        self._loop.outside(delay_s, lambda: self._loop.create_task(act(*args)))

    def taken(self, verb, by):
        """The acts that were, or may have been, accepted by that time."""
        return [act for act in self.acts if act.verb == verb and act.answer in ("accepted", "none") and act.at <= by]

    def begin(self):
        chance, theme = self._chance, self._theme
        capability = chance.choice(theme.providers)
        for number in range(chance.choice(theme.runs)):
            amount = chance.choice((100,) * 4 + (110,))
            job = Job(chance.choice(theme.shapes), capability, amount, chance.choice(theme.submitters))
            self.runs[run := f"r{number}"] = job
            self._soon(chance.span(25), self._follow, run, chance.choice(theme.steers))

    def amounts(self, run):
        """The amounts that people have asked this run to pay."""
        return {self.runs[run].amount}

    def _submission(self, run):
        job = self.runs[run]
        return {"spec": spec_text(job.shape, job.capability), "inputs": {"amount": job.amount}}

    async def _follow(self, run, steers):
        chance = self._chance
        await self._ask(self.runs[run].submitter, "submit", run, {"id": run} | self._submission(run))
        for _ in range(steers):
            self._soon(chance.choice((chance.random() * 0.6, chance.span(60))), self._steer, run)

    async def _steer(self, run):
        verb, body = self._chance.choice([("cancel", {}), ("cancel", _ROLLBACK), ("cancel", _ROLLBACK), ("resume", {})])
        await self._ask("admin", verb, run, {"run": run} | body)

    async def _overrule(self, run):
        """Asks to overrule a reuse. The submitter tries first, and sometimes an operator follows."""
        answer = await self._ask(self.runs[run].submitter, "cancel", run, {"run": run} | _OVERRULE)
        if answer == "forbidden" and self._chance.random() < 0.5:
            await self._ask(self._chance.choice(("admin", "chief")), "cancel", run, {"run": run} | _OVERRULE)

    def _hear(self, view):
        chance = self._chance
        if not chance.stormy:
            return
        if isinstance(view, Task):
            if view.id not in self._noticed:
                self._noticed.add(view.id)
                self._notice(view)
        elif view.status == "failed" and chance.random() < self._theme.rolled_back_share:
            self._soon(chance.span(40), self._ask, "admin", "cancel", view.run, {"run": view.run} | _ROLLBACK)
        elif view.status == "failed" and chance.random() < 0.4:
            if chance.random() < 0.6:
                submitter = self.runs[view.run].submitter
                self._soon(chance.span(20), self._ask, submitter, "resume", view.run, {"run": view.run})
            else:
                self._soon(chance.span(20), self._steer, view.run)
        elif view.status == "cancelled" and view.error and chance.random() < 0.6:
            # An undo was given up.
            self._soon(chance.span(20), self._ask, "admin", "cancel", view.run, {"run": view.run} | _ROLLBACK)

    def _notice(self, task):
        chance = self._chance
        # A person who resolves "not applied" first waits out the skew of the workers' clocks.
        delay_s = 0.25 + chance.span(30)
        if chance.random() < 0.92:
            self._soon(delay_s, self._decide, task)
        if chance.strikes("rival decision"):
            rival = (self._decide, task) if chance.random() < 0.6 else (self._steer, task.run)
            self._soon(delay_s + chance.uniform(-0.02, 0.02), *rival)
        if task.kind == "reconcile":
            for who in DISHONEST:
                if who in self._theme.submitters and not _is_own(task, who):
                    self._soon(chance.span(5), self._lie, who, task)
        elif StepRef.parse(task.step).is_undo and task.error.code == "effect_conflict" and chance.random() < 0.6:
            self._soon(chance.span(10), self._overrule, task.run)

    def decide_all(self, tasks):
        for task in tasks:
            self._soon(0.25, self._decide, task)

    async def _decide(self, task):
        chance = self._chance
        # Anyone who ever had the role tries to approve, even if the task excludes them.
        asked = [who for who, roles in ROLES.items() if set(roles) & set(task.roles)]
        if task.kind == "reconcile":
            who = chance.choice(("admin", chance.choice(asked or [task.submitter])))
            if who in DISHONEST and not _is_own(task, who):
                await self._lie(who, task)
            else:
                await self._ask(who, "resolve", task.run, {"task": task.id} | await self._find_out(task), task)
            return
        if chance.stormy and chance.random() < 0.1:
            self._soon(0, self._give, task.submitter, "approve", task)
        chance.shuffle(asked)
        if "chief" in asked and chance.random() < 0.5:
            asked.sort(key=lambda who: who != "chief")
        await self._gather_verdicts(task, asked or ["admin"])

    async def _gather_verdicts(self, task, asked):
        chance, approved = self._chance, set(task.approved_by)
        for who in asked:
            # A review that is approved tries again, which after a conflict would go on for ever.
            agrees = chance.random() < (0.88 if task.kind == "approval" else 0.6 if chance.stormy else 0.2)
            answer = await self._give(who, "approve" if agrees else "reject", task)
            if answer == "forbidden":
                continue
            approved.add(who)
            if answer != "accepted" or not agrees or len(approved) >= task.count:
                return
            if chance.random() < 0.4:
                chance.counts["(approval repeated)"] += 1
                await self._give(who, "approve", task)
            await asyncio.sleep(chance.span(10))
        # There are not enough people left who may approve.
        await self._ask("admin", "cancel", task.run, {"run": task.run})

    async def _give(self, who, verb, task):
        return await self._ask(who, verb, task.run, {"task": task.id, "hash": task.hash}, task)

    async def _lie(self, who, task):
        paid = self._provider.effects(task.capability, task.key, StepRef.parse(task.step).is_undo)
        lie = {"not_applied": True} if paid else {"receipt": {"id": -1} | task.args}
        await self._ask(who, "resolve", task.run, {"task": task.id} | lie, task)

    async def _find_out(self, task):
        """Asks the provider what became of the task's attempt. The answer may be stale when it is acted on."""
        where = (task.capability, task.key, StepRef.parse(task.step).is_undo)
        for _ in range(1000):
            if found := [each for each in self._provider.effects(*where) if each.args == task.args]:
                return {"receipt": found[0].receipt}
            if not any(request.in_flight for request in self._provider.about(*where)):
                return {"not_applied": True}
            await asyncio.sleep(1)
        raise AssertionError("a request never landed")

    async def _ask(self, principal, verb, run, body, task=None):
        """Asks again until there is an answer."""
        while True:
            if workers := [worker for worker in self._fleet.workers if worker.started]:
                worker = self._chance.choice(workers)
                self.acts.append(act := Act(principal, verb, run, body, task, self._loop.now, worker.policy))
                await asyncio.wait([worker.spawn(_request(worker.host.gateway, act))], timeout=_PATIENCE_S)
                if act.answer != "none":
                    name = "cancel --rollback" if body.get("rollback") else verb
                    name += " --overrule-reuse" if body.get("overrule_reuse") else ""
                    self._chance.counts[f"({name}: {act.answer})"] += 1
                    return act.answer
            await asyncio.sleep(1)


def _is_own(task, who):
    """Whether the task belongs to this person's run, and is about attempts that the same run made."""
    return task.submitter == who and any(attempt.startswith(f"{task.run}/") for attempt in task.reasons)


async def _request(gateway, act):
    try:
        await gateway.handle(gateway.caller(act.principal), act.verb, act.body)
        act.answer = "accepted"
    except Unavailable:
        pass
    except InterlockError as error:
        act.answer, act.message = error.code, error.message
    except Exception:
        act.answer = "internal_error"
        raise
