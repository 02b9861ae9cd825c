"""The shared count of one limit, and how a worker takes permits from it. Pure."""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import msgspec
from msgspec import Struct

# How long a worker has to take a permit that is due to it. After that it is taken to be dead, and loses its turn.
TURN_S = 3.0
# These bound a row's size, whatever the limit and however many calls wait.
_MAX_LISTED, _MAX_SPENT = 32, 128


class Waiting(Struct, frozen=True, omit_defaults=True):
    """One worker's oldest waiting calls."""

    since: tuple[float, ...]
    offered_at: float | None = None
    """When another worker first left a free permit for these calls."""


class Bucket(Struct, frozen=True, omit_defaults=True):
    """The permits of one limit and one value of its `per`. Times are in epoch seconds."""

    held: dict[str, dict[int, float]] = {}
    """For each worker, its permits by number, with the time at which each expires."""
    spent: tuple[tuple[float, int], ...] = ()
    """Permits that nobody holds, but that still count: when they end, and how many do. The earliest comes first."""
    waiting: dict[str, Waiting] = {}

    @property
    def ends(self) -> list[float]:
        """The times at which permits end or expire."""
        return [*(end for end, _ in self.spent), *(end for own in self.held.values() for end in own.values())]


class Request(NamedTuple):
    """A call's request for a permit."""

    number: int
    since: float
    expires_at: float


class Share(NamedTuple):
    """A worker's whole part in a bucket. It replaces the stored part, so a write with no answer can be made again."""

    worker: str
    held: dict[int, float]
    spent: Sequence[float]
    """When the permits end that the worker has finished with since its last write."""
    requests: Sequence[Request]
    """Oldest first."""


def decode(data: bytes | None) -> Bucket:
    try:
        return msgspec.json.decode(data, type=Bucket) if data else Bucket()
    except msgspec.MsgspecError:
        return Bucket()  # Otherwise a damaged row would stop its calls for good.


def at_time(bucket: Bucket, now: float) -> Bucket:
    """Returns the bucket without the permits that have ended, and without the workers that let their turn pass."""
    held = {worker: {n: end for n, end in own.items() if end > now} for worker, own in bucket.held.items()}
    return Bucket(
        {worker: own for worker, own in held.items() if own},
        tuple(each for each in bucket.spent if each[0] > now),
        {name: each for name, each in bucket.waiting.items() if now <= (each.offered_at or now) + TURN_S},
    )


def take(bucket: Bucket, limit: int, share: Share, now: float) -> tuple[Bucket, int]:
    """Returns the bucket with the worker's share in it, and how many of the worker's requests got a permit.

    The free permits go to the oldest calls of all workers. Those that are due to another worker are left for it.
    """
    bucket, me = at_time(bucket, now), share.worker
    held = {worker: own for worker, own in bucket.held.items() if worker != me}
    spent = _merged([*bucket.spent, *((end, 1) for end in share.spent if end > now)])
    free = max(0, limit - len(share.held) - sum(map(len, held.values())) - sum(count for _, count in spent))
    others = {worker: each for worker, each in bucket.waiting.items() if worker != me}
    calls = [(since, worker) for worker, each in others.items() for since in each.since]
    calls += [(request.since, me) for request in islice(share.requests, free)]
    served = [worker for _, worker in sorted(calls)[:free]]
    granted = served.count(me)
    waiting = {
        worker: Waiting(each.since, (each.offered_at or now) if worker in served else None)
        for worker, each in others.items()
    }
    if listed := share.requests[granted : granted + min(limit, _MAX_LISTED)]:
        waiting[me] = Waiting(tuple(request.since for request in listed))
    if own := share.held | {request.number: request.expires_at for request in share.requests[:granted]}:
        held[me] = own
    return Bucket(held, spent, waiting), granted


def _merged(spent: list[tuple[float, int]]) -> tuple[tuple[float, int], ...]:
    """Sorts the spent permits and, if there are too many entries, counts some with the later ones next to them."""
    spent.sort()
    while len(spent) > _MAX_SPENT:
        # The pair is chosen that adds the least waiting, so the delay stays small and evenly spread.
        at = min(range(len(spent) - 1), key=lambda n: (spent[n + 1][0] - spent[n][0]) * spent[n][1])
        spent[at : at + 2] = [(spent[at + 1][0], spent[at][1] + spent[at + 1][1])]
    return tuple(spent)
