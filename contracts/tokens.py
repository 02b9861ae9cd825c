"""API tokens: their form, the replies of their verbs, and the settings of the HTTP API."""

import re
import secrets
from typing import Annotated

from msgspec import Struct
from pydantic import AfterValidator

from interlock.contracts.throttles import parse_rate
from interlock.contracts.validation import Model
from interlock.contracts.values import digest

TOKEN_FIELD = "token_hash"
"""The field that the HTTP API adds to every request, so that the gateway can record which token was used."""


def new_token() -> str:
    """Returns 256 random bits, after a prefix by which a scanner for leaked secrets can know them."""
    return f"ilk_{secrets.token_hex(32)}"


def hash_of(token: str) -> str | None:
    """Returns the hash under which a token is stored, or None if the text is not in a token's form."""
    return digest(token.encode()) if re.fullmatch("ilk_[0-9a-f]{64}", token) else None


class TokenView(Struct, frozen=True, kw_only=True):
    """What is stored of a token, apart from its hash."""

    id: str
    name: str
    """The principal that the token acts as."""
    issued_by: str
    issued_at: str
    expires_at: str | None


class TokenChange(Struct, frozen=True, kw_only=True):
    """The reply to `token`. It holds either a new token, which cannot be shown again, or the ids of revoked ones."""

    name: str
    token: str | None = None
    id: str | None = None
    expires_at: str | None = None
    revoked: tuple[str, ...] = ()


class TokenList(Struct, frozen=True):
    """The reply to `tokens`."""

    tokens: list[TokenView]


def _rate(text: str) -> str:
    parse_rate(text)
    return text


class Api(Model):
    """The limits of the HTTP API."""

    rate: Annotated[str, AfterValidator(_rate)] = "600/m"
    """How many requests each console process takes from one principal in each period."""
