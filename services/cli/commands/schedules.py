"""The `schedules` command."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated
from zoneinfo import ZoneInfo

from typer import Argument

from interlock.contracts.errors import InterlockError, did_you_mean
from interlock.contracts.views import ScheduleView, Tick
from interlock.services.cli import text
from interlock.services.cli.invocation import Invocation, exit_status
from interlock.services.cli.options import Detach

_ACTIONS = ("show", "pause", "resume", "run")


def schedules(
    call: Invocation,
    action: Annotated[
        str | None, Argument(metavar="[ACTION", help="show (its recent ticks), pause, resume, or run (now).")
    ] = None,
    name: Annotated[str | None, Argument(metavar="NAME]", help="The schedule, as the settings name it.")] = None,
    detach: Detach = False,
) -> int | None:
    """List schedules with their last and next times, or show, pause, resume or run one."""
    if action is not None and action not in _ACTIONS:
        hint = did_you_mean(action, _ACTIONS) or f"write one of {', '.join(_ACTIONS)}, and then the schedule's name"
        raise InterlockError("invalid_request", f"there is no action {action!r:.80}; {hint}")
    if action is not None and name is None:
        raise InterlockError("invalid_request", f"name the schedule: interlock schedules {action} NAME")
    if detach and action != "run":
        raise InterlockError("invalid_request", "--detach applies only to `schedules run`")
    if name is None:
        found = call.ask(lambda client: client.schedules())
        call.terminal.result({"schedules": found}, _listing(found) if found else "no schedules that you may see")
    elif action == "run":
        return exit_status(call.follow(lambda client: client.run_schedule(name, detach=detach)))
    elif action == "show":
        view = _named(name, call.ask(lambda client: client.schedules()))
        call.terminal.result(view, _with_ticks(view))
    else:
        view = call.ask(lambda client: (client.pause_schedule if action == "pause" else client.resume_schedule)(name))
        call.terminal.result(view, _listing([view]))
    return None


def _named(name: str, found: Sequence[ScheduleView]) -> ScheduleView:
    by_name = {view.name: view for view in found}
    if name not in by_name:
        hint = did_you_mean(name, by_name) or "`interlock schedules` lists them"
        raise InterlockError("not_found", f"there is no schedule {name!r:.80} that you may see; {hint}")
    return by_name[name]


def _local(instant: str, zone: str) -> str:
    moment = datetime.fromisoformat(instant).astimezone(ZoneInfo(zone))
    return f"{moment:%Y-%m-%d %H:%M:%S %Z}" if moment.second else f"{moment:%Y-%m-%d %H:%M %Z}"


def _outcome(tick: Tick) -> str:
    if tick.run:
        words = f"{tick.run} {tick.status or 'started'}" + f": {tick.error}" * bool(tick.error)
    else:
        words = f"{tick.outcome}: {tick.reason}"
    return words + f" (run by {tick.by})" * bool(tick.by)


def _listing(found: Sequence[ScheduleView]) -> str:
    rows = [
        (
            view.name,
            view.workflow,
            view.cron,
            f"paused by {view.paused_by}" if view.paused_by else _local(view.next, view.zone) if view.next else "never",
            _local(view.last.at, view.zone) if view.last else "-",
            _outcome(view.last) if view.last else "",
        )
        for view in found
    ]
    lines = text.table([("SCHEDULE", "WORKFLOW", "CRON", "NEXT", "LAST", "OUTCOME"), *rows])
    lines += [f"{view.name} cannot start runs: {text.one_line(view.problem)}" for view in found if view.problem]
    if idle := [view.name for view in found if not view.served]:
        lines.append(f"nothing is firing {', '.join(idle)}; start `interlock serve all` or `interlock up`")
    return "\n".join(lines)


def _with_ticks(view: ScheduleView) -> str:
    rows = text.table(((_local(tick.at, view.zone), _outcome(tick)) for tick in view.recent), "  ")
    about = f"runs as {view.principal}, by the clock of {view.zone}"
    return "\n".join([_listing([view]), about, *(["recent ticks:", *rows] if rows else [])])


COMMANDS = (schedules,)
