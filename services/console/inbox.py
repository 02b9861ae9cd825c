"""The routes for the inbox, for one task's page, and for posting a decision on a task."""

import asyncio

from fastapi import APIRouter
from fastapi.responses import HTMLResponse, Response

from interlock.contracts import verbs
from interlock.contracts.errors import InterlockError
from interlock.contracts.views import Run, RunSummary, Task
from interlock.services.console import actions, forms
from interlock.services.console.request import READ, PageRequest, SignedIn, status_of, version_of

router = APIRouter()

PAGE = 50
_MAX_TASKS = 100_000
_NOTICES = {
    "approve": "You approved {}.",
    "reject": "You rejected {}.",
    "answer": "You answered {}.",
    "resolve": "You resolved {}.",
    "amend": "You amended {}. That is not an approval: a new task opens, with the new preview.",
}


@router.api_route("/", methods=READ)
async def inbox(request: SignedIn) -> Response:
    if request.http.method == "HEAD":
        # A HEAD request shows nothing, so the journal must not record that a task was seen.
        return HTMLResponse()
    client, number = request.client, request.page_number("page")
    listed = (await client.tasks(limit=min(number * PAGE + 1, _MAX_TASKS)))[(number - 1) * PAGE :]
    tasks = listed[:PAGE]
    version = version_of([(task.id, task.approved_by, task.reminders, task.escalated_to) for task in listed])
    if unchanged := request.unchanged(version):
        return unchanged
    summaries = await asyncio.gather(*(request.ask(verbs.STATUS, run) for run in {task.run for task in tasks}))
    runs = {summary.run: summary for summary in summaries}
    rows = [actions.for_task(request.caller, task) for task in tasks]
    more = len(listed) > PAGE
    return request.page("inbox.html", version=version, rows=rows, runs=runs, number=number, more=more)


def _run_of(task: str) -> str:
    if not (run := task.rpartition(".")[0]):
        raise InterlockError("not_found", "there is no such task")
    return run


async def _find(request: PageRequest, task: str) -> tuple[RunSummary, Task | None]:
    run = _run_of(task)
    summary = await request.ask(verbs.STATUS, run)
    return summary, next((each for each in await request.client.tasks(run, limit=_MAX_TASKS) if each.id == task), None)


def _fields(request: PageRequest, task: Task) -> list[forms.Field]:
    if task.amendable:
        # The arguments are redacted for someone who may not decide the task.
        return forms.amendment_fields(task.amendable, task.args if isinstance(task.args, dict) else {})
    noun = "Receipt" if task.kind == "reconcile" else "Answer"
    return forms.fields(task.schema, task.candidate, noun, as_json=request.query("form") == "json")


async def _task_page(request: PageRequest, name: str, error: InterlockError | None = None) -> Response:
    run, task = await _find(request, name)
    if task is None:
        return request.page("closed.html", status_of(error) if error else 404, run=run, name=name, error=error)
    # When the version changes, the open page disables its buttons. Another person's approval must not disable them, so
    # the version does not include the task's approvals.
    version = version_of([task.id, task.hash])
    return request.unchanged(version) or request.page(
        "task.html",
        status_of(error) if error else 200,
        version=version,
        run=run,
        actions=actions.for_task(request.caller, task),
        fields=_fields(request, task),
        error=error,
    )


@router.api_route("/tasks/{name}", methods=READ)
async def show_task(request: SignedIn, name: str) -> Response:
    if request.http.method == "HEAD":
        await request.ask(verbs.STATUS, _run_of(name))
        return HTMLResponse()
    return await _task_page(request, name)


@router.post("/tasks/{name}")
async def decide(request: SignedIn, name: str) -> Response:
    try:
        run = await _send(request, name)
    except InterlockError as error:
        return await _task_page(request, name, error)
    notice = _NOTICES[request.form["verb"]].format(name)
    if task := next((each for each in run.tasks if each.id == name), None):
        notice += f" That makes {len(task.approved_by)} of {task.count} approvals, which is not yet enough."
    return request.done(run.run, notice)


async def _send(request: PageRequest, name: str) -> Run:
    client, form = request.client, request.form
    verb = form.get("verb")
    if verb == "approve":
        # The hash is the one that the page showed, never the task's current one.
        return await client.approve(name, form.get("hash", ""), detach=True)
    if verb == "reject":
        return await client.reject(name, form.get("reason", "").strip() or None, detach=True)
    if verb == "resolve" and form.get("outcome") == "not_applied":
        return await client.resolve(name, not_applied=True, detach=True)
    if verb not in ("answer", "resolve", "amend"):
        raise InterlockError("invalid_request", "a task is approved, amended, rejected, answered or resolved")
    if (task := (await _find(request, name))[1]) is None:
        raise InterlockError("conflict", f"{name} is no longer open")
    if verb == "amend":
        may_amend = verb in task.takes and isinstance(task.args, dict)  # If not, the gateway says why.
        changes = forms.changes_of(_fields(request, task), form, task.args) if may_amend else {}
        return await client.amend(name, changes, hash=form.get("hash", ""), detach=True)
    value = forms.value_of(_fields(request, task), form)
    if verb == "answer":
        return await client.answer(name, value, detach=True)
    return await client.resolve(name, receipt=value, detach=True)
