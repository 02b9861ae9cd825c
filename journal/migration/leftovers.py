"""What archived runs have left in a journal: their old records, and the blobs that nothing else names."""

import re

import msgspec
from msgspec import Struct

from interlock.journal import subjects
from interlock.journal.migration import numbering
from interlock.journal.migration.scratch import Scratch
from interlock.journal.storage import Record

TABLE = "archived"
_DIGEST = re.compile(rb"sha256:[0-9a-f]{64}")


class Leftover(Struct, frozen=True):
    """The row of an archived run whose space has not yet been freed."""

    through: int
    """The sequence of the last record that the run's file holds."""
    blobs: tuple[str, ...]
    """The blobs that hold the run's large values and snapshots. Other runs may name them too."""


class Leftovers:
    """Decides what can go. Give it the rows of `TABLE`, and then everything that stays."""

    def __init__(self, scratch: Scratch) -> None:
        self.runs = scratch.map(int)
        self.blobs = scratch.map(bool)
        self._has_runs = self._has_blobs = False

    def add(self, run: str, row: bytes) -> None:
        leftover = msgspec.json.decode(row, type=Leftover)
        self.runs.put(run, leftover.through)
        for blob in leftover.blobs:
            self.blobs.put(blob, True)
        self._has_runs, self._has_blobs = True, self._has_blobs or bool(leftover.blobs)

    def holds(self, record: Record) -> bool:
        """Whether the record is in an archived run's file, and so can go."""
        if not self._has_runs or numbering.part_of(record.subject) == numbering.LEDGER:
            return False
        return record.sequence <= (self.runs.get(subjects.run_of(record.subject)) or 0)

    def spare(self, data: bytes) -> None:
        """Keeps every blob whose digest is anywhere in a record or a row that stays."""
        for blob in digests_in(data) if self._has_blobs else ():
            self.blobs.drop(blob)


def digests_in(data: bytes) -> list[str]:
    return [each.decode() for each in _DIGEST.findall(data)]
