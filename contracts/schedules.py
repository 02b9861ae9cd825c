"""The pydantic model of an entry of `schedules` in the settings, and the ids of the runs that a schedule starts."""

import re
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, ValidationError, ValidationInfo
from pydantic_core import InitErrorDetails

from interlock.contracts import cron
from interlock.contracts.errors import InterlockError, InvalidValue, did_you_mean
from interlock.contracts.names import TOKEN
from interlock.contracts.validation import Model, PrincipalName, Seconds, Token
from interlock.contracts.values import digest, require_storable

LOCAL_PRINCIPAL = "local"
# A run's id has at most 64 characters, and starts with its schedule's name.
_LONGEST_NAME = 40
_RUN_ID = re.compile(r"(.+)--(?:\d{8}T\d{6}Z|manual-[0-9a-f]{12})", re.ASCII)


def _name(name: str) -> str:
    if len(name) > _LONGEST_NAME:
        raise InvalidValue(f"the name {name!r} is too long", f"use at most {_LONGEST_NAME} characters")
    return name


def _workflow(reference: str) -> str:
    if not re.fullmatch(f"{TOKEN}(@sha256:[0-9a-f]{{64}})?", reference):
        hint = "write the name after `workflow:` in the spec, and list the spec's folder under `workflows`"
        raise InvalidValue(f"{reference!r} is not a workflow's name", hint)
    return reference


def _storable(inputs: dict[str, Any]) -> dict[str, Any]:
    try:
        require_storable(inputs, "invalid_settings", "inputs")
    except InterlockError as error:
        raise InvalidValue(error.message) from None
    return inputs


class Schedule(Model):
    """When to start runs of a named workflow, as whom, and with which inputs."""

    workflow: Annotated[str, AfterValidator(_workflow)]
    cron: Annotated[str, AfterValidator(cron.require_expression)]
    """Minute, hour, day of the month, month and day of the week. A sixth field comes first, and is the second."""
    zone: Annotated[str, AfterValidator(cron.require_zone)] = "UTC"
    principal: PrincipalName | None = Field(default=None, alias="as")
    """The principal who submits the runs. The default is the first of `principals`."""
    inputs: Annotated[dict[str, Any], AfterValidator(_storable)] = Field(default_factory=dict)
    overlap: Literal["skip", "allow"] = "skip"
    """Whether a tick starts a run while the schedule's previous run has not ended."""
    catch_up: Seconds = 3600.0
    """How late a tick may still start its run, as after an outage."""

    def tick_after(self, at: float) -> float | None:
        """Returns the first tick after the time `at`, or None if there is none. Times are in epoch seconds."""
        return cron.tick_after(self.cron, self.zone, at)


def _principals_are_listed(schedules: dict[str, Schedule], settings: ValidationInfo) -> dict[str, Schedule]:
    if "principals" not in settings.data:
        return schedules  # The principals have an error of their own.
    known, problems = settings.data["principals"] or [LOCAL_PRINCIPAL], []
    for name, schedule in schedules.items():
        if schedule.principal is not None and schedule.principal not in known:
            hint = did_you_mean(schedule.principal, known) or "list it under `principals`, with the roles that it needs"
            error = InvalidValue(f"there is no principal {schedule.principal!r}", hint)
            problems.append(
                InitErrorDetails(type="value_error", loc=(name, "as"), input=schedule.principal, ctx={"error": error})
            )
    if problems:
        raise ValidationError.from_exception_data("schedules", problems)
    return schedules


Schedules = Annotated[dict[Annotated[Token, AfterValidator(_name)], Schedule], AfterValidator(_principals_are_listed)]


def tick_run_id(name: str, tick: float) -> str:
    """Returns the id of a tick's run. Every gateway computes the same id, so a tick cannot start two runs."""
    return f"{name}--{datetime.fromtimestamp(tick, UTC):%Y%m%dT%H%M%SZ}"


def manual_run_id(name: str, request_id: str) -> str:
    """Returns the id of the run that a request starts outside the schedule's times."""
    return f"{name}--manual-{digest(request_id.encode())[-12:]}"


def schedule_of(run: str) -> str | None:
    """Returns the name of the schedule that started a run, if one did. Only a schedule takes ids with its name."""
    return found[1] if (found := _RUN_ID.fullmatch(run)) else None
