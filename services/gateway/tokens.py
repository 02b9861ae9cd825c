"""The handlers of the verbs that issue, list, revoke and verify API tokens. Only a token's hash is stored."""

import logging
import re
from contextlib import suppress
from datetime import datetime

import msgspec

from interlock.contracts import durations, verbs
from interlock.contracts.errors import InterlockError, did_you_mean
from interlock.contracts.events import TokenUse
from interlock.contracts.names import require_principal
from interlock.contracts.settings import Settings
from interlock.contracts.tokens import TOKEN_FIELD, TokenChange, TokenList, TokenView, hash_of, new_token
from interlock.journal import people
from interlock.journal.store import Journal
from interlock.services.gateway import access
from interlock.services.gateway.access import Caller

log = logging.getLogger("interlock")

TABLE = "tokens"


class _NoSuchToken(InterlockError):
    """A token is unknown, expired or revoked, or its principal is gone."""


def _require_operator(caller: Caller) -> None:
    if not access.is_operator(caller):
        raise InterlockError("forbidden", f"{caller.name} may not handle tokens; the role {access.OPERATOR} may")


def _lifetime_s(expires: str) -> float:
    try:
        if seconds := durations.seconds(expires):
            return seconds
    except ValueError as error:
        raise InterlockError("invalid_request", f"expires: {error}") from None
    raise InterlockError("invalid_request", "expires must be longer than zero")


class Tokens:
    """Keeps the table of tokens. Nothing is cached, so a revocation holds at once in every process."""

    def __init__(self, journal: Journal, settings: Settings) -> None:
        self._journal = journal
        self._settings = settings

    async def change(self, caller: Caller, request: verbs.ChangeToken) -> TokenChange:
        _require_operator(caller)
        name = require_principal(request.name)
        if request.expires is not None if request.revoke else request.id is not None:
            raise InterlockError("invalid_request", "expires is for a new token, and id is for revoking one")
        if request.revoke:
            return await self._revoke(caller, name, request.id)
        if name not in (known := await self._principals(name)):
            hint = did_you_mean(name, known) or "list it under `principals`, with the roles that it needs"
            raise InterlockError("not_found", f"there is no principal {name!r}; {hint}")
        token, now = new_token(), self._journal.now()
        key = str(hash_of(token)).removeprefix("sha256:")
        expires_at = None if request.expires is None else durations.instant_text(now + _lifetime_s(request.expires))
        view = TokenView(
            id=key[:12], name=name, issued_by=caller.name, issued_at=durations.instant_text(now), expires_at=expires_at
        )
        await self._journal.tables.put(TABLE, key, msgspec.json.encode(view))
        log.info("a token was issued", extra={"principal": name, "token_id": view.id, "by": caller.name})
        return TokenChange(name=name, token=token, id=view.id, expires_at=expires_at)

    async def _revoke(self, caller: Caller, name: str, id: str | None) -> TokenChange:
        found = {
            key: view for key, view in (await self._stored()).items() if view.name == name and id in (None, view.id)
        }
        # A repeated request is no error, but a mistyped name or id must not pass for a revocation.
        if not found and (id is not None or name not in await self._principals(name)):
            which = "no token" if id is None else f"no token with the id {id!r:.20}"
            raise InterlockError("not_found", f"{name} has {which}; `interlock token` lists the tokens")
        for key, view in found.items():
            await self._journal.tables.delete(TABLE, key)
            log.info("a token was revoked", extra={"principal": name, "token_id": view.id, "by": caller.name})
        return TokenChange(name=name, revoked=tuple(view.id for view in found.values()))

    async def list_all(self, caller: Caller, request: verbs.Request) -> TokenList:
        _require_operator(caller)
        return TokenList(list((await self._stored()).values()))

    async def verify(self, caller: Caller, request: verbs.VerifyToken) -> TokenView:
        """Anyone may ask, since a hash cannot be guessed, and cannot be used in place of its token."""
        found = re.fullmatch("sha256:([0-9a-f]{64})", request.hash)
        if found and (row := await self._journal.tables.get(TABLE, found[1])):
            view = msgspec.json.decode(row, type=TokenView)
            is_expired = view.expires_at and self._journal.now() >= datetime.fromisoformat(view.expires_at).timestamp()
            if not is_expired and view.name in await self._principals(view.name):
                return view
        raise _NoSuchToken("not_found", "no valid token has this hash")

    async def identify(self, caller: Caller, body: object) -> tuple[Caller, object]:
        """If a body names a token, returns the caller with that token, and the body without it."""
        if not isinstance(body, dict) or TOKEN_FIELD not in body:
            return caller, body
        with suppress(_NoSuchToken):
            view = await self.verify(caller, verbs.VerifyToken(str(body[TOKEN_FIELD])))
            if view.name == caller.name:
                rest = {name: value for name, value in body.items() if name != TOKEN_FIELD}
                return caller._replace(token=TokenUse(view.id, view.issued_by)), rest
        raise InterlockError("forbidden", f"that is not a valid token of {caller.name}")

    async def _principals(self, name: str) -> list[str]:
        """Returns the listed principals, and `name` too if the OpenID provider gives it a role."""
        settings = await people.current(self._journal, self._settings, name)
        return [*settings.principals, *[self._settings.default_principal] * (not self._settings.principals)]

    async def _stored(self) -> dict[str, TokenView]:
        rows = await self._journal.tables.scan(TABLE)
        return {key: msgspec.json.decode(row, type=TokenView) for key, row in rows.items()}
