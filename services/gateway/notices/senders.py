"""Sends one notice to a webhook, or through Apprise. No failure's reason holds a URL, a key or the endpoint's reply."""

import asyncio
import base64
import logging
import os
import re
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING, Protocol

import msgspec

from interlock.contracts.notices import Notice, Subscription, is_web_url
from interlock.services.adapters.http.retry_after import retry_after_s
from interlock.services.gateway.notices.wording import subject_and_body

if TYPE_CHECKING:
    from apprise import NotifyBase

_SHORTEST_KEY_BYTES = 16


class NotSent(Exception):
    """A notice was not taken by its endpoint, or cannot be sent from this process."""

    def __init__(self, reason: str, retry_after_s: float | None = None) -> None:
        super().__init__(reason)
        self.reason, self.retry_after_s = reason, retry_after_s


class Sender(Protocol):
    """The way to one endpoint."""

    concurrency: int
    is_for_people: bool

    async def send(self, notice: Notice) -> None:
        """Makes one try. Raises `NotSent`."""


def _value_of(variable: str) -> str:
    if not (value := os.environ.get(variable, "").strip()):
        raise NotSent(f"the environment variable {variable} is not set")
    return value


def _key_in(variable: str) -> bytes:
    text = _value_of(variable).removeprefix("whsec_").rstrip("=")
    with suppress(ValueError):
        if len(key := base64.b64decode(text + "=" * (-len(text) % 4), validate=True)) >= _SHORTEST_KEY_BYTES:
            return key
    raise NotSent(f"{variable} must hold whsec_ and then {_SHORTEST_KEY_BYTES} or more random bytes in base64")


class WebhookSender:
    """Posts a notice as JSON, signed as Standard Webhooks specifies. It follows no redirect."""

    concurrency, is_for_people = 16, False

    def __init__(self, subscription: Subscription) -> None:
        self.url = subscription.webhook or _value_of(str(subscription.webhook_env))
        if not is_web_url(self.url):
            raise NotSent(f"{subscription.webhook_env} must hold https://HOST/PATH, with no spaces and no login")
        self._key = _key_in(str(subscription.secret_env))

    async def send(self, notice: Notice) -> None:
        import httpx2
        from standardwebhooks import Webhook

        from interlock.services.adapters.http.connections import NotConnected, transport_for

        body, now = msgspec.json.encode(notice), datetime.now(UTC)
        headers = {
            "content-type": "application/json",
            "user-agent": "interlock",
            "webhook-id": notice.id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": Webhook(self._key).sign(notice.id, now, body.decode()),
        }
        try:
            # An httpx client would log the URL, which may be a secret. Its transport logs none.
            async with transport_for(None, 0) as transport:
                request = httpx2.Request("POST", self.url, headers=headers, content=body)
                response = await transport.handle_async_request(request)
                await response.aclose()
        except NotConnected:
            raise NotSent("no connection could be made") from None
        except Exception as error:
            raise NotSent(f"the request failed ({type(error).__name__})") from None
        if not response.is_success:
            wait_s = retry_after_s(response.headers.get("retry-after"), time.time())
            raise NotSent(f"it answered HTTP {response.status_code}", wait_s)


class AppriseSender:
    """Sends a notice to the one service that an Apprise URL names."""

    # Apprise spaces out one service's messages itself.
    concurrency, is_for_people = 1, True

    def __init__(self, variable: str) -> None:
        self._variable, self._url = variable, _value_of(variable)
        if find_spec("apprise") is None:
            raise NotSent("Slack, Teams and e-mail need the notify extra: install Interlock with [notify]")
        if re.search(r"[\s,]\w+://", self._url):
            raise NotSent(f"{variable} holds several URLs; give each a variable and an entry of its own")

    @cached_property
    def service(self) -> "NotifyBase":
        """Apprise's plugin for the URL. Loading it takes a second or so. Raises `NotSent`."""
        import apprise

        # Apprise logs URLs and providers' replies.
        logging.getLogger("apprise").propagate = False
        # With a timeout of its own, Apprise would send from one pool of threads that every endpoint shares.
        asset = apprise.AppriseAsset(
            app_id="Interlock", app_desc="Interlock", image_url_mask="", image_url_logo="", service_timeout=0
        )
        if (service := apprise.Apprise.instantiate(self._url, asset)) is None:
            raise NotSent(f"{self._variable} holds no URL that Apprise accepts")
        return service

    async def send(self, notice: Notice) -> None:
        # Apprise blocks. The thread is a daemon, so that an endpoint which hangs cannot keep the process from exiting.
        outcome: Future[None] = Future()
        outcome.set_running_or_notify_cancel()
        threading.Thread(target=self._report, args=(notice, outcome), daemon=True).start()
        await asyncio.wrap_future(outcome)

    def _report(self, notice: Notice, outcome: "Future[None]") -> None:
        try:
            self._send(notice)
            outcome.set_result(None)
        except Exception as error:
            is_ours = isinstance(error, NotSent)
            outcome.set_exception(error if is_ours else NotSent(f"Apprise failed with {type(error).__name__}"))

    def _send(self, notice: Notice) -> None:
        from apprise import Apprise, NotifyFormat

        service = self.service
        is_markdown = service.resolve_format(NotifyFormat.TEXT) == NotifyFormat.MARKDOWN
        is_mail = self._url.lower().startswith(("mailto://", "mailtos://"))
        subject, body = subject_and_body(notice, "markdown" if is_markdown else "mail" if is_mail else "chat")
        body_format = NotifyFormat.MARKDOWN if is_markdown else NotifyFormat.TEXT
        if not Apprise(service).notify(body, subject, body_format=body_format):
            raise NotSent("the service refused it, or could not be reached")


def sender_for(subscription: Subscription) -> WebhookSender | AppriseSender:
    """Returns the sender for an entry of the settings. Raises `NotSent` if this process lacks what that needs."""
    return AppriseSender(subscription.apprise_env) if subscription.apprise_env else WebhookSender(subscription)
