"""Applies the decisions of `ticks.py` to the journal, and handles the verbs for schedules."""

import logging
import secrets
from collections.abc import Awaitable, Callable
from typing import cast

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from interlock.contracts import verbs
from interlock.contracts.durations import instant_text
from interlock.contracts.errors import ErrorCode, InterlockError, Unavailable, did_you_mean
from interlock.contracts.names import require_token
from interlock.contracts.schedules import Schedule, manual_run_id
from interlock.contracts.settings import Settings
from interlock.contracts.views import RunSummary, ScheduleView, Tick
from interlock.journal import workflows
from interlock.journal.run import views
from interlock.journal.run.cache import RunCache
from interlock.journal.store import Journal
from interlock.services.gateway import access, index, stranded, ticks
from interlock.services.gateway.access import Caller
from interlock.services.gateway.ticks import Claim, Pause, ScheduleState
from interlock.services.parse.folders import WorkflowFolders

log = logging.getLogger("interlock")

# The table has a `ScheduleState` under each schedule's name, and a `Presence` for each process that fires schedules.
TABLE = "schedules"
PRESENCE_PREFIX = "~"

Submit = Callable[[Caller, verbs.Submit], Awaitable[RunSummary]]


class Presence(Struct, frozen=True):
    """A live process that fires schedules."""

    started_at: float
    schedules: dict[str, str]
    """A digest of each schedule as this process's settings define it."""


def presences(rows: dict[str, bytes]) -> list[Presence]:
    """Returns the live processes among the table's rows, the one that started last first."""
    found = [
        (msgspec.json.decode(data, type=Presence), key) for key, data in rows.items() if key.startswith(PRESENCE_PREFIX)
    ]
    return [presence for presence, _ in sorted(found, key=lambda each: (each[0].started_at, each[1]), reverse=True)]


def state_in(data: bytes | None) -> ScheduleState:
    return msgspec.json.decode(data, type=ScheduleState) if data else ScheduleState()


class Schedules:
    """Starts the runs of the settings' schedules. Every change to a schedule's state is a compare-and-set."""

    def __init__(
        self, journal: Journal, settings: Settings, runs: RunCache, folders: WorkflowFolders, submit: Submit
    ) -> None:
        self._folders = folders
        self.journal = journal
        self.defined = settings.schedules
        self._settings = settings
        self._runs = runs
        self._submit = submit

    def _principal(self, schedule: Schedule) -> str:
        return schedule.principal or self._settings.default_principal

    async def problem(self, name: str) -> str | None:
        """Returns why the schedule's workflow cannot be found, so that nobody need wait for a tick to learn of it."""
        workflow = self.defined[name].workflow
        try:
            if self._folders.find(workflow) is None:
                await workflows.published(self.journal, workflow)
        except Unavailable:
            raise
        except InterlockError as error:
            if error.code != "not_found":
                return error.message
            files = self._folders.files()
            broken = [
                f"{file.path} cannot be read; `interlock check` says why" for file in files if not file.is_readable
            ]
            hint = did_you_mean(workflow, [file.workflow for file in files if file.workflow]) or next(
                iter(broken), "publish it, or list its folder under `workflows`"
            )
            return f"there is no workflow {workflow!r}; {hint}"
        return None

    async def _change(self, name: str, decide: Callable[[ScheduleState], ScheduleState]) -> ScheduleState:
        """Stores and returns the state that `decide` gives. It is called again if another gateway wrote first."""
        while True:
            data = await self.journal.tables.get(TABLE, name)
            new = decide(old := state_in(data))
            if new == old:
                return old
            if await self.journal.tables.put_if_unchanged(TABLE, name, data, msgspec.json.encode(new)):
                for tick in (tick for tick in new.recent if tick not in old.recent):
                    _log(name, tick)
                return new

    async def _summary(self, run: str | None) -> RunSummary | None:
        if run is None:
            return None
        async with self._runs.hold(run) as cached:
            return views.summary(cached.state) if cached.state.exists else None

    async def _is_busy(self, name: str, state: ScheduleState) -> bool:
        last = await self._summary(state.last_run) if self.defined[name].overlap == "skip" else None
        return last is not None and last.status in index.LIVE_STATUSES

    async def fire(self, name: str, state: ScheduleState) -> float | None:
        """Does the next thing that is due for a schedule that was read in this state.

        Returns when to look at the schedule again, or None if there is nothing to do until its next tick.
        """
        schedule, now = self.defined[name], self.journal.now()
        if state.claim:
            if not ticks.is_abandoned(state.claim, now):
                return state.claim.claimed_at + ticks.CLAIM_LEASE_S
            await self._finish(name, state.claim)
            return now
        if not ticks.is_due(schedule, state, now):
            return None
        following = ticks.advance(name, schedule, state, now, await self._is_busy(name, state))
        stored = await self._change(name, lambda found: following if found == state else found)
        if stored.claim and stored.claim == following.claim:
            await self._finish(name, stored.claim)
        return now

    async def _finish(self, name: str, claim: Claim) -> Tick:
        """Starts a claim's run unless it exists, and records the outcome."""
        schedule, outcome = self.defined[name], ticks.started(claim)
        if ticks.has_expired(schedule, claim, self.journal.now()):
            outcome = outcome if await self._summary(claim.run) else ticks.missed(claim)
        else:
            request = verbs.Submit(claim.run, None, schedule.workflow, schedule.inputs)
            try:
                await self._submit(Caller.named(self._principal(schedule), self._settings), request)
            except Unavailable:
                raise
            except InterlockError as error:
                # A gateway with other settings may have submitted the run first.
                outcome = outcome if await self._summary(claim.run) else ticks.refused(claim, error.failure())
        await self._change(name, lambda state: ticks.settle(state, claim, outcome))
        return outcome

    def _visible(self, caller: Caller) -> list[str]:
        return [name for name, each in self.defined.items() if access.may_see_schedule(caller, self._principal(each))]

    def _require_control(self, caller: Caller, name: str, verb: str) -> None:
        if name not in self.defined:
            known = self._visible(caller)
            hint = did_you_mean(name, known) or (f"there are: {', '.join(known)}" if known else "see `schedules`")
            raise InterlockError("not_found", f"there is no schedule {name!r:.80}; {hint}")
        if not (access.is_operator(caller) or caller.name == self._principal(self.defined[name])):
            who = "an operator or the principal that it runs as"
            raise InterlockError("forbidden", f"{caller.name} may not {verb} the schedule {name}; {who} may")

    async def _views(self, names: list[str]) -> list[ScheduleView]:
        rows = await self.journal.tables.scan(TABLE) if names else {}
        served = {name for presence in presences(rows) for name in presence.schedules}
        return [await self._view(name, state_in(rows.get(name)), name in served) for name in names]

    async def _view(self, name: str, state: ScheduleState, is_served: bool) -> ScheduleView:
        schedule, recent = self.defined[name], tuple([await self._with_status(tick) for tick in state.recent])
        following = None if state.pause else schedule.tick_after(max(state.through, self.journal.now()))
        return ScheduleView(
            name=name,
            workflow=schedule.workflow,
            cron=schedule.cron,
            zone=schedule.zone,
            principal=self._principal(schedule),
            paused_by=state.pause.by if state.pause else None,
            served=is_served,
            problem=await self.problem(name),
            next=None if following is None else instant_text(following),
            last=recent[0] if recent else None,
            recent=recent,
        )

    async def _with_status(self, tick: Tick) -> Tick:
        entry = await index.entry_of(self.journal, tick.run) if tick.run else None
        run = entry.summary if entry else None
        if tick.run and (run is None or run.status in index.LIVE_STATUSES):
            async with self._runs.hold(tick.run) as cached:
                run = await stranded.summary(self.journal, cached.state) if cached.state.exists else None
        return replace(tick, status=run.status, error=run.error) if run else tick

    async def list_all(self, caller: Caller, request: verbs.Request) -> verbs.ScheduleList:
        return verbs.ScheduleList(await self._views(self._visible(caller)))

    async def pause(self, caller: Caller, request: verbs.AboutSchedule) -> ScheduleView:
        self._require_control(caller, request.schedule, "pause")
        pause = Pause(caller.name, access.is_operator(caller))
        await self._change(
            request.schedule,
            lambda state: state if state.pause and state.pause.as_operator else replace(state, pause=pause),
        )
        log.info("a schedule was paused", extra={"schedule": request.schedule, "principal": caller.name})
        return (await self._views([request.schedule]))[0]

    async def resume(self, caller: Caller, request: verbs.AboutSchedule) -> ScheduleView:
        def resumed(state: ScheduleState) -> ScheduleState:
            if state.pause and state.pause.as_operator and not access.is_operator(caller):
                message = (
                    f"{state.pause.by} paused {request.schedule} as an operator, so only an operator may resume it"
                )
                raise InterlockError("forbidden", message)
            return ticks.resume(state, self.journal.now())

        self._require_control(caller, request.schedule, "resume")
        await self._change(request.schedule, resumed)
        log.info("a schedule was resumed", extra={"schedule": request.schedule, "principal": caller.name})
        return (await self._views([request.schedule]))[0]

    async def run_now(self, caller: Caller, request: verbs.RunSchedule) -> RunSummary:
        """Starts a run as a tick would, and leaves the schedule's times as they are."""
        self._require_control(caller, name := request.schedule, "run")
        request_id = secrets.token_hex(8) if request.id is None else require_token(request.id, "a request's id")
        run = manual_run_id(name, request_id)
        while (summary := await self._summary(run)) is None:
            now = self.journal.now()
            if claim := await self._claim(name, Claim(run, now, now, caller.name)):
                outcome = await self._finish(name, claim)
                if claim.run == run and outcome.error:
                    raise InterlockError(cast("ErrorCode", outcome.error), outcome.reason or "")
        return summary

    async def _claim(self, name: str, wanted: Claim) -> Claim | None:
        """Tries to store a claim, and returns the schedule's claim, which may be an earlier one."""
        state = state_in(await self.journal.tables.get(TABLE, name))
        if state.claim:
            return state.claim
        if state.last_run != wanted.run and await self._is_busy(name, state):
            reason = f"the run {state.last_run} has not ended, and {name} has `overlap: skip`"
            raise InterlockError("conflict", f"{reason}; wait for that run, or cancel it")
        return (await self._change(name, lambda found: replace(state, claim=wanted) if found == state else found)).claim


def _log(name: str, tick: Tick) -> None:
    facts = {"tick": tick.at, "run": tick.run, "principal": tick.by, "code": tick.error, "reason": tick.reason}
    level = {"started": logging.INFO, "refused": logging.ERROR}.get(tick.outcome, logging.WARNING)
    extra = {"schedule": name} | {key: value for key, value in facts.items() if value}
    log.log(level, "a scheduled run was %s", tick.outcome, extra=extra)
