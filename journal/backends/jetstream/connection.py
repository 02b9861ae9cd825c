"""Opens connections to NATS. The first connection fails quickly; an established one reconnects without limit."""

import logging
import re
from collections.abc import Awaitable, Callable
from typing import Any

import nats.errors
from nats.aio.client import Client

from interlock.contracts.errors import InterlockError, Unavailable

OLDEST_SERVER = (2, 12)
NATS_FAULTS = (nats.errors.Error, OSError, TimeoutError)

# Hide the harmless asyncio warning that nats-py causes whenever a TLS connection closes.
logging.getLogger("asyncio").addFilter(lambda record: "eof_received" not in str(record.msg))


def without_credentials(url: str) -> str:
    return re.sub(r"//[^/,]*@", "//", url)


async def connect(
    url: str,
    opener: Callable[..., Awaitable[Client]],
    on_fault: Callable[[Exception], None] | None = None,
    **extra: Any,
) -> Client:
    """Connects to NATS, or raises an error that says what to check.

    `url` may list several servers, separated by commas. `opener` is called with nats-py's connection options.
    """
    faults: list[Exception] = []

    async def remember_fault(error: Exception) -> None:
        faults[:] = [error]
        if on_fault:
            on_fault(error)

    try:
        client = await opener(
            servers=[server.strip() for server in url.split(",")],
            error_cb=remember_fault,
            connect_timeout=3,
            max_reconnect_attempts=1,
            reconnect_time_wait=0.2,
            ping_interval=10,
            **extra,
        )
    except (*NATS_FAULTS, ValueError) as error:
        reason = faults[0] if faults else error
        who = f"the login {extra['user']}" if "user" in extra else "this connection"
        if "authorization" in str(reason).lower():
            message = f"NATS at {without_credentials(url)} refused {who}; check `nats.logins` in the settings"
            raise InterlockError("invalid_settings", message) from None
        # The server's refusal of a login is lost if the server hangs up while the client is still writing.
        if isinstance(reason, BrokenPipeError | ConnectionResetError):
            raise Unavailable(f"NATS at {without_credentials(url)} hung up, and may have refused {who}") from None
        raise Unavailable(
            f"cannot reach NATS at {without_credentials(url)} ({str(reason) or 'no answer'}); "
            "check the address, or start the services with `interlock up`"
        ) from None
    client.options["max_reconnect_attempts"] = -1
    return client


def require_version(major: int, minor: int) -> None:
    """Raises `invalid_settings` if this version of nats-server is too old to be safe."""
    if (major, minor) < OLDEST_SERVER:
        raise InterlockError(
            "invalid_settings",
            f"nats-server {major}.{minor} is too old: it silently ignores the compare-and-set header that keeps an "
            "effect from being applied twice. Use 2.12 or newer",
        )
