"""The inputs and outputs of the effect protocol: a request, what a worker has observed, and the next move."""

from typing import NamedTuple

from msgspec import Struct

from interlock.contracts import events as e
from interlock.contracts.capabilities import Capability
from interlock.contracts.errors import ErrorCode, Failure
from interlock.contracts.ir import Requirement
from interlock.contracts.ledger_entries import Entry, Started
from interlock.contracts.values import Json
from interlock.journal.ledger import History, command_name, owner


class EffectRequest(Struct, frozen=True, gc=False):
    """One command from the plan stage, with the limits that its tool, its step and policy set."""

    run: str
    command: e.EffectCommand
    timeout_s: float
    can_reconcile: bool = False
    settles_within_s: float | None = None
    idempotent_for_s: float | None = None
    denial: str | None = None
    """Why policy denies the request, judging without a preview. None if policy does not deny it."""
    completed: dict[str, Json] | None = None
    """The arguments with the tool's defaults filled in. None if filling them in changed nothing."""
    key_prefix: str = ""
    reuse_refusal: Failure | None = None
    """Why this run may not reuse the key's existing receipt, if it may not."""
    by_operator: bool = False
    """Whether the person who resolved the attempt, or who overruled a reuse, currently has the operator role."""
    tool: Capability | None = None
    while_loops: frozenset[str] = frozenset()
    """The ids of the spec's `while` loops."""
    looks_first: bool = False
    """Whether to ask the provider before sending, even though the ledger has no attempt in doubt."""

    @property
    def args(self) -> dict[str, Json]:
        """The arguments that the tool is given, defaults included."""
        return self.completed or self.command.mutation.args

    @property
    def name(self) -> str:
        return command_name(self.run, self.command.step, self.command.turn)

    def owns(self, command: str) -> bool:
        return owner(command) == owner(self.name)

    def open_attempts(self, history: History) -> list[Started]:
        """This step's attempts that have no outcome. Rule 12: a step settles only these."""
        return history.open_for(self.run, self.command.step)

    def may_start(self, history: History) -> bool:
        """Whether this command has neither started an attempt nor been closed."""
        return self.name not in history.started and self.name not in history.closed

    def failed(self, failure: Failure, retry_after_s: float | None = None) -> e.Failed:
        return e.Failed(self.command.step, self.command.turn, failure, retry_after_s)

    def failure(self, code: ErrorCode, message: str) -> Failure:
        return Failure(code, message, "commit", self.command.step)


class LookupResult(NamedTuple):
    """The reconcile function's answer about `attempts`. If the function gave no answer, `error` says why."""

    attempts: tuple[str, ...]
    began_at: float
    receipt: Json = None
    error: str | None = None
    inexact: str | None = None

    @property
    def found(self) -> bool:
        return self.receipt is not None or bool(self.inexact)


class Clearance(NamedTuple):
    """A preview taken just now, and policy's answer to it."""

    hash: str = ""
    preview: Json = None
    required: tuple[Requirement, ...] = ()
    refusal: Failure | None = None
    retry_after_s: float | None = None
    approved: bool = True
    void: tuple[str, ...] = ()


class Observations(NamedTuple):
    """What a worker has found out while handling one command."""

    lookup: LookupResult | None = None
    clearance: Clearance | None = None
    call_error: str | None = None


class DoLookup(NamedTuple):
    """The move that asks the provider about these attempts, with the arguments that they sent.

    With no attempts, it asks about one that the ledger may not know of.
    """

    attempts: tuple[str, ...]
    args: dict[str, Json]


class Preview:
    """The move that takes a fresh preview, and asks policy about it."""


class Wait(NamedTuple):
    """The move that sets a timer, after which the command is delivered again."""

    until: float
    blocked_by: str | None = None
    """The `run/step` whose open attempt blocks this command. It is set only when that attempt is so overdue that a
    person may have to settle it.
    """


Move = Entry | e.Report | DoLookup | Preview | Wait
