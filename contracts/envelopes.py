"""The envelope, which is the stored form of one journal or ledger record."""

from typing import TYPE_CHECKING, get_args

import msgspec
from msgspec import Struct

from interlock.contracts import events, ledger_entries
from interlock.contracts.errors import InterlockError
from interlock.contracts.views import Run, RunSummary

FORMAT_VERSION = 1
SHARING_FORMAT_VERSION = 2
"""The format of a record that has shared values. A reader of format 1 would take their placeholders for the values."""


if TYPE_CHECKING:
    AnyEvent = events.Event
else:
    AnyEvent = events.RunEvent | ledger_entries.LedgerEntry
TAGS = frozenset(kind.__struct_config__.tag for kind in get_args(AnyEvent))


Place = tuple[int | str, ...]
"""The way to a value in a record: an event's index, the names of fields, and then positions in mappings and lists.

A mapping's entry is named by its position, because its key may be secret and a place is never encrypted.
"""


class Shared(Struct, frozen=True):
    """A large value that is stored as a blob, so that many records can share it, and its places in one record."""

    blob: str
    places: tuple[Place, ...]


class Success(Struct, frozen=True):
    """A run that has succeeded, as it will be shown and listed once it is attested."""

    view: Run
    summary: RunSummary


class Envelope(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A record's events, with the format version `v`, the run, the time and the digest of the run's IR."""

    v: int
    run: str
    at: float
    writer: str
    """A token that is unique to one append. A writer whose append got no answer uses it to recognize its record."""
    ir: str | None = None
    trace: str | None = None
    """The trace context, as a W3C `traceparent` value."""
    causes: tuple[str, ...] = ()
    """The hashes of the records that led to this one."""
    alone: bool = False
    """Whether the record holds the run's only command in flight. The answer to such a command may set `follows`."""
    follows: int = 0
    """The sequence of the plan stage's record that this record answers, if the run has no other news since then.

    Only reports on their way to the verify stage lie between the two records, so a planner need not read them. The
    writer makes sure of that by compare-and-set on the whole run.
    """
    success: Success | None = None
    """What the gateway needs for the run's notice. A planner in a process of its own puts it beside `Finished`."""
    events: tuple[AnyEvent, ...] = ()
    blob: str | None = None
    """The digest of the blob that holds the events, if they are too large to be stored in the record."""
    key: str | None = None
    """The name of the data key that encrypts the run, if the run has one."""
    sealed: str | None = None
    """The events, encrypted under the data key. `events` then holds only what must outlive an erasure."""
    shared: tuple[Shared, ...] = ()
    """The values that were taken out of the events. It is empty again once they have been put back."""


class _Tagged(Struct):
    type: str


class _Outline(Struct):
    """The fields that every format of envelope has."""

    v: int
    events: object = ()


class _Offloaded(Struct):
    blob: str | None = None
    shared: tuple[Shared, ...] = ()


class Malformed(InterlockError):
    """A record's bytes are not a valid envelope of any format."""

    def __init__(self, reason: str) -> None:
        super().__init__("malformed_record", reason)


class NewerFormat(InterlockError):
    """A newer Interlock wrote the record or file, so this version must leave it alone."""

    def __init__(self, what: str, version: int | None = None) -> None:
        cause = what if version is None else f"{what} has format {version}"
        super().__init__("newer_format", f"{cause}, which needs a newer Interlock")


_ENVELOPE = msgspec.json.Decoder(Envelope)
_OFFLOADED = msgspec.json.Decoder(_Offloaded)
_EVENTS = msgspec.json.Decoder(tuple[AnyEvent, ...])
_UNREADABLE = (msgspec.MsgspecError, UnicodeError, RecursionError)


def decode(data: bytes) -> Envelope:
    """Returns the envelope in a record's bytes. Raises `Malformed` or `NewerFormat`."""
    try:
        try:
            envelope = _ENVELOPE.decode(data)
        except msgspec.ValidationError:
            outline = msgspec.json.decode(data, type=_Outline)
            _require_version(outline.v)
            _require_known(outline.events)
            raise
    except _UNREADABLE as error:
        raise Malformed(f"not an envelope: {error}") from None
    _require_version(envelope.v)
    return envelope


def blobs_of(data: bytes) -> tuple[str, ...]:
    """Returns the digests of the blobs that hold the record's events or its shared values. It needs no data key."""
    if b'"blob"' not in data:
        return ()
    try:
        offloaded = _OFFLOADED.decode(data)
    except _UNREADABLE:
        return ()
    return tuple(filter(None, [offloaded.blob, *(each.blob for each in offloaded.shared)]))


def decode_events(data: bytes) -> tuple[events.Event, ...]:
    """Returns events that were stored in a blob or encrypted. Raises `Malformed` or `NewerFormat`."""
    try:
        try:
            return _EVENTS.decode(data)
        except msgspec.ValidationError:
            _require_known(msgspec.json.decode(data))
            raise
    except _UNREADABLE as error:
        raise Malformed(f"not a list of events: {error}") from None


def _require_known(stored: object) -> None:
    """Raises `NewerFormat` for an event of an unknown type, since skipping it could lose a decision or a receipt."""
    for event in msgspec.convert(stored, list[_Tagged]):
        if event.type not in TAGS:
            raise NewerFormat(f"a record holds an event of the type {event.type!r:.80}")


def _require_version(version: int) -> None:
    if version > SHARING_FORMAT_VERSION:
        raise NewerFormat("a record", version)
