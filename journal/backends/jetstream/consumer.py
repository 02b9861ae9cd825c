"""A JetStream pull consumer that asks only for as many messages as it has free slots.

nats-py's `fetch` returns a batch at a time, so one slow handler would hold up the next batch. This consumer keeps one
pull request open instead, and renews the lease of every message that it is handling.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import msgspec
from nats.aio.client import Client
from nats.aio.msg import Msg

from interlock.journal.backends.jetstream import limits
from interlock.journal.backends.jetstream.connection import NATS_FAULTS

_PULL_S = 2.0
_RETRY_S = 1.0
_UNANSWERED_PULLS = 2


class PullConsumer:
    """Delivers one durable consumer's messages to a handler, which returns whether to acknowledge each."""

    def __init__(
        self,
        client: Client,
        handler: Callable[[Msg], Awaitable[bool]],
        concurrency: int,
        lease_s: float,
        recreate_consumer: Callable[[], None],
    ) -> None:
        """`recreate_consumer` is called when pulls go unanswered, since the consumer may be gone."""
        self._recreate_consumer = recreate_consumer
        self._unanswered = 0
        self._client = client
        self._handler = handler
        self._concurrency = self._max_batch = concurrency
        self._lease_s = lease_s
        self._running: dict[asyncio.Task[None], Msg] = {}
        self._asked = 0
        self._may_ask = asyncio.Event()
        self._stopping = False

    async def start(self, prefix: str, stream: str, durable: str) -> None:
        """Starts pulling. `prefix` is the subject prefix of the JetStream API."""
        self._next = f"{prefix}.CONSUMER.MSG.NEXT.{stream}.{durable}"
        self._inbox: Any = await self._client.subscribe(self._client.new_inbox(), cb=self._receive)
        self._loops = [asyncio.create_task(self._ask()), asyncio.create_task(self._keep_alive())]

    async def _ask(self) -> None:
        """Keeps one pull request open, for as many messages as there are free slots."""
        while True:
            if self._unanswered >= _UNANSWERED_PULLS:
                self._unanswered = 0
                self._recreate_consumer()
            self._may_ask.clear()
            self._asked = min(self._concurrency - len(self._running), self._max_batch)
            if self._asked > 0 and self._client.is_connected:
                self._unanswered += 1
                request = msgspec.json.encode({"batch": self._asked, "expires": int(_PULL_S * 1e9)})
                with suppress(*NATS_FAULTS):
                    await self._client.publish(self._next, request, self._inbox.subject)
            # A request that was lost with its connection is never answered.
            with suppress(TimeoutError):
                async with asyncio.timeout(_PULL_S + 0.5 if self._client.is_connected else 0.2):
                    await self._may_ask.wait()

    async def _receive(self, message: Msg) -> None:
        if not message.reply:
            # A message with no reply subject is a status. Ask again now if the pull expired (408), or was larger than
            # the server's max_request_batch. After any other status, `_ask` waits, which keeps it from spinning.
            headers = message.headers or {}
            is_too_large = (description := headers.get("Description", "")).startswith("Exceeded MaxRequestBatch")
            if is_too_large:
                self._max_batch = limits.stated_in(description) or 1
            if is_too_large or headers.get("Status") == "408":
                self._unanswered = 0
                self._may_ask.set()
        elif self._stopping:
            await message.nak()
        else:
            task = asyncio.create_task(self._handle(message))
            self._running[task] = message
            task.add_done_callback(self._finished)
            self._unanswered = 0
            self._asked -= 1
            if self._asked == 0:
                self._may_ask.set()

    def _finished(self, task: "asyncio.Task[None]") -> None:
        del self._running[task]
        if self._asked <= 0:
            self._may_ask.set()

    async def _handle(self, message: Msg) -> None:
        try:
            done = await self._handler(message)
        except asyncio.CancelledError:
            with suppress(*NATS_FAULTS):
                await message.nak()
            raise
        except Exception as error:
            # The message is left unacknowledged, so it comes back when its lease runs out.
            logging.getLogger("interlock").error("a handler failed", extra={"reason": type(error).__name__})
            return
        with suppress(*NATS_FAULTS):
            await (message.ack() if done else message.nak(_RETRY_S))

    async def _keep_alive(self) -> None:
        """Renews the leases of the messages that are being handled."""
        while True:
            await asyncio.sleep(self._lease_s / 3)
            for message in list(self._running.values()):
                with suppress(*NATS_FAULTS):
                    await message.in_progress()

    async def stop(self, timeout_s: float) -> None:
        """Stops pulling and waits for the running handlers. Any that outlast the timeout are cancelled."""
        self._stopping = True
        self._loops[0].cancel()
        with suppress(*NATS_FAULTS):
            async with asyncio.timeout(1):
                await self._inbox.drain()
        if self._running:
            await asyncio.wait(self._running, timeout=timeout_s)
        tasks = [*self._loops, *self._running]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
