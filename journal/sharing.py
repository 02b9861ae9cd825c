"""Takes large values out of a record's events, and puts them back. This module does no I/O.

Each item of a fan-out, and each pass of a loop, may read or pass on the same large value. Such a value is *shared*: it
is stored once, as a blob, and the envelope lists the places that it was taken from. The list is apart from the events,
so no value of a run can be mistaken for a reference.

A file is shared by a step of any kind, since it passes through several records and each turn of an agent names it.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from interlock.contracts import media
from interlock.contracts.envelopes import Envelope, Malformed, Place
from interlock.contracts.events import Event
from interlock.contracts.ledger_entries import Started
from interlock.contracts.step_ref import StepRef
from interlock.contracts.values import Json
from interlock.journal import encryption

# A value larger than this is shared. A smaller one costs less to copy than a blob's own synced write does.
SHARED_BYTES = 2048
# The fields that hold a call's arguments, or what is made from them.
_ARGUMENTS = ("args", "completed", "preview", "sent", "show")
# The fields that are searched for files.
_MAY_HOLD_FILES = ("inputs", "value", "reads", "args")
# Arguments may wrap a common value together with an item's own, so they are searched for their large parts. These
# limits keep a table of many large rows in one piece, since every record would otherwise list each row.
_MAX_DEPTH, _MAX_WIDTH, _MAX_PARTS = 4, 32, 8


class Large(NamedTuple):
    """A value to share, and its place among a record's events."""

    place: Place
    value: Json
    is_artifact: bool
    """Whether the value is an artifact. An artifact never changes, so it can be recognized by its identity."""


def large_values(events: Sequence[Event], is_large: Callable[[Json], bool]) -> Iterator[Large]:
    """Yields the files to share, and the large values in the events of steps that are inside a fan-out or a loop."""
    for index, event in enumerate(events):
        mutation = getattr(event, "mutation", None)
        holder, at = (event, (index,)) if mutation is None else (mutation, (index, "mutation"))
        reads = getattr(holder, "reads", {})
        names = [name for name in _ARGUMENTS if getattr(holder, name, None)]
        is_repeated = bool(reads or names) and _is_repeated(event)
        if mutation is None:
            searched = [name for name in _MAY_HOLD_FILES if not (is_repeated and name in ("reads", *names))]
            files: list[tuple[Place, Json]] = [
                ((index, "files", n), each) for n, each in enumerate(getattr(event, "files", {}).values())
            ]
            files += [
                each for name in searched for each in _files(getattr(event, name, None), (index, name), _MAX_DEPTH)
            ]
            yield from (Large(place, file, True) for place, file in files if is_large(file))
        if not is_repeated:
            continue
        # An artifact is shared whole, so that its readers get the same object each time.
        for position, value in enumerate(reads.values()):
            if is_large(value):
                yield Large((*at, "reads", position), value, True)
        for name in names:
            yield from _large_parts(getattr(holder, name), (*at, name), is_large, _MAX_DEPTH)


def _files(value: Json, place: Place, depth: int) -> Iterator[tuple[Place, str]]:
    if media.looks_like_file(value):
        yield place, value
    elif depth and isinstance(value, dict | list) and len(value) <= _MAX_WIDTH:
        for at, child in enumerate(value.values() if isinstance(value, dict) else value):
            yield from _files(child, (*place, at), depth - 1)


def _is_repeated(event: Event) -> bool:
    step = event.command.split("/")[1] if isinstance(event, Started) else getattr(event, "step", "")
    return any(parent.position is not None for parent in StepRef.parse(step).parents)


def _large_parts(value: Json, place: Place, is_large: Callable[[Json], bool], depth: int) -> list[Large]:
    if depth and isinstance(value, dict | list) and len(value) <= _MAX_WIDTH:
        children = enumerate(value.values() if isinstance(value, dict) else value)
        parts = [part for at, child in children for part in _large_parts(child, (*place, at), is_large, depth - 1)]
        if 0 < len(parts) <= _MAX_PARTS:
            return parts
    return [Large(place, value, False)] if is_large(value) else []


def emptied(events: Sequence[Event], places: Sequence[Place]) -> tuple[Event, ...]:
    """Returns the events with `{}` at each of the places. Every field that may be shared accepts that value."""
    result = list(events)
    for place in places:
        _put(result, place, {})
    return tuple(result)


def restored(envelope: Envelope, values: Sequence[Json]) -> Envelope:
    """Returns the envelope with `values`, one for each entry of `envelope.shared`, back in their places."""
    events = list(envelope.events)
    try:
        for shared, value in zip(envelope.shared, values, strict=True):
            for place in shared.places:
                _put(events, place, value)
    except (LookupError, TypeError, ValueError, AttributeError):
        raise Malformed("it names a place that its events do not have") from None
    return replace(envelope, events=tuple(events), shared=())


def _put(events: list[Event], place: Place, value: Json) -> None:
    index, *inside = place
    if not inside:
        raise LookupError(place)
    events[int(index)] = _with(events[int(index)], inside, value)


def _with(holder: Any, steps: Sequence[Any], value: Json) -> Any:
    """Returns a copy of `holder` with `value` at the end of `steps`. Only the containers on the way are copied."""
    if not steps:
        return value
    step, *rest = steps
    if isinstance(holder, Struct):
        if step not in ("mutation", "files", *_MAY_HOLD_FILES, *_ARGUMENTS):
            raise LookupError(step)
        return replace(holder, **{step: _with(getattr(holder, step), rest, value)})
    key = list(holder)[step] if isinstance(holder, dict) else step
    copy = dict(holder) if isinstance(holder, dict) else list(holder)
    copy[key] = _with(holder[key], rest, value)
    return copy


def blob_for(data: bytes, run: str, key: bytes | None) -> bytes:
    """Returns the blob that stores an encoded value. Every process makes the same blob for the same value and run."""
    return encryption.encrypt_repeatably(key, data, _context(run)) if key else data


def value_in(blob: bytes, run: str, key: bytes | None) -> Json:
    """Returns the value that a blob from `blob_for` stores. Raises `Malformed`."""
    data = encryption.decrypt(key, blob, _context(run)) if key else blob
    if data is None:
        raise Malformed("a value that it shares cannot be decrypted with its run's key")
    try:
        return msgspec.json.decode(data)
    except (ValueError, RecursionError):
        raise Malformed("a value that it shares is not JSON") from None


def _context(run: str) -> str:
    return f"{run}/shared value"
