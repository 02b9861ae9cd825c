"""What every route shares: the signed-in request, reading a posted form with its CSRF check, and rendering a page."""

import hashlib
from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import parse_qsl, urlencode

import msgspec
from fastapi import Depends, Request
from fastapi.responses import HTMLResponse, RedirectResponse, Response
from jinja2 import Environment, PackageLoader, StrictUndefined

from interlock.contracts.errors import InterlockError
from interlock.contracts.verbs import AboutRun, ReplyT, Verb
from interlock.services.client import Client
from interlock.services.client.transport import Transport
from interlock.services.console import markup
from interlock.services.console.sealing import secrets_match
from interlock.services.console.sessions import Session
from interlock.services.console.unsent import Unsent
from interlock.services.gateway.access import Caller

READ = ["GET", "HEAD"]
_MAX_FORM_BYTES = 2**20
_STATUS = {
    "forbidden": 403,
    "not_found": 404,
    "conflict": 409,
    "hash_mismatch": 409,
    "too_large": 413,
    "invalid_input": 422,
    "overloaded": 429,
    "unavailable": 503,
    "invalid_settings": 503,
}

_TEMPLATES = Environment(
    loader=PackageLoader("interlock.services.console"),
    autoescape=True,
    finalize=markup.finalize,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
for _filter in ("exact", "brief", "prose", "moment", "capitalized", "sentence", "json_text"):
    _TEMPLATES.filters[_filter] = getattr(markup, _filter)


class SignedOut(Exception):
    """Raised when a request has no valid session. The application redirects it to the sign-in page."""

    def __init__(self, form: dict[str, str] | None = None) -> None:
        """`form` is what the request posted, if it was a POST."""
        self.form = form


def status_of(error: InterlockError) -> int:
    """Returns the HTTP status for an error."""
    return _STATUS.get(error.code, 400)


def render(template: str, status: int = 200, **context: Any) -> HTMLResponse:
    return HTMLResponse(_TEMPLATES.get_template(template).render({"request": None, "version": None} | context), status)


def version_of(shown: object) -> str:
    """Returns a digest of what a page shows. A polling page sends the digest back to ask whether anything changed."""
    return hashlib.sha256(msgspec.json.encode(shown)).hexdigest()[:24]


def session_of(request: Request) -> Session | None:
    """Returns the session that this request was found to have, if its route has looked."""
    session: Session | None = getattr(request.state, "session", None)
    return session


async def _posted(request: Request) -> dict[str, str]:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > _MAX_FORM_BYTES:
            raise InterlockError("too_large", "the form is larger than 1 MB; use the command line")
    return dict(parse_qsl(body.decode(errors="replace"), keep_blank_values=True))


async def read_form(request: Request, csrf: str) -> dict[str, str]:
    """Returns a posted form's fields. Refuses a form that is too large, comes from another site, or lacks the token."""
    return _checked(request, await _posted(request), csrf)


def _checked(request: Request, form: dict[str, str], csrf: str) -> dict[str, str]:
    # Cookies are shared between a host's ports, so SameSite alone would trust every other server on the same host.
    is_ours = request.headers.get("sec-fetch-site", "same-origin") in ("same-origin", "none")
    if not (is_ours and secrets_match(form.get("csrf", ""), csrf)):
        raise InterlockError("forbidden", "this form is out of date or came from another site, so nothing was done")
    return form


@dataclass
class PageRequest:
    """A signed-in principal's HTTP request, with its session and its posted form."""

    http: Request
    session: Session
    form: dict[str, str]
    unsent: Unsent | None = None
    """A form of this page that was posted after the last session had ended."""

    @property
    def client(self) -> Client:
        shared: Client = self.http.app.state.client
        return shared.acting_as(self.session.principal)

    @property
    def caller(self) -> Caller:
        return Caller(self.session.principal, self.session.roles)

    async def ask(self, verb: Verb[AboutRun, ReplyT], run: str) -> ReplyT:
        """Asks the gateway about a run, with a verb for which `Client` has no method. Secrets are redacted."""
        transport: Transport = self.http.app.state.transport
        return await transport.request(self.session.principal, verb.name, {"run": run, "redact": True}, verb.reply)

    def query(self, name: str) -> str:
        return self.http.query_params.get(name, "")

    def page_number(self, name: str) -> int:
        text = self.query(name)
        return max(1, int(text)) if text.isdecimal() and len(text) < 7 else 1

    def link(self, **changes: object) -> str:
        """Returns a link to this page, with some query parameters changed."""
        kept = {**self.http.query_params, "done": None, "unsent": None, **changes}
        return "?" + urlencode({name: value for name, value in kept.items() if value})

    def unchanged(self, version: str) -> Response | None:
        """Returns an empty 204 response if the polling page already shows this version, and otherwise None."""
        return Response(status_code=204) if self.http.headers.get("interlock-version") == version else None

    def page(self, template: str, status: int = 200, **context: Any) -> HTMLResponse:
        return render(template, status, request=self, **context)

    def done(self, run: str, notice: str) -> Response:
        """Redirects to a run's page, which then shows the notice."""
        response = RedirectResponse(f"/runs/{run}?done=1", 303)
        self.session.leave_notice(response, run, notice)
        return response


async def _signed_in(request: Request) -> PageRequest:
    """Checks the session and the CSRF token.

    Routes get their `Client` only through this function, so no route can skip the checks.
    """
    request.state.form = form = {} if request.method in READ else await _posted(request)
    request.state.session = session = await request.app.state.sessions.find(request)
    if request.method in READ:
        if session is None:
            raise SignedOut
        is_poll = request.method == "HEAD" or "interlock-version" in request.headers
        name = "" if is_poll else request.query_params.get("unsent", "")
        unsent = await request.app.state.unsent.take(session.cookies.get("browser"), name) if name else None
        return PageRequest(request, session, {}, unsent)
    # Our own page with another token is from an earlier session: the person has since signed in again in another tab.
    is_ours = request.headers.get("sec-fetch-site") == "same-origin"
    if session is None or (is_ours and not secrets_match(form.get("csrf", ""), session.csrf)):
        raise SignedOut(form)
    return PageRequest(request, session, _checked(request, form, session.csrf))


SignedIn = Annotated[PageRequest, Depends(_signed_in)]
