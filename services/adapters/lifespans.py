"""Enters the tools' lifespans before their first call, and leaves them when the worker stops."""

import asyncio
import inspect
import logging
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, AbstractContextManager, asynccontextmanager, contextmanager
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from interlock.contracts.tools import Lifespan
from interlock.services.adapters.adapter import Adapter, describe, lifespans_of
from interlock.services.adapters.reads import ReadFailed
from interlock.services.adapters.watchdog import ToolCode
from interlock.services.adapters.worker import wait_unless_stopped

log = logging.getLogger("interlock")

_LEAVE_S = 10.0


class _Entry:
    """One entry into a lifespan. A task of its own enters and leaves, as a cancel scope or a task group requires."""

    def __init__(self, lifespan: Lifespan) -> None:
        self.name = _name(lifespan)
        self.users: set[Lifespans] = set()
        self.entered: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()
        """Resolves to None once the lifespan is entered, or to the reason why it could not be."""
        self.may_leave = asyncio.Event()
        self.task = asyncio.create_task(self._keep(lifespan))

    async def _keep(self, lifespan: Lifespan) -> None:
        reason = "it was cancelled"
        try:
            async with _as_context(lifespan):
                self.entered.set_result(None)
                await self.may_leave.wait()
        except (Exception, SystemExit) as error:
            reason = describe(error)
            # The error's text may quote a credential, so the log has only its type.
            what = "failed" if self.entered.done() else "could not be entered"
            log.warning(f"the lifespan {self.name} {what}", extra={"reason": type(error).__name__})
        finally:
            if not self.entered.done():
                self.entered.set_result(reason)


# A lifespan usually sets a module's globals. So the workers on one event loop share an entry, and the last one leaves.
_ENTRIES: WeakKeyDictionary[asyncio.AbstractEventLoop, dict[Lifespan, _Entry]] = WeakKeyDictionary()


class Lifespans:
    """The lifespans of one worker's tools."""

    def __init__(self, tools: Mapping[str, Adapter]) -> None:
        self._needed = {name: needed for name, tool in tools.items() if (needed := lifespans_of(tool))}
        self._used: dict[Lifespan, _Entry] = {}

    async def enter(self, capability: str, timeout_s: float) -> None:
        """Enters those of the tool's lifespans that are not entered yet, in order.

        Raises a transient `ReadFailed` if one fails or is not ready in time. The next call then tries again.
        """
        for lifespan in self._needed.get(capability, ()):
            try:
                async with asyncio.timeout(timeout_s):
                    with ToolCode(timeout_s):
                        await wait_unless_stopped(entered := (await self._use(lifespan)).entered)
                    reason = entered.result()
            except TimeoutError:
                reason = f"it was not ready within {timeout_s:g}s"
            if reason is not None:
                name = _name(lifespan)
                message = f"{capability} was not called, because the lifespan {name} could not be entered: {reason}"
                raise ReadFailed("transient_tool_error", message)

    async def _use(self, lifespan: Lifespan) -> _Entry:
        entries = _ENTRIES.setdefault(asyncio.get_running_loop(), {})
        while (entry := entries.get(lifespan)) and entry.may_leave.is_set() and not entry.task.done():
            await asyncio.wait([entry.task])
        if entry is None or entry.task.done():
            entry = entries[lifespan] = _Entry(lifespan)
            entry.task.add_done_callback(lambda _: entries.pop(lifespan) if entries.get(lifespan) is entry else None)
        if self not in entry.users:
            entry.users.add(self)
            self._used.pop(lifespan, None)
            self._used[lifespan] = entry
        return entry

    async def leave(self) -> None:
        """Leaves the lifespans, last entered first. One that fails or hangs does not keep the others from leaving."""
        while self._used:
            _, entry = self._used.popitem()
            entry.users.discard(self)
            if not entry.users:
                entry.may_leave.set()
                await asyncio.wait([entry.task], timeout=_LEAVE_S)
                if entry.task.cancel():
                    log.warning(f"the lifespan {entry.name} did not finish within {_LEAVE_S:g}s")


def _name(lifespan: Lifespan) -> str:
    return getattr(lifespan.func if isinstance(lifespan, partial) else lifespan, "__name__", "function")


def _as_context(lifespan: Lifespan) -> AbstractAsyncContextManager[object]:
    """Returns the lifespan as a context manager. Its author may have made it one already, with `contextlib`."""
    made = lifespan()  # This runs none of a generator's body.
    if inspect.isasyncgen(made):
        return asynccontextmanager(lambda: made)()
    if isinstance(made, AbstractAsyncContextManager):
        return made
    return _OnThread(contextmanager(lambda: made)() if inspect.isgenerator(made) else made)


class _OnThread(AbstractAsyncContextManager[object]):
    """Enters and leaves a synchronous context manager on one daemon thread, so that it never blocks the event loop."""

    def __init__(self, context: AbstractContextManager[object]) -> None:
        self._context = context
        self._may_leave = threading.Event()
        self._entered: Future[object] = Future()
        self._left: Future[object] = Future()
        for outcome in (self._entered, self._left):
            outcome.set_running_or_notify_cancel()

    async def __aenter__(self) -> None:
        threading.Thread(target=self._run, daemon=True, name="lifespan").start()
        try:
            await asyncio.wrap_future(self._entered)
        except asyncio.CancelledError:
            self._may_leave.set()
            raise

    async def __aexit__(self, *error: object) -> None:
        self._may_leave.set()
        await asyncio.wrap_future(self._left)

    def _run(self) -> None:
        if _settle(self._entered, self._context.__enter__):
            self._may_leave.wait()
            _settle(self._left, partial(self._context.__exit__, None, None, None))


def _settle(outcome: Future[object], work: Callable[[], Any]) -> bool:
    """Gives `outcome` the result or the exception of `work`, and returns whether it succeeded."""
    try:
        outcome.set_result(work())
    except BaseException as error:
        outcome.set_exception(error if isinstance(error, Exception) else RuntimeError(f"it raised {error!r}"))
    return outcome.exception() is None
