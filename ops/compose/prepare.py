"""Makes the passwords, and sorts them into one folder for each container: prepare.py FOLDER."""

import shutil
import sys
from pathlib import Path

from interlock.contracts.names import CONSOLE
from interlock.journal.backends.jetstream import accounts, logins
from interlock.services.project import Project

folder, settings = Path(sys.argv[1]), Project.load().settings
passwords = logins.passwords(folder / "all", [*accounts.SERVICE_LOGINS, *settings.principals])
for login in passwords:
    holder = folder / (login if login in accounts.SERVICE_LOGINS and login != CONSOLE else "principals")
    holder.mkdir(0o700, exist_ok=True)
    shutil.copy(folder / "all" / login, holder)
(folder / "nats").mkdir(0o700, exist_ok=True)
(folder / "nats" / "access.conf").write_text(accounts.configuration(settings, passwords))
