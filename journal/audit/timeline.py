"""A run's history in an auditor's terms: who asked, what was read, which checks ran, who approved what. Pure."""

from collections.abc import Iterator

from msgspec import Struct

from interlock.contracts import events as e
from interlock.contracts.durations import instant_text
from interlock.contracts.values import Json
from interlock.journal.store import OpenedRecord


class TimelineEntry(Struct, omit_defaults=True):
    at: str
    kind: str
    step: str | None = None
    principal: str | None = None
    detail: dict[str, Json] = {}


def account(messages: list[OpenedRecord]) -> Iterator[TimelineEntry]:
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
            if found := _meaning(event):
                step = steps.get(event.task) if isinstance(event, e.TaskDecided) else getattr(event, "step", None)
                principal = event.principal if isinstance(event, e.Request | e.Seen | e.Erased) else None
                detail = {key: value for key, value in found[1].items() if value not in (None, ())}
                yield TimelineEntry(instant_text(message.envelope.at), found[0], step, principal, detail)


def _meaning(event: e.Event) -> tuple[str, dict[str, Json]] | None:
    match event:
        case e.Submitted():
            return "submitted", {"spec": event.spec, "inputs": event.inputs}
        case e.Rejected() | e.Failed():
            return "refused", {"code": event.failure.code, "message": event.failure.message}
        case e.Query():
            return "asked" if isinstance(event, e.CallModel) else "read", {
                "capability": event.capability,
                "args": event.args,
            }
        case e.Verified():
            return "verified", {"checks": event.checks, "value": event.value}
        case e.ToolObserved():
            return "observed", {"value": event.value}
        case e.PreviewVerified():
            return "previewed", {"checks": event.checks, "hash": event.hash, "preview": event.preview}
        case e.TaskOpened():
            return "opened", {"task": event.id, "kind": event.kind, "roles": event.roles, "reasons": event.reasons}
        case e.TaskDecided():
            return event.verdict, {"task": event.task, "hash": event.hash, "value": event.value, "reason": event.reason}
        case e.TaskClosed() if event.outcome != "decided":
            return event.outcome, {"task": event.task}
        case e.Apply():
            return "released", {
                "capability": event.mutation.capability,
                "key": event.mutation.key,
                "args": event.mutation.full_args,
            }
        case e.Blocked():
            return "blocked", {"by": event.by}
        case e.Unknown():
            return "unknown", {"reason": event.reason}
        case e.ReceiptVerified():
            failed = event.failure.message if event.failure else None
            return "reused" if event.reused else "receipt", {
                "checks": event.checks,
                "receipt": event.value,
                "failed": failed,
            }
        case e.Signalled():
            return "signalled", {"name": event.name, "value": event.value}
        case e.CancelRequested():
            return "cancel", {"rollback": event.rollback, "overrule_reuse": event.overrule_reuse or None}
        case e.ResumeRequested():
            return "resume", {}
        case e.Seen():
            return "seen", {}
        case e.Halted():
            return event.status, {"output": event.output, "error": event.failure.code if event.failure else None}
        case e.Attested():
            return "attested", {}
    return None
