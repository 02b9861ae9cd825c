"""Secrets on JetStream. A secret is its subject's last message, and an empty message means that it is destroyed.

Deleting a message makes the server overwrite it with random bytes. A subject's messages are deleted oldest first, so
an old value never becomes the last one again.
"""

import asyncio
from collections.abc import AsyncIterator
from functools import partial

from interlock.contracts.errors import Unavailable
from interlock.journal.backends.jetstream.api import IN_FLIGHT_TRIES, RIVAL_IN_FLIGHT, WRONG_LAST_SEQUENCE, Api, Refused
from interlock.journal.backends.jetstream.names import SECRETS
from interlock.journal.storage import Record

_PREFIX = "interlock.secret."


async def _last(api: Api, name: str) -> Record | None:
    return await api.one(SECRETS, last_by_subj=_PREFIX + name)


async def get(api: Api, name: str) -> bytes | None:
    last = await _last(api, name)
    return last.data if last and last.data else None


async def count(api: Api) -> int:
    return int((await api.call(f"STREAM.INFO.{SECRETS}"))["state"].get("num_subjects", 0))


async def names(api: Api) -> AsyncIterator[str]:
    """Yields the name of every secret that was stored before the call. A name may come more than once."""
    end, after = (await api.call(f"STREAM.INFO.{SECRETS}"))["state"]["last_seq"], 0
    while (record := await api.one(SECRETS, seq=after + 1, next_by_subj=f"{_PREFIX}>")) and record.sequence <= end:
        after = record.sequence
        yield record.subject.removeprefix(_PREFIX)


async def replace(api: Api, name: str, expected: bytes, value: bytes) -> bool:
    """Stores the value if the secret is `expected`, and deletes its earlier messages. Returns whether it did."""
    last = await _last(api, name)
    if last is None or last.data != expected:
        return False
    if (sequence := last.sequence if value == expected else await _follow(api, last, value)) is None:
        return False
    await _delete_through(api, last.subject, sequence - 1)
    return True


async def destroy(api: Api, name: str) -> None:
    """Deletes every message of a secret.

    An empty message is stored first. A cluster does not compare a write with a deletion that is still being
    replicated, so a rotation could otherwise store the secret again just behind its deletion.
    """
    for attempt in range(IN_FLIGHT_TRIES):
        if (last := await _last(api, name)) is None:
            return
        if sequence := await _follow(api, last, b"") if last.data else last.sequence:
            await _delete_through(api, last.subject, sequence)
            return
        await asyncio.sleep(min(0.002 * 2**attempt, 0.5))
    raise Unavailable("another write to this secret is still being replicated")


async def _follow(api: Api, last: Record, value: bytes) -> int | None:
    """Stores a value if `last` is still its subject's last message. Returns the new sequence, or None if it is not."""
    headers = {"Nats-Expected-Last-Subject-Sequence": str(last.sequence)}
    try:
        return int((await api.with_retry(partial(api.publish, last.subject, value, headers)))["seq"])
    except Refused as refusal:
        if refusal.number in (WRONG_LAST_SEQUENCE, RIVAL_IN_FLIGHT):
            return None
        raise


async def _delete_through(api: Api, subject: str, sequence: int) -> None:
    while (first := await api.one(SECRETS, seq=1, next_by_subj=subject)) and first.sequence <= sequence:
        try:
            await api.call(f"STREAM.MSG.DELETE.{SECRETS}", {"seq": first.sequence})
        except Refused:
            if await api.one(SECRETS, seq=first.sequence):
                raise
