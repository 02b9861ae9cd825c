"""What the effect ledger can say about one capability and key. An attempt is named by the command that started it."""

from typing import Literal

from interlock.contracts.errors import Failure
from interlock.contracts.events import Event, GivenApproval
from interlock.contracts.values import Json

Witness = Literal["tool", "lookup", "person"]


class Entry(Event, frozen=True):
    pass


class Started(Entry, frozen=True, tag="started"):
    command: str
    args: dict[str, Json]
    args_hash: str
    preview: Json
    hash: str
    at: float
    deadline: float
    grants: tuple[GivenApproval, ...] = ()
    completed_hash: str | None = None
    """The hash of `args`, where they have defaults. `args_hash` is of the arguments as the spec wrote them."""
    key_prefix: str = ""


class Applied(Entry, frozen=True, tag="applied"):
    attempts: tuple[str, ...]
    receipt: Json
    witness: Witness
    resolver: str | None = None
    erased: bool = False
    """The receipt went with the key of the run that recorded it."""
    inexact: str | None = None
    """Why `receipt` is only the nearest storable form of what the tool returned."""


class FoundNotApplied(Entry, frozen=True, tag="not_applied"):
    attempts: tuple[str, ...]
    failure: Failure
    witness: Witness
    resolver: str | None = None
    retry_after_s: float | None = None


class Closed(Entry, frozen=True, tag="closed"):
    """The command can never start. With no `failure`, it was outdated."""

    command: str
    failure: Failure | None = None
    void: tuple[str, ...] = ()
    retry_after_s: float | None = None


class Reused(Entry, frozen=True, tag="reused"):
    command: str


class Undone(Entry, frozen=True, tag="undone"):
    """Stored before the undo is sent, so that nothing reuses a receipt that is about to be void."""

    command: str
    overruled_by: str | None = None
    """The operator who allowed it, though the receipt had been reused."""


# Every kind that can be stored. A stored tag never changes, whatever its class is called.
LedgerEntry = Started | Applied | FoundNotApplied | Closed | Reused | Undone
