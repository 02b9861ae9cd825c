"""The entries that the commit stage writes to the effect ledger.

The ledger has one history for each capability and key.

An attempt is named by the command that started it.
"""

from typing import Literal

from interlock.contracts.errors import Failure
from interlock.contracts.events import Event, GivenApproval
from interlock.contracts.values import Json

Witness = Literal["tool", "lookup", "person"]
"""The source of a finding: the tool's own reply, a look-up at the provider, or a person."""


class Entry(Event, frozen=True):
    """One fact in the history of a capability and key."""


class Started(Entry, frozen=True, tag="started"):
    """The start of an attempt. The commit stage stores this entry durably before calling the tool."""

    command: str
    args: dict[str, Json]
    args_hash: str
    preview: Json
    hash: str
    at: float
    deadline: float
    grants: tuple[GivenApproval, ...] = ()
    completed_hash: str | None = None
    """The hash of `args`, if defaults were added. `args_hash` is the hash of the arguments as the spec wrote them."""
    key_prefix: str = ""


class Applied(Entry, frozen=True, tag="applied"):
    """A finding that the effect was applied. The finding settles `attempts`.

    `resolver` is the person who made the finding, if a person did.
    """

    attempts: tuple[str, ...]
    receipt: Json
    witness: Witness
    resolver: str | None = None
    erased: bool = False
    """Whether the receipt is unreadable, because the run that recorded it has been erased."""
    inexact: str | None = None
    """Why `receipt` is only the nearest storable form of what the tool returned."""


class FoundNotApplied(Entry, frozen=True, tag="not_applied"):
    """A finding that `attempts` did not take effect. `resolver` is the person who made the finding, if any."""

    attempts: tuple[str, ...]
    failure: Failure
    witness: Witness
    resolver: str | None = None
    retry_after_s: float | None = None


class Closed(Entry, frozen=True, tag="closed"):
    """A note that a command can never start an attempt.

    If `failure` is None, the reason is that the command's preview or approvals were outdated.
    """

    command: str
    failure: Failure | None = None
    void: tuple[str, ...] = ()
    retry_after_s: float | None = None


class Reused(Entry, frozen=True, tag="reused"):
    """A note that a command took the existing receipt instead of sending the effect again."""

    command: str


class Undone(Entry, frozen=True, tag="undone"):
    """A note that the effect is being undone.

    The commit stage stores this entry before sending the undo, so that no run reuses the receipt.
    """

    command: str
    overruled_by: str | None = None
    """The operator who allowed the undo although the receipt had been reused."""


# Every kind that can be stored. A stored tag never changes, whatever its class is called.
LedgerEntry = Started | Applied | FoundNotApplied | Closed | Reused | Undone
