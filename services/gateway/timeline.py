"""What happened in a run, and who did it, without the run's values. Pure."""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from interlock.contracts import events as e
from interlock.contracts.durations import instant_text
from interlock.contracts.values import Json
from interlock.journal.store import OpenedRecord

# The details that can quote a value of the run.
PROSE = ("message", "reason", "failed")


class Entry(Struct, frozen=True, omit_defaults=True):
    at: str
    kind: str
    step: str | None = None
    principal: str | None = None
    detail: dict[str, Json] = {}


def timeline(messages: Iterable[OpenedRecord]) -> Iterator[Entry]:
    """Oldest first. A report that was stored twice is told once."""
    told: set[tuple[type, str, int]] = set()
    steps: dict[str, str] = {}
    for message in messages:
        for event in message.envelope.events:
            if isinstance(event, e.TaskOpened):
                steps[event.id] = event.step
            if isinstance(event, e.Report):
                if (type(event), event.step, event.turn) in told:
                    continue
                told.add((type(event), event.step, event.turn))
            if found := _by_people(event) or _by_stages(event):
                step = steps.get(event.task) if isinstance(event, e.TaskDecided) else getattr(event, "step", None)
                principal = event.principal if isinstance(event, e.Request | e.Seen) else None
                detail = {key: value for key, value in found[1].items() if value not in (None, ())}
                yield Entry(instant_text(message.envelope.at), found[0], step, principal, detail)


def _by_people(event: e.Event) -> tuple[str, dict[str, Json]] | None:
    match event:
        case e.Submitted():
            return "submitted", {}
        case e.TaskDecided():
            needs = f"{event.missing} more" if event.missing else None
            return event.verdict, {"task": event.task, "hash": event.hash, "reason": event.reason, "needs": needs}
        case e.Signalled():
            return "signalled", {"name": event.name}
        case e.CancelRequested():
            return "cancel", {"overrules": "reuse" if event.overrule_reuse else None}
        case e.ResumeRequested():
            return "resume", {}
        case e.Seen():
            return "seen", {}
    return None


def _by_stages(event: e.Event) -> tuple[str, dict[str, Json]] | None:
    match event:
        case e.Rejected() | e.Failed():
            return "refused", {"code": event.failure.code, "message": event.failure.message}
        case e.Query():
            return "asked" if isinstance(event, e.CallModel) else "read", {"capability": event.capability}
        case e.Verified():
            return "verified", {"checks": event.checks}
        case e.ToolObserved():
            return "observed", {}
        case e.PreviewVerified():
            return "previewed", {"checks": event.checks, "hash": event.hash}
        case e.TaskOpened():
            return "opened", {"kind": event.kind, "task": event.id, "roles": event.roles}
        case e.TaskClosed() if event.outcome != "decided":
            return event.outcome, {"task": event.task}
        case e.Apply():
            return "released", {"capability": event.mutation.capability}
        case e.Blocked():
            return "blocked", {"by": event.by}
        case e.Unknown():
            return "unknown", {"reason": event.reason}
        case e.ReceiptVerified():
            failed = event.failure.message if event.failure else None
            return "reused" if event.reused else "receipt", {"checks": event.checks, "failed": failed}
        case e.Halted():
            return event.status, {"error": event.failure.code if event.failure else None}
        case e.Attested():
            return "attested", {}
    return None
