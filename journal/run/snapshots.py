"""Turns a folded run into a snapshot and back, so that a process that meets a long run need not fold it all. Pure.

Most of a long run's state is in collections that only grow, such as its steps and their results. Each snapshot adds one
*part*, which holds their new entries, and rewrites only a *head*, which holds the rest. So all of a run's snapshots
together take time and space in proportion to the run.

A snapshot is only a shortcut. The records stay the truth, and a snapshot that cannot be used is ignored.
"""

from itertools import islice
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from interlock.contracts import events as e
from interlock.contracts.step_ref import UNDO
from interlock.contracts.values import digest
from interlock.journal.attestation import Link
from interlock.journal.run.cached_run import CachedRun, Saved
from interlock.journal.run.references import References
from interlock.journal.run.state import AnyResult, FanOut, Inbox, RunState, StepState, Thread, Watch

EVERY_RECORDS = 200
# A head is written again only once the run has gained this many times its size in records.
RECORD_BYTES_PER_HEAD_BYTE = 4


class Part(Struct):
    """The entries that a run's growing collections gained between two snapshots."""

    links: list[Link]
    steps: list[StepState]
    """The new steps, and the earlier ones that may have changed."""
    results: dict[tuple[str, int], AnyResult]
    receipts: dict[str, e.ReceiptVerified]
    replies: dict[tuple[str, int], str]
    blobs: dict[str, None]
    ledgers: dict[str, None]


class Head(Struct):
    """All of a folded run that is not in the parts. In `state`, the growing collections are empty."""

    state: RunState
    position: int
    lanes: dict[str, int]
    causes: list[str]
    saved: Saved


_TYPES: tuple[type[Struct], ...] = (Part, Head, Saved, RunState, Inbox, StepState, Thread, FanOut, Watch)
LAYOUT = digest(repr([kind.__struct_fields__ for kind in _TYPES]).encode())
"""Changes whenever a field of the state does, so that a snapshot from another version is never half understood."""


def is_due(cached: CachedRun) -> bool:
    """Whether the run has grown enough for another snapshot, and its state reflects exactly the records read."""
    if len(cached.links) - cached.saved.records < EVERY_RECORDS or cached.bytes_until_snapshot > 0:
        return False
    return not (cached.applied or cached.state.inbox.erased)


def _growing(cached: CachedRun) -> dict[str, dict[Any, Any]]:
    """Returns the mappings whose entries are never changed or removed, by their names in `Part`."""
    inbox, references = cached.state.inbox, cached.references
    return {
        "results": inbox.results,
        "receipts": inbox.receipts,
        "replies": inbox.replies,
        "blobs": references.blobs,
        "ledgers": references.ledgers,
    }


def _newest(entries: dict[Any, Any], known: int) -> dict[Any, Any]:
    return dict(reversed(list(islice(reversed(entries.items()), len(entries) - known))))


def _usable(cached: CachedRun) -> Saved:
    """Returns what the next snapshot can build on. An upgrade may remove steps, so the parts then start afresh."""
    return cached.saved if cached.saved.upgrades == len(cached.state.revisions) else Saved()


def next_part(cached: CachedRun) -> Part:
    saved, steps = _usable(cached), cached.state.steps
    new = _newest(steps, saved.lengths.get("steps", 0))
    changed = [
        *(steps[name] for name in sorted({*saved.unsettled, *cached.state.repeated} - new.keys())),
        *new.values(),
    ]
    added = {name: _newest(entries, saved.lengths.get(name, 0)) for name, entries in _growing(cached).items()}
    return Part(cached.links[saved.records :], changed, **added)


def next_head(cached: CachedRun, part: Part, part_digest: str) -> Head:
    state = cached.state
    lengths = {name: len(entries) for name, entries in (_growing(cached) | {"steps": state.steps}).items()}
    # A verified step changes only if it is repeated, or is an undo, which a later rollback may move to another thread.
    unsettled = tuple(step.name for step in part.steps if step.status != "verified" or step.name.endswith(UNDO))
    saved = Saved((*_usable(cached).parts, part_digest), lengths, unsettled, len(cached.links), len(state.revisions))
    rest = replace(state, steps={}, touched={}, inbox=replace(state.inbox, results={}, receipts={}, replies={}))
    return Head(rest, cached.position, cached.lanes, cached.causes, saved)


def restored(head: Head, parts: list[Part]) -> CachedRun:
    cached = CachedRun(head.state, head.position, head.lanes, set(), head.causes, [], References(), head.saved)
    growing = _growing(cached)
    for part in parts:
        cached.links += part.links
        cached.state.steps.update({step.name: step for step in part.steps})
        for name, entries in growing.items():
            entries.update(getattr(part, name))
    # No scheduler has seen this state, so it must look at every thread.
    cached.state.touched = dict.fromkeys(cached.state.threads)
    return cached


encode = msgspec.msgpack.Encoder().encode


def decode_head(data: bytes) -> Head:
    return msgspec.msgpack.decode(data, type=Head)


def decode_part(data: bytes) -> Part:
    return msgspec.msgpack.decode(data, type=Part)
