"""A set of stream sequences, stored as ranges."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator


class SpanSet:
    """A set of sequences that holds at most `capacity` ranges. When it is full, it forgets the narrower half."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        # The start and the stop of each range, in order. An odd position in this list is inside a range.
        self._bounds: list[int] = []

    def add(self, start: int, stop: int) -> None:
        """Adds the sequences from `start` up to, but not including, `stop`."""
        if start >= stop:
            return
        left, right = bisect_left(self._bounds, start), bisect_right(self._bounds, stop)
        self._bounds[left:right] = [bound for bound, at in ((start, left), (stop, right)) if at % 2 == 0]
        if len(self._bounds) > 2 * self._capacity:
            spans = sorted(zip(self._bounds[::2], self._bounds[1::2], strict=True), key=lambda span: span[0] - span[1])
            self._bounds = sorted(bound for span in spans[: self._capacity // 2] for bound in span)

    def missing_before(self, end: int, width: int) -> Iterator[range]:
        """Yields the sequences from 1 up to `end` that are not in the set, highest first, at most `width` at a time."""
        while end > 1:
            at = bisect_left(self._bounds, end)
            if at % 2:
                end = self._bounds[at - 1]
            else:
                span = range(max(end - width, self._bounds[at - 1] if at else 1), end)
                yield span
                end = span.start
