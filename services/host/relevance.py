"""Decides whether a run still needs the work that a delivery asks for.

A read costs more than a step, so the run is read only for a delivery that may be out of date: one that is repeated, one
that has waited in its queue, or one whose run this process knows to be stopping. A consumer that was deleted and made
again delivers every record that it ever had, and those are all old.
"""

from typing import Literal

from interlock.contracts import events as e
from interlock.journal import fused_ends
from interlock.journal.run.cache import RunCache
from interlock.journal.run.state import RunState
from interlock.journal.storage import Delivery
from interlock.journal.store import Journal, OpenedRecord
from interlock.services.adapters.throttling.claims import standing

Verdict = Literal["wanted", "stopping", "over"]

FRESH_S = 2.0
_CACHED_RUNS = 64
_CHECKED = (e.Command, e.Report, e.Submitted, e.Parsed)


class Relevance:
    """Checks deliveries against their runs. `known` is the cache of the process's planner and gateway."""

    def __init__(self, journal: Journal, known: RunCache) -> None:
        self._journal = journal
        self._known = known
        self._runs = RunCache(journal, _CACHED_RUNS)
        self._started_at = journal.now()

    def is_in_doubt(self, delivery: Delivery, message: OpenedRecord) -> bool:
        event, envelope = message.event, message.envelope
        if not isinstance(event, _CHECKED):
            return False
        if delivery.redelivered or delivery.timer or self._journal.now() - envelope.at > FRESH_S:
            return True
        if not isinstance(event, e.Command):
            return False
        cached = self._known.peek(envelope.run)
        return envelope.at < self._started_at or bool(cached and (cached.state.halted or cached.state.inbox.cancels))

    async def check(self, delivery: Delivery, message: OpenedRecord) -> Verdict:
        """Returns `stopping` if the planner has yet to act on a cancel or an interrupt that it may still overrule."""
        run, sequence = message.envelope.run, message.record.sequence
        is_only_work = message.envelope.alone or isinstance(message.event, e.Submitted)
        if is_only_work and await self._journal.storage.head(self._journal.history(run)) == sequence:
            return "wanted"
        async with self._runs.hold(run, sequence) as cached:
            # `resume` sets its timer before it appends, so the timer may find the record still set aside.
            if not delivery.timer and any(
                aside.record == sequence for _, aside in cached.state.inbox.set_aside.values()
            ):
                return "over"
            # If the plan stage compiled the run itself, this delivery may be the lease of a fused command or end.
            if isinstance(message.event, e.Submitted | e.Parsed):
                if (finished := cached.state.finished) and finished.lease:
                    await fused_ends.hand_over(self._journal, run, e.Finished, finished.lease)
                    return "over"
                if cached.state.inbox.checked and cached.lanes.get("check"):
                    return "over"
            return _verdict(cached.state, message.event, self._journal.now())


def _verdict(state: RunState, event: e.Event, now: float) -> Verdict:
    if isinstance(event, e.Apply | e.ReceiptReceived):
        if isinstance(state.inbox.results.get((event.step, event.turn)), e.ReceiptVerified):
            # A fused receipt goes to no queue. If its planner died, and another released the command without having
            # read the receipt, only a repeat of that outcome wakes a planner. The ledger keeps it from being sent.
            step = state.steps.get(event.step)
            is_awaited = step is not None and step.turn == event.turn and step.status == "running"
            return "wanted" if is_awaited and not state.ended else "over"
        # A late receipt counts even after its run has ended.
        if isinstance(event, e.ReceiptReceived):
            return "wanted"
    if state.ended:
        return "over"
    if isinstance(event, e.Query | e.EffectCommand):
        verdict = standing(state, event, now)
        if verdict == "stopping" and isinstance(event, e.Withdraw | e.Resolve):
            return "wanted"
        # A `Withdraw` settles whatever the `Apply` that it follows has begun.
        return "over" if verdict == "stopping" and isinstance(state.steps[event.step].command, e.Withdraw) else verdict
    if isinstance(event, e.Report | e.Command) and (event.step, event.turn) in state.inbox.results:
        return "over"
    return "wanted"
