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
from interlock.journal.backends.jetstream import accounts, connection, logins, names, provisioning, streams, tables
from interlock.journal.backends.jetstream.api import Api, Refused
from interlock.journal.subjects import ATTEST, Queue
from interlock.services.project import Project

_FSYNC = "put `sync_interval: always` in the server's jetstream block"


class _WouldCreate(Exception):
    """Raised in place of creating or updating a stream or a consumer. Its argument is the name."""


class _ReadOnlyApi(Api):
    """A JetStream API that creates nothing, so that `doctor` can reuse the services' start-up checks."""

    async def call(self, operation: str, body: dict[str, Any] | None = None) -> dict[str, Any]:
        if ".CREATE." in operation:
            raise _WouldCreate(operation.rpartition(".")[2])
        return await super().call(operation, body)


async def examine_server(project: Project) -> AsyncIterator[Diagnosis]:
    """Yields a diagnosis for each check of the server, its streams and consumers, and the live workers."""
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
        api = _ReadOnlyApi(client)
        await api.start()
        try:
            shards, _ = await streams.prepare(api, settings.shards, settings.replicas)
        except _WouldCreate as missing:
            fix = "start the services: `interlock up`"
            yield Diagnosis("streams", "error", f"the stream {missing} does not exist", fix)
            return
        except InterlockError as error:
            yield Diagnosis("streams", "error", error.message, "put those settings back with `nats stream edit`")
            return
        yield Diagnosis("streams", "ok", "their settings are correct")
        yield await _replicas(api, settings.replicas, shards)
        offered = [msgspec.json.decode(value, type=Capability) for value in await _values(api, "catalog")]
        workers = [msgspec.json.decode(value, type=list[Queue]) for value in await _values(api, "workers")]
        served = {queue for worker in workers for queue in worker}
        queues = [*routing.FIXED_QUEUES, *map(routing.pool_of, offered)]
        yield await _consumers(api, queues, shards, settings.workers.lease)
        for queue in (each for each in queues if each not in served):
            stage, pool = ("attest", "") if queue == ATTEST else (queue.stage, queue.pool.strip("_"))
            fix = f"run `interlock serve {stage}`"
            yield Diagnosis("workers", "error", f"no worker is live for {stage} {pool}".rstrip(), fix)
        if served.issuperset(queues):
            yield Diagnosis("workers", "ok", f"all stages and {len(offered)} capabilities have a live worker")
    finally:
        await client.close()


async def _values(api: Api, table: str) -> list[bytes]:
    return [record.data for record in await api.many(names.TABLES, tables.subject(table), 0) if record.data]


async def _fsync(project: Project) -> Diagnosis:
    """Checks that the server syncs every write. Only the server's monitoring port shows this setting."""
    ports = "".join(file.read_text() for file in project.folder.glob(".interlock/nats/*.ports"))
    monitor = project.settings.nats.monitor
    if monitor is None and connection.without_credentials(project.settings.journal).partition("://")[2] + '"' in ports:
        return Diagnosis("fsync", "ok", "the server is `interlock up`'s, which syncs every write")
    if monitor is None:
        fix = f"{_FSYNC}; set `nats.monitor` to its HTTP address to have that checked"
        return Diagnosis("fsync", "warning", "it is not known whether the server syncs every write", fix)
    try:
        async with httpx2.AsyncClient(trust_env=False, timeout=5) as http:
            config = (await http.get(f"{monitor.rstrip('/')}/jsz")).json()["config"]
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError, KeyError, TypeError):
        return Diagnosis("fsync", "warning", f"{monitor} is not a NATS monitoring port", "correct `nats.monitor`")
    if config.get("sync_always"):
        return Diagnosis("fsync", "ok", "the server syncs every write before it acknowledges it")
    return Diagnosis("fsync", "warning", "a power cut could lose acknowledged writes, and so repeat an effect", _FSYNC)


async def _replicas(api: Api, wanted: int, shards: int) -> Diagnosis:
    journals = map(names.journal_stream, range(shards))
    for name in (names.LEDGER, names.SECRETS, names.BLOBS, names.TIMERS, names.TABLES, *journals):
        info = await api.call(f"STREAM.INFO.{name}")
        if (count := info["config"]["num_replicas"]) != wanted:
            fix = f"nats stream edit {name} --replicas {wanted}"
            return Diagnosis("replicas", "warning", f"{name} has {count}, and the settings say {wanted}", fix)
        replicas = info.get("cluster", {}).get("replicas", ())
        if behind := ", ".join(each["name"] for each in replicas if each.get("offline") or not each.get("current")):
            problem = f"{name} is behind or offline on {behind}"
            return Diagnosis("replicas", "warning", problem, "bring that server back")
    return Diagnosis("replicas", "ok", f"every stream has {wanted}, up to date")


async def _consumers(api: Api, queues: list[Queue], shards: int, lease_s: float) -> Diagnosis:
    for queue in queues:
        for stream, pattern in provisioning.sources(queue, shards):
            name = provisioning.durable_name(queue)
            try:
                await streams.ensure_consumer(api, stream, name, pattern, lease_s)
            except _WouldCreate:
                problem = f"{name} of {stream} is missing, or has another lease or limit"
                return Diagnosis("consumers", "warning", problem, f"start or restart {queue.stage} to correct it")
            except Refused:
                raise
            except InterlockError as error:
                fix = f"nats consumer rm {stream} '{name}', and restart {queue.stage}"
                return Diagnosis("consumers", "error", error.message, fix)
    return Diagnosis("consumers", "ok", "their settings are correct")
