"""Prometheus metrics that are kept as plain numbers, for the series that change at every step of every run.

prometheus_client takes a lock for each change. These are changed only on the event loop, and so need none.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate

from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

Labels = tuple[str, ...]


class Tally(Collector):
    """A counter."""

    def __init__(self, name: str, meaning: str, labels: Labels) -> None:
        self._about = name, meaning, labels
        self._counts: dict[Labels, int] = {}

    def add(self, labels: Labels, count: int = 1) -> None:
        self._counts[labels] = self._counts.get(labels, 0) + count

    def collect(self) -> Iterator[Metric]:
        name, meaning, label_names = self._about
        family = CounterMetricFamily(name, meaning, labels=label_names)
        # A scrape runs on another thread, so it works on a copy.
        for labels, count in self._counts.copy().items():
            family.add_metric(labels, count)
        yield family


class Timings(Collector):
    """A histogram. `bounds` are the buckets' upper limits, in order."""

    def __init__(self, name: str, meaning: str, labels: Labels, bounds: Sequence[float]) -> None:
        self._about, self._bounds = (name, meaning, labels), bounds
        # For each series: the count in each bucket, the count above the last, and then the sum.
        self._series: dict[Labels, list[float]] = {}

    def series(self, labels: Labels) -> list[float]:
        """Returns a series, which starts at zero."""
        return self._series.get(labels) or self._series.setdefault(labels, [0] * (len(self._bounds) + 2))

    def observe(self, labels: Labels, seconds: float) -> None:
        series = self.series(labels)
        series[bisect_left(self._bounds, seconds)] += 1
        series[-1] += seconds

    def collect(self) -> Iterator[Metric]:
        name, meaning, label_names = self._about
        family = HistogramMetricFamily(name, meaning, labels=label_names)
        limits = [*map(floatToGoString, self._bounds), "+Inf"]
        for labels, series in self._series.copy().items():
            *counts, total = series
            family.add_metric(labels, list(zip(limits, accumulate(counts), strict=True)), total)
        yield family
