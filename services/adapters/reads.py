"""Runs tool code that changes nothing (a read, a preview or a look-up) under a timeout."""

import asyncio
import logging
import time
import types
from collections.abc import Awaitable, Generator
from typing import Any

from interlock.contracts.errors import ErrorCode, InterlockError
from interlock.contracts.tools import NotApplied, TransientError
from interlock.contracts.values import Json
from interlock.services.adapters.adapter import UnstorableReceipt, describe
from interlock.services.adapters.watchdog import ToolCode
from interlock.services.adapters.worker import wait_unless_stopped

log = logging.getLogger("interlock")

_TASK_NAME = "interlock tool"


class ReadFailed(InterlockError):
    """A read, preview or look-up raised an exception or timed out.

    `unanswered` is true after a timeout or a lost connection, when the provider may still have done the work.
    """

    def __init__(
        self, code: ErrorCode, message: str, retry_after_s: float | None = None, unanswered: bool = False
    ) -> None:
        super().__init__(code, message)
        self.retry_after_s = retry_after_s
        self.unanswered = unanswered


def start(call: Awaitable[Json]) -> "asyncio.Task[Json]":
    """Runs tool code in its own asyncio task, so that a tool that ignores cancellation cannot block the caller."""
    return asyncio.create_task(_without_exit(call), name=_TASK_NAME)


def is_any_running() -> bool:
    """Whether any tool's code is running on this event loop."""
    return any(task.get_name() == _TASK_NAME and not task.cancelling() for task in asyncio.all_tasks())


async def _without_exit(call: Awaitable[Json]) -> Json:
    try:
        return await call
    except SystemExit as error:
        raise RuntimeError(f"the tool called exit({error.code!r})") from None


async def finishes(task: "asyncio.Task[Json]", timeout_s: float, mutates: bool = True) -> bool:
    """Waits for a task that has just been started, and returns whether it finished in time. If not, cancels it.

    Unless it `mutates`, a worker that stops cancels it too, and this raises `Stopping`.
    """
    deadline = (clock := asyncio.get_running_loop().time)() + timeout_s
    try:
        with ToolCode(timeout_s):
            # A call that never waits is done after one turn of the event loop, and needs no timer.
            await asyncio.sleep(0)
            if not task.done():
                left_s = max(0, deadline - clock())
                await (asyncio.wait([task], timeout=left_s) if mutates else wait_unless_stopped(task, left_s))
    finally:
        if unfinished := task.cancel():
            task.add_done_callback(_take_error)
        else:
            _take_error(task)
    return not unfinished


def _take_error(task: "asyncio.Task[Json]") -> None:
    """Keeps asyncio from logging an exception, which could quote a run's values, as never retrieved."""
    if not task.cancelled():
        task.exception()


@types.coroutine
def _warn_if_blocking(what: str, call: Awaitable[Json], timeout_s: float) -> Generator[Any, None, Json]:
    """Awaits a call, and logs a warning if the call blocks the event loop for longer than `timeout_s`.

    A timeout cannot fire while the loop is blocked, so nothing else would report the delay.
    """
    # Only the time between two awaits is measured, so a call is not blamed for time that another call took.
    steps = call.__await__()
    thrown: BaseException | None = None
    while True:
        began_at = time.monotonic()
        try:
            awaited = steps.throw(thrown) if thrown else next(steps)
        except StopIteration as end:
            return end.value
        finally:
            if (held_s := time.monotonic() - began_at) > timeout_s:
                advice = "make it a plain function, or await what it waits for"
                log.warning(f"{what} blocked the event loop for {held_s:.1f}s, past its timeout; {advice}")
        try:
            thrown = yield awaited
        except BaseException as error:
            thrown = error


async def read(what: str, call: Awaitable[Json], timeout_s: float) -> Json:
    """Awaits a call under a timeout. `what` names the call in messages.

    Raises `ReadFailed`, whose code is `transient_tool_error` after a timeout or a lost connection. A look-up's
    `UnstorableReceipt` is passed on, and so is a `ReadFailed` that an adapter raises.
    """
    task = start(_warn_if_blocking(what, call, timeout_s))
    if not await finishes(task, timeout_s, mutates=False):
        raise ReadFailed("transient_tool_error", f"{what} did not answer within {timeout_s:g}s", unanswered=True)
    if task.cancelled():
        raise ReadFailed("tool_error", f"{what} failed: CancelledError")
    if (error := task.exception()) is None:
        return task.result()
    raise error if isinstance(error, UnstorableReceipt | ReadFailed) else _failure(what, error)


async def read_now(what: str, call: Awaitable[Json]) -> Json:
    """Does what `read` does, for a call that never waits and so needs no task or timeout."""
    try:
        return await call
    except Exception as error:
        raise _failure(what, error) from None


def _failure(what: str, error: BaseException) -> ReadFailed:
    message = f"{what} failed: {describe(error)}"
    if isinstance(error, TransientError) or (isinstance(error, NotApplied) and error.retry):
        return ReadFailed("transient_tool_error", message, error.retry_after_s)
    lost = isinstance(error, ConnectionError | TimeoutError)
    return ReadFailed("transient_tool_error" if lost else "tool_error", message, unanswered=lost)
