"""One delivery's use of the throttles: waiting for its permits, and ending them when its call ends."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Literal

from interlock.contracts import events as e
from interlock.contracts.errors import Unavailable
from interlock.contracts.tools import NotApplied
from interlock.contracts.values import Json
from interlock.journal.run import interrupts
from interlock.journal.run.state import ROLLBACK, RunState
from interlock.journal.stage import Outcome
from interlock.journal.store import OpenedRecord, Origin
from interlock.services.adapters.adapter import UnstorableReceipt
from interlock.services.adapters.python.threads import watch_threads
from interlock.services.adapters.throttling.lines import Permit
from interlock.services.adapters.throttling.throttles import MAX_WAITING, Need, Throttles
from interlock.services.adapters.worker import CURRENT_TRY

# A request is taken to have reached its provider when its call returns, or this long after the call began. Without the
# second rule, slow calls could use only a small part of a rate.
ARRIVAL_S = 2.0
_FIRST_CHECK_S, _LONGEST_CHECK_S = 1.0, 30.0
_SHORTEST_ABSENCE_S, _LONGEST_ABSENCE_S = 1.0, 120.0


class _StopWaiting(Exception):
    """Ends a delivery that has made no call. With `again_at`, a timer delivers the command again."""

    def __init__(self, again_at: float | None = None) -> None:
        self.again_at = again_at


def standing(state: RunState, command: e.Command, now: float) -> Literal["wanted", "stopping", "over"]:
    """Says whether the run still wants a command, is about to take it back, or has gone on."""
    step, name = state.steps.get(command.step), (command.step, command.turn)
    if step is None or step.turn != command.turn or step.status not in ("running", "paused"):
        return "over"
    if name in state.inbox.results or name in state.inbox.replies:
        return "over"
    is_halting = step.thread != ROLLBACK and (state.halted or state.cancel_in(state.round))
    is_stopping = is_halting or interrupts.stops(state, step, now) or isinstance(step.command, e.Withdraw)
    return "stopping" if is_stopping else "wanted"


class ThrottledStage:
    """The stage of a capability that is under throttles. It gives each delivery a claim."""

    def __init__(
        self, throttles: Throttles, capability: str, work: Callable[[OpenedRecord, bool, "Claim"], Awaitable[Outcome]]
    ) -> None:
        self._throttles, self._capability, self._work = throttles, capability, work

    async def __call__(self, message: OpenedRecord, timer: bool) -> Outcome:
        claim = Claim(self._throttles, self._capability, message, timer)
        return await claim.handle(partial(self._work, message, timer, claim))


class Claim:
    """The permits of one delivery of one command."""

    def __init__(self, throttles: Throttles, capability: str, message: OpenedRecord, timer: bool) -> None:
        command = message.event
        assert isinstance(command, e.Command)
        self._throttles, self._journal = throttles, throttles.journal
        self._capability, self._message, self._command = capability, message, command
        self._permits: list[Permit] = []
        self._since: dict[str, float] = {}
        self._has_slot = False
        # A mutation cannot be taken back, so its run is always read for a cancel. So is the run of a call that waited.
        self._must_check = timer or isinstance(command, e.Apply)

    async def handle(self, work: Callable[[], Awaitable[Outcome]]) -> Outcome:
        """Does a stage's work on the delivery in one of the worker's slots, and gives back every unused permit."""
        try:
            await self._take_slot()
            return await work()
        except _StopWaiting as stop:
            return Outcome(again_at=stop.again_at)
        finally:
            self._keep_only(0)
            self._give_slot_back()

    def has(self, needs: Sequence[Need]) -> bool:
        """Whether a call with these needs may be made now."""
        return self._usable(needs) == len(needs) == len(self._permits)

    async def acquire(self, needs: Sequence[Need], runs_for_s: float, settles: bool = False) -> None:
        """Waits for a permit from each bucket. If the command is no longer wanted by then, it ends the delivery.

        `runs_for_s` is the longest that the call can run. Set `settles` for the look-up of an open attempt, which a
        cancellation does not stop, and which `show` does not report as unsent.
        """
        while not self.has(needs):
            self._keep_only(self._usable(needs))
            try:
                for need in needs[len(self._permits) :]:
                    await self._wait_for(need, runs_for_s, settles)
                if attempt := CURRENT_TRY.get():
                    await attempt.resume()
            finally:
                self._leave_waiting_room()
            await self._take_slot()
            if self._must_check and needs:
                await self._check(None, settles)

    def _usable(self, needs: Sequence[Need]) -> int:
        """Counts the leading needs that are met. Keeping a later permit while waiting for an earlier could deadlock."""
        now, pairs = self._journal.now(), zip(self._permits, needs, strict=False)
        met = [permit.line.key == need.key and permit.covers_call_at(now) for permit, need in pairs]
        return [*met, False].index(False)

    def _keep_only(self, count: int) -> None:
        while len(self._permits) > count:
            permit = self._permits.pop()
            permit.line.end(permit)

    async def _wait_for(self, need: Need, runs_for_s: float, settles: bool) -> None:
        throttles, began_at, limit = self._throttles, self._journal.now(), need.limit
        if throttles.is_stopping:
            raise self._come_back()
        # A call joins its first line by its command's age, which a restart does not change. It joins later lines at the
        # back, so that a vendor's long backlog does not go before every other vendor's calls.
        since = self._since.setdefault(need.key, began_at if self._permits else self._message.envelope.at)
        needed_for_s = ARRIVAL_S + limit.period_s if limit.period_s else runs_for_s
        self._permits.append(permit := throttles.join(need, (since, self._message.record.sequence), needed_for_s))
        await permit.changed.wait()
        if permit.state == "held":
            return
        self._must_check, waits = True, throttles.waits[self._capability, limit.words]
        waits.now += 1
        try:
            has_room = permit.state == "waiting" and self._enter_waiting_room()
            if attempt := CURRENT_TRY.get():
                await attempt.pause()
            await self._check(limit.words, settles)
            pause_s = _FIRST_CHECK_S
            while has_room and permit.state == "waiting":
                permit.changed.clear()
                try:
                    await asyncio.wait_for(permit.changed.wait(), pause_s)
                except TimeoutError:
                    pause_s = min(2 * pause_s, _LONGEST_CHECK_S)
                    with suppress(Unavailable):
                        await self._check(limit.words, settles)
        finally:
            waits.now, waits.total = waits.now - 1, waits.total + 1
            waits.seconds += max(0, self._journal.now() - began_at)
        if permit.state in ("waiting", "turned away"):
            raise self._come_back()

    def _come_back(self) -> _StopWaiting:
        """Leaves the command to a timer. The longer it has waited, the longer its line probably is."""
        now = self._journal.now()
        absence_s = min(max((now - self._message.envelope.at) / 4, _SHORTEST_ABSENCE_S), _LONGEST_ABSENCE_S)
        return _StopWaiting(now if self._throttles.is_stopping else now + absence_s)

    async def _check(self, waits_for: str | None, settles: bool) -> None:
        """Reads the run, ends the delivery unless its command is wanted, and brings the run's note up to date."""
        command, message = self._command, self._message
        async with self._throttles.runs.lock(message.envelope.run):
            state = (await self._throttles.runs.load(message.envelope.run)).state
            verdict, note = standing(state, command, self._journal.now()), state.inbox.throttled.get(command.step)
        if verdict == "over":
            raise _StopWaiting
        if settles:
            return
        if verdict == "stopping":
            raise _StopWaiting(self._journal.now() + _SHORTEST_ABSENCE_S)
        if waits_for != (note.by if note and note.turn == command.turn else None):
            sender = "commit" if isinstance(command, e.EffectCommand) else "execute"
            news = e.Throttled(command.step, command.turn, waits_for)
            await self._journal.append(sender, None, Origin.of(message), [news])

    async def _take_slot(self) -> None:
        if not self._has_slot:
            await self._throttles.slots[self._capability].acquire()
            self._has_slot = True

    def _give_slot_back(self) -> None:
        if self._has_slot:
            self._throttles.slots[self._capability].release()
            self._has_slot = False

    def _enter_waiting_room(self) -> bool:
        """Gives the delivery's slot to other calls. Returns False if the worker has too many waiting already."""
        if self._has_slot and self._throttles.waiting[self._capability] < MAX_WAITING:
            self._throttles.waiting[self._capability] += 1
            self._give_slot_back()
        return not self._has_slot

    def _leave_waiting_room(self) -> None:
        if not self._has_slot:
            self._throttles.waiting[self._capability] -= 1

    async def counted(
        self, needs: Sequence[Need], call: Callable[[], Awaitable[Json]], over_at: float, mutates: bool = False
    ) -> Json:
        """Makes a call with the permits for `needs`, and ends each once it no longer counts.

        Await it in the call's own task, so that it lasts as long as a tool that ignores its timeout. `over_at` is the
        time until which the provider may be working on a call that got no answer.
        """
        keys, now = {need.key for need in needs}, self._journal.now
        permits = [permit for permit in self._permits if permit.line.key in keys and permit.covers_call_at(now())]
        if len(permits) < len(needs):
            raise NotApplied("its throttle's permit expired before it could be sent", retry=True)
        self._permits = [permit for permit in self._permits if permit not in permits]
        for permit in permits:
            permit.state = "in use"
        rates = [permit for permit in permits if permit.line.limit.period_s]

        def arrived() -> None:
            for permit in rates:
                permit.line.end(permit, now() + permit.line.limit.period_s)

        def ended(counts_until: float) -> None:
            for permit in permits:
                if permit not in rates:
                    permit.line.end(permit, counts_until)

        arrival, threads, is_answered = (
            asyncio.get_running_loop().call_later(ARRIVAL_S, arrived),
            watch_threads(),
            False,
        )
        try:
            result = await call()
            is_answered = True
            return result
        except Exception as error:
            is_lost = mutates or isinstance(error, ConnectionError | TimeoutError)
            is_answered = isinstance(error, NotApplied | UnstorableReceipt) or not is_lost
            raise
        finally:
            if is_answered:
                arrival.cancel()
                arrived()
            if running := [thread for thread in threads if not thread.done()]:
                asyncio.gather(*running, return_exceptions=True).add_done_callback(lambda _: ended(0.0))
            else:
                ended(0.0 if is_answered else over_at)
