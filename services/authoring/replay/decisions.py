"""Rebuilds a run's state from its events, and checks that the planner would make each recorded decision again.

This module does no I/O.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import groupby

import msgspec
from msgspec.structs import replace

from interlock.contracts import events as e
from interlock.contracts import prompts
from interlock.contracts.errors import InterlockError
from interlock.contracts.ir import IR
from interlock.contracts.program import Program
from interlock.contracts.values import canonical_digest
from interlock.contracts.views import Usage
from interlock.journal import subjects
from interlock.journal.export import Export
from interlock.journal.run import fold
from interlock.journal.run.state import OVERTIME, ROOT, RunState
from interlock.journal.store import OpenedRecord, decode_ir
from interlock.services.parse.folders import WorkflowFile
from interlock.services.plan import lifecycle
from interlock.services.plan.context import Events
from interlock.services.plan.decide import PLANNER_VERSION, decide
from interlock.services.plan.fusion import leases


class Replay:
    """A run rebuilt from its export. `problem` describes the first decision that the planner does not reproduce."""

    def __init__(self, export: Export) -> None:
        self.messages = list(export.messages())
        self.events = events = [event for message in self.messages for event in message.envelope.events]
        if not any(isinstance(event, e.Submitted) for event in events):
            gone = next((event for event in reversed(events) if isinstance(event, e.Erased)), None)
            unreadable = "its file is sealed or incomplete. An archived run's key is in its journal until it is erased"
            reason = f"it has been {gone.words}" if gone else unreadable
            raise InterlockError("not_found", f"the run cannot be replayed: {reason}")
        self.state = RunState(self.messages[0].envelope.run)
        first = [event.ir for event in events if isinstance(event, e.Compiled)][:1]
        blobs = [*first, *(event.revision.ir for event in events if isinstance(event, e.UpgradeRequested))]
        self._programs = {blob: Program(decode_ir(export.blobs.get(blob, b""))) for blob in blobs}
        self.decisions = 0
        self.problem = self._check()
        self.state = RunState(self.state.run)
        try:
            for message in self.messages:
                fold.fold(self.state, message)
        except (LookupError, AssertionError):
            self.problem = self.problem or "its records do not fold into one run"
        self.ir: IR | None = self._program.ir if self._program else None
        submitted = next(event for event in events if isinstance(event, e.Submitted))
        called = (self.state.revisions[-1] if self.state.revisions else submitted).called
        self.called = [
            WorkflowFile(file, name, export.blobs.get(text, b"").decode()) for name, (text, file) in called.items()
        ]
        """The workflows that the run called, as they were when it was submitted or last upgraded."""

    @property
    def _program(self) -> Program | None:
        return self._programs.get(self.state.ir or "")

    def _check(self) -> str | None:
        """Describes the first recorded decision that the planner would not make from the records read by then."""
        unread = deque(each for each in self.messages if not _is_planned(each))
        planned = filter(_is_planned, self.messages)
        for decided, records in groupby(planned, lambda each: each.envelope.events[0]):
            if not isinstance(decided, e.DecisionHeader) or decided.planner > PLANNER_VERSION:
                return "a decision was made by a planner that this version does not have"
            while unread and unread[0].record.sequence <= decided.seen:
                fold.fold(self.state, unread.popleft())
            if problem := self._check_decision(decided, list(records)):
                return problem
        return None

    def _check_decision(self, decided: e.DecisionHeader, records: list[OpenedRecord]) -> str | None:
        recorded = [(each, event) for each in records for event in each.envelope.events[1:]]
        at = 0
        while at < len(recorded):
            message, first = recorded[at]
            sequence = message.record.sequence
            if not isinstance(first, e.PlanEvent):
                for event in (decided, first):
                    fold.apply(self.state, event, message)
                at += 1
                continue
            for candidate in filter(None, self._candidate_decisions(first, decided.now)):
                # A planner that crashed part-way stored only the first events of its last decision.
                stored = [event for _, event in recorded[at : at + len(candidate)]]
                if _agree(candidate[: len(stored)], [_without_lease(event) for event in stored]):
                    break
            else:
                return f"record {sequence}: the planner would not have decided {type(first).__struct_config__.tag} here"
            for event in (decided, *stored):
                fold.apply(self.state, event, message)
            at, self.decisions = at + len(stored), self.decisions + 1
        return None

    def _candidate_decisions(self, event: e.Event, now: float) -> Iterator[Events]:
        """Yields each list of events that the planner could decide next.

        The order in which the planner advances a run's threads depends on the planner's cache. The thread that `event`
        belongs to is therefore tried first.
        """
        state = self.state
        if pending := leases.pending(state):
            yield [leases.released(pending)]
        if steered := lifecycle.steer(self._program, state, now).events:
            yield steered
            return
        task = state.tasks.get(event.task) if isinstance(event, e.TaskEvent) else None
        step = task.step if task else getattr(event, "step", None)
        step_thread = state.steps[step].thread if step in state.steps else None
        names = [step_thread, getattr(event, "thread", None), ROOT, OVERTIME]
        for name in dict.fromkeys(names):
            if self._program and not state.finished and name in state.threads:
                yield decide(self._program, state, state.threads[name], now).events
        yield lifecycle.conclude(self._program, state, now)


def _is_planned(message: OpenedRecord) -> bool:
    return subjects.sender_of(message.record.subject) == "plan" and not isinstance(message.event, e.SetAside)


def _without_lease(event: e.Event) -> e.Event:
    return leases.released(event) if isinstance(event, leases.Leasable) else event


def _agree(decided: Events, stored: list[e.Event]) -> bool:
    # Most decisions agree byte for byte, which is far quicker to see.
    return msgspec.json.encode(decided) == msgspec.json.encode(stored) or _digest(decided) == _digest(stored)


def _digest(events: Iterable[e.Event]) -> str:
    return canonical_digest(msgspec.json.decode(msgspec.json.encode([_without_wording(event) for event in events])))


def _without_wording(event: e.Event) -> e.Event:
    """Blanks the text that Interlock itself wrote in an event, which may change between versions.

    Keeps the spec's text.
    """
    match event:
        case e.TaskOpened() if event.kind == "approval" or event.failure:
            event = replace(event, message="")
        case e.ConversationExtended():
            event = replace(event, messages=_without_text(event.messages))
        case e.CallModel():
            # The reserved usage and the reply's token limit depend on the length of the blanked text, so they are
            # cleared too.
            prompt = replace(event.prompt, instructions="", messages=_without_text(event.prompt.messages), max_tokens=0)
            event = replace(event, prompt=prompt, reserved=Usage())
    failure = getattr(event, "failure", None)
    return (
        replace(event, failure=replace(failure, message="")) if failure and failure.code != "workflow_failed" else event
    )


def _without_text(messages: tuple[prompts.Message, ...]) -> tuple[prompts.Message, ...]:
    return tuple(replace(message, text="") for message in messages)
