"""A run's labels as the gateway shows and indexes them. This module does no I/O."""

import json
from collections.abc import Mapping

from msgspec.structs import replace

from interlock.contracts.run_filters import label_pairs
from interlock.contracts.schedules import schedule_of
from interlock.contracts.values import Json
from interlock.contracts.views import Run
from interlock.journal.run.state import RunState
from interlock.services.gateway.redaction.redactor import REDACTED, Redaction

# Lists of runs show only this much of a run's labels.
_MAX_ITEMS, _MAX_CHARACTERS, _MAX_BYTES = 20, 200, 32 * 1024
_MORE = "…"


def _of_schedule(run: str) -> dict[str, Json]:
    return {"schedule": name} if (name := schedule_of(run)) else {}


def has_labels(state: RunState) -> bool:
    return not state.inbox.erased and bool(state.labels or schedule_of(state.run))


def count_values(state: RunState) -> int:
    return sum(len(value) if isinstance(value, list) else 1 for value in state.labels.values())


def with_schedule(view: Run) -> Run:
    """Adds the label `schedule` to a scheduled run, unless its spec has a label of that name."""
    added = {} if view.erased else _of_schedule(view.run)
    return replace(view, labels=added | view.labels) if added else view


def public(state: RunState, redaction: Redaction) -> dict[str, Json]:
    """Returns a run's labels with its secrets redacted."""
    view = Run(run=state.run, workflow=None, status="running", principal="", submitted_at="", labels=dict(state.labels))
    return _of_schedule(state.run) | redaction.run(view).labels


def is_searchable(text: str) -> bool:
    return text != REDACTED


def words(labels: Mapping[str, Json]) -> str:
    """Returns the labels' values as one text, in which a search looks for its words."""
    return " ".join(text for _, text in label_pairs(labels) if is_searchable(text))


def abridged(labels: Mapping[str, Json]) -> dict[str, Json]:
    """Returns labels as lists show them, with long texts and lists cut short."""
    kept, room = {}, _MAX_BYTES
    for name, value in labels.items():
        if isinstance(value, list):
            shown: Json = [*map(_short, value[:_MAX_ITEMS]), *[_MORE] * (len(value) > _MAX_ITEMS)]
        else:
            shown = _short(value)
        if (size := len(json.dumps([name, shown]))) <= room:
            kept[name], room = shown, room - size
    return kept


def _short(value: Json) -> Json:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return value if len(text) <= _MAX_CHARACTERS else text[:_MAX_CHARACTERS] + _MORE
