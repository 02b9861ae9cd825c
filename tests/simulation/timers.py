"""The broker's timers. A poll that keeps finding nothing is held back, so that the event loop can go quiet."""

from interlock.journal import subjects
from interlock.journal.storage import Delivery

# Longer than anything that a handler waits out by polling: a deadline, and commit's patience after it.
_IDLE_S = 30.0


class Timers:
    def __init__(self, loop, send):
        self._loop, self._send = loop, send
        self._set, self._fired_at = set(), {}
        self.held = []
        """The queue and record of each poll that would go on for ever. The checkers say whether it may."""

    def set(self, queue, record, at):
        if (name := (queue, record.sequence, at)) not in self._set:
            self._set.add(name)
            self._loop.outside(at - self._loop.now, self._fire, name, record)

    def _fire(self, name, record):
        self._set.remove(name)
        queue, sequence, _ = name
        fired_at = self._fired_at.setdefault((queue, sequence), [])
        # A fused end's timer is no poll: each late copy of its lease sets one. If it were, the loop would not go quiet.
        if subjects.is_queued(record.subject) and fired_at and fired_at[-1] - fired_at[0] >= _IDLE_S:
            self.held.append((queue, record))
        else:
            fired_at.append(self._loop.now)
            self._send(queue, Delivery(record, timer=True))

    def release(self):
        """Something has been stored, so any poll may now find something."""
        self._fired_at.clear()
        while self.held:
            self.set(*self.held.pop(), self._loop.now)
