"""What commands, the client and the bus return."""

from typing import Literal

from msgspec import Struct

from interlock.contracts.errors import Diagnostic, Failure
from interlock.contracts.prompts import Message, Prompt
from interlock.contracts.values import Json

RunStatus = Literal["running", "waiting", "succeeded", "failed", "cancelled"]
EffectState = Literal["pending", "previewed", "sending", "applied", "reused", "not_applied", "unknown", "undone"]


class Task(Struct, frozen=True, kw_only=True):
    id: str
    kind: str
    run: str
    step: str
    message: str
    roles: tuple[str, ...]
    submitter: str
    takes: tuple[str, ...]
    """The verbs that decide it."""
    clears_effect: bool
    """Whether approving lets a mutation go ahead, which its submitter may not do."""
    expires_at: str | None
    hash: str | None
    capability: str | None
    key: str | None
    args: Json
    preview: Json
    show: Json
    reasons: tuple[str, ...]
    candidate: Json
    schema: Json
    error: Failure | None
    history: tuple[Failure, ...]
    conversation: tuple[Message, ...] = ()
    count: int = 1
    """How many different people must approve it."""
    approved_by: tuple[str, ...] = ()
    """Those who have so far."""
    excluded: tuple[str, ...] = ()
    """Those who may not approve it, since they gave a separate approval for the same effect."""
    truncated: bool = False
    """True on a notice that was redacted, or would not fit on the bus: ask with `tasks`."""


class EffectView(Struct, frozen=True, kw_only=True):
    step: str
    capability: str
    key: str
    state: EffectState
    receipt: Json = None


class StepView(Struct, frozen=True, kw_only=True):
    id: str
    status: str
    attempts: int


class Usage(Struct, frozen=True):
    """What its model calls used, failed ones too."""

    tokens: int = 0
    usd: float = 0.0
    input_tokens: int = 0
    """The part of `tokens` that providers reported as prompts."""

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(self.tokens + other.tokens, self.usd + other.usd, self.input_tokens + other.input_tokens)


class Exchange(Struct, frozen=True, kw_only=True):
    """One model call."""

    step: str
    model: str
    prompt: Prompt
    reply: Message | None = None
    error: Failure | None = None
    usage: Usage = Usage()


class Run(Struct, frozen=True, kw_only=True):
    run: str
    workflow: str | None
    status: RunStatus
    output: Json = None
    error: Failure | None = None
    tasks: tuple[Task, ...] = ()
    effects: tuple[EffectView, ...] = ()
    steps: tuple[StepView, ...] = ()
    principal: str
    submitted_at: str
    waiting_for: tuple[str, ...] = ()
    """Whatever holds the run up apart from its tasks: a signal, a time, a worker."""
    diagnostics: tuple[Diagnostic, ...] = ()
    labels: dict[str, Json] = {}
    usage: Usage = Usage()
    erased: bool = False
    truncated: bool = False
    """True on a notice that was redacted, or would not fit on the bus: ask with `show`."""


class RunSummary(Struct, frozen=True, kw_only=True):
    run: str
    workflow: str | None
    status: RunStatus
    principal: str
    submitted_at: str
    error: str | None = None
    roles: tuple[str, ...] = ()
    """Its escalation role and those that its tasks have gone to, whose holders may see it."""


class TimelineEntry(Struct, frozen=True, omit_defaults=True):
    """One thing that happened in a run: when, what kind of thing, in which step, and at whose request."""

    at: str
    kind: str
    step: str | None = None
    principal: str | None = None
    detail: dict[str, Json] = {}


class StepBurden(Struct, frozen=True, kw_only=True):
    id: str
    cyclomatic: int
    context_tokens: int
    live_artifacts: int


class Burden(Struct, frozen=True, kw_only=True):
    cyclomatic: int = 0
    context_tokens: int = 0
    live_artifacts: int = 0
    steps: tuple[StepBurden, ...] = ()


class CheckReport(Struct, frozen=True, kw_only=True):
    ok: bool
    diagnostics: tuple[Diagnostic, ...]
    burden: Burden = Burden()
    workflow: str | None = None
    ir: str | None = None


class Publication(Struct, frozen=True, kw_only=True):
    workflow: str
    revision: str
    reference: str
    """What to submit as `workflow` to get exactly this revision."""


class Diagnosis(Struct, frozen=True):
    check: str
    status: Literal["ok", "warning", "error"]
    message: str
    fix: str | None = None


class AuditReport(Struct, frozen=True, kw_only=True):
    ok: bool
    run: str | None = None
    status: str | None = None
    key_id: str | None = None
    records: int = 0
    ledger_records: int = 0
    unattested: int = 0
    problems: tuple[str, ...] = ()
