"""NATS credentials: how this process signs in, and the passwords and nkeys for the server's configuration."""

import os
import secrets
import ssl
from pathlib import Path
from typing import Any

from interlock.contracts.errors import InterlockError
from interlock.contracts.settings import Settings
from interlock.journal.backends.jetstream import accounts, addresses, key_files

PASSWORD, CREDS, NKEY = "INTERLOCK_NATS_PASSWORD", "INTERLOCK_NATS_CREDS", "INTERLOCK_NATS_NKEY"


def user_in_address(settings: Settings) -> str | None:
    """Returns the user name in the journal's URL, if the URL holds both a user name and a password."""
    return addresses.parse(settings.journal).login.get("user")


def connection_options(settings: Settings, folder: Path, login: str) -> dict[str, Any]:
    """Returns nats-py's TLS and login options."""
    options: dict[str, Any] = {}
    try:
        if tls := settings.nats.tls:
            context = ssl.create_default_context(cafile=folder / tls.ca if tls.ca else None)
            if tls.cert:
                context.load_cert_chain(folder / tls.cert, folder / tls.key if tls.key else None)
            options = {"tls": context, "tls_handshake_first": tls.handshake_first}
    except OSError as error:
        raise InterlockError("invalid_settings", f"cannot use the files under nats.tls: {error}") from None
    return options | _login_options(settings, folder, login)


def _login_options(settings: Settings, folder: Path, login: str) -> dict[str, Any]:
    """A login in the journal's URL takes precedence, then the environment, then the settings."""
    nats = settings.nats
    if in_address := addresses.parse(settings.journal).login:
        return in_address
    if password := os.environ.get(PASSWORD):
        return {"user": login, "password": password}
    if file := os.environ.get(CREDS):
        return key_files.creds_options(Path(file).expanduser())
    if file := os.environ.get(NKEY):
        return key_files.nkey_options(Path(file).expanduser())
    if nats.creds:
        return key_files.creds_options(folder / Path(nats.creds).expanduser())
    if nats.nkey:
        return key_files.nkey_options(folder / Path(nats.nkey).expanduser())
    if nats.logins is None:
        return {}
    store = folder / nats.logins
    if (creds := store / f"{login}.creds").is_file():
        return key_files.creds_options(creds)
    if (seed := store / f"{login}.nk").is_file():
        return key_files.nkey_options(seed)
    try:
        return {"user": login, "password": (store / login).read_text().strip()}
    except OSError as error:
        message = f"there is no password for {login}: set {PASSWORD}, or run `interlock nats-config` ({error.strerror})"
        raise InterlockError("invalid_settings", message) from None


def confined_stage(settings: Settings, login: str, options: dict[str, Any]) -> str | None:
    """Returns the stage, if these options sign in to an account that `nats-config` gives to one stage alone.

    A server that takes creds files has its accounts from its operator, and not from `nats-config`.
    """
    stage: str = options.get("user", login if "nkeys_seed_str" in options else "").removeprefix("service.")
    return stage if stage in accounts.WORKERS and settings.nats.logins else None


def nkeys(store: Path, logins: list[str]) -> dict[str, str]:
    """Returns the public key of each login that has a seed in the folder `store`."""
    return {login: key_files.public_nkey(file) for login in logins if (file := store / f"{login}.nk").is_file()}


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
