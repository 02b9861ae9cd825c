"""Payment providers of every kind. `requests` is their own record, which the promises are checked against."""

import asyncio
from dataclasses import dataclass
from typing import NamedTuple

from interlock.contracts import NotApplied, TransientError
from interlock.contracts.capabilities import Capability
from tests.simulation.clock import PROCESS
from tests.simulation.policies import Policy
from tests.simulation.storage import SHOWN

SETTLES_S = 6.0
KEYS_KEPT_S = 25.0
MOST_SKEW_S = 0.1
FEES = (0, 0, 0, 5, 15, 25, 60)
NO_PREVIEW = "pay.unpreviewed"


def _record(**fields):
    return {"type": "object", "properties": {k: {"type": v} for k, v in fields.items()}, "required": list(fields)}


def _capability(name, **traits):
    return Capability(
        name=name,
        kind="effect",
        arguments=_record(amount="integer"),
        result=_record(id="integer", amount="integer"),
        preview=_record(total="integer"),
        can_undo=True,
        **traits,
    )


CATALOG = {
    each.name: each
    for each in (
        _capability("pay.keyed", idempotent_for_s=KEYS_KEPT_S, settles_within_s=SETTLES_S),
        _capability("pay.searchable", can_reconcile=True, settles_within_s=SETTLES_S),
        _capability("pay.both", can_reconcile=True, idempotent_for_s=KEYS_KEPT_S, settles_within_s=SETTLES_S),
        _capability("pay.unhurried", can_reconcile=True),
        _capability("pay.blind"),
        _capability(NO_PREVIEW, can_reconcile=True, settles_within_s=SETTLES_S),
    )
}


COUNTER = Capability(name="count.up", kind="read", arguments=_record(n="integer"), result=_record(n="integer"))


@dataclass(eq=False)
class Request:
    capability: str
    key: str
    undoes: dict | None
    """The receipt of the payment to undo."""
    run: str
    step: str
    args: dict
    preview: dict | None
    """The last preview that the sending worker was shown."""
    sent_at: float
    policy: Policy
    """The policy of the worker that sent the request."""
    in_flight: bool = True
    landed_at: float = 0.0
    """When the provider finished with a request that it had taken on."""
    took_effect_at: float | None = None
    receipt: dict | None = None
    heard_by: object = None
    """The process that was handed the receipt."""


class Read(NamedTuple):
    run: str
    step: str
    given: int
    answer: int
    at: float


class DoLookup(NamedTuple):
    run: str
    step: str
    at: float


class Provider:
    def __init__(self, loop, chance):
        self.loop, self.chance = loop, chance
        self.requests, self.look_ups, self.fee = [], [], 0
        self.counter = Counter(loop, chance)
        self.tools = {name: Tool(self, capability) for name, capability in CATALOG.items()}
        self.tools[COUNTER.name] = self.counter

    def about(self, capability, key, undo=False):
        return [r for r in self.requests if (r.capability, r.key, r.undoes is not None) == (capability, key, undo)]

    def effects(self, capability, key, undo=False):
        return [request for request in self.about(capability, key, undo) if request.took_effect_at]

    def land(self, request):
        request.in_flight, request.landed_at = False, self.loop.now
        kept_s = None if request.undoes else CATALOG[request.capability].idempotent_for_s
        for earlier in self.effects(request.capability, request.key) if kept_s else ():
            if self.loop.now <= earlier.took_effect_at + kept_s:
                self.chance.counts["(repeat absorbed by its key)"] += 1
                request.receipt = earlier.receipt
                return
        request.took_effect_at = self.loop.now
        request.receipt = {"id": self.requests.index(request), "amount": request.args["amount"]}


class Counter:
    """A read whose answer differs every time, so that it shows which of a step's calls was kept."""

    capability = COUNTER

    def __init__(self, loop, chance):
        self._loop, self._chance = loop, chance
        self.calls = []

    def complete(self, args):
        return args

    async def call(self, args, context):
        chance = self._chance
        answer = -1 if chance.strikes("read fails its check") else len(self.calls) + 1
        self.calls.append(Read(context.run, context.step, args["n"], answer, self._loop.now))
        await PROCESS.get().at_read()
        await asyncio.sleep(chance.span(8) if chance.strikes("read slow") else 0.005)
        if chance.strikes("read fails"):
            raise TransientError("no answer")
        return {"n": answer}


class Tool:
    def __init__(self, provider, capability):
        self.capability, self.has_preview = capability, capability.name != NO_PREVIEW
        self._provider, self._chance, self._loop = provider, provider.chance, provider.loop

    def complete(self, args):
        return args

    async def preview(self, args, context):
        chance = self._chance
        if not self.has_preview:
            SHOWN.get()["preview"] = {"total": args["amount"]}
            return SHOWN.get()["preview"]
        if chance.strikes("preview fails"):
            raise TransientError("no preview") if chance.random() < 0.6 else ValueError("no preview")
        if chance.strikes("preview changes"):
            self._provider.fee = chance.choice(FEES)
        preview = {"total": args["amount"] + self._provider.fee}
        await asyncio.sleep(chance.span(8) if chance.strikes("preview slow") else 0.005)
        SHOWN.get()["preview"] = preview
        return preview

    async def reconcile(self, args, context):
        if self._chance.strikes("look-up fails"):
            raise ConnectionError("reset")
        await self._look_up_travels()
        self._provider.look_ups.append(DoLookup(context.run, context.step, self._loop.now))
        found = self._provider.effects(self.capability.name, context.idempotency_key)
        await self._look_up_travels()
        by_key_alone = self.capability.name != "pay.searchable"
        return next((each.receipt for each in found if by_key_alone or each.args == args), None)

    async def _look_up_travels(self):
        await asyncio.sleep(self._chance.span(8) if self._chance.strikes("look-up slow") else 0.005)

    async def call(self, args, context):
        return await self._send(args, context, context.idempotency_key, None)

    async def undo(self, args, receipt, context):
        return await self._send(args, context, context.idempotency_key.removeprefix("undo:"), receipt or {})

    async def _send(self, args, context, key, undoes):
        chance, now, preview = self._chance, self._loop.now, SHOWN.get().get("preview")
        policy = PROCESS.get().policy
        request = Request(self.capability.name, key, undoes, context.run, context.step, args, preview, now, policy)
        self._provider.requests.append(request)
        # The first promise's limit: nothing takes effect later than this, on any worker's clock.
        latest_s = max(0, context.deadline + SETTLES_S - MOST_SKEW_S - 0.001 - now)
        travel_s = chance.choice((latest_s, latest_s * chance.random())) if chance.strikes("request delayed") else 0.01
        reply_s = travel_s + (chance.span(40) if chance.strikes("reply delayed") else 0.01)
        error = None
        if chance.strikes("request lost"):
            error = ConnectionError("reset")
        elif chance.strikes("provider busy"):
            error = NotApplied("busy", retry=True)
        elif chance.strikes("request refused"):
            error = NotApplied("refused")
        request.in_flight = error is None
        if request.in_flight:
            self._loop.outside(travel_s, self._provider.land, request)
            if chance.strikes("reply lost"):
                error, reply_s = ConnectionError("reset"), chance.span(8)
        await PROCESS.get().at_call()
        await self._wait(reply_s, on_thread=chance.random() < 0.5)
        if error:
            raise error
        request.heard_by = PROCESS.get()
        return request.receipt

    async def _wait(self, seconds, on_thread):
        """Waits for the reply. A call on a thread cannot be cancelled, so it outlives its deadline."""
        until = self._loop.now + seconds
        try:
            await asyncio.sleep(seconds)
        except asyncio.CancelledError:
            if not on_thread:
                raise
            self._chance.counts["(call outlived its deadline)"] += 1
            asyncio.current_task().uncancel()
            await asyncio.sleep(until - self._loop.now)
