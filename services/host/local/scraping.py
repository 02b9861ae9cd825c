"""Joins the metrics and the readiness of `up`'s services, so that one address serves them all."""

from collections.abc import Iterator, Mapping

import httpx2
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector

_TIMEOUT_S = 2.0


class ServiceMetrics(Collector):
    """Scrapes each service when it is scraped itself, and adds the label `service`."""

    def __init__(self, urls: Mapping[str, str | None]) -> None:
        """`urls` has each service's address, or None while it starts. Its values change as services restart."""
        self._urls = urls
        self._http = httpx2.Client(trust_env=False, timeout=_TIMEOUT_S)

    def _scrape(self, service: str) -> str | None:
        try:
            return self._http.get(f"{url}/metrics").raise_for_status().text if (url := self._urls[service]) else None
        except httpx2.HTTPError:
            return None

    def why_not_ready(self) -> str | None:
        """Names the first service that is not ready, with its reason."""
        for service, url in list(self._urls.items()):
            try:
                if url is None:
                    return f"{service}: it is starting"
                if not (response := self._http.get(f"{url}/readyz")).is_success:
                    return f"{service}: {response.text.strip()}"
            except httpx2.HTTPError:
                return f"{service}: it does not answer"
        return None

    def collect(self) -> Iterator[Metric]:
        answering = GaugeMetricFamily("interlock_service_up", "1 if the service answers.", labels=["service"])
        families: dict[str, Metric] = {answering.name: answering}
        for service in self._urls:
            text = self._scrape(service)
            answering.add_metric([service], text is not None)
            for family in text_string_to_metric_families(text or ""):
                joined = families.setdefault(family.name, Metric(family.name, family.documentation, family.type))
                joined.samples += [each._replace(labels=each.labels | {"service": service}) for each in family.samples]
        yield from families.values()

    def close(self) -> None:
        self._http.close()
