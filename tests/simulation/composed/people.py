"""People who also send signals, answer questions, amend payments and upgrade runs."""

from itertools import count

from interlock.contracts.views import Task
from interlock.journal import workflows
from interlock.journal.store import Journal
from tests.simulation.composed import revisions, themes
from tests.simulation.composed.programs import ESCALATED_ROLE, SIGNALS, Program
from tests.simulation.people import Job, People
from tests.simulation.policies import ROLES
from tests.simulation.storage import SimulatedStorage

AMOUNT = 100
# The last two are out of bounds. Going back to the first amount is allowed.
_AMENDED_TO = (90, 90, 80, AMOUNT, AMOUNT, AMOUNT + 1, 0)
_MOST_SIGNALS, _MOST_UPGRADES = 12, 16
_DIRECTORS = [who for who, roles in ROLES.items() if ESCALATED_ROLE in roles]


class ComposedPeople(People):
    def __init__(self, fleet, provider, theme):
        super().__init__(fleet, provider, theme)
        chance, self._values, self._signals_left = self._chance, count(1), _MOST_SIGNALS
        self._capability = chance.choice(theme.providers)
        self.program = Program(chance, self._capability, theme.weights, theme.approved_share, chance.choice((3, 6, 9)))
        self._names = [*SIGNALS, *(name for step in self.program.steps.values() for name in step.signals)]
        self._shares_keys = chance.random() < 0.4
        self._latest_task, self._first_tasks, self._going_back = {}, {}, {}
        self.revisions, self._upgrades_left = [], 0
        if themes.has_upgrades(chance.first_seed):
            share = chance.choice((0, 0.3, 0.6))
            self.revisions = [revisions.revise(chance, self.program.text, share * bool(n)) for n in range(3)]
            self._upgrades_left = _MOST_UPGRADES
        fleet.broker.on_hand_off, fleet.broker.on_timer = self._race_work, self._race_timer

    def begin(self):
        chance, journal = self._chance, Journal(SimulatedStorage(self._fleet.broker), self._loop.time)
        for name, text in self.program.callees.items():
            self._soon(0, workflows.publish, journal, name, text)
        for revision in self.revisions:
            self._soon(0, workflows.publish, journal, "trial", revision.text)
        for number in range(chance.choice(self._theme.runs)):
            self.runs[run := f"r{number}"] = Job("composed", self._capability, AMOUNT, "bot")
            self._soon(0.01 + chance.span(10), self._follow, run, chance.choice(self._theme.steers))

    def amounts(self, run):
        return {AMOUNT, *(act.body["value"]["amount"] for act in self.acts if (act.verb, act.run) == ("amend", run))}

    def _submission(self, run):
        return {"spec": self.program.text, "inputs": {"amount": AMOUNT, "tag": "all" if self._shares_keys else run}}

    async def _follow(self, run, steers):
        await super()._follow(run, steers)
        for _ in range(self._chance.choice(self._theme.signals)):
            self._soon(self._chance.span(60), self._signal, run)

    def _race(self, run, share):
        """Sometimes sends a signal at about this moment."""
        chance = self._chance
        if chance.stormy and self._signals_left and chance.random() < share:
            self._signals_left -= 1
            self._soon(chance.random() * 0.03, self._signal, run)

    def _race_work(self, run, queue):
        self._race(run, self._theme.racing_share / (1 if queue.stage == "commit" else 5))

    def _upgrade_soon(self, run, delay_s):
        chance = self._chance
        if self._upgrades_left and chance.stormy and chance.random() < 0.5:
            self._soon(max(0, delay_s + chance.uniform(-0.06, 0.02)), self._upgrade, run)

    async def _upgrade(self, run):
        """Asks to upgrade the run to any of the revisions."""
        if self._upgrades_left:
            self._upgrades_left -= 1
            to = f"trial@{self._chance.choice(self.revisions).digest}"
            await self._ask("bot", "upgrade", run, {"run": run, "to": to})

    def _race_timer(self, run, at):
        if at - self._loop.now > 2:
            self._upgrade_soon(run, at - self._loop.now)
        if self._chance.stormy and self._chance.random() < self._theme.last_minute_share:
            self._soon(max(0, at - self._loop.now - self._chance.uniform(-0.01, 0.05)), self._decide_latest, run)

    async def _decide_latest(self, run):
        if task := self._latest_task.get(run):
            await self._decide(task)

    def _notice(self, task):
        self._latest_task[task.run] = task
        if self._chance.random() >= self._theme.last_minute_share / 3:
            super()._notice(task)

    async def _signal(self, run, name=None):
        """Every signal has a value of its own, so that the checkers can follow it."""
        value, name = next(self._values), name or self._chance.choice(self._names)
        await self._ask("bot", "signal", run, {"run": run, "name": name, "value": value, "id": f"s{value}"})

    def send(self, run, name):
        self._soon(0.25, self._signal, run, name)

    def _hear(self, view):
        super()._hear(view)
        if self.revisions and not isinstance(view, Task) and view.status in ("waiting", "failed"):
            self._upgrade_soon(view.run, self._chance.span(5))
        if self._chance.stormy and not isinstance(view, Task) and view.status == "failed":
            self._soon(self._chance.span(20), self._ask, "bot", "resume", view.run, {"run": view.run})

    async def _decide(self, task):
        chance = self._chance
        self._first_tasks.setdefault((task.run, task.hash), task.id)
        self._race(task.run, self._theme.racing_share)
        if self.revisions and chance.random() < 0.5:
            self._upgrade_soon(task.run, 0)
        # The director tries whether or not the task has been escalated.
        if task.kind in ("question", "approval") and chance.random() < 0.4:
            await (self._answer if task.kind == "question" else self._approve)(chance.choice(_DIRECTORS), task)
        goes_back = (task.run, task.step) in self._going_back
        if task.kind == "question":
            await self._answer("boss", task)
        elif task.amendable and chance.stormy and (goes_back or chance.random() < self._theme.amended_share):
            await self._amend(task)
        else:
            await super()._decide(task)

    async def _give(self, who, verb, task):
        """Sometimes decides just after an upgrade is stored, when the planner may not have seen it."""
        if self.revisions and self._chance.stormy and self._chance.random() < 0.5:
            await self._upgrade(task.run)
        return await super()._give(who, verb, task)

    async def _answer(self, who, task):
        await self._ask(who, "answer", task.run, {"task": task.id, "value": "yes"}, task)

    async def _approve(self, who, task):
        await self._give(who, "approve", task)

    async def _amend(self, task):
        chance = self._chance
        asked = [who for who, roles in ROLES.items() if set(roles) & set(task.roles)]
        if task.count > 1 and chance.random() < 0.5:
            await self._approve(chance.choice(asked), task)
        amount = self._going_back.pop((task.run, task.step), None) or chance.choice(_AMENDED_TO)
        # Going there and back must not revive the approvals that an earlier task gave for this hash.
        if self._first_tasks[task.run, task.hash] != task.id and amount != task.args["amount"]:
            self._going_back[task.run, task.step] = task.args["amount"]
        body = {"task": task.id, "hash": task.hash, "value": {"amount": amount}}
        if await self._ask(chance.choice(asked), "amend", task.run, body, task) != "accepted":
            await super()._decide(task)
