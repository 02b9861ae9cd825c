"""One schedule: a storm of faults, then calm, in which every run must end or wait on a task; then all must end."""

import logging
import traceback
from contextlib import ExitStack, contextmanager
from functools import cache
from unittest.mock import patch

from interlock.contracts.events import Invoke
from interlock.contracts.values import digest
from interlock.journal import catalog, export, views
from interlock.journal.store import Journal
from interlock.services.check import stage as check
from interlock.services.gateway import erasure
from interlock.services.parse import stage as parse
from tests.simulation import promises
from tests.simulation.chance import STORM_S, Chance
from tests.simulation.clock import START, VirtualLoop
from tests.simulation.people import People
from tests.simulation.promises import Story, Violation
from tests.simulation.provider import Provider
from tests.simulation.storage import Broker, SimulatedPort
from tests.simulation.themes import theme_of
from tests.simulation.workers import SOME_PARTS, Fleet
from tests.simulation.workloads import SETTINGS

_ROUNDS_OF_DECISIONS = 40
_compile_spec, _compiled = check.compile_spec, {}


def _compile_once(document, offered, settings, principal):
    if (key := document.encode()) not in _compiled:
        _compiled[key] = _compile_spec(document, offered, settings, principal)
        assert _compiled[key].ir, _compiled[key].diagnostics
    return _compiled[key]


_SHORTCUTS = (
    (parse, "parse", cache(parse.parse)),
    (erasure, "needs_key", cache(erasure.needs_key)),
    (check, "compile_spec", _compile_once),
)


class _Alarms(logging.Handler):
    def __init__(self):
        super().__init__(logging.ERROR)
        self.raised = []

    def emit(self, record):
        self.raised.append(f"{record.getMessage()}: {getattr(record, 'reason', '')}")


@contextmanager
def _harness(alarms):
    log = logging.getLogger("interlock")
    with ExitStack() as stack:
        for owner, name, value in (*_SHORTCUTS, (log, "handlers", [alarms]), (log, "propagate", False)):
            stack.enter_context(patch.object(owner, name, value))
        yield


class Schedule:
    def __init__(self, seed):
        self.seed, self.loop, self.stories = seed, VirtualLoop(), {}
        self.theme = theme_of(seed)
        self.chance = Chance(seed, self.loop, self.theme.rates)
        self.broker, self.provider = Broker(self.loop, self.chance), Provider(self.loop, self.chance)
        encrypted = self.chance.random() < 0.15
        self.chance.counts["(encrypted schedule)"] += encrypted
        self.fleet = Fleet(self.broker, self.provider, SETTINGS["all" if encrypted else "classified"])
        self.people = People(self.fleet, self.provider)
        alarms = _Alarms()
        with _harness(alarms):
            self.violations = self._play()
            self.violations += [Violation("alarm", text) for text in alarms.raised]
            self.violations += [Violation("exception", _describe(error)) for error in self.loop.unheard_errors()]
            self.counts = self.chance.counts.copy()
            self.loop.close()

    def _play(self):
        for _ in range(self.chance.choice((2, 2, 3))):
            self.fleet.add()
        for _ in range(self.chance.choice((0, 0, 1, 2))):
            self.fleet.add(self.chance.choice(SOME_PARTS))
        self.people.begin(self.theme)
        self.loop.outside(STORM_S, lambda: None)
        for _ in range(_ROUNDS_OF_DECISIONS):
            if not self.loop.run_until_quiet():
                return [Violation("stuck", "the workers never go quiet")]
            tasks, keys = self.loop.complete(self._read())
            if (found := list(self._check())) or not tasks:
                break
            self.chance.counts["(task left open by the storm)"] += len(tasks)
            self.people.decide_all(tasks)
        else:
            return [Violation("stuck", f"deciding {tasks[0].id} only ever opens another task")]
        for story in self.stories.values():
            found += promises.history_holds(story, keys)
            self.chance.counts[f"(run {story.view.status})"] += 1
            reads = [(read.step, read.turn, bool(read.lease)) for read in story.events(Invoke)]
            self.chance.counts["(read fused)"] += sum(fused for *_, fused in reads)
            self.chance.counts["(fused read handed over)"] += sum(
                (*read, False) in reads for *read, fused in reads if fused
            )
            self.chance.counts.update(f"(effect {effect.state})" for effect in story.view.effects)
        return found

    async def _read(self):
        journal, tasks = Journal(SimulatedPort(self.broker), self.loop.time), []
        for run in self.people.runs:
            story = self.stories[run] = Story(run, await export.gather(journal, run), self.broker.stored_at)
            for task in views.open_tasks(story.state):
                tasks.append(views.task_view(story.state, await journal.ir(story.state.ir), task))
        return tasks, await catalog.public_keys(journal)

    def _check(self):
        yield from promises.never_twice(self.provider)
        yield from promises.nothing_unauthorized(self.provider, self.people)
        yield from promises.nothing_lost(self.provider, self.people, self.stories)
        for story in self.stories.values():
            yield from promises.reports_are_true(self.provider, self.people, story)
            yield from promises.reads_are_gated(self.provider, story, self.broker.stored_at)
            yield from promises.nothing_stuck(story, self.stories)
            yield from promises.only_blocked_steps_poll(story, self.broker.timers.held)

    def timeline(self):
        """All that was stored, asked and sent, without the random tokens that make no difference."""
        lines = [
            (START, f"{run} is {workload}, on the theme of {self.theme.name}")
            for run, workload in self.people.runs.items()
        ]
        messages = {}
        for story in self.stories.values():
            for records in (story.export.records, *story.export.ledgers.values()):
                own = (each for each in story.export.messages(records) if each.envelope.run == story.run)
                messages |= {each.record.sequence: each for each in own}
        for sequence, message in sorted(messages.items()):
            said = ", ".join(repr(each).partition("attestation=")[0] for each in message.envelope.events)
            ledger = " ledger" if ".ledger." in message.record.subject else ""
            lines.append((self.broker.stored_at[sequence], f"#{sequence} {message.envelope.run}{ledger} {said}"))
        for act in self.people.acts:
            body = {name: value for name, value in act.body.items() if name != "spec"}
            lines.append((act.at, f"{act.principal} asks {act.verb} {body}: {act.answer}"))
        for each in self.provider.requests:
            outcome = f"takes effect at {each.took_effect_at - START:.3f}" if each.took_effect_at else "has no effect"
            lines.append((each.sent_at, f"PROVIDER {each.run} {each.step} {each.key} {each.args} {outcome}"))
        return [f"{at - START:8.3f} {text}" for at, text in sorted(lines, key=lambda line: line[0])]

    def fingerprint(self):
        return digest(repr((self.timeline(), sorted(self.counts.items()), self.violations)).encode())


def _describe(error):
    return "".join(traceback.format_exception(error)[-3:]) if isinstance(error, BaseException) else str(error)
