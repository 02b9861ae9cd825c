"""Published workflows: who owns each name, and its revisions."""

import re

from interlock.contracts.errors import InterlockError
from interlock.contracts.names import TOKEN
from interlock.contracts.views import Publication
from interlock.journal.store import Journal


async def claim(journal: Journal, workflow: str, principal: str) -> str:
    """Claims a name unless it has an owner, and returns the owner. If principals race, exactly one gets the name."""
    return (await journal.tables.put_if_absent("owners", workflow, principal.encode())).decode()


async def publish(journal: Journal, workflow: str, text: str) -> Publication:
    """Stores the text as a revision of the workflow, and makes it the current one."""
    revision = await journal.put_blob(text.encode())
    await journal.tables.put("revisions", _revision_key(workflow, revision), revision.encode())
    await journal.tables.put("workflows", workflow, revision.encode())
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
