"""NATS credentials: how this process signs in, and the passwords for the server's configuration."""

import os
import secrets
import ssl
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from interlock.contracts.errors import InterlockError
from interlock.contracts.settings import Settings

PASSWORD = "INTERLOCK_NATS_PASSWORD"


def user_in_address(settings: Settings) -> str | None:
    """Returns the user name in the journal's URL, if the URL holds both a user name and a password."""
    address = urlsplit(settings.journal.partition(",")[0])
    return unquote(address.username) if address.username and address.password else None


def connection_options(settings: Settings, folder: Path, login: str) -> dict[str, Any]:
    """Returns nats-py's TLS and login options.

    A login in the journal's URL takes precedence, then the password in the environment, then the login's password file.
    """
    nats, options = settings.nats, {}
    try:
        if nats.tls:
            options["tls"] = context = ssl.create_default_context(cafile=folder / nats.tls.ca if nats.tls.ca else None)
            if nats.tls.cert:
                context.load_cert_chain(folder / nats.tls.cert, folder / nats.tls.key if nats.tls.key else None)
    except OSError as error:
        raise InterlockError("invalid_settings", f"cannot use the files under nats.tls: {error}") from None
    if user_in_address(settings):
        return options
    if password := os.environ.get(PASSWORD):
        return options | {"user": login, "password": password}
    if nats.logins is None:
        return options
    try:
        return options | {"user": login, "password": (folder / nats.logins / login).read_text().strip()}
    except OSError as error:
        message = f"there is no password for {login}: set {PASSWORD}, or run `interlock nats-config` ({error.strerror})"
        raise InterlockError("invalid_settings", message) from None


def passwords(store: Path, logins: list[str]) -> dict[str, str]:
    """Returns each login's password from its file in the folder `store`, and generates any file that is missing."""
    try:
        store.mkdir(0o700, parents=True, exist_ok=True)
        for login in logins:
            if not (store / login).exists():
                (store / login).touch(0o600)
                (store / login).write_text(f"p{secrets.token_hex(24)}\n")
        return {login: (store / login).read_text().strip() for login in logins}
    except OSError as error:
        raise InterlockError("invalid_settings", f"cannot keep passwords in {store}: {error.strerror}") from None
