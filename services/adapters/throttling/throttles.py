"""One worker's throttles: which limits a call is under, the worker's lines, and its count of the calls that wait."""

import asyncio
import secrets
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from interlock.contracts import policy
from interlock.contracts.cel import expressions
from interlock.contracts.errors import InterlockError
from interlock.contracts.settings import Settings
from interlock.contracts.throttles import Limit, limits_of
from interlock.contracts.values import Json, canonical_digest
from interlock.journal.run.cache import RunCache
from interlock.journal.store import Journal
from interlock.services.adapters.adapter import Adapter
from interlock.services.adapters.remote.adapter import RemoteAdapter
from interlock.services.adapters.throttling.lines import Line, Permit

# The most deliveries of one capability that a worker keeps waiting, on top of `workers.concurrency`.
MAX_WAITING = 2000
_SHORTEST_LEASE_S = 2.0
_LAST_WRITES_S = 2.0


class Need(NamedTuple):
    """A bucket from which a call needs a permit."""

    limit: Limit
    key: str


@dataclass
class Waits:
    """What has waited in this worker for one limit on one capability."""

    now: int = 0
    total: int = 0
    seconds: float = 0.0


class Throttles:
    """The state that all of a worker's claims share."""

    def __init__(self, journal: Journal, settings: Settings, tools: Mapping[str, Adapter]) -> None:
        self.journal = journal
        self.runs = RunCache(journal, size=MAX_WAITING)
        self.is_stopping = False
        self.slots: defaultdict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(settings.workers.concurrency)
        )
        """For each capability, the worker's slots. A delivery that waits for a permit has none."""
        self.waiting: Counter[str] = Counter()
        """For each capability, the number of deliveries that have given their slot back."""
        self.waits: defaultdict[tuple[str, str], Waits] = defaultdict(Waits)
        """By capability, and the limit in words."""
        self._limits = limits_of(settings.throttle)
        self._tools = tools
        self._lease_s = max(settings.workers.lease, _SHORTEST_LEASE_S)
        self._worker, self._numbers = secrets.token_hex(6), count()
        self._lines: dict[str, Line] = {}

    def limits_on(self, capability: str) -> list[Limit]:
        """Returns the limits on a capability, and on the tools that its `reconcile` and `rollback` settings call."""
        tool = self._tools.get(capability)
        names = [capability, *(tool.companions if isinstance(tool, RemoteAdapter) else ())]
        return [limit for limit in self._limits if any(policy.matches(name, [limit.pattern]) for name in names)]

    def needs(self, calls: Sequence[tuple[str, dict[str, Json]]], principal: str, workflow: str) -> list[Need]:
        """Returns what one request needs, in the order of taking. Raises `expression_error` if a `per` fails.

        `calls` has the capability and the arguments of each tool that the request passes through. A limit counts the
        request once, as a call of the first of them that it matches.
        """
        needs = []
        for limit in self._limits:
            args = next((args for name, args in calls if policy.matches(name, [limit.pattern])), None)
            if args is not None:
                value = _value_of_per(limit, {"args": args, "principal": principal, "workflow": workflow})
                # The value may be private, and may be any text.
                keys = self.journal.data_keys.fingerprints(canonical_digest([*limit.identity, value]))
                needs += [Need(limit, key) for key in keys]
        return needs

    def join(self, need: Need, rank: tuple[float, int], needed_for_s: float) -> Permit:
        """Puts a call in the line for a bucket."""
        lines, (limit, key) = self._lines, need
        if key not in lines:
            lines[key] = Line(self.journal, limit, key, self._worker, self._lease_s, lines, lambda: lines.pop(key))
        lines[key].join(permit := Permit(lines[key], next(self._numbers), rank, needed_for_s))
        return permit

    def stop_waiting(self) -> None:
        """Sends every waiting call back to its queue, so that the worker can stop without waiting for their turns."""
        self.is_stopping = True
        for line in self._lines.values():
            line.turn_away_all()

    async def close(self) -> None:
        """Stores the ends of the last permits. The permit of a call that is still running is left to expire."""
        if tasks := [line.task for line in self._lines.values()]:
            await asyncio.wait(tasks, timeout=_LAST_WRITES_S)
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)


def _value_of_per(limit: Limit, scope: expressions.Scope) -> Json:
    try:
        return expressions.evaluate(limit.per, scope) if limit.per else None
    except expressions.ExpressionError as error:
        message = f"the throttle {limit.words} cannot count this call, so it was not made: {error.message}"
        raise InterlockError("expression_error", message) from None
