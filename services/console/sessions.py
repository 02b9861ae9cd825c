"""Sessions and their cookies. The gateway stores the sessions, so they outlive a console and hold at every replica."""

import asyncio
from dataclasses import dataclass

import msgspec
from fastapi import Request, Response

from interlock.contracts import console_verbs, verbs
from interlock.contracts.errors import Unavailable
from interlock.contracts.names import CONSOLE
from interlock.contracts.verbs import ReplyT, RequestT, Verb
from interlock.services.client.transport import Transport
from interlock.services.console.auth import Auth
from interlock.services.console.sealing import derive, seal, secrets_match, unseal

SESSION_S = 12 * 3600
# How long a person may take to sign in at the provider.
FLOW_S = 1800
_NOTICE_S = 600
_PATIENCE_S = 15


async def ask(transport: Transport, verb: Verb[RequestT, ReplyT], request: RequestT) -> ReplyT:
    """Sends one of the console's private verbs."""
    try:
        async with asyncio.timeout(_PATIENCE_S):
            return await transport.request(CONSOLE, verb.name, verbs.body_of(request), verb.reply)
    except TimeoutError:
        raise Unavailable("the gateway did not answer") from None


def key_of(token: str) -> str:
    """The key under which a session is stored. Whoever can read the journal cannot make a cookie from it."""
    return derive(token, "key")


@dataclass(frozen=True)
class Cookies:
    """One request's cookies.

    A browser sends a host's cookies to all of its ports. So each name ends in `site`, which is the journal's own.
    """

    request: Request
    site: str

    def _name(self, kind: str) -> str:
        return f"interlock_{kind}_{self.site}"

    def get(self, kind: str) -> str:
        return self.request.cookies.get(self._name(kind), "")

    def set(self, response: Response, kind: str, value: str, max_age: int | None = None, path: str = "/") -> None:
        behind_tls = self.request.headers.get("x-forwarded-proto") == "https"
        response.set_cookie(self._name(kind), value, max_age, path=path, secure=behind_tls, httponly=True)

    def delete(self, response: Response, kind: str, path: str = "/") -> None:
        self.set(response, kind, "", 0, path)


@dataclass(frozen=True)
class Session:
    """One browser's sign-in, with the roles that its principal holds now."""

    principal: str
    roles: frozenset[str]
    cookies: Cookies

    @property
    def _token(self) -> str:
        return self.cookies.get("session")

    @property
    def csrf(self) -> str:
        return derive(self._token, "csrf")

    @property
    def last_notice(self) -> tuple[str, str]:
        """A run's id, and the confirmation message to show on that run's page.

        The message is kept in a sealed cookie and not in the URL, so that a crafted link cannot put text on a page.
        """
        data = unseal(self._token, "notice", self.cookies.get("notice"))
        return msgspec.json.decode(data, type=tuple[str, str]) if data else ("", "")

    def leave_notice(self, response: Response, run: str, notice: str) -> None:
        self.cookies.set(response, "notice", seal(self._token, "notice", msgspec.json.encode((run, notice))), _NOTICE_S)


class Sessions:
    """Finds and ends sessions. Nothing about one is cached, so a sign-out at one replica holds at all."""

    def __init__(self, transport: Transport, auth: Auth) -> None:
        self.transport, self._auth = transport, auth
        self._site = ""

    async def cookies(self, request: Request) -> Cookies:
        self._site = self._site or (await ask(self.transport, console_verbs.SITE, verbs.Request())).text
        return Cookies(request, self._site)

    async def find(self, request: Request) -> Session | None:
        """Returns the request's session, unless it has ended or its password has changed."""
        cookies = await self.cookies(request)
        if not (token := cookies.get("session")):
            return None
        live = await ask(self.transport, console_verbs.READ_SESSION, console_verbs.AboutKey(key_of(token)))
        if not live.principal or (
            live.proof and not secrets_match(live.proof, self._auth.proof(live.principal, token))
        ):
            return None
        return Session(live.principal, frozenset(live.roles), cookies)

    async def end(self, cookies: Cookies) -> None:
        if token := cookies.get("session"):
            await ask(self.transport, console_verbs.CLOSE_SESSION, console_verbs.AboutKey(key_of(token)))
