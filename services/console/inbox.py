"""The route for the inbox."""

from typing import get_args
from urllib.parse import urlencode

from fastapi import APIRouter
from fastapi.responses import HTMLResponse, Response
from msgspec.structs import replace

from interlock.contracts import verbs
from interlock.contracts.console_views import INBOX_PAGE, InboxOrder
from interlock.services.console.asking import ask
from interlock.services.console.outages import PatientRoute
from interlock.services.console.request import READ, PageRequest, SignedIn, version_of

router = APIRouter(route_class=PatientRoute)

_ORDERS: tuple[InboxOrder, ...] = get_args(InboxOrder)


def chosen(request: PageRequest) -> verbs.ListInbox:
    """Returns the search and order in the page's address. They go with a person from task to task."""
    order: InboxOrder = next((each for each in _ORDERS if each == request.query("sort")), "oldest")
    return verbs.ListInbox(request.query("q").strip()[:200], order)


def query_of(request: PageRequest, **more: str | None) -> str:
    """Returns a query string that keeps the search and order, with its `?`, or else nothing."""
    kept = {"q": request.query("q"), "sort": request.query("sort"), **more}
    query = urlencode({name: value for name, value in kept.items() if value})
    return query and f"?{query}"


@router.api_route("/", methods=READ)
async def inbox(request: SignedIn) -> Response:
    if request.http.method == "HEAD":
        # A HEAD request shows nothing, so the journal must not record that a task was seen.
        return HTMLResponse()
    asked = replace(chosen(request), page=request.page_number("page"), others_page=request.page_number("others"))
    found = await ask(request, verbs.INBOX, asked)
    version = version_of(found)
    return request.unchanged(version) or request.page(
        "inbox.html", version=version, inbox=found, asked=asked, size=INBOX_PAGE, kept=query_of(request)
    )
