"""Serves the console's private verbs. The gateway keeps the console's sessions, so a console needs no stream."""

import secrets
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from msgspec import Struct

from interlock.contracts import console_verbs as console
from interlock.contracts.console_verbs import Text
from interlock.contracts.errors import InterlockError
from interlock.contracts.names import require_principal
from interlock.contracts.settings import Settings
from interlock.contracts.verbs import Request, Verb
from interlock.journal import people
from interlock.journal.store import Journal
from interlock.services.gateway.access import Caller
from interlock.services.gateway.people import People

_SESSIONS, _UNSENT = "sessions", "unsent"
_UNSENT_TTL_S = 1800
# The one public verb that a console sends for nobody: it finds out whose an API token is.
PUBLIC_VERB = "verify_token"


class _Session(Struct, frozen=True):
    """A row of the table of sessions."""

    principal: str
    proof: str
    expires_at: float
    revocations: int


class ConsoleRequests:
    """The handlers of the verbs in `contracts/console_verbs.py`. `serve` serves a public verb."""

    def __init__(
        self, journal: Journal, settings: Settings, serve: Callable[[Caller, str, object], Awaitable[Struct]]
    ) -> None:
        self._journal, self._settings, self._serve = journal, settings, serve
        self.people = People(journal, settings)
        routes: list[tuple[Verb[Any, Any], Callable[[Any], Awaitable[Struct]]]] = [
            (console.SITE, self._site),
            (console.OPEN_SESSION, self._open_session),
            (console.SIGN_ON, self._sign_on),
            (console.READ_SESSION, self._read_session),
            (console.CLOSE_SESSION, self._close_session),
            (console.KEEP_UNSENT, self._keep_unsent),
            (console.TAKE_UNSENT, self._take_unsent),
            (console.CLAIM_DUE, self.people.claim_due),
            (console.RECHECKED, self.people.rechecked),
            (console.ACT, self._act),
        ]
        self._routes = {verb.name: (verb, handler) for verb, handler in routes}

    async def handle(self, verb: str, body: object) -> Struct:
        if verb not in self._routes:
            raise InterlockError("forbidden", f"the console's own login may not {verb!r:.80}; act as a principal")
        found, handler = self._routes[verb]
        return await handler(found.read(body))

    async def _site(self, request: Request) -> Text:
        return Text(
            (await self._journal.tables.put_if_absent(_SESSIONS, "site", secrets.token_hex(4).encode())).decode()
        )

    async def _open_session(self, request: console.OpenSession) -> Text:
        name = require_principal(request.principal)
        person = await people.find(self._journal, name)
        session = _Session(name, request.proof, self._journal.now() + request.lasts_s, person.revocations)
        await self._journal.tables.put(_SESSIONS, request.key, msgspec.json.encode(session), request.lasts_s)
        return Text()

    async def _sign_on(self, request: console.SignOn) -> Text:
        await self.people.sign_on(request)
        return await self._open_session(request)

    async def _read_session(self, request: console.AboutKey) -> console.LiveSession:
        if (row := await self._journal.tables.get(_SESSIONS, request.key)) is None:
            return console.LiveSession()
        session, now = msgspec.json.decode(row, type=_Session), self._journal.now()
        name, person = session.principal, await people.find(self._journal, session.principal)
        settings = people.with_people(await people.current(self._journal, self._settings), {name: person}, now)
        # The console checks a password's proof. Anyone else must still be someone whom the provider could sign in.
        is_admitted = session.proof or (settings.oidc and name in settings.principals)
        if not is_admitted or now >= session.expires_at or session.revocations != person.revocations:
            return console.LiveSession()
        return console.LiveSession(name, session.proof, settings.roles_of(name))

    async def _close_session(self, request: console.AboutKey) -> Text:
        await self._journal.tables.delete(_SESSIONS, request.key)
        return Text()

    async def _keep_unsent(self, request: console.KeepUnsent) -> Text:
        await self._journal.tables.put(_UNSENT, request.key, request.sealed.encode(), _UNSENT_TTL_S)
        return Text()

    async def _take_unsent(self, request: console.AboutKey) -> Text:
        if (row := await self._journal.tables.get(_UNSENT, request.key)) is None:
            return Text()
        await self._journal.tables.delete(_UNSENT, request.key)
        return Text(row.decode())

    async def _act(self, request: console.Act) -> Struct:
        name = require_principal(request.principal)
        self.people.provider_of(name)
        return await self._serve(Caller(name, frozenset()), request.verb, request.body)
