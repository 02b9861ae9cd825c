"""`doctor`'s checks of a NATS server and its workers."""

from collections.abc import AsyncIterator
from typing import Any

import httpx2
import msgspec
import nats

from interlock.contracts.capabilities import Capability
from interlock.contracts.errors import InterlockError
from interlock.contracts.views import Diagnosis
from interlock.journal import routing
from interlock.journal.backends.jetstream import accounts, connection, logins, names, provisioning, streams
from interlock.journal.backends.jetstream.api import Api, Refused
from interlock.journal.subjects import ATTEST, Queue
from interlock.services.project import Project

_FSYNC = "put `sync_interval: always` in the server's jetstream block"


class _Absent(Exception):
    pass


class _LookOnly(Api):
    """Lets the code that services start with compare settings, and create nothing."""

    async def call(self, operation: str, body: dict[str, Any] | None = None) -> dict[str, Any]:
        if ".CREATE." in operation:
            raise _Absent(operation.rpartition(".")[2])
        return await super().call(operation, body)


async def examine_server(project: Project) -> AsyncIterator[Diagnosis]:
    settings = project.settings
    options = logins.connection_options(settings, project.folder, accounts.GATEWAY)
    client = await connection.connect(settings.journal, nats.connect, **options)
    try:
        version = client.connected_server_version
        connection.require_version(version.major, version.minor)
        yield Diagnosis("server", "ok", f"nats-server {version.major}.{version.minor}.{version.patch}")
        if settings.nats.logins is None and not logins.user_in_address(settings):
            yield Diagnosis("logins", "warning", "whoever reaches the server can act as anyone", "set `nats.logins`")
        yield await _fsync(project)
        api = _LookOnly(client)
        await api.start()
        try:
            shards = await streams.prepare(api, settings.shards, settings.replicas)
        except _Absent as absent:
            yield Diagnosis(
                "streams", "error", f"the stream {absent} does not exist", "start the services: `interlock up`"
            )
            return
        except InterlockError as error:
            yield Diagnosis("streams", "error", error.message, "put those settings back with `nats stream edit`")
            return
        yield Diagnosis("streams", "ok", "their settings are as they must be")
        yield await _replicas(api, settings.replicas, shards)
        tables = {
            table: await api.many(names.TABLES, f"interlock.table.{table}.*", 0) for table in ("catalog", "workers")
        }
        offered = [msgspec.json.decode(each.data, type=Capability) for each in tables["catalog"] if each.data]
        attended = {
            queue
            for each in tables["workers"]
            if each.data
            for queue in msgspec.json.decode(each.data, type=list[Queue])
        }
        queues = [*routing.FIXED_QUEUES, *map(routing.pool_of, offered)]
        yield await _consumers(api, queues, shards, settings.workers.lease)
        for queue in (each for each in queues if each not in attended):
            stage, pool = ("attest", "") if queue == ATTEST else (queue.stage, queue.pool.strip("_"))
            yield Diagnosis(
                "workers", "error", f"no worker is live for {stage} {pool}".rstrip(), f"run `interlock serve {stage}`"
            )
        if attended.issuperset(queues):
            yield Diagnosis("workers", "ok", f"all stages and {len(offered)} capabilities have a live worker")
    finally:
        await client.close()


async def _fsync(project: Project) -> Diagnosis:
    """Clients are not told this setting: only the server's monitoring port shows it."""
    written = project.folder / ".interlock/nats"
    ports = "".join(file.read_text() for file in written.glob("*.ports"))
    monitor = project.settings.nats.monitor
    if monitor is None and connection.without_credentials(project.settings.journal).partition("://")[2] + '"' in ports:
        return Diagnosis("fsync", "ok", "the server is `interlock up`'s, which syncs every write")
    if monitor is None:
        return Diagnosis(
            "fsync",
            "warning",
            "it is not known whether the server syncs every write",
            f"{_FSYNC}; set `nats.monitor` to its HTTP address to have that checked",
        )
    try:
        async with httpx2.AsyncClient(trust_env=False, timeout=5) as http:
            config = (await http.get(f"{monitor.rstrip('/')}/jsz")).json()["config"]
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError, KeyError, TypeError):
        return Diagnosis("fsync", "warning", f"{monitor} is not a NATS monitoring port", "correct `nats.monitor`")
    if config.get("sync_always"):
        return Diagnosis("fsync", "ok", "the server syncs every write before it acknowledges it")
    return Diagnosis(
        "fsync", "warning", "a power cut could lose acknowledged writes, and an effect then repeat", _FSYNC
    )


async def _replicas(api: Api, wanted: int, shards: int) -> Diagnosis:
    for name in (
        names.LEDGER,
        names.SECRETS,
        names.BLOBS,
        names.TIMERS,
        names.TABLES,
        *map(names.journal_stream, range(shards)),
    ):
        info = await api.call(f"STREAM.INFO.{name}")
        if (count := info["config"]["num_replicas"]) != wanted:
            return Diagnosis(
                "replicas",
                "warning",
                f"{name} has {count}, and the settings say {wanted}",
                f"nats stream edit {name} --replicas {wanted}",
            )
        if behind := [
            each["name"]
            for each in info.get("cluster", {}).get("replicas", ())
            if each.get("offline") or not each.get("current")
        ]:
            return Diagnosis(
                "replicas", "warning", f"{name} is behind or offline on {', '.join(behind)}", "bring that server back"
            )
    return Diagnosis("replicas", "ok", f"every stream has {wanted}, up to date")


async def _consumers(api: Api, queues: list[Queue], shards: int, lease_s: float) -> Diagnosis:
    for queue in queues:
        for stream, pattern in provisioning.sources(queue, shards):
            name = provisioning.durable_name(queue)
            try:
                await streams.ensure_consumer(api, stream, name, pattern, lease_s)
            except _Absent:
                fix = f"start or restart {queue.stage}, which puts it right"
                return Diagnosis(
                    "consumers", "warning", f"{name} of {stream} is missing, or has another lease or limit", fix
                )
            except Refused:
                raise
            except InterlockError as error:
                return Diagnosis(
                    "consumers",
                    "error",
                    error.message,
                    f"nats consumer rm {stream} '{name}', and restart {queue.stage}",
                )
    return Diagnosis("consumers", "ok", "their settings are as they must be")
