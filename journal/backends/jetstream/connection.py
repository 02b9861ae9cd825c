"""Opens connections to NATS. The first connection fails quickly; an established one reconnects without limit."""

import logging
import ssl
from collections.abc import Awaitable, Callable
from typing import Any

import nats.errors
from nats.aio.client import Client

from interlock.contracts.errors import InterlockError, Unavailable
from interlock.journal.backends.jetstream import addresses

OLDEST_SERVER = (2, 12)
NATS_FAULTS = (nats.errors.Error, OSError, TimeoutError)

# Hide the harmless asyncio warning that nats-py causes whenever a TLS connection closes.
logging.getLogger("asyncio").addFilter(lambda record: "eof_received" not in str(record.msg))


def without_credentials(url: str) -> str:
    return ",".join(addresses.parse(url).servers)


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
    servers, login = addresses.parse(url)
    extra |= login

    async def remember_fault(error: Exception) -> None:
        faults[:] = [error]
        if on_fault:
            on_fault(error)

    try:
        client = await opener(
            servers=servers,
            error_cb=remember_fault,
            connect_timeout=3,
            max_reconnect_attempts=1,
            reconnect_time_wait=0.2,
            ping_interval=10,
            **extra,
        )
    except (*NATS_FAULTS, ValueError) as error:
        raise _explained(faults[0] if faults else error, without_credentials(url), extra) from None
    # The servers were shuffled for the first connection. Keeping that order makes reconnections take them in turn.
    client.options |= {"max_reconnect_attempts": -1, "dont_randomize": True}
    _follow_max_payload(client)
    try:
        await client.flush()
    except NATS_FAULTS as error:
        await client.close()
        raise _explained(error, without_credentials(url), extra) from None
    return client


def _follow_max_payload(client: Client) -> None:
    """Makes `client.max_payload` the account's limit, which the server sends just after a connection is made.

    nats-py ignores that message and has no hook for it. A larger message would close the connection for good.
    """
    process_info = client._process_info

    async def process(info: dict[str, Any], initial_connection: bool = False) -> None:
        client._max_payload = info.get("max_payload", client.max_payload)
        await process_info(info, initial_connection)

    client._process_info = process  # type: ignore[method-assign]


def _explained(reason: Exception, url: str, options: dict[str, Any]) -> InterlockError:
    """Returns the error for a first connection that failed. NATS gives its reasons only as text."""
    said = str(reason).lower()
    who = f"the login {options['user']}" if "user" in options else "this connection"
    if "authorization" in said or "authentication" in said:
        where = "`nats.logins`, `nats.creds` or `nats.nkey`"
        return InterlockError("invalid_settings", f"NATS at {url} refused {who}; check {where} in the settings")
    if "connections exceeded" in said:
        return Unavailable(f"NATS at {url} has reached the server's or the account's max_connections")
    if isinstance(reason, ssl.SSLError | nats.errors.SecureConnWantedError):
        hint = "check `nats.tls` in the settings"
        if options.get("tls_handshake_first") and not isinstance(reason, ssl.SSLCertVerificationError):
            hint = "`nats.tls.handshake_first` needs a server that has handshake_first too"
        return InterlockError("invalid_settings", f"TLS with NATS at {url} failed ({reason}); {hint}")
    # The server's refusal of a login is lost if the server hangs up while the client is still writing.
    if isinstance(reason, BrokenPipeError | ConnectionResetError):
        return Unavailable(f"NATS at {url} hung up, and may have refused {who}")
    hint = "check the address, or start the services with `interlock up`"
    if (isinstance(reason, TimeoutError) or "expecting info" in said) and not options.get("tls_handshake_first"):
        hint += ". A server with TLS handshake_first needs `nats: {tls: {handshake_first: true}}`"
    return Unavailable(f"cannot reach NATS at {url} ({str(reason) or 'no answer'}); {hint}")


def why_down(client: Client) -> str:
    """Says why a connection cannot be used. Some of the server's errors, such as a limit's, close it for good."""
    if client.is_closed and client.last_error:
        return f"NATS has closed the connection for good ({client.last_error})"
    return "the connection to NATS is down"


def require_version(major: int, minor: int) -> None:
    """Raises `invalid_settings` if this version of nats-server is too old to be safe."""
    if (major, minor) < OLDEST_SERVER:
        raise InterlockError(
            "invalid_settings",
            f"nats-server {major}.{minor} is too old: it silently ignores the compare-and-set header that keeps an "
            "effect from being applied twice. Use 2.12 or newer",
        )
