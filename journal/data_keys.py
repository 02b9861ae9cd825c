"""The data keys that encrypt runs. They are stored as secrets, because only secrets can be destroyed."""

import base64
import hashlib
import hmac
import os
import secrets
import time

from interlock.contracts.errors import Unavailable
from interlock.journal import encryption
from interlock.journal.lru import LruCache
from interlock.journal.storage import Secrets

_WRAPPED = b"wrapped:"
# Cached keys expire, so that a destroyed key does not stay usable in another worker's memory.
_CACHE_S = 60.0


class DataKeys:
    """Creates, reads and destroys data keys. If a `master` secret is given, the keys are stored encrypted under it."""

    def __init__(self, store: Secrets, master: str | None = None) -> None:
        self._store = store
        self._master = hashlib.sha256(master.encode()).digest() if master else None
        self._cache: LruCache[str, tuple[bytes, float]] = LruCache(4096)

    def fingerprint(self, text: str) -> str:
        """Returns a name for a private value. With a master key, only its holders can test a guess at the value."""
        return hmac.digest(self._master or b"", b"interlock fingerprint\n" + text.encode(), "sha256").hex()

    async def create(self) -> str:
        """Stores a new random key, and returns its name."""
        name, key = secrets.token_hex(8), os.urandom(32)
        stored = _WRAPPED + encryption.encrypt(self._master, key, name) if self._master else base64.b64encode(key)
        await self._store.put_secret(name, stored)
        self._cache.put(name, (key, time.monotonic()))
        return name

    async def get(self, name: str, *, cached: bool = True) -> bytes | None:
        """Returns the key with this name, or None if it has been destroyed."""
        if cached and (found := self._cache.get(name)) and time.monotonic() - found[1] < _CACHE_S:
            return found[0]
        self._cache.drop(name)
        if not name.isalnum() or (stored := await self._store.get_secret(name)) is None:
            return None
        if not stored.startswith(_WRAPPED):
            return self._cache.put(name, (base64.b64decode(stored), time.monotonic()))[0]
        # A wrong master key must not look like an erased run. The run waits for a process with the right key.
        if not (key := self._master and encryption.decrypt(self._master, stored.removeprefix(_WRAPPED), name)):
            raise Unavailable("a run's data key is stored under a master key that this process has not been given")
        return self._cache.put(name, (key, time.monotonic()))[0]

    async def destroy(self, name: str) -> None:
        self._cache.drop(name)
        await self._store.destroy_secret(name)
