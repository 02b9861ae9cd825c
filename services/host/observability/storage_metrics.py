"""The Prometheus metrics of the journal's space."""

import shutil

from prometheus_client import CollectorRegistry, Gauge

from interlock.journal.backends.jetstream import usage
from interlock.journal.backends.jetstream.usage import Usage
from interlock.journal.storage import Storage
from interlock.journal.store import Journal
from interlock.services.project import Project


class StorageMetrics:
    """Reports whether this process's writes find room and, once surveyed, how much of each store is used."""

    def __init__(self, registry: CollectorRegistry, project: Project, storage: Storage) -> None:
        self._project = project
        full = Gauge("interlock_storage_full", "1 while writes find no room, or no answer.", registry=registry)
        full.set_function(lambda: storage.disk_fault is not None)
        self._used = Gauge("interlock_storage_bytes", "Space used.", ["store"], registry=registry)
        self._limit = Gauge("interlock_storage_limit_bytes", "Space allowed, if known.", ["store"], registry=registry)

    async def survey(self, journal: Journal) -> None:
        usages = await self._on_nats(journal.backend) if self._project.settings.on_nats else self._on_disk()
        self._limit.clear()
        for store, used, limit in usages:
            self._used.labels(store).set(used)
            if limit:
                self._limit.labels(store).set(limit)

    async def _on_nats(self, storage: Storage) -> list[Usage]:
        from interlock.journal.backends.jetstream.storage import JetStreamStorage
        from interlock.services.host.nats import monitor

        assert isinstance(storage, JetStreamStorage)
        address = self._project.settings.nats.monitor
        report = await monitor.report(address) if address else None
        return [*await usage.measure(storage.api, storage.shards), *([report.usage] if report else [])]

    def _on_disk(self) -> list[Usage]:
        file = self._project.folder / self._project.settings.journal
        if not file.exists():
            return []
        used = file.stat().st_size
        return [Usage("file", used, used + shutil.disk_usage(file).free)]
