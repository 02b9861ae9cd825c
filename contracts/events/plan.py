"""The events in which the plan stage records where a run stands.

The events that move its threads are in `plan_threads`.
"""

from typing import Literal

from msgspec import UNSET

from interlock.contracts.errors import Failure
from interlock.contracts.events.base import Expiry, PlanEvent
from interlock.contracts.events.plan_threads import FanOutStarted, ThreadEvent
from interlock.contracts.ir import Requirement
from interlock.contracts.prompts import Message
from interlock.contracts.values import Json

Status = Literal["succeeded", "failed", "cancelled"]


class DecisionHeader(PlanEvent, frozen=True, tag="decided"):
    """The first event of each record that the plan stage writes.

    It holds what a replay needs to decide the same way.
    """

    planner: int
    """The planner's version."""
    now: float
    """The clock reading that the decision used, in seconds since the epoch."""
    seen: int
    """The sequence number of the last record that the planner had read."""


class RunStarted(PlanEvent, frozen=True, tag="began"):
    """The start of the run's own thread. The plan stage writes it after `Compiled`."""

    at: float
    expiry: dict[str, Expiry] = {}
    """When each input that declares `fresh` goes stale."""
    task: str | None = None
    """The spec's `intent.task`, with its expressions filled in."""
    labels: dict[str, Json] = {}
    """The values of the spec's `telemetry.trace`."""


class TasksAnnounced(PlanEvent, frozen=True, tag="announced"):
    """A request that the gateway notify people of tasks that are new, reminded or escalated.

    The plan stage writes it once no thread can move.
    """

    tasks: tuple[str, ...]


class LabelsAnnounced(PlanEvent, frozen=True, tag="labels_announced"):
    """A request that the gateway index the run's labels.

    The plan stage writes it when the labels have changed and the run is still moving, so that no other event is about
    to reach the gateway.
    """


class Parked(PlanEvent, frozen=True, tag="parked"):
    """A note that the run is waiting.

    The plan stage writes it when only a person, a signal or the end of a long pause can move the run.
    """


class TimeBudgetRenewed(PlanEvent, frozen=True, tag="renewed"):
    """A fresh time budget, counted from `at`.

    The plan stage writes it when a person lets the run continue after its time budget ran out.
    """

    at: float


class Halted(PlanEvent, frozen=True, tag="halted"):
    """The run's outcome. The plan stage writes it when the run succeeds, fails or is cancelled.

    No step starts afterwards. The run finishes once every effect that it has in flight is settled.
    """

    status: Status
    failure: Failure | None = None
    output: Json = None
    rollback: bool = False
    """Whether the run undoes its effects before it finishes."""


class Finished(PlanEvent, frozen=True, tag="finished"):
    """The end of a round, and a request to sign that round's attestation.

    The plan stage writes it once a halted run has nothing left in flight.
    """

    round: int
    failure: Failure | None = None
    lease: int | None = None
    """If the planner has the run attested in its own process, the sequence of the record whose delivery it keeps."""


class Reopened(PlanEvent, frozen=True, tag="reopened"):
    """The start of a finished run's next round.

    The plan stage writes it when someone resumes the run, or rolls back a failed one.
    """

    at: float


class Upgraded(PlanEvent, frozen=True, tag="upgraded"):
    """The run's move to the revision in its latest `UpgradeRequested`.

    The plan stage writes it if the run is still where that request found it.
    """


class GateTierPassed(PlanEvent, frozen=True, tag="gated"):
    """A step's progress through its gate.

    The plan stage writes it when a result passes its conditions, and after each assessor.
    """

    step: str
    candidate: int
    """The number (`turn`) of the command whose result is being assessed."""
    passed: int = 0
    """How many of the step's assessors that result has passed."""


class Paused(PlanEvent, frozen=True, tag="paused"):
    """A step's wait for a time, a signal or another step.

    The plan stage writes it when a `wait` starts, and after `Blocked`.
    """

    step: str
    until: float | None = None
    """When the wait ends, or when the wait for a signal times out, in seconds since the epoch."""
    signal: str | None = None
    first_of: tuple[str, ...] = ()
    """The signals to wait for, if the step lists them."""


class BackedOff(PlanEvent, frozen=True, tag="backed_off"):
    """A step's wait before a retry.

    The plan stage writes it after a transient `failure`, if the step has attempts left.
    """

    step: str
    until: float
    failure: Failure


class ConversationExtended(PlanEvent, frozen=True, tag="noted"):
    """New messages for a step's conversation with a model.

    The plan stage writes it for tool calls, their results and repairs.
    """

    step: str
    messages: tuple[Message, ...] = ()
    failure: Failure | None = None
    """Why the last result was refused, if this is a repair. The repair of a tool call has no messages."""


class ModelCallDeferred(PlanEvent, frozen=True, tag="deferred"):
    """A model call's wait for budget.

    The plan stage writes it when calls in flight have reserved the budget that this call needs, and may not use all of
    it.
    """

    step: str


class EffectInDoubt(PlanEvent, frozen=True, tag="doubted"):
    """A note that an effect may or may not have been applied.

    The plan stage writes it after `Unknown`, and again with no attempts once the doubt is settled.
    """

    step: str
    attempts: tuple[str, ...] = ()
    """The ledger attempts that may have taken effect."""
    sent: Json = None
    """The arguments that were sent."""


class Restarted(PlanEvent, frozen=True, tag="restarted"):
    """A step's return to its start.

    The plan stage writes it with the reason `changed` after `Outdated`, and with the reason `person` when a person asks
    for a retry or an upgrade changes the step.
    """

    step: str
    reason: Literal["changed", "person"]
    void: tuple[str, ...] = ()
    """The names of the approvals that no longer count. Records of format 1 hold the approvals' task ids instead."""


class EffectAmended(PlanEvent, frozen=True, tag="effect_amended"):
    """An effect's return to its start, with changed arguments. The plan stage writes it after `TaskAmended`."""

    step: str
    turn: int
    """The number of the step's latest command."""
    changes: dict[str, Json]
    """The arguments that this amendment and any earlier ones changed."""
    original: dict[str, Json]
    """All the arguments before the first amendment. Every amendment's bounds are measured from these."""
    required: tuple[Requirement, ...]
    """The approvals that the effect needed before. It still needs them, so one approver cannot amend them away."""
    void: tuple[str, ...] = ()
    """The names of the approvals that no longer count."""


class Completed(PlanEvent, frozen=True, tag="completed"):
    """The successful end of a step. The plan stage writes it once the step's result has passed the whole gate."""

    step: str
    writes: str | None = None
    """The name of the artifact that the step writes."""
    turn: int | None = None
    """The number of the command whose result is the artifact. It is used if there is no `value` and no receipt."""
    value: Json = UNSET
    unlocks: tuple[str, ...] = ()
    """The names of the steps that can start now."""
    expiry: Expiry | None = None
    """When the artifact goes stale."""
    labels: dict[str, Json] = {}
    """The values of the step's `labels`."""


class StepCancelled(PlanEvent, frozen=True, tag="dropped"):
    """The end of a step that did not finish.

    The plan stage writes it when the run halts, or the step's thread has an error or is interrupted.
    """

    step: str


class TaskOpened(PlanEvent, frozen=True, tag="task_opened"):
    """A task for a person.

    The plan stage writes it when a step needs an approval, a review, an answer or a reconciliation.
    """

    id: str
    kind: Literal["approval", "review", "question", "reconcile"]
    step: str
    message: str
    roles: tuple[str, ...] = ()
    """The roles whose holders may decide the task. With none, the submitter decides."""
    expires_at: float | None = None
    on_approve: Literal["pass", "retry", "accept"] = "pass"
    """What approving a review does: pass the check under review, retry the step, or accept the step as complete."""
    hash: str | None = None
    """The hash of what is to be approved. An approval counts only for this hash."""
    args: Json = None
    preview: Json = None
    show: Json = None
    """The extra values that the spec shows to the person."""
    reasons: tuple[str, ...] = ()
    """Why the task is needed. For a reconciliation, these are the ledger attempts in doubt."""
    candidate: Json = None
    """The value under review."""
    failure: Failure | None = None
    count: int = 1
    """How many different people must approve."""
    approved_by: tuple[str, ...] = ()
    """The people whose approvals on earlier tasks go towards `count`."""
    excluded: tuple[str, ...] = ()
    """The people who may not approve, because they gave another approval and one of the two is `separate`."""
    title: str | None = None
    remind_s: float | None = None
    remind_at: float | None = None
    """When the first reminder is due. The next ones follow every `remind_s`."""
    escalate_at: float | None = None
    escalate_to: str | None = None


class TaskReminded(PlanEvent, frozen=True, tag="task_reminded"):
    """A reminder of an open task. The plan stage writes it when one is due, and then announces the task again."""

    task: str
    next_at: float | None = None


class TaskEscalated(PlanEvent, frozen=True, tag="task_escalated"):
    """The opening of a task to its `escalate_to` role. The plan stage writes it, and then announces the task again."""

    task: str


class TaskClosed(PlanEvent, frozen=True, tag="task_closed"):
    """The end of a task. The plan stage writes it when the task is decided, expires or is no longer needed."""

    task: str
    outcome: Literal["decided", "expired", "withdrawn", "replaced"] = "decided"
    """An upgrade closes a task as `replaced`. The approvals given on it so far still count for its hash."""


_Announcement = TasksAnnounced | LabelsAnnounced
LifecycleEvent = RunStarted | _Announcement | Parked | TimeBudgetRenewed | Halted | Finished | Reopened | Upgraded
_StepProgress = Completed | GateTierPassed | FanOutStarted | ConversationExtended | Restarted | StepCancelled
StepEvent = _StepProgress | Paused | BackedOff | ModelCallDeferred | TaskOpened | EffectAmended
TaskEvent = TaskReminded | TaskEscalated | TaskClosed
ProgressEvent = DecisionHeader | LifecycleEvent | ThreadEvent | StepEvent | EffectInDoubt | TaskEvent
