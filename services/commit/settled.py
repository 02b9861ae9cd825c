"""The ledger histories that this process has just completed, kept so that its attester need not read them back."""

from collections import Counter

from interlock.journal import ledger
from interlock.journal.ledger import Ledger
from interlock.journal.lru import LruCache
from interlock.journal.run.state import RunState
from interlock.journal.storage import Record

_MAX_KEYS, _MAX_BYTES_EACH = 4096, 4096


class SettledKeys:
    """For each step that has recently applied its effect here, the key's history up to and including the receipt."""

    def __init__(self) -> None:
        self._histories: LruCache[tuple[str, str], list[Record]] = LruCache(_MAX_KEYS)

    def add(self, run: str, step: str, key_ledger: Ledger) -> None:
        if sum(len(record.data) for record in key_ledger.records) <= _MAX_BYTES_EACH:
            self._histories.put((run, step), key_ledger.records)

    def take(self, state: RunState) -> dict[str, list[Record]]:
        """Returns the run's known histories by name, and forgets them.

        A history is left out if another of the run's steps, such as an undo, used the key and may have added to it.
        """
        effects = [(name, step.mutation) for name, step in state.steps.items() if step.mutation]
        users = Counter((mutation.capability, mutation.key) for _, mutation in effects)
        known = {}
        for name, mutation in effects:
            records = self._histories.get((state.run, name))
            self._histories.drop((state.run, name))
            if records and users[mutation.capability, mutation.key] == 1:
                known[ledger.address_of(name, mutation).history] = records
        return known
