"""The routes for signing in and out."""

import re

from fastapi import APIRouter, Request
from fastapi.responses import RedirectResponse, Response

from interlock.contracts.errors import InterlockError
from interlock.services.console.auth import Auth, new_token
from interlock.services.console.request import READ, SESSION_COOKIE, SignedIn, read_form, render, status_of

router = APIRouter()

_FORM_COOKIE = "interlock_sign_in"
_OWN_PAGE = re.compile(r"/runs|/(runs|tasks)/[\w-]+(\.\d+)?", re.ASCII)


def destination(path: str) -> str:
    """Returns where to go after signing in: `path` if it is one of the console's pages, and otherwise the inbox."""
    return path if _OWN_PAGE.fullmatch(path) else "/"


def _set_cookie(request: Request, response: Response, name: str, value: str) -> Response:
    behind_tls = request.headers.get("x-forwarded-proto") == "https"
    response.set_cookie(name, value, httponly=True, samesite="lax", secure=behind_tls)
    return response


def _page(request: Request, to: str, principal: str = "", error: InterlockError | None = None) -> Response:
    held = request.cookies.get(_FORM_COOKIE, "")
    csrf = held if re.fullmatch(r"[\w-]{43}", held, re.ASCII) else new_token()
    status = status_of(error) if error else 200
    page = render("sign_in.html", status, csrf=csrf, to=destination(to), principal=principal, error=error)
    return _set_cookie(request, page, _FORM_COOKIE, csrf)


@router.api_route("/sign-in", methods=READ)
async def ask(request: Request) -> Response:
    return _page(request, request.query_params.get("next", ""))


@router.post("/sign-in")
async def sign_in(request: Request) -> Response:
    auth: Auth = request.app.state.auth
    form: dict[str, str] = {}
    try:
        form = await read_form(request, request.cookies.get(_FORM_COOKIE, ""))
        address = request.client.host if request.client else ""
        token = auth.sign_in(form.get("principal", "").strip(), form.get("password", ""), address)
    except InterlockError as error:
        return _page(request, form.get("next", ""), form.get("principal", ""), error)
    auth.sign_out(request.cookies.get(SESSION_COOKIE, ""))
    return _set_cookie(request, RedirectResponse(destination(form.get("next", "")), 303), SESSION_COOKIE, token)


@router.post("/sign-out")
async def sign_out(request: SignedIn) -> Response:
    request.http.app.state.auth.sign_out(request.http.cookies[SESSION_COOKIE])
    response = RedirectResponse("/sign-in", 303)
    response.delete_cookie(SESSION_COOKIE)
    return response
