"""The routes that review several approvals in one table, and give them together."""

from collections.abc import Iterable
from urllib.parse import urlencode

from fastapi import APIRouter
from fastapi.responses import HTMLResponse, Response
from msgspec.structs import replace

from interlock.contracts import verbs
from interlock.contracts.console_views import INBOX_PAGE, TaskDetails
from interlock.contracts.errors import InterlockError
from interlock.services.console import inbox, task_forms
from interlock.services.console.asking import ask, for_each, ticked, typed
from interlock.services.console.outages import PatientRoute
from interlock.services.console.request import READ, PageRequest, SignedIn, version_of
from interlock.services.gateway import inbox_rows

router = APIRouter(route_class=PatientRoute)


async def _details(request: PageRequest, tasks: Iterable[str]) -> list[TaskDetails]:
    found = await for_each(tasks, lambda task: ask(request, verbs.TASK, verbs.AboutTask(task)))
    return [each for each in found.values() if isinstance(each, TaskDetails)]


@router.api_route("/approvals", methods=READ)
async def review(request: SignedIn) -> Response:
    if request.http.method == "HEAD":
        return HTMLResponse()
    asked = replace(inbox.chosen(request), page=request.page_number("page"), others_page=0, only_approvals=True)
    own = (await ask(request, verbs.INBOX, asked)).own
    groups: dict[str | None, list[TaskDetails]] = {}
    for each in await _details(request, (row.task.id for row in own.rows)):
        if each.is_open:
            groups.setdefault(each.task.capability, []).append(each)
    return request.page(
        "approvals.html",
        own=own,
        size=INBOX_PAGE,
        groups=groups,
        notes_of=task_forms.argument_notes,
        typed=typed(request, "approve") or {},
        kept=inbox.query_of(request),
    )


@router.post("/approvals")
async def approve(request: SignedIn) -> Response:
    """Gives each ticked approval for the hash that its own row showed. One that is refused stops no other."""
    hashes = ticked(request, "task", INBOX_PAGE)
    sent = await for_each(hashes, lambda task: ask(request, verbs.APPROVE, verbs.Approve(task, hashes[task])))
    refusals = {task: error for task, error in sent.items() if isinstance(error, InterlockError)}
    return await _outcomes(request, [task for task in hashes if task not in refusals], refusals)


@router.api_route("/approvals/given", methods=READ)
async def given(request: SignedIn) -> Response:
    if request.http.method == "HEAD":
        return HTMLResponse()
    return await _outcomes(request, request.http.query_params.getlist("task")[:INBOX_PAGE], {})


async def _outcomes(request: PageRequest, tasks: list[str], refusals: dict[str, InterlockError]) -> Response:
    approved = [each for each in await _details(request, tasks) if request.session.principal in each.task.approved_by]
    version = version_of([(each.outcome, each.task.approved_by, each.successor) for each in approved])
    return request.unchanged(version) or request.page(
        "approved.html",
        version=version,
        source="/approvals/given?" + urlencode([("task", task) for task in tasks]),
        approved=approved,
        refusals=refusals,
        row_of=inbox_rows.row,
        kept=inbox.query_of(request),
    )
