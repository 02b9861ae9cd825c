"""Those who submit, steer and decide, through any worker's gateway. They keep a record of what they were told."""

import asyncio
from dataclasses import dataclass

from interlock.contracts.errors import InterlockError, Unavailable
from interlock.contracts.ir import UNDO
from interlock.contracts.views import Task
from tests.simulation.workloads import spec_text

_PATIENCE_S = 15


@dataclass
class Act:
    principal: str
    verb: str
    run: str
    body: dict
    task: Task | None
    at: float
    answer: str = "none"
    """`accepted`, `none`, or the code of a refusal."""


class People:
    def __init__(self, fleet, provider):
        self._fleet, self._provider, self._loop, self._chance = fleet, provider, fleet.loop, fleet.chance
        self.acts, self.runs = [], {}
        self._noticed = set()
        fleet.listener = self._hear

    def _soon(self, delay_s, act, *args):
        self._loop.outside(delay_s, lambda: self._loop.create_task(act(*args)))

    def begin(self, theme):
        chance = self._chance
        capability = chance.choice(theme.providers)
        for number in range(chance.choice(theme.runs)):
            self.runs[run := f"r{number}"] = (
                chance.choice(theme.shapes),
                capability,
                chance.choice((100,) * 4 + (110,)),
            )
            self._soon(chance.span(25), self._follow, run, chance.choice(theme.steers))

    async def _follow(self, run, steers):
        chance, (shape, capability, amount) = self._chance, self.runs[run]
        body = {"id": run, "spec": spec_text(shape, capability), "inputs": {"amount": amount}}
        await self._ask("bot", "submit", run, body)
        for _ in range(steers):
            self._soon(chance.choice((chance.random() * 0.6, chance.span(60))), self._steer, run)

    async def _steer(self, run):
        verb, body = self._chance.choice(
            [("cancel", {}), ("cancel", {"rollback": True}), ("cancel", {"rollback": True}), ("resume", {})]
        )
        await self._ask("admin", verb, run, {"run": run} | body)

    def _hear(self, view):
        chance = self._chance
        if not chance.stormy:
            return
        if isinstance(view, Task):
            if view.id not in self._noticed:
                self._noticed.add(view.id)
                # Whoever vouches for "not applied" allows for the skew of the clocks.
                delay_s = 0.25 + chance.span(30)
                if chance.random() < 0.92:
                    self._soon(delay_s, self._decide, view)
                if chance.strikes("rival decision"):
                    rival = (self._decide, view) if chance.random() < 0.6 else (self._steer, view.run)
                    self._soon(delay_s + chance.uniform(-0.02, 0.02), *rival)
        elif view.status == "failed" and chance.random() < 0.4:
            if chance.random() < 0.6:
                self._soon(chance.span(20), self._ask, "bot", "resume", view.run, {"run": view.run})
            else:
                self._soon(chance.span(20), self._steer, view.run)

    def decide_all(self, tasks):
        for task in tasks:
            self._soon(0.25, self._decide, task)

    async def _decide(self, task):
        chance = self._chance
        if task.kind == "reconcile":
            await self._ask("admin", "resolve", task.run, {"task": task.id} | await self._find_out(task), task)
            return
        who = chance.choice(("boss", "deputy")) if "finance" in task.roles else "admin"
        if chance.stormy and chance.random() < 0.1:
            self._soon(0, self._ask, "bot", "approve", task.run, {"task": task.id, "hash": task.hash}, task)
        # A review that is approved tries again, which after a conflict would go on for ever.
        agrees = chance.random() < (0.85 if task.kind == "approval" else 0.6 if chance.stormy else 0.2)
        await self._ask(who, "approve" if agrees else "reject", task.run, {"task": task.id, "hash": task.hash}, task)

    async def _find_out(self, task):
        """The truth when they look. It may be stale by the time that it is acted on."""
        where = (task.capability, task.key, task.step.endswith(UNDO))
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
                self.acts.append(act := Act(principal, verb, run, body, task, self._loop.now))
                worker = self._chance.choice(workers)
                await asyncio.wait([worker.spawn(_request(worker.host.gateway, act))], timeout=_PATIENCE_S)
                if act.answer != "none":
                    name = "cancel --rollback" if body.get("rollback") else verb
                    self._chance.counts[f"({name}: {act.answer})"] += 1
                    return
            await asyncio.sleep(1)


async def _request(gateway, act):
    try:
        await gateway.handle(gateway.caller(act.principal), act.verb, act.body)
        act.answer = "accepted"
    except Unavailable:
        pass
    except InterlockError as error:
        act.answer = error.code
    except Exception:
        act.answer = "internal_error"
        raise
