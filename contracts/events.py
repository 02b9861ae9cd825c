"""Everything that a run's journal can say, grouped by who may say it.

Plan numbers each command it gives a step with a `turn`, and a result names the turn it answers.
"""

from typing import Literal

from msgspec import UNSET, Struct

from interlock.contracts.errors import Diagnostic, Failure
from interlock.contracts.ir import Requirement
from interlock.contracts.prompts import Finish, Message, Prompt, ToolCall
from interlock.contracts.values import Json
from interlock.contracts.views import RunSummary, Usage

Status = Literal["succeeded", "failed", "cancelled"]
# Until when a value is fresh, and the input or step whose `fresh` says so.
Expiry = tuple[float, str]


class Event(Struct, frozen=True, omit_defaults=True, tag_field="type"):
    pass


# The gateway, for a principal


class Request(Event, frozen=True):
    principal: str


class Submitted(Request, frozen=True, tag="submitted"):
    spec: str
    """The digest of the spec's text."""
    inputs: dict[str, Json]
    fingerprint: str


class TaskDecided(Request, frozen=True, tag="task_decided"):
    task: str
    verdict: Literal["approved", "rejected", "answered", "applied", "not_applied"]
    hash: str | None = None
    value: Json = None
    reason: str | None = None
    missing: int = 0
    """How many more people must approve. The task stays open until there are none."""


class Signalled(Request, frozen=True, tag="signalled"):
    name: str
    value: Json = None
    id: str | None = None


class CancelRequested(Request, frozen=True, tag="cancel_requested"):
    round: int
    rollback: bool = False
    overrule_reuse: bool = False


class ResumeRequested(Request, frozen=True, tag="resume_requested"):
    round: int
    """The round to start. A run that is not being reopened gives its present one."""
    retried: tuple[str, ...] = ()
    """The hashes of the `set_aside` records whose messages were delivered again."""


class Seen(Event, frozen=True, tag="seen"):
    """The first time that someone other than its submitter was shown the run's values."""

    principal: str


class Erased(Event, frozen=True, tag="erased"):
    """The run's data key is destroyed. `summary` is all that can be said of it from here on."""

    principal: str
    summary: RunSummary


# Parse and check


class Parsed(Event, frozen=True, tag="parsed"):
    document: str


class Compiled(Event, frozen=True, tag="compiled"):
    ir: str
    workflow: str
    inputs: dict[str, Json]
    escalation: str | None = None


class Rejected(Event, frozen=True, tag="rejected"):
    failure: Failure
    diagnostics: tuple[Diagnostic, ...] = ()
    workflow: str | None = None


# Plan: where the run stands. A thread is the run's own line of control (named ""), or one item of a fan-out.


class PlanEvent(Event, frozen=True):
    pass


class DecisionHeader(PlanEvent, frozen=True, tag="decided"):
    """Opens each of plan's records: its version, the clock it was given, and the last record it had read."""

    planner: int
    now: float
    seen: int


class RunStarted(PlanEvent, frozen=True, tag="began"):
    at: float
    expiry: dict[str, Expiry] = {}
    task: str | None = None
    labels: dict[str, Json] = {}


class ThreadStarted(PlanEvent, frozen=True, tag="spawned"):
    thread: str
    step: str | None = None
    """The fan-out that it is the next item of."""


class NodeEntered(PlanEvent, frozen=True, tag="moved"):
    thread: str
    node: int
    ready: tuple[str, ...] = ()
    loops: tuple[tuple[int, int], ...] = ()
    """The open `while` loops: each one's node and index."""
    arm: int | None = None
    """Which way the node that it leaves sent it, or which catch of `caught` took it."""
    caught: int | None = None


class SlotReleased(PlanEvent, frozen=True, tag="rested"):
    """An item that waits gives up its slot."""

    thread: str


class SlotAcquired(PlanEvent, frozen=True, tag="roused"):
    thread: str


class ItemFinished(PlanEvent, frozen=True, tag="collected"):
    thread: str
    value: Json = None


class ErrorRaised(PlanEvent, frozen=True, tag="raised"):
    thread: str
    failure: Failure
    step: str | None = None


class FanOutStarted(PlanEvent, frozen=True, tag="spread"):
    step: str
    item: str
    items: list[Json]
    expiry: Expiry | None = None


class GateTierPassed(PlanEvent, frozen=True, tag="gated"):
    """The result of turn `candidate` has passed its conditions and the first `passed` assessors."""

    step: str
    candidate: int
    passed: int = 0


class Paused(PlanEvent, frozen=True, tag="paused"):
    step: str
    until: float | None = None
    signal: str | None = None


class BackedOff(PlanEvent, frozen=True, tag="backed_off"):
    step: str
    until: float
    failure: Failure


class ConversationExtended(PlanEvent, frozen=True, tag="noted"):
    """Adds to a step's conversation. With a `failure`, this is a repair."""

    step: str
    messages: tuple[Message, ...] = ()
    failure: Failure | None = None


class ModelCallDeferred(PlanEvent, frozen=True, tag="deferred"):
    """Its model call waits for those in flight to give back the budget that they do not use."""

    step: str


class EffectInDoubt(PlanEvent, frozen=True, tag="doubted"):
    """These ledger attempts may have taken effect. With none, the doubt is over."""

    step: str
    attempts: tuple[str, ...] = ()
    sent: Json = None


class Restarted(PlanEvent, frozen=True, tag="restarted"):
    step: str
    reason: Literal["changed", "person"]
    void: tuple[str, ...] = ()
    """The names of the grants that no longer count. Format 1 named their tasks."""


class Completed(PlanEvent, frozen=True, tag="completed"):
    step: str
    writes: str | None = None
    turn: int | None = None
    """The turn whose result is the artifact, where `value` is not given."""
    value: Json = UNSET
    unlocks: tuple[str, ...] = ()
    expiry: Expiry | None = None


class StepCancelled(PlanEvent, frozen=True, tag="dropped"):
    step: str


class TaskOpened(PlanEvent, frozen=True, tag="task_opened"):
    id: str
    kind: Literal["approval", "review", "question", "reconcile"]
    step: str
    message: str
    roles: tuple[str, ...] = ()
    expires_at: float | None = None
    on_approve: Literal["pass", "retry", "accept"] = "pass"
    hash: str | None = None
    args: Json = None
    preview: Json = None
    show: Json = None
    reasons: tuple[str, ...] = ()
    candidate: Json = None
    failure: Failure | None = None
    count: int = 1
    approved_by: tuple[str, ...] = ()
    """Those whose approvals on earlier tasks go towards `count`."""
    excluded: tuple[str, ...] = ()


class TaskClosed(PlanEvent, frozen=True, tag="task_closed"):
    task: str
    outcome: Literal["decided", "expired", "withdrawn"] = "decided"


class TasksAnnounced(PlanEvent, frozen=True, tag="announced"):
    tasks: tuple[str, ...]


class Parked(PlanEvent, frozen=True, tag="parked"):
    """Nothing more can happen without a person, a signal or a long pause."""


class TimeBudgetRenewed(PlanEvent, frozen=True, tag="renewed"):
    at: float


class Halted(PlanEvent, frozen=True, tag="halted"):
    """No step starts from here on. The run finishes once its effects in flight are settled."""

    status: Status
    failure: Failure | None = None
    output: Json = None
    rollback: bool = False


class Finished(PlanEvent, frozen=True, tag="finished"):
    round: int
    failure: Failure | None = None


class Reopened(PlanEvent, frozen=True, tag="reopened"):
    at: float


# Plan: commands


class Command(PlanEvent, frozen=True):
    step: str
    turn: int


class Query(Command, frozen=True):
    """For execute."""

    capability: str
    principal: str
    attempt: int
    args: dict[str, Json]
    reads: dict[str, Json] = {}
    assessor: int | None = None


class Invoke(Query, frozen=True, tag="invoke"):
    tool: int | None = None
    """Which of an agent's tools this is."""
    feedback: tuple[str, ...] = ()
    lease: int | None = None
    """Where a planner makes this read itself: the record whose delivery it holds meanwhile."""


class CallModel(Query, frozen=True, kw_only=True, tag="consult"):
    prompt: Prompt
    reserved: Usage


class Propose(Command, frozen=True, tag="propose"):
    """A value that no tool produced, for the gate."""

    value: Json
    reads: dict[str, Json] = {}
    origin: Literal["step", "fallback", "person"] = "step"
    signal: str | None = None


class Mutation(Struct, frozen=True, omit_defaults=True):
    capability: str
    key: str
    args: dict[str, Json]
    principal: str
    attempt: int
    reads: dict[str, Json] = {}
    completed: dict[str, Json] | None = None
    """`args` with the tool's defaults, as they were previewed. None where no default was missing."""
    overruled_by: str | None = None
    """On an undo: the operator who lets it go ahead though another run has reused the receipt."""

    @property
    def full_args(self) -> dict[str, Json]:
        return self.completed or self.args


class GivenApproval(Struct, frozen=True):
    """A person's approval of one hash."""

    task: str
    principal: str
    roles: tuple[str, ...]
    hash: str

    @property
    def name(self) -> str:
        return f"{self.task}/{self.principal}"


class EffectCommand(Command, frozen=True):
    mutation: Mutation


class Prepare(EffectCommand, frozen=True, tag="prepare"):
    pass


class Apply(EffectCommand, frozen=True, tag="apply"):
    hash: str
    grants: tuple[GivenApproval, ...] = ()
    required: tuple[Requirement, ...] = ()
    expiry: Expiry | None = None


class Withdraw(EffectCommand, frozen=True, tag="withdraw"):
    """Bars the `Apply` of the same turn, if it has not started."""


class Resolve(EffectCommand, frozen=True, tag="resolve"):
    attempts: tuple[str, ...]
    resolver: str
    applied: bool
    receipt: Json = None


# Execute and commit, to verify


class Report(Event, frozen=True):
    step: str
    turn: int


class Produced(Report, frozen=True, tag="produced"):
    value: Json
    reads: dict[str, Json] = {}
    assessor: int | None = None


class Replied(Report, frozen=True, tag="replied"):
    text: str
    calls: tuple[ToolCall, ...] = ()
    finish: Finish = "complete"
    reads: dict[str, Json] = {}
    assessor: int | None = None


class UsageRecorded(Event, frozen=True, tag="spent"):
    """Comes with every outcome of a `CallModel`."""

    step: str
    turn: int
    usage: Usage


class Previewed(Report, frozen=True, tag="previewed"):
    hash: str
    args: dict[str, Json]
    preview: Json
    required: tuple[Requirement, ...] = ()
    reads: dict[str, Json] = {}
    defaulted: bool = False
    """Whether `args` has defaults that the spec did not write."""


class ReceiptReceived(Report, frozen=True, tag="received"):
    receipt: Json
    args: dict[str, Json]
    reused: bool = False
    reads: dict[str, Json] = {}
    inexact: str | None = None
    """Why `receipt` is only the nearest storable form of what the tool returned."""


# Results, to plan


class Result(Report, frozen=True):
    pass


class Verified(Result, frozen=True, tag="verified"):
    value: Json
    checks: tuple[str, ...] = ()
    confidence: float | None = None


class ToolsRequested(Result, frozen=True, tag="requested"):
    """The model wants tools before it answers."""

    text: str
    calls: tuple[ToolCall, ...]


class ToolObserved(Result, frozen=True, tag="observed"):
    """What one of an agent's tools returned. It is no artifact, so it passes no gate."""

    value: Json


class PreviewVerified(Result, frozen=True, tag="cleared"):
    hash: str
    preview: Json
    required: tuple[Requirement, ...] = ()
    checks: tuple[str, ...] = ()
    completed: dict[str, Json] | None = None
    """The arguments with the tool's defaults. None where no default was missing."""


class ReceiptVerified(Result, frozen=True, tag="confirmed"):
    """The effect is applied, even if `failure` says that its receipt did not pass."""

    value: Json
    reused: bool = False
    checks: tuple[str, ...] = ()
    failure: Failure | None = None


class Failed(Result, frozen=True, tag="failed"):
    """From commit, this also says that nothing the step sent has taken effect, or still might."""

    failure: Failure
    retry_after_s: float | None = None
    candidate: Json = None


class Outdated(Result, frozen=True, tag="outdated"):
    """Nothing was sent, because the preview or the approvals needed have changed."""

    void: tuple[str, ...] = ()


class Unknown(Result, frozen=True, tag="unknown"):
    attempts: tuple[str, ...]
    sent: Json
    reason: str
    retry: bool = False
    """Whether another attempt might settle it without a person."""


class Blocked(Event, frozen=True, tag="blocked"):
    """The command waits for another run or step to settle its attempt on the same key. Its result comes after that."""

    step: str
    turn: int
    by: str
    """That run and step."""


# The end, and any stage's host


class Attested(Event, frozen=True, tag="attested"):
    round: int
    attestation: dict[str, Json]


class SetAside(Event, frozen=True, tag="set_aside"):
    record: int
    reason: str
    blocks: bool = True
    """False for bytes that were never part of the run."""


# Every kind that can be stored. A stored tag never changes, whatever its class is called.
RunEvent = (
    Submitted
    | TaskDecided
    | Signalled
    | CancelRequested
    | ResumeRequested
    | Seen
    | Erased
    | Parsed
    | Compiled
    | Rejected
    | DecisionHeader
    | RunStarted
    | ThreadStarted
    | NodeEntered
    | SlotReleased
    | SlotAcquired
    | ItemFinished
    | ErrorRaised
    | FanOutStarted
    | GateTierPassed
    | Paused
    | BackedOff
    | ConversationExtended
    | ModelCallDeferred
    | EffectInDoubt
    | Restarted
    | Completed
    | StepCancelled
    | TaskOpened
    | TaskClosed
    | TasksAnnounced
    | Parked
    | TimeBudgetRenewed
    | Halted
    | Finished
    | Reopened
    | Invoke
    | CallModel
    | Propose
    | Prepare
    | Apply
    | Withdraw
    | Resolve
    | Produced
    | Replied
    | UsageRecorded
    | Previewed
    | ReceiptReceived
    | Verified
    | ToolsRequested
    | ToolObserved
    | PreviewVerified
    | ReceiptVerified
    | Failed
    | Outdated
    | Unknown
    | Blocked
    | Attested
    | SetAside
)
