"""The route for the list of runs."""

from typing import get_args

from fastapi import APIRouter
from fastapi.responses import Response

from interlock.contracts.views import RunStatus
from interlock.services.console.request import READ, SignedIn, version_of

router = APIRouter()

PAGE = 25
_STATUSES: tuple[RunStatus, ...] = get_args(RunStatus)


@router.api_route("/runs", methods=READ)
async def list_runs(request: SignedIn) -> Response:
    listed = await request.client.runs(
        status=next((each for each in _STATUSES if each == request.query("status")), None),
        workflow=request.query("workflow").strip() or None,
        limit=PAGE + 1,
        before=request.query("before") or None,
    )
    version = version_of(listed)
    return request.unchanged(version) or request.page(
        "runs.html", version=version, runs=listed[:PAGE], more=len(listed) > PAGE, statuses=_STATUSES
    )
