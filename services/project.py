"""A project: its settings file, and the tools, models and journal that the settings name."""

import logging
import os
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from pathlib import Path

from pydantic import ValidationError

from interlock.contracts import documents, validation
from interlock.contracts.capabilities import Catalog
from interlock.contracts.errors import ErrorCode, InterlockError
from interlock.contracts.settings import Principal, Settings
from interlock.journal.backends.jetstream import accounts, logins
from interlock.journal.backends.sqlite.database import MEMORY
from interlock.journal.data_keys import DataKeys
from interlock.journal.migration.numbering import renumbered
from interlock.journal.storage import Storage
from interlock.journal.watchers import WatchedJournal
from interlock.services.adapters.adapter import Adapter
from interlock.services.adapters.loading import load_tools
from interlock.services.adapters.models.adapter import ModelAdapter, load_models
from interlock.services.parse.folders import WorkflowFolders
from interlock.services.principals_file import PrincipalsFile

log = logging.getLogger("interlock")

SETTINGS_FILE = "interlock.yaml"
_SHORTEST_MASTER_KEY = 32
MAX_FILE_BYTES = 64 * 1024 * 1024


def read_text(path: Path, code: ErrorCode, limit: int = MAX_FILE_BYTES) -> str:
    """Reads a text file that a user supplied. `code` is the error code to raise if it is too large or is not text."""
    try:
        with path.open("rb") as file:
            data = b"".join(islice(iter(partial(file.read, 2**20), b""), limit // 2**20 + 1))
    except OSError as error:
        raise InterlockError("invalid_request", f"cannot read {path}: {error.strerror}") from None
    if len(data) > limit:
        raise InterlockError(code, f"{path} is larger than {limit // 2**20} MB")
    return documents.decode(data, str(path), code)


@dataclass
class Project:
    """A project's settings. Its tools and models are loaded on first use."""

    settings: Settings
    file: Path
    """The settings file. Relative paths in the settings start from this file's folder."""

    @staticmethod
    def load(config: str | Path | None = None, journal: str | None = None) -> "Project":
        """Reads the settings, and applies the overrides from `journal` and the environment.

        The settings file may be missing if the journal is on NATS, since a client needs only the address.
        """
        file = Path(config or SETTINGS_FILE)
        file = file / SETTINGS_FILE if file.is_dir() else file
        journal = journal or os.environ.get("INTERLOCK_JOURNAL")
        principals = PrincipalsFile(file, _read_principals)
        if config is None and not file.exists():
            if not (journal and Settings(journal=journal).on_nats):
                raise InterlockError(
                    "invalid_settings",
                    f"there is no {SETTINGS_FILE} here; start a project with `interlock init`, or pass --config",
                )
            settings = Settings()
        else:
            settings = _read_settings(file)
        is_empty = not settings.model_fields_set
        if journal:
            location = journal if "://" in journal or journal == MEMORY else str(Path(journal).absolute())
            settings = settings.model_copy(update={"journal": location})
        if replicas := os.environ.get("INTERLOCK_REPLICAS"):
            if replicas not in ("1", "2", "3", "4", "5"):
                raise InterlockError("invalid_settings", "INTERLOCK_REPLICAS must be a number from 1 to 5")
            settings = settings.model_copy(update={"replicas": int(replicas)})
        if "://" in settings.journal and not settings.on_nats:
            raise InterlockError(
                "invalid_settings", "the journal must be a file's path, or start with nats:// or tls://"
            )
        if not settings.on_nats and is_empty:
            log.warning("%s is empty, so there are no tools and nothing is allowed; list `tools` and `policy`", file)
        settings.follow_principals(principals.changed)
        return Project(settings, file.absolute())

    @property
    def folder(self) -> Path:
        return self.file.parent

    @cached_property
    def tools(self) -> dict[str, Adapter]:
        return load_tools(self.settings.tools, self.folder)

    @cached_property
    def models(self) -> dict[str, ModelAdapter]:
        return load_models(self.settings.models)

    @cached_property
    def workflows(self) -> WorkflowFolders:
        return WorkflowFolders(self.folder, self.settings.workflows)

    @cached_property
    def catalog(self) -> Catalog:
        for name in self.tools.keys() & self.models.keys():
            raise InterlockError("invalid_settings", f"{name} is both a tool and a model")
        return {name: each.capability for offered in (self.tools, self.models) for name, each in offered.items()}

    async def open_journal(self, login: str = accounts.EVERYTHING) -> WatchedJournal:
        master, fallback = map(_master_key, (self.settings.master_key_env, self.settings.fallback_master_key_env))
        journal = WatchedJournal(await renumbered(await self.open_storage(login)))
        journal.data_keys = DataKeys(journal.storage, master, fallback)
        return journal

    async def open_storage(self, login: str) -> Storage:
        """Opens the backend alone. Only `open_journal` reads a migrated journal's records rightly."""
        settings = self.settings
        # Each backend is imported on demand, since importing FastStream takes longer than a whole embedded run.
        if settings.on_nats:
            from interlock.journal.backends.jetstream.storage import JetStreamStorage

            options = logins.connection_options(settings, self.folder, login)
            confined = logins.confined_stage(settings, login, options)
            shape = settings.workers.lease, settings.shards, settings.replicas
            return await JetStreamStorage.open(settings.journal, *shape, options, confined, settings.nats.max_bytes)
        from interlock.journal.backends.sqlite.storage import SqliteStorage

        path = MEMORY if settings.journal == MEMORY else str(self.folder / settings.journal)
        return await SqliteStorage.open(path, settings.workers.lease)


def _master_key(variable: str | None) -> str | None:
    if variable and len(os.environ.get(variable, "")) < _SHORTEST_MASTER_KEY:
        message = f"{variable} must hold the master key: {_SHORTEST_MASTER_KEY} or more random characters"
        raise InterlockError("invalid_settings", message)
    return os.environ[variable] if variable else None


def _read_principals(file: Path) -> dict[str, Principal]:
    return _read_settings(file, only="principals").principals


def _read_settings(file: Path, only: str | None = None) -> Settings:
    """Reads the settings. With `only`, it reads that section, and an error in another does not matter."""
    code: ErrorCode = "invalid_settings"
    try:
        document = documents.load(read_text(file, code), code)
        value = {} if document.value is None else document.value
        if only and isinstance(value, dict):
            if only not in value:  # An editor may have emptied the file, and be about to write it.
                raise InterlockError(code, f"{file} has no `{only}`")
            value = {only: value[only]}
        return Settings.model_validate(value)
    except InterlockError as error:
        diagnostics = error.diagnostics
        if not diagnostics:
            raise InterlockError(code, error.message) from None
    except ValidationError as error:
        diagnostics = tuple(map(document.locate, validation.findings(error, Settings, value, code)))
    first = diagnostics[0]
    raise InterlockError(
        code, f"{file}:{first.line}: {first.message}", path=first.path, diagnostics=diagnostics, source=str(file)
    )
