"""Serves MCP over streamable HTTP, to callers that hold a bearer token."""

import asyncio
import hmac
import os
import re
import socket
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import uvicorn
from mcp.server import Server
from mcp.server.auth.middleware.bearer_auth import BearerAuthBackend
from mcp.server.auth.provider import AccessToken
from starlette.middleware.authentication import AuthenticationMiddleware

from interlock.contracts.errors import InterlockError
from interlock.journal.backends.jetstream import logins

TOKEN_VARIABLE = "INTERLOCK_MCP_TOKEN"
_SHORTEST_TOKEN = 16
_GRACE_S = 5


class Token(NamedTuple):
    """The bearer token, and the variable or file that it came from."""

    secret: str
    source: str
    is_issued: Callable[[str], Awaitable[bool]] | None = None
    """Says whether some other token is one that `interlock token` issued for the server's principal."""

    async def verify_token(self, token: str) -> AccessToken | None:
        is_right = hmac.compare_digest(token.encode(errors="replace"), self.secret.encode())
        is_right = is_right or bool(self.is_issued and await self.is_issued(token))
        return AccessToken(token=token, client_id="agent", scopes=[]) if is_right else None


def token_for(principal: str, folder: Path) -> Token:
    """Returns the token in the environment, or else the one in the principal's file, which is made on first use."""
    if (secret := os.environ.get(TOKEN_VARIABLE)) is not None:
        token = Token(secret.strip(), TOKEN_VARIABLE)
    else:
        store = folder / ".interlock" / "mcp-tokens"
        token = Token(logins.passwords(store, [principal])[principal], str(store / principal))
    if not re.fullmatch(f"[!-~]{{{_SHORTEST_TOKEN},}}", token.secret):
        message = f"{token.source} must hold the token: {_SHORTEST_TOKEN} or more random letters and digits"
        raise InterlockError("invalid_settings", message)
    return token


class Address(NamedTuple):
    """Where to listen."""

    host: str
    port: int

    @staticmethod
    def parse(text: str) -> "Address":
        found = re.fullmatch(r"(?:(?:\[([^\]]+)\]|([^:\[\]]+)):)?([0-9]{1,5})", text)
        if not found or int(found[3]) > 65535:
            raise InterlockError("invalid_request", f"--http takes a port, or HOST:PORT, and not {text!r:.80}")
        return Address(found[1] or found[2] or "127.0.0.1", int(found[3]))

    @property
    def url(self) -> str:
        return f"http://{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}/mcp"

    def listen(self) -> socket.socket:
        try:
            return socket.create_server(self, family=socket.AF_INET6 if ":" in self.host else socket.AF_INET)
        except (OSError, TypeError) as error:
            raise InterlockError("invalid_request", f"cannot serve {self.url}: {error}; change --http") from None


class _HttpServer(uvicorn.Server):
    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        """Leaves signals to the command, which must let the stages finish before the process ends."""
        return nullcontext()


async def serve(server: Server[Any], host: str, listener: socket.socket, token: Token, stop: asyncio.Event) -> None:
    """Serves until `stop` is set. It keeps no sessions, so a client loses nothing when the server restarts."""
    # With a verifier, the SDK refuses each request that the middleware has not authenticated.
    app = server.streamable_http_app(json_response=True, stateless_http=True, host=host, token_verifier=token)
    app.add_middleware(AuthenticationMiddleware, backend=BearerAuthBackend(token))
    options: dict[str, Any] = {"ws": "none", "log_config": None, "access_log": False, "server_header": False}
    http = _HttpServer(uvicorn.Config(app, timeout_graceful_shutdown=_GRACE_S, **options))
    serving = asyncio.create_task(http.serve([listener]))
    serving.add_done_callback(lambda _: stop.set())
    await stop.wait()
    http.should_exit = True
    await serving
