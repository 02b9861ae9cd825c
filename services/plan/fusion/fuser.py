"""The planner's side of fusion: which commands it has answered in its own process, and which deliveries it keeps."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from interlock.contracts import events as e
from interlock.contracts.ir import IR
from interlock.journal.routing import Draft
from interlock.journal.run import fold
from interlock.journal.run.cached_run import CachedRun
from interlock.journal.run.fold_inbox import receive_result
from interlock.journal.run.state import RunState
from interlock.journal.store import OpenedRecord
from interlock.services.plan.fusion import leases
from interlock.services.plan.fusion.local_stages import Answer, Call, LocalStages


class Opening(NamedTuple):
    """How a decision starts."""

    events: Sequence[e.Event] = ()
    may_lease: bool = False
    """Whether the current delivery may be the next fused command's lease."""
    whole_run: bool = False
    """Whether to store the decision as the run's very next record, which saves reading it back."""
    compiles: bool = False
    """Whether `events` are those of the parse and check stages, which another process could be storing too."""
    is_answer: bool = False
    """Whether `events` come from the local stages, so that no other planner could work them out from the journal."""


@dataclass(slots=True, eq=False)
class Delivery:
    """One message to the plan stage, for as long as the planner keeps it unacknowledged."""

    message: OpenedRecord
    timer: bool
    through: int
    """The sequence up to which the run must be read before the next decision. 0 reads the run to its end."""
    call: Call | None = None
    """The fused command for which this delivery is the lease."""
    answer: Answer = field(default_factory=Answer)
    """What the local stages made of `call`, or of the delivered submission."""

    @property
    def _sequence(self) -> int | None:
        return None if self.timer else self.message.record.sequence

    def abandoned_end(self, state: RunState) -> int | None:
        """Returns the lease of the run's fused `Finished`, if this delivery means that its planner may be gone."""
        finished = None if self.answer.is_last else state.finished
        return finished.lease if finished and leases.takes_over(finished, self.message.event, self._sequence) else None

    def opening(self, cached: CachedRun) -> Opening:
        """Starts a decision with the local stages' answer, or by handing an unanswered fused command to its queue."""
        state, pending, is_current = cached.state, leases.pending(cached.state), not cached.applied
        if stored := self.answer.stored:
            is_newest = is_current and cached.position == stored.record.sequence
            return Opening((), is_newest and leases.may_lease(state, stored.event), is_newest)
        if self.call:
            if pending is None or pending != self.call.command:
                return Opening()
            if events := self.answer.events:
                return Opening(events, is_current, is_current, is_answer=True)
            return Opening([leases.released(pending)])
        event, sequence = self.message.event, self._sequence
        is_cancelled_read = isinstance(pending, e.Invoke) and state.cancel_in(state.round)
        if pending and leases.takes_over(pending, event, sequence) and not is_cancelled_read:
            return Opening([leases.released(pending)])
        may_lease = is_current and cached.position == sequence and leases.may_lease(state, event)
        compiled = self.answer.events if state.inbox.checked is None and not state.inbox.erased else ()
        return Opening(compiled, may_lease, compiles=is_current and bool(compiled), is_answer=bool(compiled))


@dataclass
class Fuser:
    """Answers a planner's commands with local stages where the rules allow. With no `stages`, it fuses nothing."""

    stages: LocalStages | None = None
    max_leases: int = 0
    """The most deliveries that the planner may hold unacknowledged as leases at the same time."""
    _kept: set[Delivery] = field(default_factory=set)

    async def answer_now(
        self, state: RunState, cause: OpenedRecord, command: e.Propose | e.Prepare
    ) -> Sequence[e.Event]:
        """Answers a command that needs no tool, before the command is stored, and applies the answer to the state."""
        result = await self.stages.answer_now(cause, state.ir, command) if self.stages else None
        if result is None:
            return ()
        receive_result(state, result)
        return [result]

    def lease(self, state: RunState, ir: IR, delivery: Delivery, records: list[Draft]) -> leases.Leasable | None:
        """Fuses the event that ends a decision, if that is the run's only work and its stage is here and has room.

        Returns the fused event, which also takes the place of the original in `records` and in the state.
        """
        if self.stages is None or len(records) != 1:
            return None
        [(queue, (*earlier, last))], lease = records, delivery.message.record.sequence
        may_keep = delivery in self._kept or len(self._kept) < self.max_leases
        fused: leases.Leasable
        if isinstance(last, e.Finished) and self.stages.can_finish and leases.may_fuse_end(state, ir):
            fused = state.finished = replace(last, lease=lease)
        elif isinstance(last, e.Fusable) and may_keep and len(state.in_flight) == 1:
            if not (queue and self.stages.has_room(queue.pool)):
                return None
            self._kept.add(delivery)
            fused = replace(last, lease=lease)
            fold.advance(state, fused)
        else:
            return None
        records[0] = None, [*earlier, fused]
        return fused

    async def call(self, delivery: Delivery) -> None:
        """Has the delivery's fused command answered, and keeps the answer for the next decision."""
        assert self.stages is not None and delivery.call is not None
        answer = self.stages.finish if isinstance(delivery.call.command, e.Finished) else self.stages.call
        delivery.answer = await answer(delivery.message, delivery.call)
        if delivery.answer.is_last:
            delivery.call = None
        elif delivery.answer.stored:
            delivery.through = delivery.answer.stored.record.sequence

    def release(self, delivery: Delivery) -> None:
        """Stops counting the delivery against `max_leases`."""
        self._kept.discard(delivery)
