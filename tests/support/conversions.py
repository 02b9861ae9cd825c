"""Counts how often CEL converts a large value."""

from itertools import count

import msgspec

from interlock.contracts.cel import large_values
from interlock.contracts.cel.large_values import LargeValues


class Conversions:
    """`sizes` has the size of each large value that has been converted. The clock stands still, unless `ticking`."""

    def __init__(self, monkeypatch, ticking=False):
        self.sizes = []
        evaluate, pin = LargeValues.evaluate, LargeValues._pin
        pinned = set()

        def counted_evaluate(values, reading, scope, sizes):
            result = evaluate(values, reading, scope, sizes)
            read = [scope[name] for name in reading.variables if name in scope]
            self._add(each for each in read if result is None or id(each) not in pinned)
            return result

        def counted_pin(values, chosen, searched):
            pinned.update(map(id, chosen.values()))
            self._add(chosen.values())
            return pin(values, chosen, searched)

        monkeypatch.setattr(LargeValues, "evaluate", counted_evaluate)
        monkeypatch.setattr(LargeValues, "_pin", counted_pin)
        monkeypatch.setattr(large_values, "perf_counter", count().__next__ if ticking else float)

    def _add(self, values):
        self.sizes += [size for each in values if (size := len(msgspec.json.encode(each))) > large_values.LARGE_BYTES]
