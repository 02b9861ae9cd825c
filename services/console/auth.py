"""Who is signed in: passwords, the throttle on guesses, and sessions."""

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


def same(given: str, expected: str) -> bool:
    """In constant time, whatever the lengths. Nothing matches an empty secret."""
    return hmac.compare_digest(_digest(given), _digest(expected)) and bool(expected)


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="replace")).digest()


@dataclass
class Session:
    principal: str
    password: bytes
    """Its digest, so that changing or removing the file ends the session."""
    expires_at: float
    csrf: str = field(default_factory=new_token)
    last_act: tuple[str, str] = ("", "")
    """The run, and what to say of it. Kept here so that no link can put words on a page."""


class Auth:
    def __init__(self, project: Project, now: Callable[[], float] = time.monotonic) -> None:
        settings = project.settings
        self.folder: Path = project.folder / (settings.nats.logins or ".interlock/logins")
        self.principals = list(settings.principals) or [settings.default_principal]
        self._now = now
        self._sessions: dict[bytes, Session] = {}
        self._guesses: dict[str, list[tuple[float, bytes]]] = {}

    def provide_passwords(self) -> list[str]:
        """Returns the principals who are left without one, as they are in a read-only folder."""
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
        """Returns the session's token. Guesses count by address, so that they lock out nobody elsewhere."""
        now, name = self._now(), _digest(principal)
        self._forget(now)
        guessed = [each for _, each in self._guesses.get(address, ())]
        if len(guessed) >= GUESSES_PER_ADDRESS or guessed.count(name) >= GUESSES_PER_NAME:
            raise InterlockError("overloaded", "too many wrong passwords; try again in a minute")
        expected = self._password(principal)
        if not same(password.strip(), expected):
            self._guesses.setdefault(address, []).append((now, name))
            raise InterlockError("forbidden", "that principal and password do not match")
        own = [key for key, session in self._sessions.items() if session.principal == principal]
        if len(own) >= _SESSIONS_PER_PRINCIPAL:
            del self._sessions[own[0]]
        token = new_token()
        self._sessions[_digest(token)] = Session(principal, _digest(expected), now + SESSION_S)
        return token

    def _forget(self, now: float) -> None:
        self._guesses = {
            address: recent
            for address, guesses in self._guesses.items()
            if (recent := [guess for guess in guesses if now - guess[0] < WINDOW_S])
        }

    def session(self, token: str) -> Session | None:
        found = self._sessions.get(_digest(token))
        if found and self._now() < found.expires_at and found.password == _digest(self._password(found.principal)):
            return found
        return None

    def sign_out(self, token: str) -> None:
        self._sessions.pop(_digest(token), None)
