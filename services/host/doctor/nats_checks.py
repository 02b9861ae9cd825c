"""`doctor`'s checks of a NATS server and its workers."""

from collections.abc import AsyncIterator
from typing import Any

import msgspec
import nats

from interlock.contracts.capabilities import Capability
from interlock.contracts.errors import InterlockError
from interlock.contracts.settings import Workers
from interlock.contracts.views import Diagnosis
from interlock.journal import routing
from interlock.journal.backends.jetstream import (
    accounts,
    connection,
    limits,
    logins,
    names,
    provisioning,
    streams,
    tables,
    usage,
)
from interlock.journal.backends.jetstream.api import Api, NoResponders, Refused
from interlock.journal.subjects import ATTEST, Queue
from interlock.services.host.doctor.storage_checks import room
from interlock.services.host.nats import monitor
from interlock.services.project import Project

_FSYNC = "put `sync_interval: always` in the server's jetstream block"


class _WouldCreate(Exception):
    """Raised in place of creating a stream. Its argument is the name."""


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
        if client.max_payload < limits.SMALLEST_MAX_PAYLOAD:
            problem = f"the server's or the account's max_payload is {client.max_payload:,}"
            yield Diagnosis("server", "error", problem, f"raise it to {limits.SMALLEST_MAX_PAYLOAD:,} or more")
        if settings.nats.logins is None and not logins.user_in_address(settings):
            who = "has this login" if options.keys() - {"tls", "tls_handshake_first"} else "reaches the server"
            yield Diagnosis("logins", "warning", f"whoever {who} can act as anyone", "set `nats.logins`")
        report = await monitor.report(settings.nats.monitor) if settings.nats.monitor else None
        yield _fsync(project, report)
        api = _ReadOnlyApi(client)
        await api.start()
        try:
            shards, _ = await streams.prepare(api, settings.shards, settings.replicas)
        except _WouldCreate as missing:
            fix = "start the services: `interlock up`"
            yield Diagnosis("streams", "error", f"the stream {missing} does not exist", fix)
            return
        except (NoResponders, Refused) as error:
            fix = "enable JetStream for this account. A server also turns it off when its disk is full: see its log"
            yield Diagnosis("streams", "error", f"JetStream is not available ({error.message})", fix)
            return
        except InterlockError as error:
            yield Diagnosis("streams", "error", error.message, "put those settings back with `nats stream edit`")
            return
        yield Diagnosis("streams", "ok", "their settings are correct")
        yield await room(api, [*await usage.measure(api, shards), *([report.usage] if report else [])])
        yield await _replicas(api, settings.replicas, shards)
        offered = [msgspec.json.decode(value, type=Capability) for value in await _values(api, "catalog")]
        workers = [msgspec.json.decode(value, type=list[Queue]) for value in await _values(api, "workers")]
        served = {queue for worker in workers for queue in worker}
        queues = [*routing.FIXED_QUEUES, *map(routing.pool_of, offered)]
        yield await _consumers(api, queues, shards, settings.workers)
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


def _fsync(project: Project, report: monitor.JetStreamReport | None) -> Diagnosis:
    """Checks that the server syncs every write. Only the server's monitoring port shows this setting."""
    ports = "".join(file.read_text() for file in project.folder.glob(".interlock/nats/*.ports"))
    address = project.settings.nats.monitor
    if address is None and connection.without_credentials(project.settings.journal).partition("://")[2] + '"' in ports:
        return Diagnosis("fsync", "ok", "the server is `interlock up`'s, which syncs every write")
    if address is None:
        fix = f"{_FSYNC}; set `nats.monitor` to its HTTP address to have that checked"
        return Diagnosis("fsync", "warning", "it is not known whether the server syncs every write", fix)
    if report is None:
        return Diagnosis("fsync", "warning", f"{address} is not a NATS monitoring port", "correct `nats.monitor`")
    if report.config.sync_always:
        return Diagnosis("fsync", "ok", "the server syncs every write before it acknowledges it")
    return Diagnosis("fsync", "warning", "a power cut could lose acknowledged writes, and so repeat an effect", _FSYNC)


async def _replicas(api: Api, wanted: int, shards: int) -> Diagnosis:
    for name in names.all_streams(shards):
        info = await api.call(f"STREAM.INFO.{name}")
        if (count := info["config"]["num_replicas"]) != wanted:
            fix = f"nats stream edit {name} --replicas {wanted}"
            return Diagnosis("replicas", "warning", f"{name} has {count}, and the settings say {wanted}", fix)
        replicas = info.get("cluster", {}).get("replicas", ())
        if behind := ", ".join(each["name"] for each in replicas if each.get("offline") or not each.get("current")):
            problem = f"{name} is behind or offline on {behind}"
            return Diagnosis("replicas", "warning", problem, "bring that server back")
    return Diagnosis("replicas", "ok", f"every stream has {wanted}, up to date")


async def _consumers(api: Api, queues: list[Queue], shards: int, workers: Workers) -> Diagnosis:
    lowest = streams.MAX_ACK_PENDING
    for queue in queues:
        for stream, pattern in provisioning.sources(queue, shards):
            name = provisioning.durable_name(queue)
            try:
                pending = await streams.checked_consumer(api, stream, name, pattern, workers.lease)
            except Refused:
                raise
            except InterlockError as error:
                fix = f"nats consumer rm {stream} '{name}', and restart {queue.stage}"
                return Diagnosis("consumers", "error", error.message, fix)
            if pending is None:
                problem = f"{name} of {stream} is missing, or has another lease or limit"
                return Diagnosis("consumers", "warning", problem, f"start or restart {queue.stage} to correct it")
            lowest = min(lowest, pending) if pending > 0 else lowest
    if lowest < workers.concurrency:
        problem = f"a queue's workers can handle only {lowest} messages at once between them"
        return Diagnosis(
            "consumers", "warning", problem, "raise the server's or account's max_ack_pending, and restart"
        )
    return Diagnosis("consumers", "ok", "their settings are correct")
