"""The routes for the list of runs, and for resuming several of them at once."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import get_args
from urllib.parse import urlencode

from fastapi import APIRouter
from fastapi.responses import RedirectResponse, Response
from msgspec.structs import replace

from interlock.contracts import verbs
from interlock.contracts.errors import InterlockError
from interlock.contracts.run_filters import parse_labels
from interlock.contracts.views import ListedRun, RunStatus
from interlock.services.console.asking import ask, for_each, ticked, typed
from interlock.services.console.outages import PatientRoute
from interlock.services.console.request import READ, PageRequest, SignedIn, status_of, version_of

router = APIRouter(route_class=PatientRoute)

PAGE = 25
MAX_RESUMED = 200
_PROBLEMS = 5
_STATUSES: tuple[RunStatus, ...] = get_args(RunStatus)
_FILTERS = ("q", "status", "workflow", "label", "error", "since")


def _filters(request: PageRequest) -> list[tuple[str, str]]:
    given = request.http.query_params.multi_items()
    return [(name, value.strip()) for name, value in given if name in _FILTERS and value.strip()]


def _link(request: PageRequest, path: str, before: str | None = None) -> str:
    """Returns a link that keeps the filters. `PageRequest.link` would keep only the last label."""
    query = urlencode([*_filters(request), *([("before", before)] if before else [])])
    return f"{path}?{query}" if query else path


async def _list(request: PageRequest, asked: verbs.ListRuns) -> list[ListedRun]:
    return (await ask(request, verbs.RUNS, asked)).runs


async def _asked(request: PageRequest, limit: int) -> verbs.ListRuns:
    """Reads the filters. A search with `=` is a label. A workflow that no run has is taken as part of a name."""
    filters = _filters(request)
    given = dict(filters)
    search, workflow = given.get("q", ""), given.get("workflow")
    labels = [value for name, value in filters if name == "label" or (name == "q" and "=" in value)]
    words = [] if "=" in search else [search]
    if workflow and not await _list(request, verbs.ListRuns(workflow=workflow, limit=1)):
        words, workflow = [*words, workflow], None
    return verbs.ListRuns(
        status=next((each for each in _STATUSES if each == given.get("status")), None),
        workflow=workflow,
        limit=limit,
        before=request.query("before") or None,
        labels={name: [*values] for name, values in parse_labels(labels).items()} or None,
        error=given.get("error"),
        since=given.get("since"),
        search=" ".join(words).strip() or None,
    )


async def _problems(request: PageRequest) -> list[ListedRun]:
    """Returns the latest runs that are stuck until a person acts, and then the latest that failed."""
    stuck = [verbs.ListRuns("waiting", error=code, limit=_PROBLEMS) for code in ("effect_unknown", "set_aside")]
    found = await asyncio.gather(
        *(_list(request, each) for each in (*stuck, verbs.ListRuns("failed", limit=_PROBLEMS)))
    )
    return [run for runs in found for run in runs]


@router.api_route("/runs", methods=READ)
async def list_runs(request: SignedIn) -> Response:
    if (search := request.query("q").strip()) and "=" not in search:
        with suppress(InterlockError):
            return RedirectResponse(f"/runs/{(await request.ask(verbs.STATUS, search)).run}", 303)
    listed, error, is_live = [], None, False
    try:
        asked = await _asked(request, PAGE + 1)
        # A search for part of a name may pass over every run, so it is not repeated each second.
        listed, is_live = await _list(request, asked), not asked.search
    except InterlockError as refusal:
        if refusal.code == "unavailable":
            raise
        error = refusal
    problems = [] if _filters(request) or request.query("before") else await _problems(request)
    version = version_of([listed, problems])
    return request.unchanged(version) or request.page(
        "runs.html",
        status_of(error) if error else 200,
        version=version if is_live else None,
        error=error,
        problems=problems,
        runs=listed[:PAGE],
        more=len(listed) > PAGE,
        statuses=_STATUSES,
        labels=[value for name, value in _filters(request) if name == "label"],
        link=partial(_link, request),
    )


@router.api_route("/resume", methods=READ)
async def choose(request: SignedIn) -> Response:
    asked = await _asked(request, MAX_RESUMED + 1)
    listed = await _list(request, replace(asked, status="waiting" if asked.error == "set_aside" else "failed"))
    return request.page(
        "resume.html",
        runs=listed[:MAX_RESUMED],
        more=len(listed) > MAX_RESUMED,
        typed=typed(request, "resume"),
        link=partial(_link, request),
    )


@router.post("/resume")
async def resume(request: SignedIn) -> Response:
    """Resumes the ticked runs, and no run that has come to match the filters since they were shown."""
    sent = await for_each(
        ticked(request, "run", MAX_RESUMED), lambda run: ask(request, verbs.RESUME, verbs.Resume(run))
    )
    refusals = {run: error for run, error in sent.items() if isinstance(error, InterlockError)}
    resumed = [run for run in sent if run not in refusals]
    return request.page("resumed.html", resumed=resumed, refusals=refusals, link=partial(_link, request))
