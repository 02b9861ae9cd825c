"""`CachedRun`: a run's folded state, with how much of the journal it reflects. Pure."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec import Struct

from interlock.contracts.events import Event
from interlock.journal import subjects
from interlock.journal.attestation import Link
from interlock.journal.run.fold import fold
from interlock.journal.run.references import References
from interlock.journal.run.state import RunState
from interlock.journal.storage import Record
from interlock.journal.store import OpenedRecord

_MAX_CAUSES = 64


class Saved(Struct, frozen=True):
    """How much of a run its latest snapshot holds in parts, which are never written again."""

    parts: tuple[str, ...] = ()
    """The digests of the parts, oldest first."""
    lengths: dict[str, int] = {}
    """For each of the run's collections that only grow, how many of its entries the parts hold."""
    unsettled: tuple[str, ...] = ()
    """The steps in the parts that may have changed since."""
    records: int = 0
    """How many records the snapshot covers."""
    upgrades: int = 0
    """How many times the run had been upgraded."""


@dataclass(eq=False)
class CachedRun:
    """A run's state, with how much of the journal it reflects."""

    state: RunState
    position: int = 0
    """The sequence up to which every record of the run has been applied."""
    lanes: dict[str, int] = field(default_factory=dict)
    """For each sender, the sequence of its last record in the run. The sender's next compare-and-set expects that."""
    applied: set[int] = field(default_factory=set)
    """The sequences of the records after `position` that the planner wrote and has already applied to `state`."""
    causes: list[str] = field(default_factory=list)
    """The hashes of the plan stage's last record and of later records. Only the newest `_MAX_CAUSES` are kept."""
    links: list[Link] = field(default_factory=list)
    """The sequence and hash of every record up to `position`."""
    references: References = field(default_factory=References)
    saved: Saved = field(default_factory=Saved)
    bytes_until_snapshot: int = 0
    """How many more bytes of records must be applied before another snapshot is worth its own size."""

    def planned(self, record: Record, events: Sequence[Event], follows: bool) -> None:
        """Notes a record that the planner has stored, and whose events it has already applied to `state`.

        `follows` means that no other record of the run lies between `position` and this record.
        """
        self.lanes["plan"], self.causes = record.sequence, [record.hash]
        self.references.add(record, events)
        self.bytes_until_snapshot -= len(record.data) if follows else 0
        if follows:
            self.position = record.sequence
            self.links.append((record.sequence, self.causes[0]))
        else:
            self.applied.add(record.sequence)

    def has_read(self, sequence: int) -> bool:
        at = bisect_left(self.links, (sequence, ""))
        return at < len(self.links) and self.links[at][0] == sequence

    def read(self, record: Record, message: OpenedRecord | None) -> None:
        """Applies the run's next record. `message` is None if the record is malformed or has been applied already."""
        self.position, record_hash = record.sequence, record.hash
        self.links.append((record.sequence, record_hash))
        self.bytes_until_snapshot -= len(record.data)
        if record.sequence in self.applied:
            self.applied.remove(record.sequence)
            return
        sender = subjects.sender_of(record.subject)
        self.lanes[sender] = max(self.lanes.get(sender, 0), record.sequence)
        self.causes = [record_hash] if sender == "plan" else [*self.causes[1 - _MAX_CAUSES :], record_hash]
        self.references.add(record, message.envelope.events if message else ())
        if message:
            fold(self.state, message)
