"""The routes for signing in and out."""

import re
from urllib.parse import quote, urlencode

from fastapi import APIRouter, FastAPI, Request
from fastapi.responses import RedirectResponse, Response
from starlette.datastructures import URL

from interlock.contracts import console_verbs
from interlock.contracts.errors import InterlockError
from interlock.services.console.auth import Auth
from interlock.services.console.request import READ, SignedIn, SignedOut, read_form, render, session_of, status_of
from interlock.services.console.sealing import derive, new_token
from interlock.services.console.sessions import FLOW_S, SESSION_S, Cookies, Sessions, ask, key_of
from interlock.services.console.unsent import UnsentForms, destination, page_of

router = APIRouter()

_CALLBACK = "/sign-in/callback"


def install(app: FastAPI) -> None:
    """Gives the application its sessions, and has it send signed-out visitors to sign in."""
    app.state.sessions = Sessions(app.state.transport, app.state.auth)
    app.state.unsent = UnsentForms(app.state.transport)
    app.exception_handler(SignedOut)(_ask_to_sign_in)


async def _cookies(request: Request) -> Cookies:
    sessions: Sessions = request.app.state.sessions
    return await sessions.cookies(request)


def _browser(cookies: Cookies) -> str:
    """Returns the browser's own secret, which it has before it has a session, or else a new one."""
    held = cookies.get("browser")
    return held if re.fullmatch(r"[\w-]{43}", held, re.ASCII) else new_token()


def _link(path: str, to: str) -> str:
    return path if to == "/" else f"{path}?{urlencode({'next': to}, safe='/')}"


async def _ask_to_sign_in(request: Request, error: SignedOut) -> Response:
    path, cookies = request.scope["path"], await _cookies(request)
    if error.form is None:
        page = quote(path, "/@:") + (f"?{urlencode(query.multi_items())}" if (query := request.query_params) else "")
        return RedirectResponse(_link("/sign-in", destination(page)), 303)
    page, browser = page_of(path, error.form), _browser(cookies)
    # Another site must not fill in a form. Over plain HTTP browsers send no such header, but then the cookie tells.
    site = request.headers.get("sec-fetch-site", "same-origin" if cookies.get("browser") else "")
    if site == "same-origin" and path != "/sign-out":
        page = str(
            URL(page).include_query_params(unsent=await request.app.state.unsent.keep(browser, path, error.form))
        )
    response = RedirectResponse(page if session_of(request) else _link("/sign-in", page), 303)
    if site == "same-origin":
        cookies.set(response, "browser", browser)
    return response


async def _page(request: Request, to: str, principal: str = "", error: InterlockError | None = None) -> Response:
    auth: Auth = request.app.state.auth
    cookies, to = await _cookies(request), destination(to)
    browser = _browser(cookies)
    page = render(
        "sign_in.html",
        status_of(error) if error else 200,
        csrf=derive(browser, "csrf"),
        to=to,
        principal=principal,
        error=error,
        sign_on=auth.provider and _link("/sign-in/provider", to),
        takes_passwords=bool(auth.principals),
        is_unsent=bool(re.search(r"[?&]unsent=", to)),
    )
    cookies.set(page, "browser", browser)
    return page


async def _enter(request: Request, token: str, to: str) -> Response:
    """Replaces the browser's session with a new one, and sends it on."""
    cookies, response = await _cookies(request), RedirectResponse(destination(to), 303)
    await request.app.state.sessions.end(cookies)
    cookies.set(response, "session", token)
    return response


@router.api_route("/sign-in", methods=READ)
async def show(request: Request) -> Response:
    return await _page(request, request.query_params.get("next", ""))


@router.post("/sign-in")
async def with_password(request: Request) -> Response:
    auth: Auth = request.app.state.auth
    form: dict[str, str] = {}
    token = new_token()
    try:
        form = await read_form(request, derive(_browser(await _cookies(request)), "csrf"))
        address = request.client.host if request.client else ""
        principal = auth.check(form.get("principal", "").strip(), form.get("password", ""), address)
        # The proof is never empty, which would mark the session as one from the provider.
        opened = console_verbs.OpenSession(key_of(token), principal, SESSION_S, auth.proof(principal, token) or "none")
        await ask(request.app.state.transport, console_verbs.OPEN_SESSION, opened)
    except InterlockError as error:
        return await _page(request, form.get("next", ""), form.get("principal", ""), error)
    return await _enter(request, token, form.get("next", ""))


def _flow_cookie(state: str) -> str:
    """Each sign-in has a cookie of its own, so that two tabs can sign in at once."""
    return f"flow_{derive(state, 'cookie')[:8]}"


def _public_url(request: Request) -> str:
    scheme = "https" if request.headers.get("x-forwarded-proto") == "https" else "http"
    stated: str | None = request.app.state.client.project.settings.console_url
    return stated or f"{scheme}://{request.url.netloc}"


@router.get("/sign-in/provider")
async def to_provider(request: Request) -> Response:
    auth: Auth = request.app.state.auth
    to = destination(request.query_params.get("next", ""))
    if auth.provider is None:
        raise InterlockError("not_found", "this console has no single sign-on")
    try:
        url, flow = await auth.provider.begin(_public_url(request) + _CALLBACK, to)
    except InterlockError as error:
        return await _page(request, to, error=error)
    response, sealed = RedirectResponse(url, 303), auth.provider.seal_flow(flow)
    (await _cookies(request)).set(response, _flow_cookie(flow.state), sealed, FLOW_S, _CALLBACK)
    return response


@router.get(_CALLBACK)
async def from_provider(request: Request) -> Response:
    auth: Auth = request.app.state.auth
    if auth.provider is None:
        raise InterlockError("not_found", "this console has no single sign-on")
    cookies, query = await _cookies(request), request.query_params
    state, token = query.get("state", ""), new_token()
    flow = auth.provider.unseal_flow(cookies.get(_flow_cookie(state)))
    try:
        if "error" in query:
            # Anyone can make this address, so its words are shown only if they look like one of OAuth's codes.
            reason = f" ({query['error']})" if re.fullmatch(r"[a-z_]{1,40}", query["error"]) else ""
            raise InterlockError("forbidden", f"the provider did not sign you in{reason}")
        if flow is None or flow.state != state:
            raise InterlockError("forbidden", "this sign-in has expired, or began in another browser; start it again")
        person = await auth.provider.finish(flow, query.get("code", ""))
        signed_on = console_verbs.SignOn(
            key_of(token),
            person.principal,
            SESSION_S if person.sealed_token else min(SESSION_S, person.valid_for_s),
            subject=person.subject,
            groups=person.groups,
            sealed_token=person.sealed_token,
        )
        await ask(request.app.state.transport, console_verbs.SIGN_ON, signed_on)
        response = await _enter(request, token, flow.to)
    except InterlockError as error:
        response = await _page(request, flow.to if flow else "", error=error)
    cookies.delete(response, _flow_cookie(state), _CALLBACK)
    return response


@router.post("/sign-out")
async def sign_out(request: SignedIn) -> Response:
    await request.http.app.state.sessions.end(request.session.cookies)
    response = RedirectResponse("/sign-in", 303)
    request.session.cookies.delete(response, "session")
    return response
