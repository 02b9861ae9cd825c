"""Moves every data key to the master key. Each key changes by one compare-and-set, so this may be killed anywhere."""

import asyncio
from collections import Counter
from collections.abc import Callable

from interlock.journal.data_keys import DataKeys, KeyState
from interlock.journal.storage import Secrets

_AT_ONCE = 32


async def rotate(keys: DataKeys, store: Secrets, dry_run: bool, advance: Callable[[], None]) -> Counter[KeyState]:
    """Visits each data key, and counts the states in which it found them. `advance` is called after each."""
    found: Counter[KeyState] = Counter()

    async def visit(names: set[str]) -> None:
        for state in await asyncio.gather(*(keys.rewrap(name, dry_run=dry_run) for name in names)):
            found[state] += 1
            advance()

    batch: set[str] = set()
    async for name in store.secret_names():
        batch.add(name)
        if len(batch) == _AT_ONCE:
            await visit(batch)
            batch = set()
    await visit(batch)
    if not dry_run:
        await store.scrub_secrets()
    return found
