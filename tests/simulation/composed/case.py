"""One run of a generated program, as the journal and the provider each recorded it."""

from interlock.contracts import events as e
from tests.simulation.composed import history


class Case:
    def __init__(self, story, irs, people, provider, broker):
        self.story, self.run, self.program, self.provider = story, story.run, people.program, provider
        self.lanes_exclude, self._irs, self._stored_at = broker.lanes_exclude, irs, broker.stored_at
        self._revisions = people.revisions
        self.requests = [each for each in provider.requests if each.run == self.run]

    def moments(self):
        return history.moments(self.story, self.program, self._irs, self._stored_at)

    def rekeyed(self, revision):
        """The payments to which the revision with this digest gives new keys."""
        return next((each.rekeyed for each in self._revisions if each.digest == revision), frozenset())

    def timed(self, kind):
        """The events of a kind, each after the time at which it was stored."""
        return [
            (self._stored_at[message.record.sequence], event)
            for message in self.story.messages
            for event in message.envelope.events
            if isinstance(event, kind)
        ]

    def stored_in(self, event):
        return next(each.record.sequence for each in self.story.messages if event in each.envelope.events)

    def first_asked_at(self, step):
        """When, by its planner's clock, the step first opened a task."""
        for header, *events in (message.envelope.events for message in self.story.messages):
            if any(isinstance(each, e.TaskOpened) and each.step == step for each in events):
                return header.now
        raise LookupError(step)

    def payments(self, reused=True):
        """When the provider paid for each step. With `reused`, that includes the receipts taken from other runs."""
        receipts = self.story.state.inbox.receipts
        return {
            each.step: each.took_effect_at
            for each in self.provider.requests
            if each.took_effect_at and each.undoes is None
            if each.run == self.run or (reused and each.step in receipts and receipts[each.step].value == each.receipt)
        }

    def was_undone(self, step, by):
        return any(each.step == f"{step}~undo" and (each.took_effect_at or by + 1) <= by for each in self.requests)

    def came_after(self, step, other):
        """Whether the step was first sent once the other's receipt was stored."""
        known_at = next(at for at, receipt in self.timed(e.ReceiptVerified) if receipt.step == other)
        return min(each.sent_at for each in self.requests if each.step == step) > known_at
