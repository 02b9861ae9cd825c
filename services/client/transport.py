"""`Transport` is the interface through which a client reaches a gateway. `Changes` delivers notices about runs."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol, TypeVar

T = TypeVar("T")

POLL_S = 0.25
_POLLS_PER_S, _LONGEST_POLL_S = 20, 10.0


class Change(asyncio.Event):
    """An event that is set when a notice about one run arrives."""

    data: bytes | None = None
    """The JSON of the `Run` in the latest notice."""


class Changes:
    """Wakes a run's followers when a notice about the run arrives. Followers also poll, in case a notice is lost."""

    def __init__(self, shortest_pause_s: float = POLL_S) -> None:
        self._shortest_pause_s = shortest_pause_s
        self._followers: dict[str, set[Change]] = {}

    @contextmanager
    def of(self, run: str) -> Iterator[Change]:
        """Yields an event that is set by each notice about the run."""
        event = Change()
        self._followers.setdefault(run, set()).add(event)
        try:
            yield event
        finally:
            self._followers[run].remove(event)
            if not self._followers[run]:
                del self._followers[run]

    def pause_s(self) -> float:
        """Returns the seconds that a follower waits between polls. The pause grows with the number of followers."""
        return min(max(self._shortest_pause_s, len(self._followers) / _POLLS_PER_S), _LONGEST_POLL_S)

    def heard(self, subject: str, data: bytes) -> None:
        """Passes a notice to the followers of the run that its subject names."""
        for event in self._followers.get(subject.rpartition(".")[2], ()):
            event.data = data
            event.set()


class Transport(Protocol):
    """A client's connection to a gateway. `Embedded` and `Remote` implement it."""

    changes: Changes
    default_principal: str
    """Who sends a request that names no principal."""

    async def request(self, principal: str | None, verb: str, body: dict[str, Any], answer: type[T]) -> T:
        """Sends a verb as `principal`, or as the default one, and returns the reply. Raises `InterlockError`."""

    async def host(self) -> None:
        """Makes sure that runs can advance. On an embedded journal, this starts the stages in this process."""

    def host_soon(self) -> None:
        """Calls `host` in the background after a short delay, unless the transport is closed first."""

    async def close(self) -> None: ...
