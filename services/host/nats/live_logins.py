"""Keeps the logins of `interlock up`'s server in step with the settings' principals."""

import logging
import signal
from pathlib import Path

from interlock.contracts.errors import InterlockError
from interlock.services.host.local.children import Child
from interlock.services.host.nats import server
from interlock.services.project import Project

log = logging.getLogger("interlock")


class LiveLogins:
    """Has the server reload its configuration when a principal is added or removed. Others stay connected."""

    def __init__(self, project: Project, folder: Path) -> None:
        self._project, self._file = project, folder / "server.conf"
        self._listed = set(project.settings.principals)

    def follow(self, running: Child) -> None:
        settings = self._project.settings
        settings.refresh_principals()
        if not settings.nats.logins or self._listed == set(settings.principals):
            return
        self._listed = set(settings.principals)
        try:
            before_logins = self._file.read_text(encoding="utf-8").partition("\naccounts: ")[0]
            self._file.write_text(f"{before_logins}\n{server.access(self._project)}", encoding="utf-8")
        except (InterlockError, OSError) as error:
            log.error("the server's logins could not be brought up to date", extra={"reason": str(error)})
        else:
            running.send_signal(signal.SIGHUP)
