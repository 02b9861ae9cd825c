"""Builds the reply to `details`, which is everything that the console shows of one run. It does no I/O."""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from interlock.contracts import events as e
from interlock.contracts import verbs
from interlock.contracts.capabilities import Catalog
from interlock.contracts.errors import InterlockError
from interlock.contracts.verbs import Details
from interlock.contracts.views import TimelineEntry
from interlock.journal.audit.timeline import FREE_TEXT, timeline
from interlock.journal.audit.verify import audit
from interlock.journal.export import Export
from interlock.journal.run import fold, views
from interlock.journal.run.state import ROOT, RunState
from interlock.journal.store import decode_ir
from interlock.services.gateway import decisions
from interlock.services.gateway.access import Caller
from interlock.services.gateway.redaction.redactor import Redaction, inputs_of

# The marker that replaces a redacted value. A run's values cannot contain NUL, so none can be mistaken for the marker.
HIDDEN = "\x00redacted"


def details(caller: Caller, run: str, export: Export, keys: list[str], catalog: Catalog | None) -> Details:
    """Builds a run's `Details` from its exported records.

    If `catalog` is given, the run's secrets are redacted. The catalog says which fields of each tool are secret.
    """
    messages, state = list(export.messages()), RunState(run)
    for message in messages:
        fold.fold(state, message)
    ir = decode_ir(export.blobs.get(state.ir, b"")) if state.ir else None
    written = {step.writes for step in ir.steps.values()} if ir else set()
    held = state.threads[ROOT].artifacts if ROOT in state.threads else {}
    whole = Details(
        view=views.run_view(state, ir),
        summary=views.summary(state),
        ir=ir,
        erased_by=state.inbox.erased.principal if state.inbox.erased else None,
        inputs=inputs_of(state),
        artifacts={name: value for name, value in held.items() if name in written},
        statuses={name: step.status for name, step in state.steps.items()},
        timeline=list(timeline(messages, brief=True)),
        audit=audit(export, keys) if state.ended and not export.archived else None,
        acts=_acts(caller, state),
    )
    return whole if catalog is None else _redacted(whole, Redaction(state, ir, catalog, HIDDEN))


def _redacted(whole: Details, redaction: Redaction) -> Details:
    if not redaction.has_secrets:
        return whole
    return replace(
        whole,
        view=redaction.run(whole.view),
        inputs={name: redaction.artifact(name, value) for name, value in whole.inputs.items()},
        artifacts={name: redaction.artifact(name, value) for name, value in whole.artifacts.items()},
        timeline=[_redacted_entry(entry, redaction) for entry in whole.timeline],
        redacted=True,
    )


def _redacted_entry(entry: TimelineEntry, redaction: Redaction) -> TimelineEntry:
    """Hides an entry's free text, and drops its hash, which could confirm a guess at the hidden values."""
    kept = {name: value for name, value in entry.detail.items() if name != "hash"}
    return replace(entry, detail=kept | {name: redaction.prose(kept[name]) for name in FREE_TEXT if name in kept})


def _acts(caller: Caller, state: RunState) -> list[str]:
    """Returns which of `cancel`, `rollback` and `resume` would change the run if the caller asked."""
    if state.inbox.erased:
        return []
    acts = {"cancel": partial(decisions.cancel, caller, state, verbs.Cancel(state.run))}
    if state.inbox.receipts:
        acts["rollback"] = partial(decisions.cancel, caller, state, verbs.Cancel(state.run, rollback=True))
    if state.ended or state.inbox.set_aside:
        acts["resume"] = partial(decisions.resume, caller, state)
    return [name for name, act in acts.items() if _adds_events(act)]


def _adds_events(act: Callable[[], list[e.Event]]) -> bool:
    try:
        return bool(act())
    except InterlockError:
        return False
