"""Group commit on JetStream: writes that arrive together are sent as one atomic batch, and so share a disk sync.

A stream syncs each ordinary message before it takes the next, which limits it to a few thousand a second. The server
answers a batch only once all of it is synced. It checks each compare-and-set against what was stored before the batch,
and if one fails it stores nothing.
"""

import asyncio
import secrets
from typing import NamedTuple

from interlock.contracts.errors import Unavailable
from interlock.journal.backends.jetstream.api import RIVAL_IN_FLIGHT, WRONG_LAST_SEQUENCE, Api, Refused

# A batch costs the server about six syncs, so a smaller group is sent as single messages.
_MIN_MESSAGES, _MAX_MESSAGES = 8, 200
_MAX_MESSAGE_BYTES = 32 * 1024
_PAUSE_AFTER_REFUSAL_S = 600.0


class Write(NamedTuple):
    """One message to store."""

    subject: str
    data: bytes
    headers: dict[str, str]
    history: str
    """The prefix of the subjects that its compare-and-set looks at."""
    is_conditional: bool


class _Waiting(NamedTuple):
    write: Write
    stored: "asyncio.Future[int]"


class GroupCommit:
    """Sends one stream's writes. Those that arrive while a group is on its way form the next group."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._waiting: list[_Waiting] = []
        self._sender: asyncio.Task[None] | None = None
        self._paused_until = 0.0

    def store(self, write: Write) -> "asyncio.Future[int]":
        """Returns a future for the message's sequence, which fails as `Api.publish` would."""
        self._waiting.append(waiting := _Waiting(write, asyncio.get_running_loop().create_future()))
        self._sender = self._sender or asyncio.create_task(self._send_groups())
        return waiting.stored

    async def _send_groups(self) -> None:
        try:
            while self._waiting:
                group, self._waiting = self._waiting[:_MAX_MESSAGES], self._waiting[_MAX_MESSAGES:]
                batch, singles = _split([each for each in group if not each.stored.cancelled()])
                if len(batch) < _MIN_MESSAGES or asyncio.get_running_loop().time() < self._paused_until:
                    batch, singles = [], batch + singles
                if batch and not await self._send_batch(batch):
                    singles += batch
                if len(singles) == 1:
                    await self._send_single(singles[0])
                elif singles:
                    await asyncio.gather(*map(self._send_single, singles))
        finally:
            self._sender = None

    async def _send_single(self, waiting: _Waiting) -> None:
        write = waiting.write
        try:
            _settle(waiting, (await self._api.publish(write.subject, write.data, write.headers or None))["seq"])
        except Exception as error:
            _settle(waiting, error)

    async def _send_batch(self, batch: list[_Waiting]) -> bool:
        """Returns False if a compare-and-set failed, so that each write must be tried by itself."""
        name = secrets.token_hex(8)
        try:
            for number, (write, _) in enumerate(batch, 1):
                headers = {**write.headers, "Nats-Batch-Id": name, "Nats-Batch-Sequence": str(number)}
                if number < len(batch):
                    await self._api.send(write.subject, write.data, headers)
            last = (await self._api.publish(write.subject, write.data, headers | {"Nats-Batch-Commit": "1"}))["seq"]
        except Exception as error:
            if isinstance(error, Refused):
                if error.number in (WRONG_LAST_SEQUENCE, RIVAL_IN_FLIGHT):
                    return False
                # The server limits batches, or failed part-way. Each writer finds out which, and writes singly.
                self._paused_until = asyncio.get_running_loop().time() + _PAUSE_AFTER_REFUSAL_S
            for waiting in batch:
                _settle(waiting, Unavailable(f"a batch of writes got no acknowledgement: {error}"))
            return True
        for sequence, waiting in enumerate(batch, last - len(batch) + 1):
            _settle(waiting, sequence)
        return True


def _split(group: list[_Waiting]) -> tuple[list[_Waiting], list[_Waiting]]:
    """Divides a group into the writes that can share a batch and the rest.

    A compare-and-set cannot see the earlier writes in its own batch, so it stays out if one is to its history.
    """
    batch, singles, histories = [], [], set()
    for waiting in group:
        write = waiting.write
        if len(write.data) > _MAX_MESSAGE_BYTES or (write.is_conditional and write.history in histories):
            singles.append(waiting)
        else:
            batch.append(waiting)
            histories.add(write.history)
    return batch, singles


def _settle(waiting: _Waiting, outcome: int | Exception) -> None:
    if waiting.stored.cancelled():
        return
    if isinstance(outcome, Exception):
        waiting.stored.set_exception(outcome)
    else:
        waiting.stored.set_result(outcome)
