"""The folder that holds archived runs, with one export for each."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from interlock.contracts.errors import InterlockError
from interlock.journal.export import Export


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Creates the folder and keeps other commands out, since one could replace a file with an older export."""
    with _file_faults(folder):
        missing = [each for each in (folder, *folder.parents) if not each.exists()]
        folder.mkdir(0o700, parents=True, exist_ok=True)
        for created in missing:
            _sync_folder(created.parent)
        descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InterlockError("conflict", f"another `interlock archive` is writing to {folder}") from None
        yield
    finally:
        os.close(descriptor)


def write(folder: Path, run: str, export: Export) -> tuple[Path, Export]:
    """Stores the export durably. Returns its file, and what that file holds when it is read back.

    A file is replaced only by one that has all its records. Another journal may have a run with the same id, ids may
    differ only in case, and a restored run may have gone another way.
    """
    data, file, draft = export.encode(), folder / f"{run}.jsonl", folder / f".{run}.{export.records[0].hash[-12:]}.part"
    with _file_faults(folder):
        if file.exists() and not _continues(export, file):
            file = folder / f"{run}.{export.records[-1].hash[-12:]}.jsonl"
        draft.touch(0o600)
        with draft.open("wb") as output:
            output.write(data)
            output.flush()
            os.fsync(output.fileno())
        draft.replace(file)
        _sync_folder(folder)
        return file, Export.decode(file.read_bytes().decode())


def _continues(export: Export, file: Path) -> bool:
    try:
        earlier = Export.decode(file.read_bytes().decode()).records
    except (InterlockError, UnicodeError):
        return False
    return export.records[: len(earlier)] == earlier


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _file_faults(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InterlockError("invalid_request", f"cannot write to the folder {folder}: {error.strerror}") from None
