"""The effect ledger: one history per capability and key, across all runs, appended by compare-and-set."""

from dataclasses import dataclass, field

from interlock.contracts.events import Event, Mutation
from interlock.contracts.ledger_entries import Applied, Closed, Entry, FoundNotApplied, Reused, Started, Undone
from interlock.contracts.step_ref import UNDO, StepRef
from interlock.journal import subjects
from interlock.journal.storage import Record
from interlock.journal.store import Journal, Origin
from interlock.journal.subjects import Address


def command_name(run: str, step: str, turn: int) -> str:
    """Returns a command's name in the ledger, `run/step/turn`. The attempt that it starts has the same name."""
    return f"{run}/{step}/{turn}"


def owner(command: str) -> str:
    """Returns the run and step that a command belongs to, as `run/step`."""
    return command.rpartition("/")[0]


def run_of(command: str) -> str:
    return command.partition("/")[0]


def address_of(step: str, mutation: Mutation) -> Address:
    """Where the ledger keeps this mutation's history. An undo has a separate history from its effect."""
    return subjects.ledger_address(mutation.capability + (UNDO if StepRef.parse(step).is_undo else ""), mutation.key)


@dataclass
class History:
    """The state of one key, folded from its ledger entries. Attempts are indexed by their command's name."""

    position: int = 0
    started: dict[str, Started] = field(default_factory=dict)
    applied: dict[str, Applied] = field(default_factory=dict)
    not_applied: dict[str, FoundNotApplied] = field(default_factory=dict)
    closed: dict[str, Closed] = field(default_factory=dict)
    reused: list[str] = field(default_factory=list)
    undone: bool = False

    def add(self, entry: Event) -> None:
        # Rule 5: an outcome closes only the attempts it names, and nothing takes an attempt out of `applied`.
        match entry:
            case Started():
                self.started[entry.command] = entry
            case Applied():
                self.applied |= {attempt: entry for attempt in entry.attempts if attempt not in self.applied}
            case FoundNotApplied():
                self.not_applied |= {attempt: entry for attempt in entry.attempts if attempt not in self.not_applied}
            case Closed():
                self.closed.setdefault(entry.command, entry)
            case Reused():
                self.reused.append(entry.command)
            case Undone():
                self.undone = True

    @property
    def open(self) -> list[Started]:
        """Attempts with no outcome, oldest first."""
        return [
            each for name, each in self.started.items() if name not in self.applied and name not in self.not_applied
        ]

    def open_for(self, run: str, step: str) -> list[Started]:
        """The open attempts that one step has made."""
        return [attempt for attempt in self.open if owner(attempt.command) == owner(command_name(run, step, 0))]

    @property
    def contradicted(self) -> list[str]:
        """Attempts that gave a receipt, but were also recorded as not applied. The provider may have acted twice.

        A look-up or a person finds a receipt by key, and cannot tell which attempt produced it. Such a receipt is
        therefore a contradiction only if every attempt was recorded as not applied.
        """
        unaccounted = self.started.keys() <= self.not_applied.keys()
        return [
            attempt
            for attempt, entry in self.applied.items()
            if attempt in self.not_applied and (entry.witness == "tool" or unaccounted)
        ]


class Ledger:
    """Reads one key's history, and appends to it by compare-and-set."""

    def __init__(self, journal: Journal, address: Address, origin: Origin) -> None:
        self._journal = journal
        self._address = address
        self._origin = origin
        self.history = History()
        self.records: list[Record] = []

    async def refresh(self) -> History:
        for record in await self._journal.read_fresh(self._address.history, self.history.position):
            for entry in (await self._journal.open(record, self._origin.run)).envelope.events:
                self.history.add(entry)
            self.history.position = record.sequence
            self.records.append(record)
        return self.history

    async def append(self, entry: Entry) -> None:
        """Appends the entry. Raises `Conflict` if the key's history has grown since the last read."""
        record = await self._journal.append_at(self._address, self._origin, [entry], self.history.position)
        self.history.add(entry)
        self.history.position = record.sequence
        self.records.append(record)
