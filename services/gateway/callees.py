"""Finds the workflows that a spec calls, in the settings' folders or else among those published."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from interlock.contracts.errors import InterlockError
from interlock.contracts.library import NO_WORKFLOWS, Library, WorkflowText
from interlock.contracts.values import digest
from interlock.journal import workflows
from interlock.journal.lru import LruCache
from interlock.journal.store import Journal
from interlock.services.check.structure import called_in
from interlock.services.parse.folders import WorkflowFolders
from interlock.services.parse.stage import parse

MAX_CALLED = 200


def names_called(text: str) -> list[str]:
    """Returns the workflows that a spec calls directly. One that cannot be parsed calls none."""
    with suppress(InterlockError):
        return called_in(parse(text).value)
    return []


class Callees:
    def __init__(self, journal: Journal, folders: WorkflowFolders) -> None:
        self._journal, self._folders = journal, folders
        self._names: LruCache[str, list[str]] = LruCache(1024)

    async def library(self, text: str) -> Library:
        """Returns what the compiler needs to check a spec's calls."""
        if not (names := await self._called_by(digest(text.encode()), text)):
            return NO_WORKFLOWS
        local = self._folders.library()
        return replace(local, workflows={**local.workflows, **await self._gather(names)})

    async def pin(self, spec: str) -> dict[str, tuple[str, str]]:
        """Stores the current text of each workflow that a stored spec calls. Returns them as `Submitted.called`."""
        found = await self._gather(await self._called_by(spec))
        return {name: (await self._journal.put_blob(each.text.encode()), each.file) for name, each in found.items()}

    async def _gather(self, names: list[str]) -> dict[str, WorkflowText]:
        """Returns the named workflows and all that they call. The compiler reports any that is missing."""
        found, wanted = {}, list(names)
        for name in wanted:
            if len(wanted) > MAX_CALLED:
                raise InterlockError("too_large", f"the spec calls more than {MAX_CALLED} different workflows")
            if callee := await self._find(name):
                found[name] = callee
                inner = await self._called_by(digest(callee.text.encode()), callee.text)
                wanted += [each for each in inner if each not in wanted]
        return found

    async def _find(self, name: str) -> WorkflowText | None:
        if file := self._folders.find(name):
            return WorkflowText(file.text, file.path)
        try:
            revision = await workflows.published(self._journal, name)
        except InterlockError as error:
            if error.code != "not_found":
                raise
            return None
        return WorkflowText((await self._journal.get_blob(revision)).decode(), name)

    async def _called_by(self, revision: str, text: str | None = None) -> list[str]:
        async def read(revision: str) -> list[str]:
            whole = (await self._journal.get_blob(revision)).decode() if text is None else text
            return await asyncio.to_thread(names_called, whole)

        return await self._names.get_or_create(revision, read)
