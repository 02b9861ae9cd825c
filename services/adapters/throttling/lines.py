"""A worker's waiting calls and held permits for one bucket, and the task that keeps the bucket's row in step."""

import asyncio
import logging
from bisect import insort
from collections.abc import Callable, Sized
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from interlock.contracts.errors import Unavailable
from interlock.contracts.throttles import Limit
from interlock.journal.store import Journal
from interlock.services.adapters.throttling import buckets
from interlock.services.adapters.throttling.buckets import Bucket, Request, Share

log = logging.getLogger("interlock")

TABLE = "throttles"
# The most calls that a worker keeps in one line. With more, one busy vendor could take every place.
MAX_LENGTH = 500
_SHORTEST_POLL_S, _LONGEST_POLL_S = 0.02, 1.0
# Polls grow rarer with the number of lines, so that a worker makes about 200 a second at most.
_POLL_PER_LINE_S = 0.005
_OUTAGE_PAUSE_S = 1.0
_ROW_OUTLIVES_S = 30.0


@dataclass(eq=False)
class Permit:
    """One call's place in a line, and then its permit."""

    line: "Line"
    number: int
    rank: tuple[float, int]
    """Since when the call has waited, and a number that breaks a tie."""
    needed_for_s: float
    """For how long the permit must still count if the worker is killed just as it makes the call."""
    state: Literal["new", "waiting", "held", "in use", "turned away", "over"] = "new"
    expires_at: float = 0.0
    """The expiry that the row is known to have."""
    changed: asyncio.Event = field(default_factory=asyncio.Event)

    def covers_call_at(self, now: float) -> bool:
        return self.state == "held" and now + self.needed_for_s <= self.expires_at

    def become(self, state: Literal["waiting", "held", "turned away", "over"]) -> None:
        self.state = state
        self.changed.set()


class Line:
    """One worker's part in one bucket. Its task ends, and calls `on_idle`, once that part is empty."""

    def __init__(
        self,
        journal: Journal,
        limit: Limit,
        key: str,
        worker: str,
        lease_s: float,
        all_lines: Sized,
        on_idle: Callable[[], object],
    ) -> None:
        """A permit is stored for `lease_s` longer than it is needed, and renewed when half of that is gone."""
        self.limit, self.key = limit, key
        self._journal, self._worker, self._lease_s = journal, worker, lease_s
        self._all_lines, self._on_idle = all_lines, on_idle
        self._waiting: list[Permit] = []
        self._held: set[Permit] = set()
        self._spent: list[float] = []
        self._has_news = asyncio.Event()
        self._seen, self._seen_since = Bucket(), journal.now()
        self.task = asyncio.create_task(self._run())

    def join(self, permit: Permit) -> None:
        insort(self._waiting, permit, key=lambda each: each.rank)
        if len(self._waiting) > MAX_LENGTH:
            self._waiting.pop().become("turned away")
        self._has_news.set()

    def end(self, permit: Permit, counts_until: float = 0.0) -> None:
        """Takes a call out of the line, or ends its permit. A permit that was not used stops counting at once."""
        if permit.state in ("new", "waiting"):
            self._waiting.remove(permit)
        elif permit in self._held:
            self._held.remove(permit)
            self._spent.append(counts_until)
        permit.become("over")
        self._has_news.set()

    def turn_away_all(self) -> None:
        while self._waiting:
            self._waiting.pop().become("turned away")
        self._has_news.set()

    async def _run(self) -> None:
        is_failing = False
        while True:
            self._has_news.clear()
            try:
                if not await self._exchange():
                    continue
            except Unavailable as error:
                if not is_failing:
                    log.warning(
                        "a throttle's count is out of reach, so its calls wait", extra={"reason": error.message}
                    )
                is_failing = True
                self._make_wait(self._waiting)
                await asyncio.sleep(_OUTAGE_PAUSE_S)
                continue
            is_failing = False
            if not (self._waiting or self._held or self._has_news.is_set()):
                self._on_idle()
                return
            with suppress(TimeoutError):
                async with asyncio.timeout(self._pause_s(self._journal.now())):
                    await self._has_news.wait()

    async def _exchange(self) -> bool:
        """Reads the row, and stores this worker's share in it. Returns False if another worker wrote in between."""
        row = await self._journal.tables.get(TABLE, self.key)
        now, stored = self._journal.now(), buckets.decode(row)
        # Another worker may have taken an expired permit. One that is in use is stored again, since its call does run.
        for permit in [each for each in self._held if each.state == "held" and each.expires_at <= now]:
            self.end(permit)
        held = {each: self._expiry(each, now) for each in self._held}
        asking, spent = list(self._waiting), list(self._spent)
        requests = [Request(each.number, each.rank[0], self._expiry(each, now)) for each in asking]
        share = Share(self._worker, {each.number: expiry for each, expiry in held.items()}, spent, requests)
        bucket, granted = buckets.take(stored, self.limit.calls, share, now)
        if bucket != buckets.at_time(stored, now):
            ttl_s = max(bucket.ends, default=now) - now + _ROW_OUTLIVES_S
            if not await self._journal.tables.put_if_unchanged(
                TABLE, self.key, row, msgspec.json.encode(bucket), ttl_s
            ):
                return False
        del self._spent[: len(spent)]
        for permit, expiry in held.items():
            permit.expires_at = expiry
        for permit, request in zip(asking[:granted], requests, strict=False):
            # A call may have left during the write. That counts as news, so the next exchange gives its permit back.
            if permit.state in ("new", "waiting"):
                self._waiting.remove(permit)
                self._held.add(permit)
                permit.expires_at = request.expires_at
                permit.become("held")
        self._make_wait(asking)
        if bucket != self._seen:
            self._seen, self._seen_since = bucket, now
        return True

    @staticmethod
    def _make_wait(permits: list[Permit]) -> None:
        for permit in permits:
            if permit.state == "new":
                permit.become("waiting")

    def _renewal_at(self, permit: Permit) -> float:
        return permit.expires_at - permit.needed_for_s - self._lease_s / 2

    def _expiry(self, permit: Permit, now: float) -> float:
        return permit.expires_at if now < self._renewal_at(permit) else now + permit.needed_for_s + self._lease_s

    def _pause_s(self, now: float) -> float:
        """Returns how long the row can be left alone, if nothing happens in this worker."""
        times = [self._renewal_at(permit) for permit in self._held]
        if self._waiting:
            # Nothing announces another worker's release. So the row is polled, less often while it stays the same.
            is_shared = bool({*self._seen.held, *self._seen.waiting} - {self._worker})
            poll_s = min((now - self._seen_since) / 8, _LONGEST_POLL_S) if is_shared else _LONGEST_POLL_S
            times += [*self._seen.ends, now + max(poll_s, _SHORTEST_POLL_S, len(self._all_lines) * _POLL_PER_LINE_S)]
        return max(min(times, default=now) - now, 0.001)
