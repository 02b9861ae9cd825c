"""Serves `POST /api/v1/VERB`. Only a bearer token authorizes a request: nothing here reads a cookie."""

import asyncio
import logging
import secrets
from functools import cache
from typing import Any

import msgspec
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from interlock.contracts import bus_replies, verbs
from interlock.contracts.errors import ErrorCode, InterlockError, did_you_mean
from interlock.contracts.throttles import parse_rate
from interlock.contracts.tokens import TOKEN_FIELD, Api, hash_of
from interlock.contracts.verbs import VERBS, Verb
from interlock.services.client.transport import Transport
from interlock.services.console import sessions
from interlock.services.console.api import openapi
from interlock.services.console.api.rates import RateLimit
from interlock.services.console.api.statuses import status_of

log = logging.getLogger("interlock")

# This leaves room for the bus's own fields, within a NATS server's default `max_payload`.
MAX_BODY_BYTES = 1_000_000
WRONG_TOKENS_PER_MINUTE = 60
_BODY_TIMEOUT_S = 30
_DOCUMENT = "openapi.json"
_NOT_VALID = "this token is unknown, expired or revoked, or its principal is gone"
# The transport sends a request again if its reply is lost. With an id, each of these then counts once.
_TAKE_AN_ID = (verbs.Submit, verbs.Signal, verbs.RunSchedule)


class _Refused(InterlockError):
    """A refusal that HTTP has its own status or headers for."""

    def __init__(self, status: int, code: ErrorCode, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(code, message)
        self.status, self.headers = status, headers


def _too_many(what: str, wait_s: int) -> _Refused:
    return _Refused(429, "overloaded", f"too many {what}; try again in {wait_s}s", {"Retry-After": str(wait_s)})


def _reply(body: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(body) + b"\n", status, headers, "application/json")


def _refusal(error: InterlockError) -> Response:
    if isinstance(error, _Refused):
        return _reply(bus_replies.refusal(error), error.status, error.headers)
    headers = {"Retry-After": "1"} if error.code in ("overloaded", "unavailable") else None
    return _reply(bus_replies.refusal(error), status_of(error.code), headers)


@cache
def _document() -> dict[str, Any]:
    return openapi.document()


class HttpApi:
    """The ASGI application that the console mounts at `/api`."""

    def __init__(self, transport: Transport, settings: Api) -> None:
        self._transport = transport
        self._requests = RateLimit(*parse_rate(settings.rate))
        self._wrong_tokens = RateLimit(WRONG_TOKENS_PER_MINUTE, 60)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response = await self._answer(Request(scope, receive))
        except InterlockError as error:
            response = _refusal(error)
        except Exception as error:
            log.error("an API request failed", extra={"reason": type(error).__name__})
            response = _refusal(InterlockError("internal_error", f"the API failed with {type(error).__name__}"))
        await response(scope, receive, send)

    async def _answer(self, request: Request) -> Response:
        name = request.scope["path"].removeprefix("/api/v1/")
        if name == _DOCUMENT and request.method in ("GET", "HEAD"):
            return _reply(_document())
        principal, hashed = await self._admit(request)
        if name not in VERBS:
            hint = did_you_mean(name[:80], VERBS) or f"/api/v1/{_DOCUMENT} lists the verbs"
            raise InterlockError("not_found", f"there is no verb {name!r:.80}; {hint}")
        if request.method != "POST":
            raise _Refused(405, "invalid_request", "every verb takes POST", {"Allow": "POST"})
        verb = VERBS[name]
        body = _prepared(verb, await _read(request)) | {TOKEN_FIELD: hashed}
        reply = bus_replies.accepted(await self._transport.request(principal, name, body, verb.reply))
        return _reply(reply, 200 if reply["ok"] else status_of(reply["error"].code))

    async def _admit(self, request: Request) -> tuple[str, str]:
        """Returns the token's principal and hash, if the token is valid now and the principal is within its rate."""
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        hashed = hash_of(token.strip()) if scheme.lower() == "bearer" else None
        if hashed and (principal := await self._principal_of(hashed)):
            if wait_s := self._requests.take(principal):
                raise _too_many("requests", wait_s)
            return principal, hashed
        # Behind a proxy all callers have one address. So this limit comes last, and never holds up a valid token.
        if wait_s := self._wrong_tokens.take(request.client.host if request.client else ""):
            raise _too_many("wrong tokens from this address", wait_s)
        message = _NOT_VALID if hashed else "send `Authorization: Bearer TOKEN`, with a token from `interlock token`"
        raise _Refused(401, "forbidden", message, {"WWW-Authenticate": "Bearer"})

    async def _principal_of(self, hashed: str) -> str | None:
        try:
            return (await sessions.ask(self._transport, verbs.VERIFY_TOKEN, verbs.VerifyToken(hashed))).name
        except InterlockError as error:
            if error.code != "not_found":
                raise
            return None


async def _read(request: Request) -> bytes:
    """Reads a body of any content type, since `curl -d` calls everything a form."""
    too_large = InterlockError("too_large", f"the body is larger than {MAX_BODY_BYTES:,} bytes")
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(_BODY_TIMEOUT_S):
            async for chunk in request.stream():
                body += chunk
                if len(body) > MAX_BODY_BYTES:
                    raise too_large
    except (TimeoutError, ClientDisconnect):
        raise _Refused(408, "invalid_request", f"the body did not arrive within {_BODY_TIMEOUT_S}s") from None
    return bytes(body)


def _prepared(verb: Verb[Any, Any], data: bytes) -> dict[str, Any]:
    """Returns the body to send to the gateway. Like the console's pages, the API always asks for redaction."""
    body = bus_replies.request_in(data)
    if not isinstance(body, dict):
        raise InterlockError("invalid_request", "the body must be a JSON object")
    body.pop("parts", None)
    if verb.request in _TAKE_AN_ID and body.get("id") is None:
        body["id"] = f"r-{secrets.token_hex(6)}"
    return body | {"redact": True}
