"""The folders that `workflows` names in the settings, whose specs can be called, run and scheduled by name."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from interlock.contracts import documents
from interlock.contracts.errors import InterlockError
from interlock.contracts.library import Library, WorkflowText
from interlock.services.parse.stage import MAX_SPEC_BYTES, parse

_SUFFIXES = (".yaml", ".yml", ".json")


class WorkflowFile(NamedTuple):
    """A file in one of the folders. `path` is as the settings name it."""

    path: str
    workflow: str | None = None
    """The workflow's name, or None if the file is not a spec."""
    text: str = ""
    is_readable: bool = True


class WorkflowFolders:
    """Finds a spec by its workflow's name. A file is read again when it changes, so an edit needs no restart."""

    def __init__(self, root: Path = Path(), folders: Sequence[str] = ()) -> None:
        self._root, self._folders = root, folders
        self._read: dict[tuple[str, int, int, int], WorkflowFile] = {}

    def __bool__(self) -> bool:
        return bool(self._folders)

    def find(self, workflow: str) -> WorkflowFile | None:
        """Returns the file of that workflow. Raises `invalid_settings` if two files have the name."""
        found = [file for file in self.files() if file.workflow == workflow]
        if clash := _clash(found):
            raise InterlockError("invalid_settings", f"{clash}; rename one")
        return found[0] if found else None

    def library(self) -> Library:
        """Returns the folders' workflows, for the compiler."""
        files, named = self.files(), dict[str, list[WorkflowFile]]()
        for file in files:
            if file.workflow:
                named.setdefault(file.workflow, []).append(file)
        return Library(
            {name: WorkflowText(first.text, first.path) for name, (first, *_) in named.items()},
            tuple(file.path for file in files if not file.is_readable),
            {name: clash for name, found in named.items() if (clash := _clash(found))},
        )

    def files(self) -> list[WorkflowFile]:
        """Returns the YAML and JSON files that are directly in the folders."""
        read = {}
        for folder in self._folders:
            for entry in self._entries(folder):
                with suppress(FileNotFoundError):
                    path, status = (Path(folder) / entry.name).as_posix(), entry.stat()
                    version = path, status.st_ino, status.st_ctime_ns, status.st_size
                    read[version] = self._read.get(version) or _read(Path(entry), path)
        self._read = read
        return list(read.values())

    def _entries(self, folder: str) -> list[os.DirEntry[str]]:
        try:
            entries = sorted(os.scandir(self._root / folder), key=lambda entry: entry.name)
        except OSError as error:
            message = f"`workflows` names the folder {folder}, which cannot be read: {error.strerror}"
            raise InterlockError("invalid_settings", message) from None
        visible = (entry for entry in entries if not entry.name.startswith("."))
        return [entry for entry in visible if entry.name.lower().endswith(_SUFFIXES) and entry.is_file()]


def _clash(files: list[WorkflowFile]) -> str | None:
    """Describes the fault, if files with the same workflow name differ."""
    if len({file.text for file in files}) < 2:
        return None
    return f"{' and '.join(file.path for file in files)} both define the workflow {files[0].workflow}"


def _read(file: Path, path: str) -> WorkflowFile:
    try:
        with file.open("rb") as opened:
            text = documents.decode(opened.read(MAX_SPEC_BYTES + 1), path, "invalid_spec")
        value = parse(text).value
    except (OSError, InterlockError):
        return WorkflowFile(path, is_readable=False)
    is_spec = isinstance(value, dict) and "steps" in value and isinstance(value.get("workflow"), str)
    return WorkflowFile(path, value["workflow"], text) if is_spec else WorkflowFile(path)
