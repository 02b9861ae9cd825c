"""The gateway's public NATS subjects. A request's principal is taken from its subject, and its headers are ignored."""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import msgspec
from faststream.nats import NatsBroker
from nats.aio.msg import Msg

from interlock.contracts import bus_replies
from interlock.contracts.errors import InterlockError, Unavailable
from interlock.contracts.names import principal_of_token
from interlock.contracts.views import Run, Task
from interlock.journal.backends.jetstream.connection import NATS_FAULTS, why_down
from interlock.journal.backends.jetstream.names import PROVISION
from interlock.journal.backends.jetstream.provisioning import Direct
from interlock.journal.backends.jetstream.storage import JetStreamStorage
from interlock.services.gateway.api import Gateway

log = logging.getLogger("interlock")

_MAX_REQUESTS = 2048
_MAX_REQUEST_BYTES = 128 * 1024 * 1024
_HEADER_ROOM = 1024


async def _raw_message(message: Any) -> Any:
    return message.raw_message


def _subscriber(broker: NatsBroker, handler: Callable[[Any], Awaitable[None]], subject: str, **options: Any) -> Any:
    """A FastStream subscriber whose handler gets nats-py's own message, and sends any reply itself."""
    subscriber = broker.subscriber(subject, no_reply=True, decoder=_raw_message, **options)

    # FastStream keeps state on the function it is given, so each subscriber needs its own.
    async def handle(message: Any) -> None:
        await handler(message)

    subscriber(handle)
    return subscriber


class Bus:
    """Serves the gateway's verbs on NATS, and publishes its status and task messages."""

    def __init__(self, storage: JetStreamStorage) -> None:
        self._storage = storage
        self._subscribers: list[Any] = []
        self._requests: dict[asyncio.Task[None], int] = {}
        self._request_bytes = 0

    @property
    def _max_bytes(self) -> int:
        return self._storage.client.max_payload - _HEADER_ROOM

    @property
    def is_closed(self) -> bool:
        """Whether the connection is closed for good. nats-py does not reconnect after some of the server's errors."""
        return self._storage.client.is_closed

    @property
    def why_down(self) -> str:
        return why_down(self._storage.client)

    async def listen(self, gateway: Gateway) -> None:
        self._gateway = gateway
        for subject in ("interlock.submit.*", "interlock.api.*.*"):
            self._subscribers.append(_subscriber(self._storage.broker, self._receive, subject, queue="gateway"))
            await self._subscribers[-1].start()
        await self._storage.client.flush()

    async def provide(self) -> None:
        """Starts answering requests to create consumers, from stages whose NATS logins may not create their own.

        Those stages cannot start until they get an answer, so call this before starting them.
        """
        if isinstance(provisioner := self._storage.provisioner, Direct):
            self._subscribers.append(
                _subscriber(self._storage.broker, provisioner.answer, f"{PROVISION}.*.*", queue="gateway")
            )
            await self._subscribers[-1].start()

    async def stop(self, timeout_s: float) -> None:
        for subscriber in self._subscribers:
            with suppress(*NATS_FAULTS):
                await subscriber.stop()
        if self._requests:
            await asyncio.wait(self._requests, timeout=timeout_s)

    async def publish(self, subject: str, view: Run | Task) -> None:
        data = msgspec.json.encode(view)
        if len(data) > self._max_bytes:
            data = msgspec.json.encode(_abridged(view))
        try:
            await self._storage.client.publish(subject, data)
        except NATS_FAULTS as error:
            raise Unavailable(f"NATS did not take a status message ({error})") from None

    async def _receive(self, message: Msg) -> None:
        # A JetStream consumer can be set up to deliver stored messages to this subscription. Such a message keeps its
        # stored subject, which names no principal, so it is ignored.
        if not message.subject.startswith(("interlock.submit.", "interlock.api.")):
            return
        if len(self._requests) >= _MAX_REQUESTS or self._request_bytes >= _MAX_REQUEST_BYTES:
            busy = InterlockError("overloaded", "the gateway has too many open requests; send this again shortly")
            await self._reply(message, bus_replies.refusal(busy), False)
            return
        task = asyncio.create_task(self._answer(message))
        self._requests[task] = len(message.data)
        self._request_bytes += len(message.data)
        task.add_done_callback(self._finished)

    def _finished(self, task: "asyncio.Task[None]") -> None:
        self._request_bytes -= self._requests.pop(task)

    async def _answer(self, message: Msg) -> None:
        _, kind, token, *verb = message.subject.split(".")
        principal, in_parts = principal_of_token(token), False
        try:
            body = bus_replies.request_in(message.data)
            in_parts = isinstance(body, dict) and body.pop("parts", False) is True
            reply = bus_replies.accepted(
                await self._gateway.handle(self._gateway.caller(principal), verb[0] if verb else kind, body)
            )
        except InterlockError as error:
            reply = bus_replies.refusal(error)
            if not message.reply:
                log.warning(
                    "a request with no reply subject was refused", extra={"principal": principal, "code": error.code}
                )
        except Exception as error:
            log.error("a request failed", extra={"subject": message.subject, "reason": type(error).__name__})
            reply = bus_replies.refusal(
                InterlockError("internal_error", f"the gateway failed with {type(error).__name__}")
            )
        await self._reply(message, reply, in_parts)

    async def _reply(self, message: Msg, reply: dict[str, Any], in_parts: bool) -> None:
        # Replies go only to the principal's own inbox. Any other reply subject would let a client publish with the
        # gateway's rights.
        inbox = f"_INBOX.{message.subject.split('.')[2]}."
        if not re.fullmatch(re.escape(inbox) + r"[^\s*>]+", message.reply):
            if message.reply:
                log.warning("a reply was withheld: the client must set its inbox prefix", extra={"prefix": inbox[:-1]})
            return
        data, max_bytes = msgspec.json.encode(reply), self._max_bytes
        if len(data) > max_bytes and not in_parts:
            large = InterlockError(
                "too_large", 'the reply is larger than the server allows; ask again with "parts": true'
            )
            data = msgspec.json.encode(bus_replies.refusal(large))
        with suppress(*NATS_FAULTS):
            for at in range(0, len(data), max_bytes):
                headers = {bus_replies.SIZE_HEADER: str(len(data))} if len(data) > max_bytes else None
                await self._storage.client.publish(message.reply, data[at : at + max_bytes], headers=headers)


def _abridged(view: Run | Task) -> Run | Task:
    """The view without its large fields, for when the whole would not fit in one message."""
    if isinstance(view, Task):
        emptied: dict[str, Any] = dict.fromkeys(("args", "preview", "show", "candidate", "schema", "error", "hash"))
        return msgspec.structs.replace(
            view, **emptied, history=(), conversation=(), message=view.message[:1000], truncated=True
        )
    return Run(
        run=view.run,
        workflow=view.workflow,
        status=view.status,
        principal=view.principal,
        submitted_at=view.submitted_at,
        revision=view.revision,
        truncated=True,
    )
