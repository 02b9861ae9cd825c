"""The inbox, one task's page, and its decisions."""

from fastapi import APIRouter
from fastapi.responses import Response

from interlock.contracts.errors import InterlockError
from interlock.contracts.views import RunSummary, Task
from interlock.services.console import forms, offers
from interlock.services.console.visits import READ, SignedIn, Visit, status_of, version_of

router = APIRouter()

PAGE = 50
_MOST_TASKS = 100_000
_NOTICES = {"approve": "approved", "reject": "rejected", "answer": "answered", "resolve": "resolved"}


@router.api_route("/", methods=READ)
async def inbox(visit: SignedIn) -> Response:
    client, number = visit.client, visit.page_number("page")
    listed = (await client.tasks(limit=min(number * PAGE + 1, _MOST_TASKS)))[(number - 1) * PAGE :]
    tasks, version = listed[:PAGE], version_of([task.id for task in listed])
    if unchanged := visit.unchanged(version):
        return unchanged
    runs = {run: await client.summary_of(run) for run in {task.run for task in tasks}}
    offered = [offers.on_task(client.caller, task) for task in tasks]
    more = len(listed) > PAGE
    return visit.page("inbox.html", version=version, offers=offered, runs=runs, number=number, more=more)


async def _find(visit: Visit, task: str) -> tuple[RunSummary, Task | None]:
    if not (run := task.rpartition(".")[0]):
        raise InterlockError("not_found", "there is no such task")
    summary = await visit.client.summary_of(run)
    return summary, next((each for each in await visit.client.tasks(run, limit=_MOST_TASKS) if each.id == task), None)


def _fields(visit: Visit, task: Task) -> list[forms.Field]:
    noun = "Receipt" if task.kind == "reconcile" else "Answer"
    return forms.fields(task.schema, task.candidate, noun, as_json=visit.query("form") == "json")


async def _task_page(visit: Visit, name: str, error: InterlockError | None = None) -> Response:
    run, task = await _find(visit, name)
    if task is None:
        return visit.page("closed.html", status_of(error) if error else 404, run=run, name=name, error=error)
    version = version_of([task.id, task.hash])
    return visit.unchanged(version) or visit.page(
        "task.html",
        status_of(error) if error else 200,
        version=version,
        run=run,
        offer=offers.on_task(visit.client.caller, task),
        fields=_fields(visit, task),
        error=error,
    )


@router.api_route("/tasks/{name}", methods=READ)
async def show_task(visit: SignedIn, name: str) -> Response:
    return await _task_page(visit, name)


@router.post("/tasks/{name}")
async def decide(visit: SignedIn, name: str) -> Response:
    try:
        await _send(visit, name)
    except InterlockError as error:
        return await _task_page(visit, name, error)
    return visit.done(name.rpartition(".")[0], f"You {_NOTICES[visit.form['verb']]} {name}.")


async def _send(visit: Visit, name: str) -> None:
    client, form = visit.client, visit.form
    verb = form.get("verb")
    if verb == "approve":
        # The hash is the one that the page showed, never the task's present one.
        await client.approve(name, form.get("hash", ""), detach=True)
    elif verb == "reject":
        await client.reject(name, form.get("reason", "").strip() or None, detach=True)
    elif verb == "resolve" and form.get("outcome") == "not_applied":
        await client.resolve(name, not_applied=True, detach=True)
    elif verb in ("answer", "resolve"):
        if (task := (await _find(visit, name))[1]) is None:
            raise InterlockError("conflict", f"{name} is no longer open")
        value = forms.value_of(_fields(visit, task), form)
        if verb == "answer":
            await client.answer(name, value, detach=True)
        else:
            await client.resolve(name, receipt=value, detach=True)
    else:
        raise InterlockError("invalid_request", "a task is approved, rejected, answered or resolved")
