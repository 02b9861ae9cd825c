"""What a tool's call needs to know about the worker that makes it."""

import asyncio
from contextvars import ContextVar
from typing import Any, Protocol

from interlock.contracts.errors import Unavailable

# A worker that is stopping gives a read this long, so that a quick one need not be made again.
_GRACE_S = 0.5


class Stopping(Unavailable):
    """The worker stopped before a call that changes nothing had ended. Another worker will make the call again."""

    def __init__(self) -> None:
        super().__init__("the worker is stopping")


class Worker:
    """The limits on a worker's calls. Each delivery's task has its worker in `CURRENT`."""

    def __init__(self, max_stuck_threads: int) -> None:
        self.max_stuck_threads = max_stuck_threads
        self.stopped: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        """It is cancelled once calls are to be given up."""

    def stop(self) -> None:
        """Gives up on the calls that change nothing, in a moment."""
        asyncio.get_running_loop().call_later(_GRACE_S, self.stopped.cancel)


class Try(Protocol):
    """A try of a command that may have killed a worker. A death while it is paused does not count against it."""

    async def pause(self) -> None: ...

    async def resume(self) -> None: ...


CURRENT: ContextVar[Worker | None] = ContextVar("worker", default=None)
CURRENT_TRY: ContextVar[Try | None] = ContextVar("try", default=None)


async def wait_unless_stopped(future: "asyncio.Future[Any]", timeout_s: float | None = None) -> None:
    """Waits for a future, without ever cancelling it. Raises `Stopping` if the current worker stops first."""
    stopped = [worker.stopped] if (worker := CURRENT.get()) else []
    if not future.done():
        await asyncio.wait([future, *stopped], timeout=timeout_s, return_when=asyncio.FIRST_COMPLETED)
    if stopped and stopped[0].done() and not future.done():
        raise Stopping
