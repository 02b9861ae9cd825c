"""What an HTTP or MCP transport does for a remote tool: one request, and an honest account of a failure."""

import time
from collections.abc import Iterable
from typing import Protocol
from urllib.parse import urlsplit

from interlock.contracts.errors import FieldPath
from interlock.contracts.tools import Context
from interlock.contracts.values import Json
from interlock.services.adapters.adapter import Arguments
from interlock.services.adapters.http.retry_after import retry_after_s

# These refuse the request itself. 408, 409 and redirects are absent: each is also said after the work has begun.
_NOT_APPLIED = frozenset({400, 401, 403, 404, 405, 406, 410, 411, 412, 413, 414, 415, 422, 425, 428, 429, 431})
_TRANSIENT_4XX = frozenset({408, 425, 429})


class RemoteFailure(Exception):
    """`untouched` promises that the provider did nothing. The message holds no credential."""

    def __init__(
        self, message: str, *, not_applied: bool = False, transient: bool = False, retry_after_s: float | None = None
    ) -> None:
        super().__init__(message)
        self.not_applied = not_applied
        self.transient = transient
        self.retry_after_s = retry_after_s
        self.not_found = False


def provider_at(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.hostname}:{parts.port or (443 if parts.scheme == 'https' else 80)}"


def unsent(message: str, retry_after_s: float | None = None) -> RemoteFailure:
    return RemoteFailure(message, not_applied=True, transient=True, retry_after_s=retry_after_s)


def status_failure(status: int, retry_after: str | None, detail: str = "") -> RemoteFailure:
    message = f"HTTP {status}: {detail}" if detail else f"HTTP {status}"
    transient = status in _TRANSIENT_4XX or status >= 500
    wait_s = retry_after_s(retry_after, time.time()) if transient else None
    return RemoteFailure(message, not_applied=status in _NOT_APPLIED, transient=transient, retry_after_s=wait_s)


def time_to_connect_s(context: Context) -> float:
    """Short of the deadline, so that "nothing was sent" is heard before the caller gives up and says "unknown"."""
    if (left_s := context.deadline - time.time()) <= 0:
        raise unsent("its deadline passed before it could be sent")
    return left_s * 0.8


class Endpoint(Protocol):
    @property
    def provider(self) -> str:
        """The same for all tools that one server answers."""

    def argument_problems(self, args: Arguments) -> Iterable[tuple[FieldPath, str]]:
        """An argument that cannot be sent, and why."""

    def key_as_sent(self, key: str) -> str: ...

    async def send(self, args: Arguments, context: Context) -> Json:
        """Sends at most one request. Raises `RemoteFailure`."""
