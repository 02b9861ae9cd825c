"""The routes that list the named workflows, and start one from a form."""

import secrets

from fastapi import APIRouter
from fastapi.responses import Response

from interlock.contracts import verbs
from interlock.contracts.errors import InterlockError
from interlock.services.console import forms
from interlock.services.console.asking import ask, typed
from interlock.services.console.outages import PatientRoute
from interlock.services.console.request import READ, SignedIn, status_of
from interlock.services.gateway.calls import offers

router = APIRouter(route_class=PatientRoute)


@router.api_route("/start", methods=READ)
async def list_workflows(request: SignedIn) -> Response:
    return request.page("workflows.html", workflows=(await ask(request, verbs.WORKFLOWS, verbs.Request())).workflows)


@router.api_route("/start/{name}", methods=[*READ, "POST"])
async def start(request: SignedIn, name: str) -> Response:
    compiled = await ask(request, verbs.DESCRIBE, verbs.AboutWorkflow(name))
    if compiled.ir is None:
        first = next(each for each in compiled.report.diagnostics if each.severity == "error")
        raise InterlockError("forbidden" if first.code == "policy_denied" else first.code, first.message)
    held, schema, error = typed(request, "start"), offers.of_workflow(compiled.ir).arguments, None
    as_json = request.query("form") == "json"
    form = (
        forms.build(schema, "Inputs", typed=held, as_json=as_json, assert_formats=True) if compiled.ir.inputs else None
    )
    if request.form and held and (form is None or form.is_ready):
        try:
            inputs, run = form.root.value if form else {}, held.get("id", "").strip() or held.get("spare_id")
            started = await request.client.run(workflow=name, inputs=inputs, id=run, detach=True)
            return request.done(started.run, f"You started {name}.")
        except InterlockError as refusal:
            if refusal.code == "unavailable":
                raise
            error = None if form and form.place(refusal, "inputs") else refusal
    return request.page(
        "start.html",
        status_of(error) if error else 422 if form and form.errors else 200,
        name=name,
        intent=compiled.ir.intent,
        form=form,
        # The run's id is chosen before the form is sent, so that sending it twice starts one run.
        held=held or {"spare_id": f"r-{secrets.token_hex(6)}"},
        error=error,
    )
