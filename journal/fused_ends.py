"""Recovers the end of a run that one process began to attest and announce by itself.

That process addresses `Finished` and `Attested` to no queue, and keeps a delivery unacknowledged until it is done.
Whoever gets that delivery again cannot tell how far it came, and must add no record to a run that may have ended. So
the records are sent to their queues as timers. Both stages tolerate a repeat.
"""

from contextlib import suppress

from interlock.contracts.envelopes import Malformed
from interlock.contracts.events import Attested, Finished
from interlock.journal import routing, subjects
from interlock.journal.store import Journal


async def hand_over(journal: Journal, run: str, kind: type[Finished | Attested], after: int) -> None:
    """Delivers the run's record of this kind to its stage, if one after the sequence `after` went to no queue."""
    for record in reversed(await journal.read_fresh(journal.history(run), after)):
        with suppress(Malformed):
            event = None if subjects.is_queued(record.subject) else (await journal.open(record)).event
            if isinstance(event, kind) and (queue := routing.reader(event)):
                await journal.queues.schedule(queue, record, journal.now())
                return
