"""Calling tool code that changes nothing: a read, a preview or a look-up."""

import asyncio
from collections.abc import Awaitable

from interlock.contracts.errors import InterlockError
from interlock.contracts.tools import NotApplied, TransientError
from interlock.contracts.values import Json
from interlock.services.adapters.adapter import UnstorableReceipt, describe


class ReadFailed(InterlockError):
    def __init__(self, code: str, message: str, retry_after_s: float | None = None, unanswered: bool = False) -> None:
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


async def read(what: str, call: Awaitable[Json], timeout_s: float) -> Json:
    """Raises `ReadFailed`. A timeout or a lost connection is transient."""
    task = start(call)
    try:
        await asyncio.wait([task], timeout=timeout_s)
    finally:
        finished = not task.cancel()
    if not finished or task.cancelled():
        raise ReadFailed("transient_tool_error", f"{what} did not answer within {timeout_s:g}s", unanswered=True)
    if (error := task.exception()) is None:
        return task.result()
    if isinstance(error, UnstorableReceipt):
        raise error
    message = f"{what} failed: {describe(error)}"
    if isinstance(error, TransientError) or (isinstance(error, NotApplied) and error.retry):
        raise ReadFailed("transient_tool_error", message, error.retry_after_s)
    lost = isinstance(error, ConnectionError | TimeoutError)
    raise ReadFailed("transient_tool_error" if lost else "tool_error", message, unanswered=lost)
