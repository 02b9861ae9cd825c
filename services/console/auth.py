"""The ways to sign in to the console: password files, with a limit on wrong guesses, and the provider."""

import hashlib
import time
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from interlock.contracts.errors import InterlockError
from interlock.contracts.names import as_principal
from interlock.contracts.oidc_settings import Oidc
from interlock.journal.backends.jetstream import logins
from interlock.services.console.sealing import derive, secrets_match
from interlock.services.project import Project

if TYPE_CHECKING:
    from interlock.services.console.provider import Provider

WINDOW_S = 60
GUESSES_PER_NAME = 5
GUESSES_PER_ADDRESS = 50


def _provider(oidc: Oidc) -> "Provider":
    if find_spec("authlib") is None:
        raise InterlockError("invalid_settings", "`oidc` needs authlib: install Interlock with [oidc]")
    from interlock.services.console.provider import Provider

    return Provider(oidc)


class Auth:
    """Checks passwords against the files in the logins folder. `provider` is set if the settings have `oidc`."""

    def __init__(self, project: Project, now: Callable[[], float] = time.monotonic) -> None:
        self._settings = settings = project.settings
        self.folder: Path = project.folder / (settings.nats.logins or ".interlock/logins")
        self.provider = _provider(settings.oidc) if settings.oidc else None
        self._now = now
        self._guesses: dict[str, list[tuple[float, bytes]]] = {}

    @property
    def principals(self) -> list[str]:
        """Those who may sign in with a password, as the settings list them now."""
        self._settings.refresh_principals()
        return list(self._settings.principals) or ([] if self.provider else [self._settings.default_principal])

    def provide_passwords(self) -> list[str]:
        """Creates the missing passwords.

        Returns the principals whose password could not be created, for example because the folder is read-only.
        """
        principals = self.principals
        for principal in principals:
            with suppress(InterlockError, UnicodeError):
                logins.passwords(self.folder, [principal])
        missing = [principal for principal in principals if not self._read(principal)]
        if missing == principals and not self.provider:
            message = f"nobody could sign in: {self.folder} holds no principal's password, and none can be written"
            raise InterlockError("invalid_settings", message)
        return missing

    def _read(self, principal: str) -> str:
        try:
            return (self.folder / principal).read_text().strip()
        except (OSError, UnicodeError):
            return ""

    def _password(self, principal: str) -> str:
        return self._read(principal) if principal in self.principals else ""

    def check(self, name: str, password: str, address: str) -> str:
        """Returns the principal whose name and password these are, or raises.

        Wrong guesses are counted per client address, so that they lock out nobody at another address.
        """
        principal = as_principal(name) or name
        now, guess = self._now(), hashlib.sha256(principal.encode(errors="replace")).digest()
        self._forget_old_guesses(now)
        guessed = [each for _, each in self._guesses.get(address, ())]
        if len(guessed) >= GUESSES_PER_ADDRESS or guessed.count(guess) >= GUESSES_PER_NAME:
            raise InterlockError("overloaded", "too many wrong passwords; try again in a minute")
        if not secrets_match(password.strip(), self._password(principal)):
            self._guesses.setdefault(address, []).append((now, guess))
            raise InterlockError("forbidden", "that principal and password do not match")
        return principal

    def _forget_old_guesses(self, now: float) -> None:
        self._guesses = {
            address: recent
            for address, guesses in self._guesses.items()
            if (recent := [guess for guess in guesses if now - guess[0] < WINDOW_S])
        }

    def proof(self, principal: str, token: str) -> str:
        """Ties a session to a principal's password, so that changing or removing the file ends the session."""
        password = self._password(principal)
        return password and derive(token, f"password {password}")
