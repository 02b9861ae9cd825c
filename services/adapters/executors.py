"""Keeps an async tool's `asyncio.to_thread` calls off the event loop's own few threads.

Otherwise a few calls that never return would stop every other tool's, and the compiler, and then the process's exit.
"""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from functools import partial
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

MAX_THREADS = 32


class DaemonPool:
    """One function's threads. Unlike a `ThreadPoolExecutor`'s, they are not waited for when the process exits."""

    def __init__(self) -> None:
        self._waiting: deque[tuple[Future[Any], Callable[[], Any]]] = deque()
        self._threads = 0
        self._lock = threading.Lock()

    def submit(self, work: Callable[[], T]) -> "Future[T]":
        outcome: Future[T] = Future()
        with self._lock:
            if self._threads < MAX_THREADS:
                threading.Thread(target=self._serve, daemon=True, name="tool pool").start()
                self._threads += 1
            # Calls that time out while every thread is stuck would otherwise pile up.
            while self._waiting and self._waiting[0][0].cancelled():
                self._waiting.popleft()
            self._waiting.append((outcome, work))
        return outcome

    def _serve(self) -> None:
        while True:
            with self._lock:
                if not self._waiting:
                    self._threads -= 1
                    return
                outcome, work = self._waiting.popleft()
            if outcome.set_running_or_notify_cancel():
                try:
                    outcome.set_result(work())
                except BaseException as error:
                    outcome.set_exception(error)


CURRENT_POOL: ContextVar[DaemonPool | None] = ContextVar("pool", default=None)


class ToolAwareExecutor(ThreadPoolExecutor):
    """A default executor for an event loop. It passes a tool's work to that tool's own pool."""

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> "Future[T]":
        pool = CURRENT_POOL.get()
        return pool.submit(partial(fn, *args, **kwargs)) if pool else super().submit(fn, *args, **kwargs)
