"""Opens the journals that `migrate` and `archive` name, with the administrator's login."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path

from interlock.contracts.errors import InterlockError
from interlock.journal.backends.jetstream import accounts, connection, logins
from interlock.journal.backends.sqlite.database import MEMORY
from interlock.journal.migration.contents import Contents
from interlock.journal.migration.jetstream import JetStreamContents
from interlock.journal.migration.moving import Source
from interlock.journal.migration.sqlite import SqliteContents
from interlock.journal.storage import Storage
from interlock.services.host.local import up
from interlock.services.project import Project

UP = "up"
"""The name of the server that `interlock up` runs, which is started without its services."""


class Place:
    """Where a journal is, or is to be. It is a `moving.Target`."""

    def __init__(self, project: Project, name: str, files: str) -> None:
        self.project = project
        self.name = name
        self.files = files
        self.file = None if project.settings.on_nats else project.folder / project.settings.journal
        self._opened = AsyncExitStack()
        self._contents: Contents | None = None

    async def existing(self) -> Contents | None:
        if self._contents is None:
            if self.file:
                self._contents = await SqliteContents.open(self.file) if self.file.exists() else None
            else:
                login = logins.connection_options(self.project.settings, self.project.folder, accounts.ADMIN)
                self._contents = await JetStreamContents.open(self.project.settings.journal, login)
            if self._contents:
                self._opened.push_async_callback(self._contents.close)
        return self._contents

    async def as_source(self) -> Source:
        if (contents := await self.existing()) is None:
            raise InterlockError("not_found", f"there is no journal at {self.name}")
        return Source(self.name, contents)

    async def create(self) -> tuple[Storage, Contents]:
        storage = await self.project.open_storage(accounts.ADMIN)
        self._opened.push_async_callback(storage.close)
        return storage, (await self.as_source()).contents

    async def discard(self) -> None:
        assert self.file is not None
        await self.close()
        for suffix in ("-wal", "-shm", ""):
            Path(f"{self.file}{suffix}").unlink(missing_ok=True)

    async def close(self) -> None:
        self._contents = None
        await self._opened.aclose()


@asynccontextmanager
async def place(project: Project, journal: str | None, **layout: int | None) -> AsyncIterator[Place]:
    """Yields the place that `journal` names, by default the project's. `layout` may override shards and replicas."""
    changes: dict[str, object] = {name: value for name, value in layout.items() if value}
    async with AsyncExitStack() as stack:
        if journal == UP:
            server = await stack.enter_async_context(up.running(project, 0, stages=()))
            changes |= {"journal": server.url, "replicas": 1}
        elif journal is not None:
            changes["journal"] = _location(journal)
        settings = project.settings.model_copy(update=changes)
        if settings.journal == MEMORY:
            raise InterlockError("invalid_request", "an in-memory journal does not outlast the command")
        if journal == UP:
            name, files = "the server of `interlock up`", str(server.folder)
        elif settings.on_nats:
            name, files = connection.without_credentials(settings.journal), "its streams"
        else:
            name, files = str(project.folder / settings.journal), "that file"
        found = Place(replace(project, settings=settings), name, files)
        stack.push_async_callback(found.close)
        yield found


def _location(journal: str) -> str:
    if journal.startswith(("nats://", "tls://")) or journal == MEMORY:
        return journal
    # An address without its scheme would otherwise become a file of that name, and close the journal for it.
    if ":" in journal or not journal.strip() or Path(journal).is_dir():
        raise InterlockError("invalid_request", f"a journal is a file's path, `{UP}`, or starts with nats:// or tls://")
    return str(Path(journal).expanduser().absolute())
