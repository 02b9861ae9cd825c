"""Runs a synchronous function on threads, and bounds how many of them are left running after their timeouts."""

import asyncio
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import ContextVar, copy_context
from typing import Any

from interlock.contracts.tools import Context, NotApplied
from interlock.services.adapters import worker

log = logging.getLogger("interlock")

_WATCHED: ContextVar["list[asyncio.Future[Any]] | None"] = ContextVar("threads", default=None)


def watch_threads() -> "list[asyncio.Future[Any]]":
    """Returns a list that gets a future for each thread on which this asyncio task runs a function from now on.

    A thread outlives a call that timed out, and its future says when it really ends.
    """
    threads: list[asyncio.Future[Any]] = []
    _WATCHED.set(threads)
    return threads


class Threads:
    """The threads of one function. Each call gets a new daemon thread.

    A pool is not used: a queued call could start after its deadline, and a stuck call would stop the process from
    exiting.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._stuck: set[Future[Any]] = set()

    async def run(self, work: Callable[[], Any], context: Context, mutates: bool) -> Any:
        """Returns what `work` returns. Raises `NotApplied` if there is no thread to be had for it."""
        outcome = self._start(work, context)
        waiting = asyncio.wrap_future(outcome)
        if (watched := _WATCHED.get()) is not None:
            watched.append(waiting)
        try:
            return await asyncio.shield(waiting)
        except asyncio.CancelledError:
            self._stuck.add(outcome)
            outcome.add_done_callback(self._stuck.discard)
            waiting.add_done_callback(lambda done: done.cancelled() or done.exception())
            task = asyncio.current_task()
            if not mutates or task is None:
                raise
            # A thread cannot be cancelled, so wait for the effect's receipt. A second cancellation ends the wait.
            task.uncancel()
            return await waiting

    def _start(self, work: Callable[[], Any], context: Context) -> "Future[Any]":
        if self._stuck and (current := worker.CURRENT.get()) and len(self._stuck) >= current.max_stuck_threads:
            log.warning("a tool was not called, because too many of its calls are stuck", extra={"tool": self._name})
            reason = f"{len(self._stuck)} earlier calls of {self._name} are still running past their timeouts"
            raise NotApplied(f"it was not called, because {reason}", retry=True)
        outcome: Future[Any] = Future()
        outcome.set_running_or_notify_cancel()

        def run() -> None:
            try:
                outcome.set_result(work())
            except BaseException as error:
                plain = isinstance(error, Exception) and not isinstance(error, StopIteration)
                outcome.set_exception(error if plain else RuntimeError(f"the tool raised {error!r}"))

        try:
            threading.Thread(target=copy_context().run, args=(run,), daemon=True, name=f"tool {context.step}").start()
        except RuntimeError:
            raise NotApplied("it was not called, because the system refused a new thread", retry=True) from None
        return outcome
