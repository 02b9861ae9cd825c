"""Keeps the settings' principals in step with their file, so that a new person or a removed role needs no restart."""

import logging
from collections.abc import Callable
from pathlib import Path

from interlock.contracts.errors import InterlockError
from interlock.contracts.settings import Principal

log = logging.getLogger("interlock")

Principals = dict[str, Principal]


class PrincipalsFile:
    """Reads the principals again whenever the settings file has changed.

    Create it before the file is first read, so that no edit falls between the two.
    """

    def __init__(self, file: Path, read: Callable[[Path], Principals]) -> None:
        self._file, self._read = file.absolute(), read
        self._seen = self._version()

    def _version(self) -> tuple[int, ...]:
        try:
            status = self._file.stat()
        except OSError:
            return ()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def changed(self) -> Principals | None:
        """Returns the principals if the file has changed since the last call. A faulty file is logged, and ignored."""
        if (version := self._version()) == self._seen:
            return None
        self._seen = version
        try:
            return self._read(self._file)
        except InterlockError as error:
            log.error("the principals stay as they were, since the settings have an error: %s", error.message)
            return None
