"""The tables of which stage may write each event, and which queue each event is handed to."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import Any

from interlock.contracts import events as e
from interlock.contracts import ledger_entries
from interlock.contracts.capabilities import Capability
from interlock.journal.subjects import ATTEST, Queue

STAGES = ("parse", "check", "plan", "execute", "verify", "commit")
GATEWAY = Queue("gateway")
PLAN = Queue("plan")
FIXED_QUEUES = (GATEWAY, Queue("parse"), Queue("check"), PLAN, Queue("verify"), ATTEST)

Draft = tuple[Queue | None, list[e.Event]]
"""A record that is yet to be stored: the queue that it is addressed to, if any, and its events."""

# In both tables the first match counts. The plan stage may also write events of the stages that it can call in its own
# process (fusion), but never one that says what became of an effect.
_WRITERS: tuple[tuple[type | tuple[type, ...], tuple[str, ...]], ...] = (
    (e.PlanEvent, ("plan",)),
    ((e.Produced, e.ToolObserved), ("execute", "plan")),
    ((e.Replied, e.UsageRecorded), ("execute",)),
    (e.Throttled, ("execute", "commit")),
    (e.Verified, ("verify", "plan")),
    (e.FusedPreviewVerified, ("plan",)),
    ((e.ToolsRequested, e.PreviewVerified, e.ReceiptVerified), ("verify",)),
    (e.Failed, ("execute", "verify", "commit", "plan")),
    ((e.Report, e.Blocked, e.Attested, ledger_entries.Entry), ("commit",)),
    ((e.Request, e.AbandonRequested, e.Seen, e.Erased), ("gateway",)),
    (e.Parsed, ("parse", "plan")),
    (e.Compiled, ("check", "plan")),
    (e.Rejected, ("parse", "check", "plan")),
    (e.SetAside, (*STAGES, "gateway")),
)
_READERS: tuple[tuple[type | tuple[type, ...], Queue], ...] = (
    (e.Submitted, Queue("parse")),
    (e.Parsed, Queue("check")),
    ((e.Result, e.Blocked, e.Request, e.Compiled, e.Rejected), PLAN),
    ((e.Report, e.Propose), Queue("verify")),
    ((e.Finished, e.AbandonRequested), ATTEST),
    ((e.TasksAnnounced, e.LabelsAnnounced, e.Parked, e.Attested, e.SetAside, e.Erased), GATEWAY),
)


def pool_of(capability: Capability) -> Queue:
    """Returns the queue of the workers that serve a capability."""
    return Queue("commit" if capability.kind == "effect" else "execute", capability.name)


def may_write(sender: str, event: e.Event) -> bool:
    return sender in _writers(type(event))


@cache
def _writers(kind: type) -> tuple[str, ...]:
    return next((senders for kinds, senders in _WRITERS if issubclass(kind, kinds)), ())


@cache
def _reader_of(kind: type) -> Callable[[Any], Queue | None]:
    if issubclass(kind, e.Query):
        return lambda query: Queue("execute", query.capability)
    if issubclass(kind, e.EffectCommand):
        return lambda command: Queue("commit", command.mutation.capability)
    queue = next((queue for kinds, queue in _READERS if issubclass(kind, kinds)), None)
    return lambda _: queue


def reader(event: e.Event) -> Queue | None:
    """Returns the queue whose stage must act on the event, or None if the event is only recorded."""
    return _reader_of(type(event))(event)


def hand_offs(events: Sequence[e.Event], readers: Iterable[Queue | None] | None = None) -> Iterator[Draft]:
    """Splits events into records, each ending with the one event that the receiving stage acts on.

    Any events that are left over form a last record, which is addressed to no queue.

    If `readers` is given, it supplies each event's queue, and the routing table is not used.
    """
    batch: list[e.Event] = []
    for event, queue in zip(events, readers or map(reader, events), strict=True):
        batch.append(event)
        if queue:
            yield queue, batch
            batch = []
    if batch:
        yield None, batch
