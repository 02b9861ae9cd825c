"""The Prometheus metric of a gateway's notices. A label names an endpoint, and never holds its URL."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, Metric
from prometheus_client.registry import Collector

from interlock.services.gateway.notices.outbox import RESULTS, Outbox


class NoticeMetrics(Collector):
    """Reports each endpoint's tries, from zero."""

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox

    def collect(self) -> Iterator[Metric]:
        tries = CounterMetricFamily("interlock_notices", "Tries to send a notice.", labels=("endpoint", "result"))
        for endpoint in self._outbox.endpoints:
            for result in RESULTS:
                tries.add_metric((endpoint, result), self._outbox.counts[endpoint, result])
        yield tries
