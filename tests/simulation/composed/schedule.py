"""A schedule whose runs follow a generated program."""

from interlock.contracts import events as e
from interlock.journal.store import Journal
from tests.simulation import promises, rights
from tests.simulation.composed import interrupts, payments, themes, threads, upgrades
from tests.simulation.composed.case import Case
from tests.simulation.composed.people import ComposedPeople
from tests.simulation.schedule import Schedule
from tests.simulation.storage import SimulatedStorage

_COUNTED = (e.TaskReminded, e.TaskEscalated, e.EffectAmended, e.SlotAcquired, e.Throttled, e.Reopened, e.Upgraded)


class ComposedSchedule(Schedule):
    theme_of, people_type = staticmethod(themes.theme_of), ComposedPeople

    async def _read(self):
        tasks, keys = await super()._read()
        journal = Journal(SimulatedStorage(self.broker), self.loop.time)
        self._cases = [
            Case(story, {ir: await journal.ir(ir) for ir in story.state.irs}, self.people, self.provider, self.broker)
            for story in self.stories.values()
            if story.state.ir
        ]
        return tasks, keys

    def _prompt(self, tasks):
        waits = [(story.run, step) for story in self.stories.values() for step in story.signal_waits()]
        for run, step in waits:
            self.people.send(run, self.chance.choice(step.signals))
        return super()._prompt(tasks) or bool(waits)

    def _check(self):
        yield from promises.never_twice(self.provider)
        yield from rights.only_its_own_step_resends(self.provider)
        yield from promises.nothing_lost(self.provider, self.people, self.stories)
        yield from payments.throttles_hold(self.provider)
        yield from upgrades.only_a_difference_refuses_an_upgrade(self.people)
        for story in self.stories.values():
            yield from promises.reports_are_true(self.provider, self.people, story)
            yield from rights.only_the_entitled_close(self.provider, self.people, story, self.broker.stored_at)
            yield from promises.nothing_stuck(story, self.stories)
            yield from promises.only_blocked_steps_poll(story, self.broker.timers.held)
        for case in self._cases:
            for rule in (*interrupts.RULES, *threads.RULES, *payments.RULES, *upgrades.RULES):
                yield from rule(case)

    def _count(self, story):
        super()._count(story)
        counts = self.chance.counts
        counts.update(f"({type(each).__name__})" for each in story.events(_COUNTED))
        counts.update(f"({each.kind} started)" for each in story.events(e.FanOutStarted))
        counts.update(f"(interrupt by {'signal' if x.signal else 'time'})" for x in story.events(e.InterruptFired))
        counts["(catch told of a payment)"] += sum(bool(x.details.get("applied")) for x in story.events(e.NodeEntered))
        counts["(approval by an escalated role)"] += sum(bool(x.escalated_to) for x in story.events(e.TaskDecided))
        counts["(upgrade lapsed)"] += len(story.events(e.UpgradeRequested)) - len(story.events(e.Upgraded))
        counts["(task replaced)"] += sum(each.outcome == "replaced" for each in story.events(e.TaskClosed))
        counts["(amended payment sent)"] += sum(
            each.run == story.run and each.args["amount"] != self.people.runs[story.run].amount
            for each in self.provider.requests
        )

    def timeline(self):
        program = self.people.program
        return [
            program.text,
            *program.callees.values(),
            *(each.text for each in self.people.revisions),
            *super().timeline(),
        ]
