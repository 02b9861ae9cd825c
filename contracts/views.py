"""The read-only views of runs, tasks and reports that commands, the client and the bus return."""

from typing import Literal

from msgspec import Struct

from interlock.contracts.errors import Diagnostic, Failure
from interlock.contracts.prompts import Message, Prompt
from interlock.contracts.values import Json

RunStatus = Literal["running", "waiting", "succeeded", "failed", "cancelled"]
CallKind = Literal["read", "effect", "workflow"]
EffectState = Literal["pending", "previewed", "sending", "applied", "reused", "not_applied", "unknown", "undone"]


class Task(Struct, frozen=True, kw_only=True):
    """A decision that a run needs from a person, such as an approval, an answer or a review."""

    id: str
    kind: str
    run: str
    step: str
    message: str
    roles: tuple[str, ...]
    submitter: str
    takes: tuple[str, ...]
    """The verbs that can decide the task."""
    clears_effect: bool
    """Whether approving lets an effect go ahead. The run's submitter may not approve such a task."""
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
    """How many different people must approve the task."""
    approved_by: tuple[str, ...] = ()
    """The principals who have approved the task so far."""
    excluded: tuple[str, ...] = ()
    """The principals who may not approve the task, because they gave a separate approval for the same effect."""
    truncated: bool = False
    """Whether values were left out of this bus message, by redaction or for size. Ask `tasks` for the whole task."""
    title: str | None = None
    """The spec's own words for the task, for an inbox."""
    reminders: int = 0
    """How many reminders have been sent."""
    escalated_to: tuple[str, ...] = ()
    """The roles in `roles` that were added because nobody decided the task in time."""
    amendable: dict[str, str] = {}
    """The arguments that an approver may change with `amend`, each with the condition that its new value must meet."""


class EffectView(Struct, frozen=True, kw_only=True):
    """One of a run's effects, with its idempotency key, its state, and its receipt if it has one."""

    step: str
    capability: str
    key: str
    state: EffectState
    receipt: Json = None


class StepView(Struct, frozen=True, kw_only=True):
    """One step of a run, with its status and the number of attempts so far."""

    id: str
    status: str
    attempts: int
    error: Failure | None = None
    """Why the step failed, if it did, even if a `catch` has handled that or other items are still running."""


class Usage(Struct, frozen=True):
    """The tokens and dollars that model calls used, including calls that failed."""

    tokens: int = 0
    usd: float = 0.0
    input_tokens: int = 0
    """How many of `tokens` the providers reported as prompt tokens."""

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(self.tokens + other.tokens, self.usd + other.usd, self.input_tokens + other.input_tokens)


class Exchange(Struct, frozen=True, kw_only=True):
    """One model call: the prompt, the reply or error, and the cost."""

    step: str
    model: str
    prompt: Prompt
    reply: Message | None = None
    error: Failure | None = None
    usage: Usage = Usage()


class Run(Struct, frozen=True, kw_only=True):
    """A run as `show` returns it: its status, output, steps, effects and open tasks."""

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
    kept_signals: tuple[str, ...] = ()
    """The signals that have come and that no step has taken, as `NAME` or `NAME/ABOUT`. It lists at most 100."""
    waiting_for: tuple[str, ...] = ()
    """What the run is waiting for apart from its tasks, such as a signal, a time or a worker."""
    diagnostics: tuple[Diagnostic, ...] = ()
    labels: dict[str, Json] = {}
    revision: str | None = None
    """The digest of the spec's text."""
    usage: Usage = Usage()
    erased: bool = False
    archived: str | None = None
    """The file that `archive` wrote the run to. The journal then has only the run's summary."""
    truncated: bool = False
    """Whether values were left out of this notice, by redaction or to fit the bus. The `show` verb has them."""


class RunSummary(Struct, frozen=True, kw_only=True):
    """A run in brief. It holds none of the run's values, and so is stored without encryption."""

    run: str
    workflow: str | None
    status: RunStatus
    principal: str
    submitted_at: str
    error: str | None = None
    """The code of the error that stopped the run."""
    roles: tuple[str, ...] = ()
    """The roles that may see the run: its escalation role, and the roles that its tasks have gone to."""
    revision: str | None = None
    """The digest of the spec's text."""


class ListedRun(RunSummary, frozen=True, kw_only=True):
    """A run as `runs` lists it."""

    labels: dict[str, Json] = {}
    """The run's labels, with secrets redacted and long values cut short. `show` has them whole."""
    cursor: str | None = None
    """The run's place in the list. As `before`, it gives the next page even if the run has changed since."""


class Tick(Struct, frozen=True, kw_only=True):
    """One time at which a schedule was due or was run by hand, and what came of it."""

    at: str
    outcome: Literal["started", "skipped", "missed", "refused"]
    run: str | None = None
    status: RunStatus | None = None
    """The run's status now."""
    error: str | None = None
    """The code of the refusal, or of the error that stopped the run."""
    reason: str | None = None
    """Why no run was started."""
    by: str | None = None
    """The principal who ran the schedule by hand."""


class ScheduleView(Struct, frozen=True, kw_only=True):
    """A schedule as `schedules` lists it."""

    name: str
    workflow: str
    cron: str
    zone: str
    principal: str
    paused_by: str | None
    served: bool
    """Whether a process that fires the schedule is running."""
    problem: str | None
    """Why its ticks would be refused as things stand, such as that no workflow has the name."""
    next: str | None
    """The time of the next tick, or None while the schedule is paused."""
    last: Tick | None
    recent: tuple[Tick, ...]
    """The latest ticks, newest first."""


class TimelineEntry(Struct, frozen=True, omit_defaults=True):
    """One thing that happened in a run: when, what kind of thing, in which step, and at whose request."""

    at: str
    kind: str
    step: str | None = None
    principal: str | None = None
    detail: dict[str, Json] = {}


class StepBurden(Struct, frozen=True, kw_only=True):
    """One step's complexity: its decision paths, its context in tokens, and the artifacts in use at that step."""

    id: str
    cyclomatic: int
    context_tokens: int
    live_artifacts: int


class Burden(Struct, frozen=True, kw_only=True):
    """A workflow's complexity, as a whole and for each step."""

    cyclomatic: int = 0
    context_tokens: int = 0
    live_artifacts: int = 0
    steps: tuple[StepBurden, ...] = ()


class CheckReport(Struct, frozen=True, kw_only=True):
    """The result of checking a spec. `ok` is true if none of the diagnostics is an error."""

    ok: bool
    diagnostics: tuple[Diagnostic, ...]
    burden: Burden = Burden()
    workflow: str | None = None
    ir: str | None = None


class Publication(Struct, frozen=True, kw_only=True):
    """One published revision of a workflow."""

    workflow: str
    revision: str
    reference: str
    """What to submit as `workflow` to get exactly this revision."""


class PersonView(Struct, frozen=True, kw_only=True):
    """A principal, with the roles that the settings list and those that the OpenID provider grants."""

    name: str
    listed_roles: tuple[str, ...]
    provider_roles: tuple[str, ...]
    confirmed_at: str | None
    """When the provider last stated this person's groups."""


class Offer(Struct, frozen=True, kw_only=True):
    """A read, an effect or a named workflow that policy could let a principal call."""

    kind: CallKind
    name: str
    description: str
    arguments: Json
    """The JSON Schema of a tool's arguments, or of a workflow's inputs as one object."""
    only_reads: bool
    """Whether every call is a new run, because it can change nothing and wait for nobody."""


class Diagnosis(Struct, frozen=True):
    """The result of one of `interlock doctor`'s checks."""

    check: str
    status: Literal["ok", "warning", "error"]
    message: str
    fix: str | None = None


class AuditReport(Struct, frozen=True, kw_only=True):
    """The result of checking a run's records against its signed attestation."""

    ok: bool
    run: str | None = None
    status: str | None = None
    key_id: str | None = None
    records: int = 0
    ledger_records: int = 0
    unattested: int = 0
    """How many records were stored after the attestation, and so are not covered by it."""
    problems: tuple[str, ...] = ()
