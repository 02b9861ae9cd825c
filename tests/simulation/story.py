"""One run as its journal reports it, for the checkers to compare with what happened."""

from dataclasses import dataclass

from interlock.contracts import events as e
from interlock.journal import ledger
from interlock.journal.run import views
from interlock.journal.run.fold import fold
from interlock.journal.run.state import RunState

FOR_EVER = float("inf")


@dataclass
class Report:
    """What a run said of its effects, from when it stopped until it was next opened."""

    effects: tuple
    final: bool
    rolled_back: bool = False
    until: float = FOR_EVER


class Story:
    """One run, read from the broker by a process with no cache."""

    def __init__(self, run, export, stored_at):
        self.run, self.export, self.messages = run, export, list(export.messages())
        self._ledgers = [each for records in export.ledgers.values() for each in export.messages(records)]
        # What this run's commands added to the ledgers.
        self.entries = [each for each in self._ledgers if each.envelope.run == run]
        self.state, self.reports = RunState(run), []
        # When its last rollback ended with an undo given up, unless it was opened again.
        self.gave_up_at = FOR_EVER
        for message in self.messages:
            fold(self.state, message)
            for event in message.envelope.events:
                if isinstance(event, e.Finished):
                    rolled_back = self.state.halted.rollback and event.failure is None
                    self.reports.append(Report(views.run_view(self.state, None).effects, True, rolled_back))
                    if self.state.halted.rollback and not rolled_back:
                        self.gave_up_at = stored_at[message.record.sequence]
                elif isinstance(event, e.Reopened):
                    self.reports[-1].until, self.gave_up_at = stored_at[message.record.sequence], FOR_EVER
        self.view = views.run_view(self.state, None)
        self.reports.append(Report(self.view.effects, self.state.ended))

    def events(self, kind):
        return [event for each in self.messages for event in each.envelope.events if isinstance(event, kind)]

    def entries_for(self, step, mutation):
        """Every run's entries on this step's key."""
        subject = ledger.address_of(step, mutation).subject
        return [message for message in self._ledgers if message.record.subject == subject]

    def blocked_steps(self):
        """The steps that wait for another's attempt on their key."""
        state = self.state
        told = (step for step in state.steps.values() if (step.name, step.turn) in state.inbox.blocked)
        return [step for step in told if step.status in ("running", "paused") and not state.result(step)]

    def signal_waits(self):
        return [step for step in self.state.steps.values() if step.status == "paused" and step.signals]

    def runs_in_the_way(self, step):
        """The runs in which another step has an attempt open on this step's key."""
        history = ledger.History()
        for message in self.entries_for(step.name, step.mutation):
            history.add(message.event)
        own = history.open_for(self.run, step.name)
        return [ledger.run_of(attempt.command) for attempt in history.open if attempt not in own]
