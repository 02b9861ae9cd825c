"""The route for the list of runs."""

from functools import partial
from typing import get_args
from urllib.parse import urlencode

from fastapi import APIRouter
from fastapi.responses import Response

from interlock.contracts.run_filters import parse_labels
from interlock.contracts.views import RunStatus
from interlock.services.console.request import READ, PageRequest, SignedIn, version_of

router = APIRouter()

PAGE = 25
_STATUSES: tuple[RunStatus, ...] = get_args(RunStatus)


@router.api_route("/runs", methods=READ)
async def list_runs(request: SignedIn) -> Response:
    labels = [each for each in request.http.query_params.getlist("label") if each.strip()]
    listed = await request.client.runs(
        status=next((each for each in _STATUSES if each == request.query("status")), None),
        workflow=request.query("workflow").strip() or None,
        limit=PAGE + 1,
        before=request.query("before") or None,
        labels=parse_labels(labels),
        error=request.query("error").strip() or None,
        since=request.query("since").strip() or None,
    )
    version = version_of(listed)
    return request.unchanged(version) or request.page(
        "runs.html",
        version=version,
        runs=listed[:PAGE],
        more=len(listed) > PAGE,
        statuses=_STATUSES,
        labels=labels,
        link=partial(_link, request, labels),
    )


def _link(request: PageRequest, labels: list[str], before: str | None) -> str:
    """Returns a link to another page of this list. `PageRequest.link` alone would keep only the last label."""
    return "&".join([request.link(before=before, label=None), *(urlencode({"label": each}) for each in labels)])
