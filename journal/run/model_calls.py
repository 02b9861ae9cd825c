"""A run's model calls, as they were sent and answered."""

from collections.abc import Iterable

from msgspec.structs import replace

from interlock.contracts import events as e
from interlock.contracts.prompts import Message
from interlock.contracts.views import Exchange


def exchanges(events: Iterable[e.Event]) -> list[Exchange]:
    """Pairs each model call with its first reply or failure, and with all the usage that was recorded for it."""
    found: dict[tuple[str, int], Exchange] = {}
    for event in events:
        match event:
            case e.CallModel():
                found[event.step, event.turn] = Exchange(step=event.step, model=event.capability, prompt=event.prompt)
            case e.UsageRecorded() if call := found.get(key := (event.step, event.turn)):
                found[key] = replace(call, usage=call.usage + event.usage)
            case e.Replied() if call := found.get(key := (event.step, event.turn)):
                said = Message("assistant", event.text, event.calls, event.reasoning)
                found[key] = replace(call, reply=call.reply or said)
            case e.Failed() if call := found.get(key := (event.step, event.turn)):
                found[key] = replace(call, error=call.error or event.failure)
    return list(found.values())
