"""Calling tool code that changes nothing: a read, a preview or a look-up."""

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

log = logging.getLogger("interlock")


class ReadFailed(InterlockError):
    def __init__(
        self, code: ErrorCode, message: str, retry_after_s: float | None = None, unanswered: bool = False
    ) -> None:
        super().__init__(code, message)
        self.retry_after_s = retry_after_s
        self.unanswered = unanswered


def start(call: Awaitable[Json]) -> "asyncio.Task[Json]":
    """Runs tool code as a task of its own, so that a tool that ignores cancellation holds nothing up."""

    async def run() -> Json:
        try:
            return await call
        except SystemExit as error:
            raise RuntimeError(f"the tool called exit({error.code!r})") from None

    task = asyncio.create_task(run())
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
    return task


@types.coroutine
def _warn_if_blocking(what: str, call: Awaitable[Json], timeout_s: float) -> Generator[Any, None, Json]:
    # Each stretch between two awaits is timed, so that a call that another one held up is not blamed.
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
    """Raises `ReadFailed`, or a look-up's `UnstorableReceipt`. A timeout or a lost connection is transient."""
    task = start(_warn_if_blocking(what, call, timeout_s))
    try:
        await asyncio.wait([task], timeout=timeout_s)
    finally:
        finished = not task.cancel()
    if not finished:
        raise ReadFailed("transient_tool_error", f"{what} did not answer within {timeout_s:g}s", unanswered=True)
    if task.cancelled():
        raise ReadFailed("tool_error", f"{what} failed: CancelledError")
    if (error := task.exception()) is None:
        return task.result()
    if isinstance(error, UnstorableReceipt):
        raise error
    message = f"{what} failed: {describe(error)}"
    if isinstance(error, TransientError) or (isinstance(error, NotApplied) and error.retry):
        raise ReadFailed("transient_tool_error", message, error.retry_after_s)
    lost = isinstance(error, ConnectionError | TimeoutError)
    raise ReadFailed("transient_tool_error" if lost else "tool_error", message, unanswered=lost)
