"""The console's web application: its routes, the headers on every response, and its error pages."""

from collections.abc import Awaitable, Callable
from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse, Response
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from interlock.contracts.errors import InterlockError
from interlock.services.client import Client
from interlock.services.client.transport import Transport
from interlock.services.console import (
    approvals,
    inbox,
    outages,
    run_page,
    runs,
    schedules,
    sign_in,
    starting,
    task_page,
)
from interlock.services.console.api.app import HttpApi
from interlock.services.console.auth import Auth
from interlock.services.console.request import READ, PageRequest, render, session_of, status_of

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def application(client: Client, transport: Transport, auth: Auth) -> FastAPI:
    """Returns the web application. `transport` must be the one that `client` uses."""
    # Trailing slashes are not redirected, because the redirect's address would come from the client's Host header.
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.state.client, app.state.transport, app.state.auth = client, transport, auth
    for module in (sign_in, inbox, task_page, approvals, runs, run_page, starting, schedules):
        app.include_router(module.router)
    app.add_api_route("/healthz", _health, methods=READ)
    app.mount("/api", HttpApi(transport, client.project.settings.api))
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    app.middleware("http")(_with_headers)
    sign_in.install(app)
    for kind in (InterlockError, HTTPException, Exception):
        app.exception_handler(kind)(_error_page)
    return app


async def _health() -> Response:
    return JSONResponse({"ok": True})


async def _with_headers(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
    response = await answer(request)
    response.headers.update(_HEADERS)
    return response


async def _error_page(request: Request, error: Exception) -> Response:
    status, message = 500, "the console failed unexpectedly; see its log"
    if isinstance(error, InterlockError) and error.code == "unavailable":
        return outages.unavailable(request, error.message)
    if isinstance(error, InterlockError):
        status, message = status_of(error), error.message
    elif isinstance(error, HTTPException):
        status, message = error.status_code, "there is no such page"
    session = session_of(request)
    signed_in = PageRequest(request, session, {}) if session else None
    response = render("refused.html", status, request=signed_in, code=status, message=message)
    # The response to an unexpected exception does not pass through the middleware.
    response.headers.update(_HEADERS)
    return response
