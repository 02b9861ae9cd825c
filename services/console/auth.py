"""The console's authentication: passwords, the limit on wrong guesses, and sessions."""

import hashlib
import hmac
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from interlock.contracts.errors import InterlockError
from interlock.journal.backends.jetstream import logins
from interlock.services.project import Project

SESSION_S = 12 * 3600
WINDOW_S = 60
GUESSES_PER_NAME = 5
GUESSES_PER_ADDRESS = 50
_SESSIONS_PER_PRINCIPAL = 100


def new_token() -> str:
    return secrets.token_urlsafe(32)


def secrets_match(given: str, expected: str) -> bool:
    """Compares two secrets in constant time, whatever their lengths. Nothing matches an empty secret."""
    return hmac.compare_digest(_digest(given), _digest(expected)) and bool(expected)


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="replace")).digest()


@dataclass
class Session:
    """One browser's sign-in."""

    principal: str
    password: bytes
    """The password's digest. Changing or removing the password's file ends the session."""
    expires_at: float
    csrf: str = field(default_factory=new_token)
    last_notice: tuple[str, str] = ("", "")
    """A run's id, and the confirmation message to show on that run's page.

    The message is kept in the session and not in the URL, so that a crafted link cannot put text on a page.
    """


class Auth:
    """Checks passwords against the files in the logins folder, and keeps sessions in memory."""

    def __init__(self, project: Project, now: Callable[[], float] = time.monotonic) -> None:
        settings = project.settings
        self.folder: Path = project.folder / (settings.nats.logins or ".interlock/logins")
        self.principals = list(settings.principals) or [settings.default_principal]
        self._now = now
        self._sessions: dict[bytes, Session] = {}
        self._guesses: dict[str, list[tuple[float, bytes]]] = {}

    def provide_passwords(self) -> list[str]:
        """Creates the missing passwords.

        Returns the principals whose password could not be created, for example because the folder is read-only.
        """
        for principal in self.principals:
            with suppress(InterlockError, UnicodeError):
                logins.passwords(self.folder, [principal])
        missing = [principal for principal in self.principals if not self._password(principal)]
        if missing == self.principals:
            message = f"nobody could sign in: {self.folder} holds no principal's password, and none can be written"
            raise InterlockError("invalid_settings", message)
        return missing

    def _password(self, principal: str) -> str:
        try:
            return (self.folder / principal).read_text().strip() if principal in self.principals else ""
        except (OSError, UnicodeError):
            return ""

    def sign_in(self, principal: str, password: str, address: str) -> str:
        """Starts a session, and returns its token.

        Wrong guesses are counted per client address, so that they lock out nobody at another address.
        """
        now, name = self._now(), _digest(principal)
        self._forget_old_guesses(now)
        guessed = [each for _, each in self._guesses.get(address, ())]
        if len(guessed) >= GUESSES_PER_ADDRESS or guessed.count(name) >= GUESSES_PER_NAME:
            raise InterlockError("overloaded", "too many wrong passwords; try again in a minute")
        expected = self._password(principal)
        if not secrets_match(password.strip(), expected):
            self._guesses.setdefault(address, []).append((now, name))
            raise InterlockError("forbidden", "that principal and password do not match")
        own = [key for key, session in self._sessions.items() if session.principal == principal]
        if len(own) >= _SESSIONS_PER_PRINCIPAL:
            del self._sessions[own[0]]
        token = new_token()
        self._sessions[_digest(token)] = Session(principal, _digest(expected), now + SESSION_S)
        return token

    def _forget_old_guesses(self, now: float) -> None:
        self._guesses = {
            address: recent
            for address, guesses in self._guesses.items()
            if (recent := [guess for guess in guesses if now - guess[0] < WINDOW_S])
        }

    def session(self, token: str) -> Session | None:
        """Returns the token's session, unless it has expired or its password has changed."""
        found = self._sessions.get(_digest(token))
        if found and self._now() < found.expires_at and found.password == _digest(self._password(found.principal)):
            return found
        return None

    def sign_out(self, token: str) -> None:
        self._sessions.pop(_digest(token), None)
