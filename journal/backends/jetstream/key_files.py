"""Reads the files with which a NATS user signs in by signature: an nkey's seed, or a creds file with a JWT and a seed.

nats-py can read these itself, but it loops for ever on a creds file with no JWT, and misreads Windows line endings.
"""

import base64
import binascii
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from interlock.contracts import documents
from interlock.contracts.errors import InterlockError

_MAX_BYTES = 1024 * 1024
_SEED = re.compile(r"\b(SU[A-Z2-7]{56})\b")
_JWT = re.compile(r"(?<!\S)(eyJ[\w-]+\.[\w-]+\.[\w-]+)")


def _text(file: Path) -> str:
    try:
        with file.open("rb") as opened:
            return documents.decode(opened.read(_MAX_BYTES), str(file), "invalid_settings")
    except OSError as error:
        raise InterlockError("invalid_settings", f"cannot read {file}: {error.strerror}") from None


def _seed_in(text: str, file: Path) -> str:
    if (found := _SEED.search(text)) is None:
        raise InterlockError("invalid_settings", f"{file} has no user's seed: a line of 58 characters that starts SU")
    raw = base64.b32decode(found[1] + "======")
    if binascii.crc_hqx(raw[:-2], 0).to_bytes(2, "little") != raw[-2:]:
        raise InterlockError("invalid_settings", f"the seed in {file} is damaged: its checksum is wrong")
    return found[1]


def _key_pair(seed: str) -> Any:
    try:
        import nkeys
    except ImportError:
        message = "signing in to NATS with a creds file or an nkey needs an extra: pip install 'interlock[nkeys]'"
        raise InterlockError("invalid_settings", message) from None
    return nkeys.from_seed(bytearray(seed.encode()))


def public_nkey(file: Path) -> str:
    """Returns the public key of the seed in a file, as a server's configuration names it."""
    return str(_key_pair(_seed_in(_text(file), file)).public_key.decode())


def nkey_options(file: Path) -> dict[str, Any]:
    """Returns nats-py's options for signing in with the seed in a file."""
    _key_pair(seed := _seed_in(_text(file), file))
    return {"nkeys_seed_str": seed}


def creds_options(file: Path) -> dict[str, Any]:
    """Returns nats-py's options for signing in with a creds file."""
    creds = _Creds(file)
    return {"signature_cb": creds.sign, "user_jwt_cb": lambda: creds.jwt}


class _Creds:
    """A creds file. It is read again for each connection, so one that has been renewed needs no restart."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._read()

    def _read(self) -> None:
        text = _text(self._file)
        if (jwt := _JWT.search(text)) is None:
            message = f"{self._file} is not a creds file: it has no JWT. A file with only a seed is an nkey"
            raise InterlockError("invalid_settings", message)
        self._pair, self.jwt = _key_pair(_seed_in(text, self._file)), jwt[1].encode()

    def sign(self, nonce: str) -> bytes:
        # The file may be half written. An error here would end nats-py's attempts to reconnect.
        with suppress(InterlockError):
            self._read()
        return base64.b64encode(self._pair.sign(nonce.encode()))
