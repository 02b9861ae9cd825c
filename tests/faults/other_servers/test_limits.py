"""Servers and accounts with limits: Interlock keeps within one, or refuses to start and names it."""

import asyncio
import time
from contextlib import closing

import httpx2
import pytest

from interlock.contracts.errors import InterlockError, Unavailable
from interlock.journal import catalog
from interlock.journal.backends.jetstream import limits, names, usage
from interlock.journal.store import Origin
from interlock.journal.subjects import Queue
from interlock.services.batch import running
from interlock.services.batch.checking import read_batch
from interlock.services.batch.ids import IdTemplate
from interlock.services.host.host import EVERY_PART
from interlock.services.host.local.scraping import ServiceMetrics
from tests.ops.composed import fetch
from tests.support.engine import until


@pytest.mark.parametrize(
    "server",
    [
        {"jetstream": "limits: {max_request_batch: 250, max_ack_pending: 10000}"},
        {"jetstream": "limits: {max_request_batch: 2, max_ack_pending: 500}", "account": "max_ack_pending: 100"},
        {"account": "max_bytes_required: true"},
        {"account": "max_bytes_required: true, max_file: 200MB, disk_max_stream_bytes: 20MB, max_streams: 6"},
    ],
    ids=str,
)
async def test_runs_finish_within_a_limit_on_the_first_start_and_the_second(site, server):
    site.start(**server)
    await site.pays("first")
    async with site.serving() as client:
        runs = await asyncio.gather(*(site.pay(client, f"o{n}") for n in range(5)))
        found = await site.diagnoses()
    assert ({run.status for run in runs}, len(site.paid())) == ({"succeeded"}, 6)
    assert [found[check][:2] for check in ("streams", "consumers", "storage")] == ["ok"] * 3


@pytest.mark.parametrize(
    ("server", "settings", "named"),
    [
        ({"account": "max_streams: 5"}, "", "max_streams"),
        ({"account": "max_consumers: 6"}, "", "max_consumers"),
        ({"account": "max_file: 10MB"}, "nats: {max_bytes: 1GB}", "max_file"),
        ({"account": "max_bytes_required: true", "jetstream": "max_file_store: 100MB"}, "", "max_file_store"),
        ({"account": "", "limits": "max_payload: 64KB"}, "", "max_payload is 65,536"),
        ({"account": "", "limits": "max_subscriptions: 4"}, "", "maximum subscriptions"),
        ({"account": "", "limits": "max_connections: 1"}, "", "max_connections"),
        ({}, "replicas: 3", "not in a cluster"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
async def test_a_limit_that_leaves_too_little_is_named(site, server, settings, named):
    site.start(**server)
    site.configure(settings)
    with pytest.raises(InterlockError, match=named):
        await site.pays()


async def test_replies_keep_within_an_accounts_payload_that_is_below_the_servers(site):
    site.start(account="", limits="max_payload: 512KB")
    await site.pays(size=700_000)


async def test_a_low_limit_on_pending_messages_slows_runs_and_doctor_says_so(site):
    site.start(jetstream="limits: {max_ack_pending: 1}")
    async with site.serving() as client:
        runs = await asyncio.gather(*(site.pay(client, f"o{n}") for n in range(3)))
        assert "only 1 messages at once" in (await site.diagnoses())["consumers"]
    assert {run.status for run in runs} == {"succeeded"}


def test_streams_divide_their_space_without_passing_the_accounts_limit():
    account = {"limits": {"max_storage": 6000_000}}
    sizes = [limits.stream_bytes(name, 4, 3, None, account) for name in names.all_streams(4)]
    assert 3 * sum(sizes) == 3000_000
    tiered = {"tiers": {"R3": account}}
    assert sum(limits.stream_bytes(name, 1, 3, None, tiered) for name in names.all_streams(1)) == 3000_000


async def fill(storage):
    """Stores blobs, in ever smaller sizes, until the store has no room for the smallest."""
    for size in (200_000, 10_000, 300):
        with pytest.raises(Unavailable, match="full"):
            for n in range(1000):
                await storage.put_blob(b"%d" % n + bytes(size))


@pytest.mark.parametrize(
    ("server", "named"),
    [
        ({"jetstream": "max_file_store: 1MB"}, "the server has reached its max_file_store"),
        ({"account": "max_file: 1MB"}, "the account's max_file allows"),
        ({"account": "max_bytes_required: true, disk_max_stream_bytes: 1MB"}, "the max_bytes of INTERLOCK_BLOBS"),
    ],
    ids=["server", "account", "stream"],
)
async def test_doctor_names_what_is_full(site, server, named):
    site.start(**server)
    storage = (await site.project.open_journal()).storage
    assert storage.disk_fault is None
    await fill(storage)
    await storage.close()
    assert "full" in storage.disk_fault
    found = (await site.diagnoses())["storage"]
    assert found.startswith("error: the store is full") and named in found


async def test_a_worker_on_a_full_store_is_not_ready_and_its_payment_ends_once_there_is_room(site):
    site.start(jetstream="max_file_store: 1MB")
    site.hold.touch()
    http = site.shell.start("serve", "all", "--http", "0").ready["http"]
    site.shell(*site.command("a"), "--detach")
    await until(site.paid)
    assert fetch(f"{http}/readyz")
    storage = (await site.project.open_journal()).storage
    await fill(storage)
    await storage.close()
    site.hold.unlink()
    await until(lambda: not fetch(f"{http}/readyz"))
    full = "the store on NATS is full: the server has reached its max_file_store"
    assert httpx2.get(f"{http}/readyz", trust_env=False).text == f"{full}\n"
    with closing(ServiceMetrics({"commit": http})) as services:
        assert services.why_not_ready() == f"commit: {full}"
    assert site.shell.json("show", "a")["waiting_for"][0] == f"room to write ({full})"
    assert "interlock_storage_full 1.0" in fetch(f"{http}/metrics")
    site.start()
    await until(lambda: site.shell.json("show", "a")["status"] == "succeeded")
    assert site.paid() == ["a"]


async def test_a_batch_says_that_a_stream_is_full_though_only_a_worker_has_found_that(site, monkeypatch):
    monkeypatch.setattr(catalog, "PRESENCE_TTL_S", 1)
    monkeypatch.setattr(running, "_SLOW_S", 0.05)
    site.start()
    site.hold.touch()
    workers = [part for part in EVERY_PART if part != "gateway"]
    async with site.serving(("service.all", ["gateway"]), ("service.all", workers)) as client:
        runner, reasons = running.Runner(client, await client._transport(), site.folder / "pay.yaml"), set()
        batch = read_batch("order,size\na,0", "f", await runner.compile(), IdTemplate("${order}"), {})
        work = runner.run(batch, "pay", 1, False, lambda: None, lambda run: reasons.update(run.waiting_for))
        report = asyncio.create_task(work)
        await until(site.paid)
        api, stream = site.journal.storage.api, "INTERLOCK_JOURNAL_0"
        info = await api.call(f"STREAM.INFO.{stream}")
        await api.call(
            f"STREAM.UPDATE.{stream}", info["config"] | {"max_bytes": info["state"]["bytes"] + 1, "discard": "new"}
        )
        site.hold.unlink()
        await until(
            lambda: "room to write (the store refuses a worker's writes; `interlock doctor` says why)" in reasons
        )
        await api.call(f"STREAM.UPDATE.{stream}", info["config"])
        assert ((await report).counts, site.paid()) == ({"succeeded": 1}, ["a"])


async def test_timers_are_refused_before_a_stream_with_a_size_would_drop_any(site):
    site.start(account="max_bytes_required: true, disk_max_stream_bytes: 40KB")
    journal = await site.project.open_journal()
    storage, later = journal.storage, time.time() + 3600
    record = await journal.append("gateway", None, Origin("r"), [])
    outcomes = []
    for _ in range(12):
        times = [later + len(outcomes) + n for n in range(30)]
        setting = (storage.schedule(Queue("plan"), record, at) for at in times)
        outcomes += await asyncio.gather(*setting, return_exceptions=True)
    state = (await storage.api.call(f"STREAM.INFO.{names.TIMERS}"))["state"]
    [timers] = [each for each in await usage.measure(storage.api, 1) if each.store == names.TIMERS]
    await storage.close()
    assert (state["first_seq"], state["messages"]) == (1, outcomes.count(None))
    assert 0.9 < timers.share <= 1
    assert "INTERLOCK_TIMERS" in outcomes[-1].message
