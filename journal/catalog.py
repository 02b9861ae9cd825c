"""What workers announce (capabilities, signing keys, their own presence) and what authors publish."""

import re
from collections import Counter
from collections.abc import Iterable

import msgspec

from interlock.contracts.capabilities import Capability
from interlock.contracts.errors import InterlockError
from interlock.contracts.names import TOKEN
from interlock.contracts.views import Publication
from interlock.journal.store import Journal
from interlock.journal.subjects import Queue, escape

PRESENCE_TTL_S = 15


async def announce(journal: Journal, capability: Capability) -> None:
    await _put_if_changed(journal, "catalog", escape(capability.name), msgspec.json.encode(capability))


async def capabilities(journal: Journal) -> dict[str, Capability]:
    found = (msgspec.json.decode(data, type=Capability) for data in (await journal.tables.scan("catalog")).values())
    return {capability.name: capability for capability in found}


async def announce_key(journal: Journal, key_id: str, pem: str) -> None:
    await _put_if_changed(journal, "keys", key_id, pem.encode())


async def public_keys(journal: Journal) -> list[str]:
    """PEM, oldest first."""
    return [pem.decode() for pem in (await journal.tables.scan("keys")).values()]


async def announce_presence(journal: Journal, worker: str, queues: Iterable[Queue]) -> None:
    await journal.tables.put("workers", worker, msgspec.json.encode(list(queues)), PRESENCE_TTL_S)


async def withdraw_presence(journal: Journal, worker: str) -> None:
    await journal.tables.delete("workers", worker)


async def workers(journal: Journal) -> Counter[Queue]:
    """How many live workers each queue has."""
    present = (await journal.tables.scan("workers")).values()
    return Counter(queue for worker in present for queue in msgspec.json.decode(worker, type=list[Queue]))


async def claim(journal: Journal, workflow: str, principal: str) -> str:
    """The workflow's owner: whoever published it first. Of principals who race for a new name, one gets it."""
    return (await journal.tables.put_if_absent("owners", workflow, principal.encode())).decode()


async def publish(journal: Journal, workflow: str, text: str) -> Publication:
    revision = await journal.put_blob(text.encode())
    await _put_if_changed(journal, "revisions", _revision_key(workflow, revision), revision.encode())
    await _put_if_changed(journal, "workflows", workflow, revision.encode())
    return Publication(workflow=workflow, revision=revision, reference=f"{workflow}@{revision}")


async def published(journal: Journal, reference: str) -> str:
    """The digest of the spec that `name` or `name@sha256:...` refers to."""
    revision = None
    if found := re.fullmatch(f"({TOKEN})(?:@(sha256:[0-9a-f]{{64}}))?", reference):
        table, key = ("revisions", _revision_key(found[1], found[2])) if found[2] else ("workflows", found[1])
        revision = await journal.tables.get(table, key)
    if revision is None:
        raise InterlockError("not_found", f"no workflow is published as {reference!r:.160}")
    return revision.decode()


def _revision_key(workflow: str, revision: str) -> str:
    return f"{workflow}~{revision.removeprefix('sha256:')}"


async def _put_if_changed(journal: Journal, table: str, key: str, value: bytes) -> None:
    if await journal.tables.get(table, key) != value:
        await journal.tables.put(table, key, value)
