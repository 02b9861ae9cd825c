"""How a page reads its posted form, and asks the gateway."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import TypeVar

from interlock.contracts import verbs
from interlock.contracts.errors import InterlockError
from interlock.contracts.values import require_storable
from interlock.contracts.verbs import ReplyT, RequestT, Verb
from interlock.services.client.transport import Transport
from interlock.services.console.request import PageRequest

_REQUESTS_AT_ONCE = 8

T = TypeVar("T")


async def ask(request: PageRequest, verb: Verb[RequestT, ReplyT], asked: RequestT) -> ReplyT:
    """Sends a verb as the person who is signed in. Secrets are redacted."""
    transport: Transport = request.http.app.state.transport
    require_storable(body := verbs.body_of(asked), "invalid_input", "request")
    return await transport.request(request.session.principal, verb.name, body | {"redact": True}, verb.reply)


async def for_each(names: Iterable[str], send: Callable[[str], Awaitable[T]]) -> dict[str, T | InterlockError]:
    """Sends a request for each name, a few at a time, and returns each one's reply or refusal. An outage raises."""
    slots, wanted = asyncio.Semaphore(_REQUESTS_AT_ONCE), list(names)

    async def one(name: str) -> T | InterlockError:
        async with slots:
            try:
                return await send(name)
            except InterlockError as error:
                if error.code == "unavailable":
                    raise
                return error

    return dict(zip(wanted, await asyncio.gather(*map(one, wanted)), strict=True))


def ticked(request: PageRequest, noun: str, limit: int) -> dict[str, str]:
    """Returns the value of each ticked box that is named `NOUN:ID`, by id."""
    found = {name.partition(":")[2]: value for name, value in request.form.items() if name.startswith(f"{noun}:")}
    if not 0 < len(found) <= limit:
        raise InterlockError("invalid_input", f"nothing was sent; go back, and tick from 1 to {limit} {noun}s")
    return found


def typed(request: PageRequest, verb: str) -> Mapping[str, str] | None:
    """Returns what was typed into the form of this verb: just now, or before the person's session ended."""
    form = request.form or (request.unsent.form if request.unsent else {})
    return form if form.get("verb") == verb else None
