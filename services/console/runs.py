"""The list of runs, one run's page, and cancel and resume."""

from typing import get_args

from fastapi import APIRouter
from fastapi.responses import HTMLResponse, Response

from interlock.contracts import verbs
from interlock.contracts.views import RunStatus
from interlock.services.console.request import READ, SignedIn, version_of
from interlock.services.console.run_page import compile_dossier

router = APIRouter()

PAGE = 25
_STATUSES: tuple[RunStatus, ...] = get_args(RunStatus)


@router.api_route("/runs", methods=READ)
async def list_runs(visit: SignedIn) -> Response:
    listed = await visit.client.runs(
        status=next((each for each in _STATUSES if each == visit.query("status")), None),
        workflow=visit.query("workflow").strip() or None,
        limit=PAGE + 1,
        before=visit.query("before") or None,
    )
    version = version_of(listed)
    return visit.unchanged(version) or visit.page(
        "runs.html", version=version, runs=listed[:PAGE], more=len(listed) > PAGE, statuses=_STATUSES
    )


@router.api_route("/runs/{name}", methods=READ)
async def show_run(visit: SignedIn, name: str) -> Response:
    if visit.request.method == "HEAD":
        # It shows nothing, so the journal must not say that the run was seen.
        await visit.ask(verbs.STATUS, name)
        return HTMLResponse()
    run = await visit.client.show(name)
    version = version_of(run)
    if unchanged := visit.unchanged(version):
        return unchanged
    pages = {part: visit.page_number(part) for part in ("tasks", "effects", "timeline")}
    about, notice = visit.session.last_act
    dossier = compile_dossier(visit.caller, await visit.ask(verbs.DETAILS, name), run.waiting_for, pages)
    notice = notice if about == name and visit.query("done") else ""
    return visit.page("run.html", version=version, run=dossier, notice=notice)


@router.post("/runs/{name}/cancel")
async def cancel(visit: SignedIn, name: str) -> Response:
    await visit.client.cancel(name, rollback=bool(visit.form.get("rollback")), detach=True)
    return visit.done(name, "You asked to cancel this run.")


@router.post("/runs/{name}/resume")
async def resume(visit: SignedIn, name: str) -> Response:
    await visit.client.resume(name, detach=True)
    return visit.done(name, "You asked to resume this run.")
