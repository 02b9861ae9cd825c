"""A FastStream pull subscriber that asks only for what it has room for, and keeps its deliveries alive.

FastStream's own loop waits for a whole batch before it fetches the next, or else prefetches past its workers and
strands those messages at shutdown. Nothing in it sends `in_progress`. This is the only module that reaches into it.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import msgspec
from faststream import AckPolicy
from faststream.nats import JStream, NatsBroker
from nats.aio.client import Client
from nats.aio.msg import Msg

from interlock.journal.backends.jetstream.connection import NATS_FAULTS

_PULL_S = 2.0
_RETRY_S = 1.0
_UNANSWERED_PULLS = 2


async def _raw_message(message: Any) -> Any:
    return message.raw_message


def raw_subscriber(broker: NatsBroker, handler: Callable[[Any], Awaitable[None]], subject: str, **options: Any) -> Any:
    """A subscriber whose handler gets nats-py's own message, and answers and acknowledges by itself."""
    subscriber = broker.subscriber(subject, no_reply=True, decoder=_raw_message, **options)

    # FastStream keeps state on the function it is given, so each subscriber needs its own.
    async def handle(message: Any) -> None:
        await handler(message)

    subscriber(handle)
    return subscriber


class PullConsumer:
    def __init__(
        self,
        client: Client,
        handler: Callable[[Msg], Awaitable[bool]],
        concurrency: int,
        lease_s: float,
        recreate_consumer: Callable[[], None],
    ) -> None:
        """`mend` is called when pulls go unanswered, since the consumer may be gone."""
        self._recreate_consumer = recreate_consumer
        self._unanswered = 0
        self._client = client
        self._handler = handler
        self._concurrency = concurrency
        self._lease_s = lease_s
        self._running: dict[asyncio.Task[None], Msg] = {}
        self._asked = 0
        self._may_ask = asyncio.Event()
        self._stopping = False

    async def start(self, broker: NatsBroker, prefix: str, stream: str, durable: str, pattern: str) -> None:
        self._next = f"{prefix}.CONSUMER.MSG.NEXT.{stream}.{durable}"
        self._subscriber = raw_subscriber(
            broker,
            self._handle,
            pattern,
            stream=JStream(stream, declare=False),
            durable=durable,
            pull_sub=True,
            ack_policy=AckPolicy.MANUAL,
        )
        self._subscriber._create_subscription = self._subscribe
        await self._subscriber.start()
        self._loops = [asyncio.create_task(self._ask()), asyncio.create_task(self._keep_alive())]

    async def _subscribe(self) -> None:
        self._inbox: Any = await self._client.subscribe(self._client.new_inbox(), cb=self._receive)

    async def _ask(self) -> None:
        """One request at a time, for as many messages as there are free slots."""
        while True:
            if self._unanswered >= _UNANSWERED_PULLS:
                self._unanswered = 0
                self._recreate_consumer()
            self._may_ask.clear()
            self._asked = self._concurrency - len(self._running)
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
            # The request has expired. After any other status, `_ask` waits out its time instead of spinning.
            if (message.headers or {}).get("Status") == "408":
                self._unanswered = 0
                self._may_ask.set()
        elif self._stopping:
            await message.nak()
        else:
            task = asyncio.create_task(self._subscriber.consume(message))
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
        with suppress(*NATS_FAULTS):
            await (message.ack() if done else message.nak(_RETRY_S))

    async def _keep_alive(self) -> None:
        while True:
            await asyncio.sleep(self._lease_s / 3)
            for message in list(self._running.values()):
                with suppress(*NATS_FAULTS):
                    await message.in_progress()

    async def stop(self, timeout_s: float) -> None:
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
        await self._subscriber.stop()
