"""The events in which the plan stage gives work to the execute, verify and commit stages."""

from typing import Literal

from msgspec import Struct

from interlock.contracts.events.base import Expiry, PlanEvent
from interlock.contracts.ir import Requirement
from interlock.contracts.prompts import Prompt
from interlock.contracts.values import Json
from interlock.contracts.views import Usage

ValueOrigin = Literal["step", "fallback", "person"]


class Command(PlanEvent, frozen=True):
    """An event in which the plan stage asks another stage to do something for a step."""

    step: str
    turn: int
    """The command's number within its step. A result names the number of the command that it answers."""


class Query(Command, frozen=True):
    """A command for the execute stage. A query changes nothing outside Interlock, and so is safe to repeat."""

    capability: str
    principal: str
    attempt: int
    args: dict[str, Json]
    reads: dict[str, Json] = {}
    """The artifacts that the step's conditions read. They are passed on to the verify stage."""
    assessor: int | None = None
    """The index, in the step's `assessors`, of the one that this call is for. It is None for the step's own call."""


class Invoke(Query, frozen=True, tag="invoke"):
    """A command to call a read tool.

    The plan stage writes it for a `call` step, an evaluator, or a tool that an agent asks for.
    """

    tool: int | None = None
    """The tool's index in the agent's `tools`, if an agent asked for the call."""
    feedback: tuple[str, ...] = ()
    """Why the step's earlier results were refused."""
    lease: int | None = None
    """The sequence number of the record whose delivery stays unacknowledged until this command is answered.

    It is set only for a fused command, which the plan stage passes to a stage in its own process.
    """


class CallModel(Query, frozen=True, kw_only=True, tag="consult"):
    """A command to call a model once. The plan stage writes it for each turn of an agent, and for a judge."""

    prompt: Prompt
    reserved: Usage
    """The most tokens and dollars that the call can use. They count against the run's budget until `UsageRecorded`."""
    files: dict[str, Json] = {}
    """The files that the prompt's attachments name, by digest. The journal stores each once, for all of the turns."""


class Propose(Command, frozen=True, tag="propose"):
    """A command for the verify stage to check a value that no tool produced.

    The plan stage writes it for a computed value, the run's output, a fallback, a signal's value or a person's answer.
    """

    value: Json
    reads: dict[str, Json] = {}
    origin: ValueOrigin = "step"
    """Where the value came from. A value that a person gave on a review skips the assessors."""
    signal: str | None = None
    """The name of the signal that the value came from. This command consumes that signal."""


class Mutation(Struct, frozen=True, omit_defaults=True):
    """One attempt at an effect, as the plan stage describes it to the commit stage."""

    capability: str
    key: str
    """The idempotency key. The ledger allows one application for each capability and key."""
    args: dict[str, Json]
    principal: str
    attempt: int
    reads: dict[str, Json] = {}
    """The artifacts that the step's conditions read. They are passed on to the verify stage."""
    completed: dict[str, Json] | None = None
    """`args` with the tool's defaults, as they were previewed. It is None if no default was missing."""
    overruled_by: str | None = None
    """For an undo, the operator who allowed it although another run has reused the effect's receipt."""
    args_at: float | None = None
    """The time that `now()` gave in `args`, if the step reads it. Every attempt uses the first one's."""

    @property
    def full_args(self) -> dict[str, Json]:
        return self.completed or self.args


class GivenApproval(Struct, frozen=True, omit_defaults=True):
    """One person's approval of one hash, on a task that was open to `roles`."""

    task: str
    principal: str
    roles: tuple[str, ...]
    hash: str
    escalated_to: str | None = None
    """The role in which the person approved, if it is not in `roles` but was added when the task was escalated."""

    @property
    def name(self) -> str:
        return f"{self.task}/{self.principal}"


class EffectCommand(Command, frozen=True):
    """A command for the commit stage, about one effect."""

    mutation: Mutation


class Prepare(EffectCommand, frozen=True, tag="prepare"):
    """A command to preview an effect without sending it. The plan stage writes it at the start of every attempt."""

    lease: int | None = None
    """As in `Invoke`."""


class Apply(EffectCommand, frozen=True, tag="apply"):
    """A command to send an effect.

    The plan stage writes it once the preview has passed the gate and has its approvals.
    """

    hash: str
    """The hash of the previewed effect. The commit stage sends nothing if the hash has changed since."""
    grants: tuple[GivenApproval, ...] = ()
    """The approvals that were given for that hash."""
    required: tuple[Requirement, ...] = ()
    """The approvals that the spec itself requires. The commit stage adds those that policy requires."""
    expiry: Expiry | None = None
    """When the values that the effect was computed from go stale."""
    lease: int | None = None
    """As in `Invoke`."""


class Withdraw(EffectCommand, frozen=True, tag="withdraw"):
    """A command that cancels the step's `Apply` with the same `turn`, unless its attempt has already started.

    The plan stage writes it when the step must stop.
    """


class Resolve(EffectCommand, frozen=True, tag="resolve"):
    """A command to record a person's finding on attempts in doubt.

    The plan stage writes it when a reconcile task is decided.
    """

    attempts: tuple[str, ...]
    resolver: str
    applied: bool
    receipt: Json = None


Fusable = Invoke | Prepare | Apply
AnyCommand = Invoke | CallModel | Propose | Prepare | Apply | Withdraw | Resolve
