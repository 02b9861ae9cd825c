"""Stores and fetches the values that records share, and remembers them so that each is encoded or decoded once."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple
from weakref import WeakValueDictionary

import msgspec

from interlock.contracts.envelopes import Envelope, Place, Shared
from interlock.contracts.events import Event
from interlock.contracts.sized_cache import SizedCache
from interlock.contracts.values import Json
from interlock.journal import sharing

_CACHE_BYTES = 16 * 1024 * 1024
_MAX_RUNS = 4096

# A run, and the name of its data key. Entries are cached by owner, so no record can name another run's decrypted value.
_Owner = tuple[str, str | None]


class _Stored(NamedTuple):
    blob: str
    value: Json
    """The value itself. While it is held here, no other object can have its `id`."""


class SharedValues:
    """The shared values that one journal has recently written or read. Callers must never change such a value."""

    def __init__(
        self, put_blob: Callable[[bytes], Awaitable[str]], get_blob: Callable[[str], Awaitable[bytes]]
    ) -> None:
        self._put_blob = put_blob
        self._get_blob = get_blob
        self._by_identity: SizedCache[tuple[_Owner, int], _Stored] = SizedCache(_CACHE_BYTES)
        self._by_blob: SizedCache[tuple[_Owner, str], _Stored] = SizedCache(_CACHE_BYTES)
        self._fetching: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self.runs: dict[str, None] = {}
        """The runs that have shared a value lately. To measure one of their records would encode that value again."""

    async def take_out(
        self, events: Sequence[Event], owner: _Owner, key: bytes | None
    ) -> tuple[tuple[Event, ...], tuple[Shared, ...]]:
        """Stores the events' large values. Returns the events without those values, and where each belongs."""
        encoded: dict[int, bytes] = {}

        def is_large(value: Json) -> bool:
            if not isinstance(value, dict | list | str):
                return False
            if id(value) in encoded or self._by_identity.get((owner, id(value))):
                return True
            if len(data := msgspec.json.encode(value)) > sharing.SHARED_BYTES:
                encoded[id(value)] = data
            return id(value) in encoded

        places: dict[str, list[Place]] = {}
        for place, value, is_artifact in sharing.large_values(events, is_large):
            if (stored := self._by_identity.get((owner, id(value)))) is None:
                data = encoded.get(id(value)) or msgspec.json.encode(value)
                stored = _Stored(await self._put_blob(sharing.blob_for(data, owner[0], key)), value)
                if is_artifact:
                    self._by_identity.put((owner, id(value)), stored, len(data))
            places.setdefault(stored.blob, []).append(place)
        if places:
            self._note(owner[0])
        shared = tuple(Shared(blob, tuple(each)) for blob, each in places.items())
        return sharing.emptied(events, [place for each in shared for place in each.places]), shared

    async def put_back(self, envelope: Envelope, key: bytes | None) -> Envelope:
        """Returns the envelope with its shared values in their places. Records that share a value get one object."""
        owner = envelope.run, envelope.key
        self._note(envelope.run)
        values = [
            (self._by_blob.get((owner, each.blob)) or await self._fetch(each.blob, owner, key)).value
            for each in envelope.shared
        ]
        return sharing.restored(envelope, values)

    async def _fetch(self, blob: str, owner: _Owner, key: bytes | None) -> _Stored:
        # A fan-out's first items arrive together, and all of them miss the cache.
        async with self._fetching.setdefault(blob, asyncio.Lock()):
            if (stored := self._by_blob.get((owner, blob))) is None:
                data = await self._get_blob(blob)
                stored = _Stored(blob, sharing.value_in(data, owner[0], key))
                self._by_blob.put((owner, blob), stored, len(data))
                self._by_identity.put((owner, id(stored.value)), stored, len(data))
            return stored

    def _note(self, run: str) -> None:
        self.runs[run] = None
        if len(self.runs) > _MAX_RUNS:
            del self.runs[next(iter(self.runs))]
