"""The gateway's public subjects. The principal is the subject's, and a client's headers go no further."""

import asyncio
import logging
import re
from contextlib import suppress
from typing import Any

import msgspec
from nats.aio.msg import Msg

from interlock.contracts import bus_replies
from interlock.contracts.errors import InterlockError, Unavailable
from interlock.contracts.views import AuditReport, Run, Task
from interlock.journal.backends.jetstream.connection import NATS_FAULTS
from interlock.journal.backends.jetstream.consumer import raw_subscriber
from interlock.journal.backends.jetstream.names import PROVISION
from interlock.journal.backends.jetstream.provisioning import Direct
from interlock.journal.backends.jetstream.storage import JetStreamStorage
from interlock.services.gateway.api import Gateway

log = logging.getLogger("interlock")

_MAX_IN_HAND = 2048
_MAX_BYTES_IN_HAND = 128 * 1024 * 1024
_HEADER_ROOM = 1024


class Bus:
    def __init__(self, storage: JetStreamStorage) -> None:
        self._storage = storage
        self._subscribers: list[Any] = []
        self._in_hand: dict[asyncio.Task[None], int] = {}
        self._bytes_in_hand = 0

    @property
    def _room(self) -> int:
        return self._storage.client.max_payload - _HEADER_ROOM

    @property
    def is_closed(self) -> bool:
        """nats-py does not reconnect after some of the server's errors."""
        return self._storage.client.is_closed

    async def listen(self, gateway: Gateway) -> None:
        self._gateway = gateway
        for subject in ("interlock.submit.*", "interlock.api.*.*"):
            self._subscribers.append(raw_subscriber(self._storage.broker, self._receive, subject, queue="gateway"))
            await self._subscribers[-1].start()
        await self._storage.client.flush()

    async def provide(self) -> None:
        """Creates consumers for the stages that may not. They wait for this, so it starts before anything else."""
        if isinstance(provisioner := self._storage.provisioner, Direct):
            self._subscribers.append(
                raw_subscriber(self._storage.broker, provisioner.answer, f"{PROVISION}.*.*", queue="gateway")
            )
            await self._subscribers[-1].start()

    async def stop(self, timeout_s: float) -> None:
        for subscriber in self._subscribers:
            with suppress(*NATS_FAULTS):
                await subscriber.stop()
        if self._in_hand:
            await asyncio.wait(self._in_hand, timeout=timeout_s)

    async def publish(self, subject: str, view: Run | Task) -> None:
        data = msgspec.json.encode(view)
        if len(data) > self._room:
            data = msgspec.json.encode(_abridged(view))
        try:
            await self._storage.client.publish(subject, data)
        except NATS_FAULTS as error:
            raise Unavailable(f"NATS did not take a status message ({error})") from None

    async def _receive(self, message: Msg) -> None:
        # A consumer can deliver here under its message's own subject, which names no principal.
        if not message.subject.startswith(("interlock.submit.", "interlock.api.")):
            return
        if len(self._in_hand) >= _MAX_IN_HAND or self._bytes_in_hand >= _MAX_BYTES_IN_HAND:
            busy = InterlockError("overloaded", "the gateway has too many requests in hand; send this again shortly")
            await self._reply(message, bus_replies.refusal(busy), False)
            return
        task = asyncio.create_task(self._answer(message))
        self._in_hand[task] = len(message.data)
        self._bytes_in_hand += len(message.data)
        task.add_done_callback(self._finished)

    def _finished(self, task: "asyncio.Task[None]") -> None:
        self._bytes_in_hand -= self._in_hand.pop(task)

    async def _answer(self, message: Msg) -> None:
        _, kind, principal, *verb = message.subject.split(".")
        in_parts = False
        try:
            body = _decode(message.data)
            in_parts = isinstance(body, dict) and body.pop("parts", False) is True
            reply = _accepted(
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
        # Any other reply subject would let a client publish with the gateway's rights.
        inbox = f"_INBOX.{message.subject.split('.')[2]}."
        if not re.fullmatch(re.escape(inbox) + r"[^\s*>]+", message.reply):
            if message.reply:
                log.warning("a reply was withheld: the client must set its inbox prefix", extra={"prefix": inbox[:-1]})
            return
        data, room = msgspec.json.encode(reply), self._room
        if len(data) > room and not in_parts:
            large = InterlockError(
                "too_large", 'the reply is larger than the server allows; ask again with "parts": true'
            )
            data = msgspec.json.encode(bus_replies.refusal(large))
        with suppress(*NATS_FAULTS):
            for at in range(0, len(data), room):
                headers = {bus_replies.SIZE_HEADER: str(len(data))} if len(data) > room else None
                await self._storage.client.publish(message.reply, data[at : at + room], headers=headers)


def _decode(data: bytes) -> object:
    try:
        return msgspec.json.decode(data.removeprefix(b"\xef\xbb\xbf") or b"{}")
    except (ValueError, RecursionError) as error:
        raise InterlockError("invalid_request", f"the request is not JSON: {error}") from None


def _accepted(result: Any) -> dict[str, Any]:
    fields = result if isinstance(result, dict) else msgspec.structs.asdict(result)
    if isinstance(result, AuditReport) and not result.ok:
        return bus_replies.refusal(InterlockError("audit_failed", result.problems[0])) | fields
    return {"ok": True, **fields}


def _abridged(view: Run | Task) -> Run | Task:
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
        truncated=True,
    )
