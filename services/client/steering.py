"""The client's methods that upgrade a run, and that resume, cancel or upgrade many runs."""

from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from datetime import date, datetime, timedelta
from typing import Literal, TypedDict, Unpack

from msgspec import Struct
from msgspec.structs import replace

from interlock.contracts import verbs
from interlock.contracts.errors import Failure, InterlockError
from interlock.contracts.views import Run, RunStatus, RunSummary
from interlock.journal.concurrency import each_at_once
from interlock.journal.run.views import NO_WORKER
from interlock.services.adapters.python.values import to_json
from interlock.services.client.connection import Connection

_PAGE, _AT_ONCE, _UPGRADE_TRIES = 1000, 16, 5
# These say nothing about one run, so they stop the whole operation.
_FATAL = ("unavailable", "overloaded", "not_found", "invalid_request", "invalid_settings")

Progress = Callable[[int, int], None]


class Filters(TypedDict, total=False):
    """Which runs to act on. Each filter is as in `Client.runs`."""

    status: RunStatus | None
    workflow: str | None
    labels: Mapping[str, object] | None
    error: str | None
    since: str | timedelta | date | None


class Steered(Struct, frozen=True):
    """What became of one of many runs. `error` says why it was refused, or else why it failed."""

    run: str
    status: RunStatus | Literal["refused"]
    error: Failure | None = None
    tasks: tuple[str, ...] = ()
    """The ids of the run's open tasks. This and `waiting_for` are empty unless the run was followed."""
    waiting_for: tuple[str, ...] = ()


class BulkReport(Struct, frozen=True):
    """What became of many runs. `ok` is false if any was refused, or did not end as it was asked to."""

    ok: bool
    dry_run: bool
    counts: dict[str, int]
    """How many of `runs` have each status."""
    runs: list[Steered]


def since_text(since: str | timedelta | date | None) -> str | None:
    """Writes a time or a duration as the gateway reads it. A naive `datetime` is local time, as it is in Python."""
    if isinstance(since, timedelta):
        return f"{since.total_seconds():.3f}s"
    if isinstance(since, date):
        return (since.astimezone() if isinstance(since, datetime) else since).isoformat()
    return since


class Steering(Connection):
    """The part of `Client` that upgrades runs and acts on many at once.

    A method that ends in `_many` needs at least one filter. It stores a request for every matching run, and only then
    follows them. A run that is refused does not stop the others, and the call is safe to interrupt and repeat.
    `on_progress` is called with the work done so far and the total. With `dry_run`, nothing is stored, and the
    same runs are refused as would be without it.
    """

    async def upgrade(self, run: str, to: str, *, dry_run: bool = False, detach: bool = False) -> Run:
        """Moves a waiting or failed run to the revision that `to` names, as `NAME` or `NAME@sha256:...`.

        Raises `conflict`, naming the first difference, unless that revision would have had the same history so far. A
        failed run then goes on from the step that failed. With `dry_run`, the run is only compared.
        """
        request = verbs.Upgrade(run, to, dry_run)
        await self._ask(verbs.UPGRADE, request)
        if dry_run:
            return await self._ask(verbs.SHOW, verbs.AboutRun(run))
        return await (self._detached(run) if detach else self._follow_upgrade(request))

    async def _follow_upgrade(self, request: verbs.Upgrade) -> Run:
        """Follows a run whose upgrade is stored, and asks again if that lapsed because a timer moved the run first."""
        for _ in range(_UPGRADE_TRIES):
            view = await self._follow(request.run)
            if (await self._ask(verbs.UPGRADE, request)).is_repeat:
                return view
        raise InterlockError("conflict", f"the run {request.run} kept moving, and may not be upgraded; try again")

    async def _finish_cancel(self, request: verbs.Cancel, view: Run) -> Run:
        """Cancels again if the run has come to wait for a tool that is gone, since that closes the tool's command."""
        if view.status == "waiting" and any(each.startswith(NO_WORKER) for each in view.waiting_for):
            await self._ask(verbs.CANCEL, request)
            return await self._follow(request.run)
        return view

    async def resume_many(
        self,
        *,
        dry_run: bool = False,
        detach: bool = False,
        on_progress: Progress | None = None,
        **filters: Unpack[Filters],
    ) -> BulkReport:
        """Resumes the failed runs that match, or those with the given `status`."""
        statuses: list[RunStatus] = ["waiting" if filters.get("error") == "set_aside" else "failed"]

        async def ask(run: str) -> None:
            await self._ask(verbs.RESUME, verbs.Resume(run, dry_run))

        return await self._steer(filters, statuses, ask, self._follow, dry_run, detach, on_progress)

    async def cancel_many(
        self,
        *,
        rollback: bool = False,
        overrule_reuse: bool = False,
        dry_run: bool = False,
        detach: bool = False,
        on_progress: Progress | None = None,
        **filters: Unpack[Filters],
    ) -> BulkReport:
        """Cancels the running and waiting runs that match, or those with the given `status`.

        With both `rollback` and `error`, it also rolls back the runs that failed with that error.
        """
        statuses: list[RunStatus] = ["running", "waiting"]
        statuses += ["failed"] if rollback and filters.get("error") else []

        async def ask(run: str) -> None:
            await self._ask(verbs.CANCEL, verbs.Cancel(run, rollback, overrule_reuse, dry_run))

        async def follow(run: str) -> Run:
            return await self._finish_cancel(verbs.Cancel(run, rollback, overrule_reuse), await self._follow(run))

        return await self._steer(filters, statuses, ask, follow, dry_run, detach, on_progress)

    async def upgrade_many(
        self,
        to: str,
        *,
        dry_run: bool = False,
        detach: bool = False,
        on_progress: Progress | None = None,
        **filters: Unpack[Filters],
    ) -> BulkReport:
        """Upgrades the waiting and failed runs of the workflow `to` that match. A dry run compares each of them."""
        _require_filter(filters)
        filters["workflow"] = filters.get("workflow") or to.partition("@")[0]

        async def ask(run: str) -> None:
            await self._ask(verbs.UPGRADE, verbs.Upgrade(run, to, dry_run))

        async def follow(run: str) -> Run:
            return await self._follow_upgrade(verbs.Upgrade(run, to))

        return await self._steer(filters, ["waiting", "failed"], ask, follow, dry_run, detach, on_progress)

    async def _steer(
        self,
        filters: Filters,
        statuses: Sequence[RunStatus],
        ask: Callable[[str], Awaitable[None]],
        follow: Callable[[str], Awaitable[Run]],
        dry_run: bool,
        detach: bool,
        on_progress: Progress | None,
    ) -> BulkReport:
        _require_filter(filters)
        follows, is_embedded = not (dry_run or detach), not self.project.settings.on_nats
        if follows and is_embedded:
            self.project.catalog  # noqa: B018 - loading the tools refuses a broken file before anything is stored.
        found = await self._matching(filters, [status] if (status := filters.get("status")) else statuses)
        outcomes = {each.run: Steered(each.run, each.status) for each in found}
        done, total = 0, len(found) * (1 + follows)

        async def request(run: str) -> None:
            await ask(run)
            if detach and not dry_run:
                outcomes[run] = Steered(run, (await self._ask(verbs.STATUS, verbs.AboutRun(run))).status)

        async def finish(run: str) -> None:
            if outcomes[run].status != "refused":
                view = await follow(run)
                outcomes[run] = Steered(
                    run, view.status, view.error, tuple(task.id for task in view.tasks), view.waiting_for
                )

        # On an embedded journal, following starts the stages. A run that has yet to be asked must not move meanwhile.
        for act in (request, finish) if follows else (request,):

            async def attempt(run: str, act: Callable[[str], Awaitable[None]] = act) -> None:
                nonlocal done
                try:
                    await act(run)
                except InterlockError as error:
                    if error.code in _FATAL:
                        raise
                    outcomes[run] = Steered(run, "refused", error.failure())
                done += 1
                if on_progress:
                    on_progress(done, total)

            await each_at_once(attempt, list(outcomes), _AT_ONCE)
        if follows and is_embedded:
            # An earlier call that was killed has left its runs `running`, and no other process moves them.
            running = await self._matching(filters | {"error": None}, ["running"])
            await each_at_once(self._follow, [each.run for each in running], _AT_ONCE)
        elif not dry_run and self._host_detached and self._opened:
            self._opened[0].host_soon()
        return _report(list(outcomes.values()), dry_run)

    async def _matching(self, filters: Filters, statuses: Sequence[RunStatus]) -> list[RunSummary]:
        """Lists every run that matches, oldest first. Acting on a run reorders the list, so this comes first."""
        labels = to_json(dict(wanted), "labels") if (wanted := filters.get("labels")) else None
        since, found = since_text(filters.get("since")), dict[str, RunSummary]()
        for status in statuses:
            request = verbs.ListRuns(status, filters.get("workflow"), _PAGE, None, labels, filters.get("error"), since)
            while page := (await self._ask(verbs.RUNS, request)).runs:
                found |= {each.run: each for each in page}
                if len(page) < _PAGE:
                    break
                request = replace(request, before=page[-1].cursor or page[-1].run)
        return sorted(found.values(), key=lambda each: (each.submitted_at, each.run))


def _require_filter(filters: Filters) -> None:
    if unknown := filters.keys() - Filters.__annotations__.keys():
        raise TypeError(f"there is no filter {min(unknown)!r}; the filters are {', '.join(Filters.__annotations__)}")
    # An empty text, as from a variable that is not set, must not widen the selection.
    if empty := next((name for name, value in filters.items() if value == ""), None):
        raise InterlockError("invalid_request", f"the filter {empty} is empty")
    if not any(filters.values()):
        raise InterlockError("invalid_request", "name a run, or choose runs by workflow, label, error, since or status")


def _report(runs: list[Steered], dry_run: bool) -> BulkReport:
    ok = not any(each.error and each.status != "waiting" for each in runs)
    return BulkReport(ok, dry_run, dict(Counter(each.status for each in runs)), runs)
