"""The named points around a mutation at which a test, or the demo, can have a worker die."""

from collections.abc import Awaitable, Callable
from typing import Literal, get_args

Point = Literal["before_started", "after_started", "after_provider", "after_applied", "before_ack"]
POINTS: tuple[Point, ...] = get_args(Point)

# A hook that is called at each crash point, with the point's name and the capability's name.
Faults = Callable[[Point, str], Awaitable[None]]


async def no_faults(point: Point, capability: str) -> None:
    return None
