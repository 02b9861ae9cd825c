"""The Prometheus metrics of a worker's throttles. A label names a throttle's `per` expression, and never its value."""

from collections.abc import Iterable, Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from interlock.journal.subjects import NOBODY
from interlock.services.adapters.throttling.throttles import Throttles

_LABELS = ("capability", "throttle")


class ThrottleMetrics(Collector):
    """Reports the waits for each limit on these capabilities, from zero."""

    def __init__(self, throttles: Throttles, capabilities: Iterable[str]) -> None:
        series = [(name, each.words) for name in capabilities if name != NOBODY for each in throttles.limits_on(name)]
        self._waits = {labels: throttles.waits[labels] for labels in series}

    def collect(self) -> Iterator[Metric]:
        waiting = GaugeMetricFamily("interlock_throttle_waiting", "Calls that wait in this worker.", labels=_LABELS)
        total = CounterMetricFamily("interlock_throttle_waits", "Waits that have ended.", labels=_LABELS)
        seconds = CounterMetricFamily("interlock_throttle_wait_seconds", "Time spent in those waits.", labels=_LABELS)
        for labels, waits in self._waits.items():
            waiting.add_metric(labels, waits.now)
            total.add_metric(labels, waits.total)
            seconds.add_metric(labels, waits.seconds)
        yield from (waiting, total, seconds)
