"""`INTERLOCK_CRASH_AT=POINT[:CAPABILITY]` makes a worker kill itself at a named point, to demonstrate recovery."""

import os
import signal
from fnmatch import fnmatchcase

from interlock.contracts.errors import InterlockError
from interlock.services.commit.crash_points import POINTS, Faults, Point, no_faults

VARIABLE = "INTERLOCK_CRASH_AT"


def from_environment() -> Faults:
    """Returns a hook that kills this process at the point that `INTERLOCK_CRASH_AT` names.

    If the variable is unset, the hook does nothing.
    """
    wanted, _, pattern = os.environ.get(VARIABLE, "").partition(":")
    if not wanted:
        return no_faults
    if wanted not in POINTS:
        raise InterlockError("invalid_settings", f"{VARIABLE} must start with one of: {', '.join(POINTS)}")

    async def crash(point: Point, capability: str) -> None:
        if point == wanted and fnmatchcase(capability, pattern or "*"):
            os.kill(os.getpid(), signal.SIGKILL)

    return crash
