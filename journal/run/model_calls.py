"""A run's model calls, as they were sent and answered."""

from collections.abc import Iterable

from msgspec.structs import replace

from interlock.contracts import events as e
from interlock.contracts.prompts import Message
from interlock.contracts.views import Exchange


def exchanges(events: Iterable[e.Event]) -> list[Exchange]:
    found: dict[tuple[str, int], Exchange] = {}
    for event in events:
        if isinstance(event, e.CallModel):
            found[event.step, event.turn] = Exchange(step=event.step, model=event.capability, prompt=event.prompt)
        elif isinstance(event, e.UsageRecorded | e.Replied | e.Failed) and (
            so_far := found.get((event.step, event.turn))
        ):
            match event:
                case e.UsageRecorded():
                    so_far = replace(so_far, usage=so_far.usage + event.usage)
                case e.Replied():
                    so_far = replace(so_far, reply=so_far.reply or Message("assistant", event.text, event.calls))
                case e.Failed():
                    so_far = replace(so_far, error=so_far.error or event.failure)
            found[event.step, event.turn] = so_far
    return list(found.values())
