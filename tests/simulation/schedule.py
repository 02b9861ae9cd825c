"""One schedule: a period of faults, then a calm one in which open tasks are decided until every run ends."""

import logging
import traceback
from contextlib import ExitStack, contextmanager
from functools import cache, partialmethod
from itertools import count
from types import SimpleNamespace
from unittest.mock import patch

from interlock.contracts import events as e
from interlock.contracts.ledger_entries import Undone
from interlock.contracts.values import digest
from interlock.journal import catalog, export, subjects
from interlock.journal.run import snapshots, views
from interlock.journal.run.snapshot_store import SnapshotStore
from interlock.journal.store import Journal
from interlock.services.adapters.throttling import throttles
from interlock.services.check import stage as check
from interlock.services.gateway import callees, erasure
from interlock.services.gateway.upgrades import handler as upgrades
from interlock.services.parse import stage as parse
from tests.simulation import promises, rights
from tests.simulation.chance import STORM_S, Chance
from tests.simulation.clock import START, VirtualLoop
from tests.simulation.people import People
from tests.simulation.policies import Policy, settings_for
from tests.simulation.provider import Provider
from tests.simulation.storage import Broker, SimulatedStorage
from tests.simulation.story import Story
from tests.simulation.themes import theme_of
from tests.simulation.violation import Violation
from tests.simulation.workers import SOME_PARTS, Fleet

_ROUNDS_OF_DECISIONS = 100
_compile_spec, _compiled = check.compile_spec, {}


def _compile_once(document, offered, settings, principal, library):
    """Compiles a spec once, under the mildest policy, so that every refusal is left to commit."""
    if (key := (document.encode(), *(each.text for each in library.workflows.values()))) not in _compiled:
        _compiled[key] = _compile_spec(document, offered, settings_for(Policy()), "bot", library)
    assert _compiled[key].ir, _compiled[key].diagnostics
    return _compiled[key]


def _compile_text_once(text, *rest):
    return _compile_once(parse.parse(text), *rest)


_SHORTCUTS = (
    (upgrades, "compile_text", _compile_text_once),
    (parse, "parse", cache(parse.parse)),
    (callees, "names_called", cache(callees.names_called)),
    (erasure, "needs_key", cache(erasure.needs_key)),
    (check, "compile_spec", _compile_once),
)


class _Alarms(logging.Handler):
    def __init__(self):
        super().__init__(logging.ERROR)
        self.raised = []

    def emit(self, record):
        self.raised.append(f"{record.getMessage()}: {getattr(record, 'reason', '')}")


async def _counted_load(store, load, run):
    cached = await load(store, run)
    store._journal.storage.count("(run restored from a snapshot)", cached is not None)
    return cached


@contextmanager
def _harness(alarms, seed):
    log = logging.getLogger("interlock")
    # The simulated runs are short, so one schedule in three takes its snapshots far more often than usual.
    often = ((snapshots, "EVERY_RECORDS", 3), (snapshots, "RECORD_BYTES_PER_HEAD_BYTE", 0)) if seed % 3 == 0 else ()
    counted = (SnapshotStore, "load", partialmethod(_counted_load, SnapshotStore.load))
    names = count()
    with ExitStack() as stack:
        for owner, name, value in (
            *_SHORTCUTS,
            *often,
            counted,
            # A throttle breaks ties by the names of workers, which are random.
            (throttles, "secrets", SimpleNamespace(token_hex=lambda _: f"{next(names):012}")),
            (log, "handlers", [alarms]),
            (log, "propagate", False),
        ):
            stack.enter_context(patch.object(owner, name, value))
        yield


class Schedule:
    theme_of, people_type = staticmethod(theme_of), People

    def __init__(self, seed):
        self.seed, self.loop, self.stories = seed, VirtualLoop(), {}
        self.theme = self.theme_of(seed)
        self.chance = Chance(seed, self.loop, self.theme.rates)
        self.broker, self.provider = Broker(self.loop, self.chance), Provider(self.loop, self.chance)
        encrypted = self.chance.random() < self.theme.encrypted_share
        self.chance.counts["(encrypted schedule)"] += encrypted
        self.fleet = Fleet(self.broker, self.provider, self.chance.choice(self.theme.policies), encrypted)
        self.people = self.people_type(self.fleet, self.provider, self.theme)
        alarms = _Alarms()
        with _harness(alarms, seed):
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
        self.people.begin()
        if change := self.chance.choice(self.theme.changes):
            self.loop.outside(self.chance.span(30), self.fleet.change_policy, change)
        self.loop.outside(STORM_S, lambda: None)
        for _ in range(_ROUNDS_OF_DECISIONS):
            if not self.loop.run_until_quiet():
                return [Violation("stuck", "the workers never go quiet")]
            tasks, keys = self.loop.complete(self._read())
            if (found := list(self._check())) or not self._prompt(tasks):
                break
            self.chance.counts["(poll held)"] += len(self.broker.timers.held)
        else:
            return [Violation("stuck", "whatever people decide, the runs only ever ask for more")]
        for story in self.stories.values():
            found += promises.history_holds(story, keys)
            found += promises.an_end_is_announced(story, self.fleet.announced)
            self._count(story)
        return found

    def _prompt(self, tasks):
        """Has people give the runs what they wait for. Returns whether there is any such thing."""
        self.chance.counts["(task left open by the storm)"] += len(tasks)
        self.people.decide_all(tasks)
        return bool(tasks)

    def _count(self, story):
        counts = self.chance.counts
        counts[f"(run {story.view.status})"] += 1
        for kind, noun in ((e.Invoke, "read"), (e.Prepare, "preview"), (e.Apply, "effect")):
            commands = [(each.step, each.turn, bool(each.lease)) for each in story.events(kind)]
            counts[f"({noun} fused)"] += sum(fused for *_, fused in commands)
            counts[f"(fused {noun} handed over)"] += sum(
                (*name, False) in commands for *name, fused in commands if fused
            )
        if story.state.finished and story.state.finished.lease:
            attested = (each.record.subject for each in story.messages if isinstance(each.event, e.Attested))
            counts["(fused end handed over)" if any(map(subjects.is_queued, attested)) else "(end fused)"] += 1
        unstored = {(each.step, each.turn) for each in story.events(e.Prepare) if not each.lease}
        counts["(preview answered at once)"] += sum(
            (each.step, each.turn) in unstored for each in story.events(e.FusedPreviewVerified)
        )
        counts["(result that follows)"] += sum(bool(each.envelope.follows) for each in story.messages)
        counts.update(f"(effect {effect.state})" for effect in story.view.effects)
        counts["(step blocked)"] += len(story.state.inbox.blocked)
        counts["(approval voided)"] += sum(bool(each.void) for each in story.events(e.Outdated))
        for request in (each for each in self.provider.requests if each.run == story.run):
            counts["(sent under an old policy)"] += request.policy != self.fleet.policies[-1]
        counts["(reuse overruled)"] += sum(
            isinstance(each.event, Undone) and bool(each.event.overruled_by) for each in story.entries
        )

    async def _read(self):
        journal, tasks = Journal(SimulatedStorage(self.broker), self.loop.time), []
        for run in self.people.runs:
            story = self.stories[run] = Story(run, await export.gather(journal, run), self.broker.stored_at)
            for task in views.open_tasks(story.state):
                tasks.append(views.task_view(story.state, await journal.ir(story.state.ir), task))
        return tasks, await catalog.public_keys(journal)

    def _check(self):
        yield from promises.never_twice(self.provider)
        yield from rights.nothing_unauthorized(self.provider, self.people)
        yield from rights.only_its_own_step_resends(self.provider)
        yield from promises.nothing_lost(self.provider, self.people, self.stories)
        for story in self.stories.values():
            yield from promises.reports_are_true(self.provider, self.people, story)
            yield from promises.reads_are_gated(self.provider, story, self.broker.stored_at)
            yield from rights.only_the_entitled_close(self.provider, self.people, story, self.broker.stored_at)
            yield from rights.receipts_stay_confined(self.provider, self.people, story, self.fleet, self.stories)
            yield from rights.only_a_reuse_bars_an_undo(self.people, story, self.fleet)
            yield from rights.void_approvals_are_asked_again(story)
            yield from promises.nothing_stuck(story, self.stories)
            yield from promises.only_blocked_steps_poll(story, self.broker.timers.held)

    def timeline(self):
        """All that was stored, asked and sent, without the random tokens that make no difference."""
        lines = [
            (START, f"{run} is {workload}, on the theme of {self.theme.name}")
            for run, workload in self.people.runs.items()
        ]
        lines += [(START, f"policy {number} is {policy}") for number, policy in enumerate(self.fleet.policies)]
        messages = {
            each.record.sequence: each for story in self.stories.values() for each in (*story.messages, *story.entries)
        }
        for sequence, message in sorted(messages.items()):
            said = ", ".join(repr(each).partition("attestation=")[0] for each in message.envelope.events)
            ledger = " ledger" if ".ledger." in message.record.subject else ""
            policy = self.fleet.policies.index(self.broker.written_under[message.record.data])
            text = f"#{sequence} under policy {policy}: {message.envelope.run}{ledger} {said}"
            lines.append((self.broker.stored_at[sequence], text))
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
