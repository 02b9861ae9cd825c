"""Decides which runs are encrypted, and erases a run by destroying its data key on request or when retention ends."""

from contextlib import suppress

from msgspec.structs import replace

from interlock.contracts.errors import InterlockError
from interlock.contracts.events import Archived, Erased
from interlock.journal import routing
from interlock.journal.run import views
from interlock.journal.run.cached_run import CachedRun
from interlock.journal.store import Journal, Origin
from interlock.services.gateway import label_index
from interlock.services.parse.stage import parse

RETENTION = "(retention)"


def needs_key(text: str) -> bool:
    """Returns whether runs of this spec need a data key.

    Inputs are stored before the spec is checked, so a spec that cannot be understood is assumed to need one.
    """
    with suppress(InterlockError, AttributeError, TypeError):
        spec = parse(text).value
        telemetry, inputs = spec.get("telemetry", {}), spec.get("inputs")
        known = {"schema", "source", "classification", "untrusted", "fresh"}
        plain = all(
            each.keys() <= known and each.get("classification", "internal") in ("public", "internal")
            for each in (inputs or {}).values()
        )
        return not plain or not telemetry.keys() <= {"budget", "trace"}
    return True


async def erase(journal: Journal, cached: CachedRun, principal: str) -> None:
    """Records that an ended run is erased, removes its labels from the index, and destroys its data key.

    Raises `Conflict` if the gateway's lane has gained a record since `cached` was read.

    The record of the erasure is stored first. If the process crashes before destroying the key, `Notify` destroys the
    key when that record is delivered.
    """
    state = cached.state
    archived = gone if isinstance(gone := state.inbox.erased, Archived) and not gone.is_erased else None
    if archived and principal == RETENTION:
        return  # A run with a retention is archived only once it is erased, so this is a leftover delivery.
    if archived or state.inbox.erased is None:
        if not state.ended:
            raise InterlockError("conflict", f"the run {state.run} has not ended; cancel it first")
        if state.inbox.key is None:
            raise InterlockError(
                "conflict",
                f"the run {state.run} is not encrypted, so it has no key to destroy; "
                "classify an input as confidential, or set `encrypt: all`, for runs to come",
            )
        event = (
            replace(archived, principal=principal, is_erased=True)
            if archived
            else Erased(principal, views.summary(state))
        )
        origin = Origin(state.run, state.ir, state.inbox.trace, key=state.inbox.key)
        await journal.append("gateway", routing.GATEWAY, origin, [event], cached.lanes["gateway"])
    try:
        # This comes first because destroying a key also empties SQLite's log of the rows that were deleted.
        await label_index.remove(journal, state.run)
    finally:
        if state.inbox.key:
            await journal.data_keys.destroy(state.inbox.key)
