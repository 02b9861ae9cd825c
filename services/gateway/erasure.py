"""Which runs get a data key, and destroying it: on request, or when a run's retention ends."""

from contextlib import suppress

from interlock.contracts.errors import InterlockError
from interlock.contracts.events import Erased
from interlock.journal import routing
from interlock.journal.run import views
from interlock.journal.run.cache import CachedRun
from interlock.journal.store import Journal, Origin
from interlock.services.parse.stage import parse

RETENTION = "(retention)"


def needs_key(text: str) -> bool:
    """Inputs are stored before the spec is checked, so a spec that cannot be understood is taken to need one."""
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


async def erase(journal: Journal, folded: CachedRun, principal: str) -> None:
    """The record comes first: if the key outlives a crash here, its delivery destroys it. Raises `Conflict`."""
    state = folded.state
    if state.inbox.erased is None:
        if not state.ended:
            raise InterlockError("conflict", f"the run {state.run} has not ended; cancel it first")
        if state.inbox.key is None:
            raise InterlockError(
                "conflict",
                f"the run {state.run} is not encrypted, so it has no key to destroy; "
                "classify an input as confidential, or set `encrypt: all`, for runs to come",
            )
        event = Erased(principal, views.summary(state))
        origin = Origin(state.run, state.ir, state.inbox.trace, key=state.inbox.key)
        await journal.append("gateway", routing.GATEWAY, origin, [event], folded.lanes["gateway"])
    if state.inbox.key:
        await journal.data_keys.destroy(state.inbox.key)
