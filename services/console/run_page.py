"""One run's page, and its forms that cancel and resume the run."""

from collections.abc import Sequence
from math import ceil
from typing import NamedTuple

from fastapi import APIRouter
from fastapi.responses import HTMLResponse, Response

from interlock.contracts import verbs
from interlock.services.console import actions, diagram
from interlock.services.console.request import READ, SignedIn, version_of

router = APIRouter()

PAGE = 100


class Page(NamedTuple):
    """One page of a long list. `number` counts from 1, and `total` is the length of the whole list."""

    items: Sequence[object]
    number: int
    pages: int
    total: int


def _page(items: Sequence[object], number: int) -> Page:
    pages = max(1, ceil(len(items) / PAGE))
    number = min(number, pages)
    return Page(items[(number - 1) * PAGE : number * PAGE], number, pages, len(items))


@router.api_route("/runs/{name}", methods=READ)
async def show_run(request: SignedIn, name: str) -> Response:
    if request.http.method == "HEAD":
        # A HEAD request shows nothing, so the journal must not record that the run was seen.
        await request.ask(verbs.STATUS, name)
        return HTMLResponse()
    run = await request.client.show(name)
    version = version_of(run)
    if unchanged := request.unchanged(version):
        return unchanged
    notice_run, notice = request.session.last_notice
    details = await request.ask(verbs.DETAILS, name)
    tasks = [actions.for_task(request.caller, task) for task in details.view.tasks]
    return request.page(
        "run.html",
        version=version,
        notice=notice if notice_run == name and request.query("done") else "",
        details=details,
        waiting_for=run.waiting_for,  # Only `show` knows which workers are missing.
        graph=diagram.draw(details.ir, details.statuses) if details.ir else [],
        diagnostics=_page(details.view.diagnostics, 1),
        tasks=_page(tasks, request.page_number("tasks")),
        effects=_page(details.view.effects, request.page_number("effects")),
        timeline=_page(details.timeline[::-1], request.page_number("timeline")),
    )


@router.post("/runs/{name}/cancel")
async def cancel(request: SignedIn, name: str) -> Response:
    await request.client.cancel(name, rollback=bool(request.form.get("rollback")), detach=True)
    return request.done(name, "You asked to cancel this run.")


@router.post("/runs/{name}/resume")
async def resume(request: SignedIn, name: str) -> Response:
    await request.client.resume(name, detach=True)
    return request.done(name, "You asked to resume this run.")
