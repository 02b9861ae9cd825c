"""The data keys that encrypt runs. They are stored as secrets, because only secrets can be destroyed."""

import base64
import hashlib
import hmac
import os
import secrets
import time
from typing import Literal

from interlock.contracts.errors import Unavailable
from interlock.journal import encryption
from interlock.journal.lru import LruCache
from interlock.journal.storage import Secrets

_WRAPPED = b"wrapped:"
# Cached keys expire, so that a destroyed key does not stay usable in another worker's memory.
_CACHE_S = 60.0


KeyState = Literal["current", "old", "unreadable", "destroyed"]
"""How a data key is stored: as a new one would be; in the clear or under the fallback key; or under another key."""


def _derived(secret: str | None) -> bytes | None:
    return hashlib.sha256(secret.encode()).digest() if secret else None


def _fingerprint(master: bytes | None, text: str) -> str:
    return hmac.digest(master or b"", b"interlock fingerprint\n" + text.encode(), "sha256").hex()


class DataKeys:
    """Creates, reads and destroys data keys.

    If a `master` secret is given, the keys are stored encrypted under it. Those under `fallback` can be read too.
    """

    def __init__(self, store: Secrets, master: str | None = None, fallback: str | None = None) -> None:
        self._store = store
        self._master, self._fallback = _derived(master), _derived(fallback)
        self._cache: LruCache[str, tuple[bytes, float]] = LruCache(4096)

    def fingerprint(self, text: str) -> str:
        """Returns a name for a private value. With a master key, only its holders can test a guess at the value."""
        return _fingerprint(self._master, text)

    def fingerprints(self, text: str) -> list[str]:
        """Returns the value's names under the master key and the fallback key, in an order that all workers share.

        During a rotation, any two workers that are one step apart have a name in common.
        """
        return sorted({self.fingerprint(text), _fingerprint(self._fallback or self._master, text)})

    async def create(self) -> str:
        """Stores a new random key, and returns its name."""
        name, key = secrets.token_hex(8), os.urandom(32)
        await self._store.put_secret(name, self._wrapped(name, key))
        self._cache.put(name, (key, time.monotonic()))
        return name

    async def get(self, name: str, *, cached: bool = True) -> bytes | None:
        """Returns the key with this name, or None if it has been destroyed."""
        if cached and (found := self._cache.get(name)) and time.monotonic() - found[1] < _CACHE_S:
            return found[0]
        self._cache.drop(name)
        if not name.isalnum() or (stored := await self._store.get_secret(name)) is None:
            return None
        # A wrong master key must not look like an erased run. The run waits for a process with the right key.
        if (key := self._unwrapped(name, stored)[0]) is None:
            raise Unavailable(
                "a run's data key is stored under a master key that this process has not been given. "
                "If the journal is from before a rotation, name the old key in `fallback_master_key_env`"
            )
        return self._cache.put(name, (key, time.monotonic()))[0]

    async def rewrap(self, name: str, *, dry_run: bool = False) -> KeyState:
        """Stores a key under the master key, and returns the state in which it was found.

        A current key is replaced with itself, which removes any old copy that an interrupted rotation has left.
        """
        states: list[KeyState] = []
        while (stored := await self._store.get_secret(name)) is not None:
            key, state = self._unwrapped(name, stored)
            states.append(state)
            if key is None or dry_run:
                return state
            if await self._store.replace_secret(name, stored, self._wrapped(name, key) if state == "old" else stored):
                return states[0]
        return "destroyed"

    def _wrapped(self, name: str, key: bytes) -> bytes:
        return _WRAPPED + encryption.encrypt(self._master, key, name) if self._master else base64.b64encode(key)

    def _unwrapped(self, name: str, stored: bytes) -> tuple[bytes | None, KeyState]:
        if not stored.startswith(_WRAPPED):
            return base64.b64decode(stored), "old" if self._master else "current"
        for master in filter(None, (self._master, self._fallback)):
            if key := encryption.decrypt(master, stored.removeprefix(_WRAPPED), name):
                return key, "current" if master == self._master else "old"
        return None, "unreadable"

    async def destroy(self, name: str) -> None:
        self._cache.drop(name)
        await self._store.destroy_secret(name)
