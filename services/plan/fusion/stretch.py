"""A stretch of fused reads, each next in line after the one before, run as one short loop.

It stores exactly the records that the plan stage's general loop would. It stops, having changed nothing, at the first
thing that is out of the ordinary, and the general loop then goes on from the same answer.
"""

import asyncio

from interlock.contracts import events as e
from interlock.contracts.cel import limits
from interlock.contracts.ir import Call as CallStep
from interlock.journal import subjects
from interlock.journal.run.cache import RunCache
from interlock.journal.run.cached_run import CachedRun
from interlock.journal.run.fold_inbox import receive_result
from interlock.journal.storage import Conflict
from interlock.journal.store import Journal, Origin
from interlock.services.plan import straight
from interlock.services.plan.decide import PLANNER_VERSION
from interlock.services.plan.fusion.fuser import Delivery
from interlock.services.plan.fusion.local_stages import Answer, Call, LocalStages
from interlock.services.plan.scheduler import Scheduler

# The general loop takes a turn this often, since it is what saves snapshots.
_MAX_READS = 20


async def run_stretch(
    journal: Journal,
    runs: RunCache,
    stages: LocalStages,
    delivery: Delivery,
    lock: asyncio.Lock,
    cached: CachedRun,
    scheduler: Scheduler,
) -> None:
    """Makes the delivery's fused read and those that follow it, and leaves the last one's answer in `delivery`."""
    assert delivery.call is not None
    (command, record, ir), state, cause = delivery.call, cached.state, delivery.message
    run, key, program = state.run, state.inbox.key, await journal.program(ir)
    address = subjects.run_address(run, journal.storage.shards, "plan", None, whole_run=True)
    for remaining in reversed(range(_MAX_READS if journal.storage.lanes_exclude else 1)):
        assert isinstance(command, e.Invoke)
        answer = await stages.read(cause, program, command)
        if not (remaining and answer and type(verified := answer[-1]) is e.Verified) or lock.locked():
            break
        if limits.needs_rest():
            break
        async with lock:
            now = journal.now()
            # Another delivery may have moved the run during the read.
            is_unmoved = runs.peek(run) is cached and cached.position == record.sequence and not cached.applied
            following = scheduler.next_in_line(program, state, now) if is_unmoved else None
            if not (isinstance(following, CallStep) and stages.has_room(following.use.capability)):
                break
            is_stored = False
            try:
                state.seen = record.sequence
                receive_result(state, verified)
                decided = straight.go_straight(program, state, now, following, command.lease)
                if not isinstance(next_read := decided[-1], e.Invoke):
                    break
                events = [e.DecisionHeader(PLANNER_VERSION, now, record.sequence), *answer, *decided]
                origin = Origin(run, causes=tuple(cached.causes), key=key)
                record = await journal.append_at(address, origin, events, record.sequence)
                cached.planned(record, events, True)
                state.touched.clear()
                command, is_stored = next_read, True
            except Conflict:
                break
            finally:
                if not is_stored:
                    runs.forget(run)  # The cached state includes events that were not stored.
    delivery.call, delivery.answer, delivery.through = Call(command, record, ir), Answer(answer), record.sequence
