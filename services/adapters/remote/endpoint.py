"""`Endpoint` is the interface that sends one HTTP or MCP request, and `RemoteFailure` says how a request failed."""

import time
from collections.abc import Iterable, Sequence
from typing import Protocol
from urllib.parse import urlsplit

from interlock.contracts.errors import FieldPath
from interlock.contracts.tools import Context, Lifespan
from interlock.contracts.values import Json
from interlock.services.adapters.adapter import Arguments
from interlock.services.adapters.http.retry_after import retry_after_s

# These statuses mean that the provider did nothing. A 408, a 409 or a redirect can come after work has begun.
_NOT_APPLIED = frozenset({400, 401, 403, 404, 405, 406, 410, 411, 412, 413, 414, 415, 422, 425, 428, 429, 431})
_TRANSIENT_4XX = frozenset({408, 425, 429})


class RemoteFailure(Exception):
    """A request to a provider failed. The message holds no credential.

    `not_applied` guarantees that the provider did nothing. `transient` means that a later attempt may succeed.
    `not_found` means that the provider has no such record.
    """

    def __init__(
        self, message: str, *, not_applied: bool = False, transient: bool = False, retry_after_s: float | None = None
    ) -> None:
        super().__init__(message)
        self.not_applied = not_applied
        self.transient = transient
        self.retry_after_s = retry_after_s
        self.not_found = False


def provider_at(url: str) -> str:
    """Returns `host:port`, which identifies the provider behind a URL."""
    parts = urlsplit(url)
    return f"{parts.hostname}:{parts.port or (443 if parts.scheme == 'https' else 80)}"


def unsent(message: str, retry_after_s: float | None = None) -> RemoteFailure:
    """Returns the failure for a request that was never sent, and so is safe to retry."""
    return RemoteFailure(message, not_applied=True, transient=True, retry_after_s=retry_after_s)


def status_failure(status: int, retry_after: str | None, detail: str = "") -> RemoteFailure:
    """Returns the failure that an HTTP error status means by default."""
    message = f"HTTP {status}: {detail}" if detail else f"HTTP {status}"
    transient = status in _TRANSIENT_4XX or status >= 500
    wait_s = retry_after_s(retry_after, time.time()) if transient else None
    return RemoteFailure(message, not_applied=status in _NOT_APPLIED, transient=transient, retry_after_s=wait_s)


def time_to_connect_s(context: Context) -> float:
    """Returns the seconds allowed for connecting. Raises `RemoteFailure` if the deadline has passed.

    The time allowed ends before the call's deadline, so that a failure to connect is reported as "not applied" before
    the caller times out and records the outcome as unknown.
    """
    if (left_s := context.deadline - time.time()) <= 0:
        raise unsent("its deadline passed before it could be sent")
    return left_s * 0.8


class Endpoint(Protocol):
    """The part of a remote tool that is specific to HTTP or to MCP."""

    @property
    def provider(self) -> str:
        """A name that identifies the server. All the tools of one server return the same name."""

    @property
    def lifespans(self) -> Sequence[Lifespan]:
        """What a worker enters before its first call, and leaves when it stops."""

    def argument_problems(self, args: Arguments) -> Iterable[tuple[FieldPath, str]]:
        """The path of each argument that this transport cannot send, with the reason."""

    def key_as_sent(self, key: str) -> str:
        """Returns an idempotency key in the encoded form that the provider receives."""

    async def send(self, args: Arguments, context: Context) -> Json:
        """Sends at most one request. Raises `RemoteFailure`."""
