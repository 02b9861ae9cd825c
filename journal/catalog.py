"""What workers announce: their capabilities, their public signing keys, and that they are alive."""

from collections import Counter
from collections.abc import Iterable

import msgspec

from interlock.contracts.capabilities import Capability
from interlock.journal.store import Journal
from interlock.journal.subjects import Queue, escape

PRESENCE_TTL_S = 15
NO_ROOM = Queue("storage", "_full")
"""A worker announces this among its queues while the store refuses its other writes."""


async def announce(journal: Journal, capability: Capability) -> None:
    await _put_if_changed(journal, "catalog", escape(capability.name), msgspec.json.encode(capability))


async def capabilities(journal: Journal) -> dict[str, Capability]:
    found = (msgspec.json.decode(data, type=Capability) for data in (await journal.tables.scan("catalog")).values())
    return {capability.name: capability for capability in found}


async def announce_key(journal: Journal, key_id: str, pem: str) -> None:
    await _put_if_changed(journal, "keys", key_id, pem.encode())


async def public_keys(journal: Journal) -> list[str]:
    """Every public signing key that has been announced, as PEM, oldest first."""
    return [pem.decode() for pem in (await journal.tables.scan("keys")).values()]


async def announce_presence(journal: Journal, worker: str, queues: Iterable[Queue]) -> None:
    await journal.tables.put("workers", worker, msgspec.json.encode(list(queues)), PRESENCE_TTL_S)


async def withdraw_presence(journal: Journal, worker: str) -> None:
    await journal.tables.delete("workers", worker)


async def workers(journal: Journal) -> Counter[Queue]:
    """How many live workers each queue has."""
    present = (await journal.tables.scan("workers")).values()
    return Counter(queue for worker in present for queue in msgspec.json.decode(worker, type=list[Queue]))


async def _put_if_changed(journal: Journal, table: str, key: str, value: bytes) -> None:
    if await journal.tables.get(table, key) != value:
        await journal.tables.put(table, key, value)
