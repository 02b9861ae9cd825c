"""Compares a value from a dry run with a recorded one. This module does no I/O.

A dry run's tools take no time, so its `now()` runs behind the recorded run's. If a spec reads `now()`, two times count
as the same when that lag explains their difference.
"""

import json
import re
from collections.abc import Mapping
from datetime import datetime

import msgspec

from interlock.contracts import events as e
from interlock.contracts.ir import IR
from interlock.contracts.values import Json, canonical_digest
from interlock.services.authoring.dry_run.clock import reads_clock
from interlock.services.authoring.replay.decisions import Replay

_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)")
_BETWEEN_CALLS_S = 60.0


class Likeness:
    """Says whether two values are the same, but for the lag of a dry run's clock."""

    def __init__(self, replay: Replay, revised: IR) -> None:
        self._lag_s = _time_in_calls(replay) + _BETWEEN_CALLS_S if reads_clock(revised) else None

    def same(self, first: Json, second: Json) -> bool:
        return canonical_digest(first) == canonical_digest(second) or self.nearest(first, {"it": second}) is not None

    def nearest(self, value: Json, recorded: Mapping[str, Json]) -> str | None:
        """Returns the key of the recorded value that differs least from this one, if one differs only by the lag."""
        if self._lag_s is None:
            return None
        rest, times = _split(value)
        gaps = {}
        for key, other in recorded.items() if times else ():
            other_rest, other_times = _split(other)
            if other_rest == rest and len(other_times) == len(times):
                gaps[key] = max(abs(ours - theirs) for ours, theirs in zip(times, other_times, strict=True))
        return min((key for key in gaps if gaps[key] <= self._lag_s), key=gaps.__getitem__, default=None)


def _split(value: Json) -> tuple[str, list[float]]:
    """Returns a digest of the value without the times in its texts, and those times."""
    times = []

    def taken(found: re.Match[str]) -> str:
        try:
            times.append(datetime.fromisoformat(found[0]).timestamp())
        except ValueError:
            return found[0]
        return f"(time {len(times)})"

    text = _TIME.sub(taken, json.dumps(msgspec.to_builtins(value), sort_keys=True))
    return canonical_digest(json.loads(text)), times


def _time_in_calls(replay: Replay) -> float:
    """Returns how long the recorded run waited for the results of its commands, in all."""
    sent_at: dict[tuple[str, int], float] = {}
    answered_at: dict[tuple[str, int], float] = {}
    for message in replay.messages:
        for event in message.envelope.events:
            if isinstance(event, e.Command):
                sent_at.setdefault((event.step, event.turn), message.envelope.at)
            elif isinstance(event, e.Report):
                answered_at[event.step, event.turn] = message.envelope.at
    return sum(answered_at.get(command, at) - at for command, at in sent_at.items())
