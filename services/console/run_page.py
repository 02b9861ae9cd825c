"""One run's page, and its forms that cancel, resume and signal the run."""

import re
import secrets
from collections.abc import Sequence
from contextlib import suppress
from math import ceil
from typing import NamedTuple

from fastapi import APIRouter
from fastapi.responses import HTMLResponse, Response

from interlock.contracts import verbs
from interlock.contracts.console_views import TaskDetails
from interlock.contracts.errors import InterlockError
from interlock.contracts.ir import IR, Wait
from interlock.contracts.values import Json
from interlock.services.console import diagram, forms, inbox, run_effects
from interlock.services.console.asking import ask, typed
from interlock.services.console.outages import PatientRoute
from interlock.services.console.request import READ, PageRequest, SignedIn, status_of, version_of
from interlock.services.gateway import inbox_rows

router = APIRouter(route_class=PatientRoute)

PAGE = 10


class Page(NamedTuple):
    """One page of a long list. `number` counts from 1, and `total` is the length of the whole list."""

    items: Sequence[object]
    number: int
    pages: int
    total: int


def _page(items: Sequence[object], number: int, size: int = PAGE) -> Page:
    pages = max(1, ceil(len(items) / size))
    number = min(number, pages)
    return Page(items[(number - 1) * size : number * size], number, pages, len(items))


async def _decided(request: PageRequest, run: str) -> TaskDetails | None:
    """Returns the task that the address says was just decided, if the journal agrees that this person decided it."""
    if (task := request.query("decided")).rpartition(".")[0] == run:
        with suppress(InterlockError):
            found = await ask(request, verbs.TASK, verbs.AboutTask(task))
            if request.session.principal in (*found.task.approved_by, found.decision and found.decision.principal):
                return found
    return None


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
    number = request.page_number("timeline")
    details = await ask(request, verbs.DETAILS, verbs.Inspect(name, number, bool(request.query("audit"))))
    view, pages = details.view, details.timeline_pages
    rows = [inbox_rows.row(task, view.workflow) for task in view.tasks]
    undoable, permanent = run_effects.standing(details)
    return request.page(
        "run.html",
        version=version,
        notice=notice if notice_run == name and request.query("done") else "",
        decided=await _decided(request, name),
        following=request.query("then") if re.fullmatch(r"[\w-]+\.\d+", request.query("then")) else None,
        kept=inbox.query_of(request),
        details=details,
        waiting_for=run.waiting_for,  # Only `show` knows which workers are missing.
        graph=diagram.draw(details.ir, details.statuses) if details.ir else [],
        diagnostics=_page(view.diagnostics, 1, 100),
        failed=_page(
            [step for step in view.steps if step.error not in (None, view.error)], request.page_number("failed")
        ),
        # A task's values can hold a secret, so a redacted page leaves them out. The task's own page may show them.
        tasks=_page([*map(inbox_rows.hidden, rows)] if details.redacted else rows, request.page_number("tasks")),
        effects=_page(run_effects.rows(details), request.page_number("effects")),
        undoable=undoable,
        permanent=permanent,
        timeline=Page(details.timeline[::-1], min(number, pages), pages, len(details.timeline)),
        reopened=typed(request, "cancel"),
    )


@router.post("/runs/{name}/cancel")
async def cancel(request: SignedIn, name: str) -> Response:
    rollback = bool(request.form.get("rollback"))
    await request.client.cancel(name, rollback=rollback, detach=True)
    return request.done(name, f"You asked to {'roll back' if rollback else 'cancel'} this run.")


@router.post("/runs/{name}/resume")
async def resume(request: SignedIn, name: str) -> Response:
    await request.client.resume(name, detach=True)
    return request.done(name, "You asked to resume this run.")


def _value_schema(ir: IR, signal: str) -> Json:
    """Returns the schema of a signal's value, if every wait that takes it asks for the same."""
    takers = [each for each in ir.signal_takers if signal in each.signals]
    found = [each.schema if isinstance(each, Wait) and not each.first_of else None for each in takers]
    return found[0] if all(each == found[0] for each in found) else None


@router.api_route("/runs/{name}/signals/{signal}", methods=[*READ, "POST"])
async def send_signal(request: SignedIn, name: str, signal: str) -> Response:
    if request.http.method == "HEAD":
        await request.ask(verbs.STATUS, name)
        return HTMLResponse()
    details = await ask(request, verbs.DETAILS, verbs.Inspect(name))
    if details.ir is None or signal not in details.ir.signals:
        raise InterlockError("not_found", f"the run {name} waits for no such signal")
    held, error, schema = typed(request, "signal"), None, _value_schema(details.ir, signal)
    as_json = request.query("form") == "json"
    form = forms.build(schema, "Value", typed=held, as_json=as_json, assert_formats=True, may_be_empty=schema is None)
    if request.form and held and form.is_ready:
        try:
            about = held.get("about", "").strip() or None
            await request.client.signal(name, signal, form.root.value, about=about, id=held.get("id"), detach=True)
            return request.done(name, f"You sent the signal {signal}.")
        except InterlockError as refusal:
            if refusal.code == "unavailable":
                raise
            error = None if form.place(refusal, signal) else refusal
    abouts = {bool(each.about) for each in details.ir.signal_takers if signal in each.signals}
    return request.page(
        "signal.html",
        status_of(error) if error else 422 if form.errors else 200,
        details=details,
        signal=signal,
        abouts=abouts,
        form=form,
        # The id makes a form that is sent twice count once.
        held=held or {"id": secrets.token_hex(8)},
        error=error,
    )
