"""How the client reaches a gateway."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol, TypeVar

T = TypeVar("T")

POLL_S = 0.25
_POLLS_PER_S, _LONGEST_POLL_S = 40, 5.0


class Change(asyncio.Event):
    data: bytes | None = None
    """The run's view, as it last went out."""


class Changes:
    """Wakes whoever follows a run as soon as its status goes out. Polling covers what is missed."""

    def __init__(self) -> None:
        self._followers: dict[str, set[Change]] = {}

    @contextmanager
    def of(self, run: str) -> Iterator[Change]:
        event = Change()
        self._followers.setdefault(run, set()).add(event)
        try:
            yield event
        finally:
            self._followers[run].remove(event)
            if not self._followers[run]:
                del self._followers[run]

    def pause_s(self) -> float:
        """For a follower who expects to be told. The more there are, the less often each one asks."""
        return min(max(POLL_S, len(self._followers) / _POLLS_PER_S), _LONGEST_POLL_S)

    def heard(self, subject: str, data: bytes) -> None:
        for event in self._followers.get(subject.rpartition(".")[2], ()):
            event.data = data
            event.set()


class Transport(Protocol):
    changes: Changes

    async def request(self, principal: str | None, verb: str, body: dict[str, Any], answer: type[T]) -> T:
        """With no principal, the project's default. Raises `InterlockError`."""

    async def host(self) -> None:
        """Makes sure that runs can move: on an embedded journal, by hosting the stages here."""

    def host_soon(self) -> None:
        """Does as `host` in the background, unless it is closed first."""

    async def close(self) -> None: ...
