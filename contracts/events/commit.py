"""The events that the commit stage writes to a run's journal. `ledger_entries` has those for the effect ledger."""

from interlock.contracts.events.base import Event, Report, Result
from interlock.contracts.ir import Requirement
from interlock.contracts.values import Json


class Previewed(Report, frozen=True, tag="previewed"):
    """What an effect would do. The commit stage writes it in answer to `Prepare`."""

    hash: str
    """The hash of the effect and its preview, to which approvals are bound."""
    args: dict[str, Json]
    preview: Json
    required: tuple[Requirement, ...] = ()
    """The approvals that policy requires."""
    reads: dict[str, Json] = {}
    defaulted: bool = False
    """Whether `args` has defaults that the spec did not write."""


class ReceiptReceived(Report, frozen=True, tag="received"):
    """The receipt of an applied effect. The commit stage writes it once the ledger holds the receipt."""

    receipt: Json
    args: dict[str, Json]
    reused: bool = False
    """Whether another step or run had already applied the same key, so that nothing was sent."""
    reads: dict[str, Json] = {}
    inexact: str | None = None
    """Why `receipt` is only the nearest storable form of what the tool returned."""


class Outdated(Result, frozen=True, tag="outdated"):
    """A refusal to send an effect.

    The commit stage writes it when the preview or the required approvals have changed since `Prepare`.
    """

    void: tuple[str, ...] = ()
    """The names of the approvals that no longer count."""


class Unknown(Result, frozen=True, tag="unknown"):
    """A note that an effect may or may not have been applied. The commit stage writes it when it cannot tell."""

    attempts: tuple[str, ...]
    """The ledger attempts that may have taken effect."""
    sent: Json
    """The arguments that were sent."""
    reason: str
    retry: bool = False
    """Whether another attempt might settle the outcome without asking a person."""


class Blocked(Event, frozen=True, tag="blocked"):
    """A note that a command must wait.

    The commit stage writes it when another run or step has an open attempt on the same key. The command's result
    follows once that attempt is settled.
    """

    step: str
    turn: int
    by: str
    """The run and step that made the open attempt."""


class Attested(Event, frozen=True, tag="attested"):
    """The signed statement of what one round of a run did.

    The commit stage's attester writes it in answer to `Finished`.
    """

    round: int
    attestation: dict[str, Json]


CommitEvent = Previewed | ReceiptReceived | Outdated | Unknown | Blocked | Attested
