"""The routes for one task's page, and for posting a decision on the task."""

import asyncio
from contextlib import suppress
from functools import partial

from fastapi import APIRouter
from fastapi.responses import HTMLResponse, RedirectResponse, Response
from msgspec.structs import replace

from interlock.contracts import verbs
from interlock.contracts.console_views import TaskDetails
from interlock.contracts.errors import InterlockError
from interlock.contracts.step_ref import StepRef
from interlock.contracts.values import canonical_digest, require_storable
from interlock.services.console import actions, inbox, task_forms, typed_values
from interlock.services.console.asking import ask, typed
from interlock.services.console.forms import Form
from interlock.services.console.outages import PatientRoute
from interlock.services.console.request import READ, PageRequest, SignedIn, status_of, version_of
from interlock.services.gateway import access, decisions, inbox_rows

router = APIRouter(route_class=PatientRoute)

_NEXT_PATIENCE_S = 2.0


def _form(request: PageRequest, details: TaskDetails) -> Form | None:
    verb = task_forms.verb_of(details)
    held = typed(request, verb) if verb else None
    # The other form of an unknown effect has the same verb, and no receipt.
    held = None if held and "outcome" in held else held
    return task_forms.build(details, held, request.query("form") == "json") if verb else None


async def _following(request: PageRequest, task: str) -> str | None:
    """Returns the person's next task. The page does without it if the inbox is slow."""
    with suppress(TimeoutError, InterlockError):
        async with asyncio.timeout(_NEXT_PATIENCE_S):
            return (
                await ask(request, verbs.INBOX, replace(inbox.chosen(request), others_page=0, after=task))
            ).following
    return None


async def _page(
    request: PageRequest,
    details: TaskDetails,
    form: Form | None,
    error: InterlockError | None = None,
    receipt_digest: str = "",
) -> Response:
    task, version = details.task, version_of(details)
    if unchanged := request.unchanged(version):
        return unchanged
    has_errors = bool(form and form.errors)
    return request.page(
        "task.html",
        status_of(error) if error else 422 if has_errors and request.form else 200,
        version=version,
        details=details,
        actions=actions.for_task(request.caller, task),
        row=inbox_rows.row(task),
        notes=task_forms.argument_notes(details),
        repeats_args=canonical_digest(task.preview) == canonical_digest(task.args),
        form=form,
        error=None if has_errors else error,
        typed=partial(typed, request),
        receipt_digest=receipt_digest,
        max_reason=decisions.MAX_REASON_LENGTH,
        following=await _following(request, task.id),
        query=partial(inbox.query_of, request),
    )


@router.api_route("/tasks/{name}", methods=READ)
async def show_task(request: SignedIn, name: str) -> Response:
    if request.http.method == "HEAD":
        if not (run := name.rpartition(".")[0]):
            raise InterlockError("not_found", "there is no such task")
        await request.ask(verbs.STATUS, run)
        return HTMLResponse()
    details = await ask(request, verbs.TASK, verbs.AboutTask(name))
    return await _page(request, details, _form(request, details))


@router.post("/tasks/{name}")
async def decide(request: SignedIn, name: str) -> Response:
    """Sends a decision, even for a closed task: it may be a second tap, which the gateway takes for the first."""
    details = await ask(request, verbs.TASK, verbs.AboutTask(name))
    posted, form = request.form, _form(request, details)
    sends_value = posted.get("verb") == task_forms.verb_of(details) and "outcome" not in posted
    try:
        if form and sends_value and not access.why_not_decide(request.caller, details.task):
            if not form.is_ready:
                return await _page(request, details, form)
            require_storable(form.root.value, "invalid_input", form.root.label.lower())
            # A receipt's form always has `confirmed`: the digest of the receipt that the person has checked.
            if posted.get("confirmed", digest := canonical_digest(form.root.value)) != digest:
                return await _page(request, details, form, receipt_digest=digest)
        await _send(request, details, form if sends_value else None)
    except InterlockError as error:
        if error.code == "unavailable":
            raise
        if form and sends_value:
            prefixes = ("", "args", "receipt", StepRef.parse(details.task.step).id)
            any(form.place(error, prefix) for prefix in prefixes)
        return await _page(request, await ask(request, verbs.TASK, verbs.AboutTask(name)), form, error)
    query = inbox.query_of(request, decided=name, then=posted.get("then"))
    return RedirectResponse(f"/runs/{details.run.run}{query}", 303)


async def _send(request: PageRequest, details: TaskDetails, form: Form | None) -> None:
    client, posted, name = request.client, request.form, details.task.id
    value = form.root.value if form else None
    match posted.get("verb"):
        case "approve":
            # The hash is the one that the page showed, never the task's current one.
            await client.approve(name, posted.get("hash", ""), detach=True)
        case "reject":
            await client.reject(name, typed_values.lines(posted.get("reason", "")).strip() or None, detach=True)
        case "answer":
            await client.answer(name, value, detach=True)
        case "amend":
            changes = task_forms.changes(details, value) if form else {}
            await client.amend(name, changes, hash=posted.get("hash", ""), detach=True)
        case "resolve" if posted.get("outcome") == "not_applied":
            await client.resolve(name, not_applied=True, detach=True)
        case "resolve" if "outcome" not in posted:
            await client.resolve(name, receipt=value, detach=True)
        case _:
            raise InterlockError("invalid_request", "a task is approved, amended, rejected, answered or resolved")
