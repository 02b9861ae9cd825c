"""What a person sees when the gateway is down or silent."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import Request
from fastapi.responses import Response
from fastapi.routing import APIRoute

from interlock.contracts.errors import InterlockError
from interlock.services.console.request import READ, PageRequest, render, session_of

READ_PATIENCE_S, SEND_PATIENCE_S = 18.0, 45.0

_unfinished: set["asyncio.Task[Response]"] = set()


class PatientRoute(APIRoute):
    """A route that answers with the Unavailable page in an outage, even one that keeps it from finding the session."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()

        async def answer(request: Request) -> Response:
            # The work is left to finish, so that a request is not stopped between two of its writes.
            _unfinished.add(work := asyncio.create_task(handler(request)))
            work.add_done_callback(_forget)
            await asyncio.wait([work], timeout=READ_PATIENCE_S if request.method in READ else SEND_PATIENCE_S)
            try:
                return work.result() if work.done() else unavailable(request, "the gateway has not answered")
            except InterlockError as error:
                if error.code != "unavailable":
                    raise
                return unavailable(request, error.message)

        return answer


def unavailable(request: Request, message: str) -> Response:
    """Returns the Unavailable page. It reloads itself later or, for one of our own forms, offers to send it again."""
    is_ours = request.headers.get("sec-fetch-site", "same-origin") == "same-origin"
    session, form = session_of(request), getattr(request.state, "form", {}) if is_ours else {}
    signed_in = PageRequest(request, session, {}) if session else None
    return render(
        "unavailable.html", 503, request=signed_in, message=message, form=form, reloads=request.method in READ
    )


def _forget(work: "asyncio.Task[Response]") -> None:
    _unfinished.discard(work)
    if not work.cancelled():
        work.exception()  # Nobody may be waiting for it any more.
