"""The two rows in which a journal records that it was copied from another journal, or to one."""

import msgspec
from msgspec import Struct

from interlock.contracts.errors import InterlockError

TABLE = "migration"
ARRIVAL, DEPARTURE = "arrival", "departure"
RIVAL = "another `interlock migrate` has been given this journal meanwhile"


class Arrival(Struct, frozen=True):
    """The mark of a journal that began as a copy."""

    id: str
    """The migration's id, which the source's `Departure` also has."""
    source: str
    is_backup: bool = False
    is_complete: bool = False
    offset: int = 0
    """The highest sequence of a copied record. A later record's sequence is this much above the backend's own."""
    last_copied: dict[str, int] = {}
    """For the ledger and for each shard, the backend's own sequence of the last copied record."""


class Departure(Struct, frozen=True):
    """The mark of a journal that is closed to new work."""

    id: str
    target: str | None
    """Where the journal went. It is None in a backup, which was never open."""
    is_complete: bool = False

    @property
    def reason(self) -> str:
        if self.target is None:
            return "this journal is a backup, and takes no work; restore it with `interlock migrate --from`"
        if self.is_complete:
            return f"this journal is closed: `interlock migrate` moved it to {self.target}. Use that journal"
        return (
            f"this journal is closed: `interlock migrate` is moving it to {self.target}. "
            "If that command was interrupted, repeat it"
        )


def arrival_in(row: bytes | None) -> Arrival | None:
    return msgspec.json.decode(row, type=Arrival) if row else None


def departure_in(row: bytes | None) -> Departure | None:
    return msgspec.json.decode(row, type=Departure) if row else None


def require_complete(arrival: Arrival | None) -> None:
    if arrival and not arrival.is_complete:
        message = f"this journal is an unfinished copy of {arrival.source}; repeat `interlock migrate` to finish it"
        raise InterlockError("invalid_settings", message)
