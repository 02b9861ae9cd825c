"""Keeps a form that was posted after its session ended, so that its page can show it again. It is never sent on."""

import re
import secrets
import time
from collections import deque
from urllib.parse import quote

import msgspec
from msgspec import Struct

from interlock.contracts import console_verbs
from interlock.services.client.transport import Transport
from interlock.services.console.sealing import derive, seal, unseal
from interlock.services.console.sessions import ask

MAX_BYTES = 64 * 1024
# Anyone can post a form without signing in, so a console keeps only this many a minute.
_MAX_PER_MINUTE = 60
_OWN_PAGE = re.compile(r"/(?!/|sign-|api/|static/)[\w./%~@:+-]{,300}(\?[!$-\[\]-~]{,1700})?", re.ASCII)


class Unsent(Struct, frozen=True):
    """A form that was posted to the path `action`. `form` is empty if it had no fields, or was too large to keep."""

    action: str
    form: dict[str, str]
    is_lost: bool = False


def destination(page: str) -> str:
    """Returns where to go after signing in: `page` if it is a path and query of this console, or else the inbox."""
    return page if _OWN_PAGE.fullmatch(page) else "/"


def page_of(action: str, form: dict[str, str]) -> str:
    """Returns the page that a form is on: the one that its `page` field names, or the one that its path implies."""
    _, section, *rest = action.split("/")
    implied = "/".join(("", section, *(rest[:1] if section in ("tasks", "runs", "start") else ())))
    return destination(form.get("page") or quote(implied, "/@:"))


class UnsentForms:
    """Each form is encrypted under a cookie of the browser that posted it, so a link cannot fill in another's form."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._kept_at: deque[float] = deque(maxlen=_MAX_PER_MINUTE)

    async def keep(self, browser: str, action: str, form: dict[str, str]) -> str:
        """Returns the id with which that browser can `take` the form."""
        name, now = secrets.token_hex(6), time.monotonic()
        if len(self._kept_at) == _MAX_PER_MINUTE and now - self._kept_at[0] < 60:
            return name
        self._kept_at.append(now)
        data = msgspec.json.encode(Unsent(action, {field: text for field, text in form.items() if field != "csrf"}))
        if len(data) > MAX_BYTES:
            data = msgspec.json.encode(Unsent(action[:300], {}, is_lost=True))
        request = console_verbs.KeepUnsent(derive(browser, f"unsent {name}"), seal(browser, "unsent", data))
        await ask(self._transport, console_verbs.KEEP_UNSENT, request)
        return name

    async def take(self, browser: str, name: str) -> Unsent | None:
        """Returns a kept form once. After that, reloading the page does not say again that nothing was sent."""
        request = console_verbs.AboutKey(derive(browser, f"unsent {name}"))
        data = unseal(browser, "unsent", (await ask(self._transport, console_verbs.TAKE_UNSENT, request)).text)
        return msgspec.json.decode(data, type=Unsent) if data else None
