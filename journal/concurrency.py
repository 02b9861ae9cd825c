"""Does the same work on many items, a limited number at a time."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

T = TypeVar("T")


async def each_at_once(work: Callable[[T], Awaitable[object]], items: Iterable[T], limit: int) -> None:
    """Starts the work on the items in order, `limit` at a time. The first error stops the rest, and is raised."""
    remaining = iter(items)

    async def take_turns() -> None:
        for item in remaining:
            await work(item)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(limit):
                group.create_task(take_turns())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
