"""The envelope: the bytes of one journal or ledger record."""

from typing import TYPE_CHECKING, get_args

import msgspec
from msgspec import Struct

from interlock.contracts import events, ledger_entries
from interlock.contracts.errors import InterlockError

FORMAT_VERSION = 1


if TYPE_CHECKING:
    AnyEvent = events.Event
else:
    AnyEvent = events.RunEvent | ledger_entries.LedgerEntry
TAGS = frozenset(kind.__struct_config__.tag for kind in get_args(AnyEvent))


class Envelope(Struct, frozen=True, kw_only=True, omit_defaults=True):
    v: int
    run: str
    at: float
    writer: str
    """Unique to one append, so that a writer who got no answer can tell whether the stored record is its own."""
    ir: str | None = None
    trace: str | None = None
    """W3C `traceparent`."""
    causes: tuple[str, ...] = ()
    events: tuple[AnyEvent, ...] = ()
    blob: str | None = None
    """The digest of the events, where they are too large to be stored in the record."""
    key: str | None = None
    """The name of the run's data key, if it has one."""
    sealed: str | None = None
    """The events, encrypted under that key. `events` then holds only what must outlive it."""


class _Tagged(Struct):
    type: str


class _Outline(Struct):
    """What every format of envelope has in common."""

    v: int
    events: object = ()


class _Offloaded(Struct):
    blob: str | None = None


class Malformed(InterlockError):
    def __init__(self, reason: str) -> None:
        super().__init__("malformed_record", reason)


class NewerFormat(InterlockError):
    def __init__(self, what: str, version: int | None = None) -> None:
        cause = what if version is None else f"{what} has format {version}"
        super().__init__("newer_format", f"{cause}, which needs a newer Interlock")


_ENVELOPE = msgspec.json.Decoder(Envelope)
_OFFLOADED = msgspec.json.Decoder(_Offloaded)
_EVENTS = msgspec.json.Decoder(tuple[AnyEvent, ...])
_UNREADABLE = (msgspec.MsgspecError, UnicodeError, RecursionError)


def decode(data: bytes) -> Envelope:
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


def blob_of(data: bytes) -> str | None:
    try:
        return _OFFLOADED.decode(data).blob
    except _UNREADABLE:
        return None


def decode_events(data: bytes) -> tuple[events.Event, ...]:
    try:
        try:
            return _EVENTS.decode(data)
        except msgspec.ValidationError:
            _require_known(msgspec.json.decode(data))
            raise
    except _UNREADABLE as error:
        raise Malformed(f"not a list of events: {error}") from None


def _require_known(stored: object) -> None:
    """An event of an unknown type was written by a newer Interlock. Skipping it could lose a decision or a receipt."""
    for event in msgspec.convert(stored, list[_Tagged]):
        if event.type not in TAGS:
            raise NewerFormat(f"a record holds an event of the type {event.type!r:.80}")


def _require_version(version: int) -> None:
    if version > FORMAT_VERSION:
        raise NewerFormat("a record", version)
