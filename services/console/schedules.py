"""The routes that list the schedules, and pause, resume or run one."""

import secrets

from fastapi import APIRouter
from fastapi.responses import RedirectResponse, Response

from interlock.contracts.errors import InterlockError
from interlock.services.console.outages import PatientRoute
from interlock.services.console.request import READ, PageRequest, SignedIn, status_of, version_of
from interlock.services.gateway import access

router = APIRouter(route_class=PatientRoute)


async def _page(request: PageRequest, error: InterlockError | None = None) -> Response:
    schedules = await request.client.schedules()
    version = version_of(schedules)
    return request.unchanged(version) or request.page(
        "schedules.html",
        status_of(error) if error else 200,
        version=version,
        source="/schedules",
        schedules=schedules,
        is_operator=access.is_operator(request.caller),
        # The id makes a "Run now" that is sent twice start one run.
        request_id=secrets.token_hex(8),
        error=error,
    )


@router.api_route("/schedules", methods=READ)
async def list_schedules(request: SignedIn) -> Response:
    return await _page(request)


@router.post("/schedules/{name}")
async def control(request: SignedIn, name: str) -> Response:
    client = request.client
    try:
        match request.form.get("verb"):
            case "pause":
                await client.pause_schedule(name)
            case "resume":
                await client.resume_schedule(name)
            case "run":
                run = await client.run_schedule(name, id=request.form.get("id"), detach=True)
                return request.done(run.run, f"You ran the schedule {name}.")
            case _:
                raise InterlockError("invalid_request", "a schedule is paused, resumed or run")
    except InterlockError as error:
        return await _page(request, error)
    return RedirectResponse("/schedules", 303)
