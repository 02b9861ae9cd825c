"""How this process signs in to NATS, and the passwords that the server's configuration holds."""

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
    address = urlsplit(settings.journal.partition(",")[0])
    return unquote(address.username) if address.username and address.password else None


def connection_options(settings: Settings, folder: Path, login: str) -> dict[str, Any]:
    """For nats-py. A login in the journal's address goes before all of these."""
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
    """One file for each. Those that exist are kept."""
    try:
        store.mkdir(0o700, parents=True, exist_ok=True)
        for login in logins:
            if not (store / login).exists():
                (store / login).touch(0o600)
                (store / login).write_text(f"p{secrets.token_hex(24)}\n")
        return {login: (store / login).read_text().strip() for login in logins}
    except OSError as error:
        raise InterlockError("invalid_settings", f"cannot keep passwords in {store}: {error.strerror}") from None
