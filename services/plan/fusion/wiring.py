"""Connects the stages of one process so that its planner can call them directly."""

from collections.abc import Collection, Sequence

from interlock.journal.routing import PLAN
from interlock.journal.run.cache import RunCache
from interlock.journal.stage import Outcome, Stage
from interlock.journal.store import Journal, OpenedRecord
from interlock.journal.subjects import ATTEST, Queue
from interlock.journal.watchers import Watcher
from interlock.services.plan.fusion.fuser import Fuser
from interlock.services.plan.fusion.local_stages import CHECK, PARSE, VERIFY, Direct, LimitedStage, LocalStages
from interlock.services.plan.stage import Plan

_MAX_LEASES = 10_000


def fuse(
    journal: Journal,
    runs: RunCache,
    stages: dict[Queue, Stage],
    slots: dict[Queue, int],
    unfused: Collection[str],
    watchers: Sequence[Watcher],
    skips: bool,
    direct: Direct,
) -> LocalStages | None:
    """Replaces entries of `stages` and `slots` by their fused forms, if the plan and verify stages both run here.

    The capabilities in `unfused` always use their queues. A model call costs money, so its reply is stored before
    anything else is done with it. A throttled call may wait for long, and would hold the planner's delivery meanwhile.
    """
    if not stages.keys() >= {PLAN, VERIFY}:
        return None
    tools = [q for q in stages if q.stage in ("execute", "commit") and q != ATTEST and q.pool not in unfused]
    stages |= {queue: LimitedStage(stages[queue], slots[queue]) for queue in tools}
    local, parse = LocalStages(journal, dict(stages), direct, watchers), stages.get(PARSE)
    # A lease occupies one of the plan stage's slots during its command. The stage gets an extra slot for each possible
    # lease, so that leases hold up no other run.
    max_leases = min(slots[PLAN] * len(tools), _MAX_LEASES)
    stages[PLAN] = plan = Plan(journal, runs, Fuser(local, max_leases), skips)
    slots[PLAN] += max_leases
    if parse and CHECK in stages:

        async def start(message: OpenedRecord, timer: bool) -> Outcome:
            compiled = await local.compile(message)
            return await (plan(message, timer, compiled) if compiled else parse(message, timer))

        stages[PARSE], slots[PARSE] = start, slots[PLAN]
    return local
