"""Builds a run's timeline: who asked for what, what was read, which checks ran, and who approved. Pure."""

from collections.abc import Iterable, Iterator

from interlock.contracts import events as e
from interlock.contracts.durations import instant_text
from interlock.contracts.values import Json
from interlock.contracts.views import TimelineEntry
from interlock.journal.store import OpenedRecord

FREE_TEXT = ("message", "reason", "failed")
"""The names of the details that hold free text. Even in a brief timeline, that text can quote a run's values."""
_AboutTask = e.TaskDecided | e.TaskReminded | e.TaskEscalated
_BRIEF_ONLY = ("needs", "overrules")
# The details of a brief timeline, in the order in which they are shown.
_BRIEF = (
    "kind",
    "task",
    "roles",
    "name",
    "capability",
    "checks",
    "hash",
    "by",
    "code",
    "error",
    *FREE_TEXT,
    *_BRIEF_ONLY,
)


def timeline(records: Iterable[OpenedRecord], *, brief: bool = False) -> Iterator[TimelineEntry]:
    """Yields a run's entries, oldest first. A report or an `Apply` that was stored twice gets one entry.

    `replay` prints the full timeline. The console shows the `brief` one, which leaves out the run's values.
    """
    reported: set[tuple[type, str, int]] = set()
    task_steps: dict[str, str] = {}
    for record in records:
        # The rollback of a stopped run is stored as a cancel and a resume. The person asked for one thing.
        rolls_back = brief and any(
            isinstance(each, e.CancelRequested) and each.rollback for each in record.envelope.events
        )
        for event in record.envelope.events:
            if rolls_back and isinstance(event, e.ResumeRequested):
                continue
            if isinstance(event, e.TaskOpened):
                task_steps[event.id] = event.step
            if isinstance(event, e.Report | e.Apply):
                if (type(event), event.step, event.turn) in reported:
                    continue
                reported.add((type(event), event.step, event.turn))
            if described := _describe(event):
                kind, known = described
                kind = "rollback" if rolls_back and kind == "cancel" else kind
                step = task_steps.get(event.task) if isinstance(event, _AboutTask) else getattr(event, "step", None)
                step = event.failure.step if isinstance(event, e.ErrorRaised) else step
                principal = event.principal if isinstance(event, e.Request | e.Seen) else None
                names = _BRIEF if brief else [name for name in known if name not in _BRIEF_ONLY]
                detail = {name: known[name] for name in names if known.get(name) not in (None, ())}
                if isinstance(event, e.Request) and event.token:
                    detail |= {"token": event.token.id, "issued_by": event.token.issued_by}
                yield TimelineEntry(instant_text(record.envelope.at), kind, step, principal, detail)


def _describe(event: e.Event) -> tuple[str, dict[str, Json]] | None:
    """Returns the kind and details of an event's entry, or None for an event that the timeline leaves out."""
    match event:
        case e.Submitted():
            return "submitted", {"spec": event.spec, "inputs": event.inputs}
        case e.Rejected() | e.Failed():
            return "refused", {"code": event.failure.code, "message": event.failure.message}
        case e.Query():
            kind = "asked" if isinstance(event, e.CallModel) else "read"
            return kind, {"capability": event.capability, "args": event.args}
        case e.Verified():
            return "verified", {"checks": event.checks, "value": event.value}
        case e.ToolObserved():
            return "observed", {"value": event.value}
        case e.PreviewVerified():
            return "previewed", {"checks": event.checks, "hash": event.hash, "preview": event.preview}
        case e.TaskOpened():
            return "opened", {"task": event.id, "kind": event.kind, "roles": event.roles, "reasons": event.reasons}
        case e.TaskDecided():
            decision = {"task": event.task, "hash": event.hash, "value": event.value, "reason": event.reason}
            return event.verdict, decision | {"needs": f"{event.missing} more" if event.missing else None}
        case e.TaskReminded():
            return "reminded", {"task": event.task}
        case e.TaskEscalated():
            return "escalated", {"task": event.task}
        case e.TaskClosed() if event.outcome != "decided":
            return event.outcome, {"task": event.task}
        case e.Apply():
            mutation = event.mutation
            return "released", {"capability": mutation.capability, "key": mutation.key, "args": mutation.full_args}
        case e.Blocked():
            return "blocked", {"by": event.by}
        case e.Unknown():
            return "unknown", {"reason": event.reason}
        case e.ReceiptVerified():
            failed = event.failure.message if event.failure else None
            kind = "reused" if event.reused else "receipt"
            return kind, {"checks": event.checks, "receipt": event.value, "failed": failed}
        case e.Signalled():
            return "signalled", {"name": event.name, "about": event.about, "value": event.value}
        case e.ErrorRaised(step=None) if event.failure.code == "interrupted":
            # An interrupt that fires too late to stop a step has no entry.
            return "interrupted", {"message": event.failure.message}
        case e.FanOutStarted(kind="workflow"):
            return "called", {"inputs": event.items[0]}
        case e.CancelRequested():
            overrule = {"overrule_reuse": True, "overrules": "reuse"} if event.overrule_reuse else {}
            return "cancel", {"rollback": event.rollback, **overrule}
        case e.ResumeRequested():
            return "resume", {}
        case e.UpgradeRequested():
            return "upgrade", {"spec": event.revision.spec, "ir": event.revision.ir}
        case e.Upgraded():
            return "upgraded", {}
        case e.Seen():
            return "seen", {}
        case e.Halted():
            return event.status, {"output": event.output, "error": event.failure.code if event.failure else None}
        case e.Attested():
            return "attested", {}
    return None
