"""Tests what a page of a table costs on JetStream, in requests and records, and that it is never out of date."""

import asyncio
import json
import random
import shutil
from collections import Counter

import pytest

from interlock.journal.backends.jetstream import names, paging
from interlock.journal.backends.jetstream.spans import SpanSet
from interlock.journal.backends.jetstream.storage import JetStreamStorage
from ops.chaos.cluster import NODES, Cluster
from tests.support.engine import until
from tests.support.servers import NatsServer, nats_binary


@pytest.fixture
async def storage(nats):
    storage = await JetStreamStorage.open(nats.url)
    yield storage
    await storage.close()


async def write(storage, table, keys, value=b"1"):
    """Writes the keys in order. An empty value deletes them, with a tombstone that outlasts the test."""
    keys = [f"k{key}" for key in keys]
    for at in range(0, len(keys), 200):
        await asyncio.gather(*(storage.put(table, key, value) for key in keys[at : at + 200]))


async def cost(storage, table, expected, before=None):
    """Reads a page, checks its keys, and counts what that took. A search visits every subject of the table."""
    exchange, counts = storage._api._exchange, Counter()

    async def counted(subject, data, *rest):
        request, replies = json.loads(data), await exchange(subject, data, *rest)
        counts["requests"] += 1
        counts["replies"] += len(replies)
        counts["searches"] += "batch" in request or "*" in request.get("last_by_subj", "")
        return replies

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(storage._api, "_exchange", counted)
        assert [key for key, _ in await storage.page(table, len(expected), before)] == [f"k{key}" for key in expected]
    return counts


async def test_a_page_costs_the_same_in_a_small_table_and_a_large_one(storage):
    costs = []
    for table, size in [("small", 100), ("large", 3000)]:
        await write(storage, table, range(size))
        first = await cost(storage, table, range(size - 1, size - 31, -1))
        costs.append((first, await cost(storage, table, range(size - 31, size - 61, -1), f"k{size - 30}")))
    assert costs[0] == costs[1]
    assert all(each["searches"] == 0 and each["replies"] < 40 for each in costs[0])


async def test_a_table_that_nobody_writes_is_searched_once(storage):
    await write(storage, "t", range(20))
    searches = []
    for _ in range(3):
        await write(storage, "other", range(100))
        searches.append((await cost(storage, "t", range(19, 9, -1)))["searches"])
    assert searches == [1, 0, 0]
    await write(storage, "t", [3])
    await write(storage, "other", range(100))
    await cost(storage, "t", [3, 19, 18])


@pytest.mark.parametrize("between", ["another table", "tombstones"])
async def test_what_lies_between_rows_is_crossed_once(storage, between):
    again = []
    for table, apart in [("near", 10), ("far", 300)]:
        for row in range(10):
            await write(storage, table, [row])
            others = range(1000 * (row + 1), 1000 * (row + 1) + apart)
            await write(storage, *((table, others, b"") if between == "tombstones" else ("other", others)))
        first = await cost(storage, table, range(9, -1, -1))
        assert first["requests"] < 300
        again.append(await cost(storage, table, range(9, -1, -1)))
    assert all(each["searches"] == 0 and each["replies"] <= 16 for each in again)


async def test_many_rows_far_from_the_newest_are_not_all_read(storage):
    await write(storage, "t", range(2000))
    await write(storage, "other", range(2000))
    await write(storage, "t", [2000])
    assert (await cost(storage, "t", range(2000, 1980, -1)))["replies"] < 200


@pytest.mark.parametrize("max_gaps", [4, 4096])
async def test_pages_follow_writes_that_come_between_them(storage, monkeypatch, max_gaps):
    monkeypatch.setattr(paging, "_MAX_GAPS", max_gaps)
    chance = random.Random(max_gaps)
    for turn in range(40):
        keys = chance.sample(range(300), chance.choice([1, 5, 120]))
        await write(storage, chance.choice(["t", "t", "other"]), keys, chance.choice([b"", b"%d" % turn]))
        rows = list((await storage.scan("t")).items())[::-1]
        limit, skipped = chance.choice([1, 10, 400]), chance.randint(0, len(rows))
        pages = storage.page("t", limit), storage.page("t", limit, rows[skipped - 1][0] if skipped else None)
        assert await asyncio.gather(*pages) == [rows[:limit], rows[skipped : skipped + limit]]


async def test_a_page_is_found_after_the_last_record_of_the_stream_expires(storage):
    await write(storage, "t", range(3))
    await storage.put("t", "k3", b"1", 1)

    async def expired():
        return await storage.get("t", "k3") is None

    await until(expired)
    assert [key for key, _ in await storage.page("t", 5)] == ["k2", "k1", "k0"]


@pytest.mark.parametrize("reached", [0, 150, 250])
async def test_a_replica_that_is_behind_neither_hides_rows_nor_brings_them_back(storage, monkeypatch, reached):
    await write(storage, "t", range(100))
    await write(storage, "t", range(1000, 1200), b"")
    replica = (await storage._api.many(names.TABLES, "interlock.table.t.*", 0))[:reached]
    await write(storage, "t", [100])
    await write(storage, "t", range(3, 100), b"")
    asked = []

    async def behind(stream, pattern, after, limit):
        asked.append(after)
        return [record for record in replica if record.sequence > after][:limit], False

    monkeypatch.setattr(storage._api, "some", behind)
    for _ in range(2):
        assert [key for key, _ in await storage.page("t", 10)] == ["k100", "k2", "k1", "k0"]
    assert asked


async def test_rows_are_found_on_a_server_that_was_restored_from_a_backup(tmp_path):
    server = NatsServer(tmp_path / "server")
    server.start()
    try:
        storage = await JetStreamStorage.open(server.url)
        await write(storage, "t", [0])
        shutil.copytree(server.folder, tmp_path / "backup")
        await write(storage, "other", range(5))
        await write(storage, "t", [1])
        await cost(storage, "t", [1, 0])
        server.kill()
        server.folder = tmp_path / "backup"
        server.start()
        await until(lambda: storage.client.stats["reconnects"] and storage.connected)
        await write(storage, "t", [2, 3])
        await cost(storage, "t", [3, 2, 0])
        await storage.close()
    finally:
        server.kill()


async def test_pages_are_whole_on_a_cluster_before_and_after_an_election(tmp_path):
    cluster = Cluster(tmp_path, nats_binary())
    try:
        await cluster.start(*NODES)
        storage = await JetStreamStorage.open(cluster.urls[0], replicas=3)
        await write(storage, "t", range(200))
        await write(storage, "t", range(5, 195), b"")
        rows = list((await storage.scan("t")).items())[::-1]
        assert await storage.page("t", 20) == rows
        cluster.kill(await cluster.leader(names.TABLES))
        await cluster.leader(names.TABLES)
        await until(lambda: storage.connected)
        await storage.delete("t", rows[0][0])
        await storage.put("t", "new", b"2")
        assert await storage.page("t", 20) == [("new", b"2"), *rows[1:]]
        await storage.close()
    finally:
        cluster.kill(*NODES)


def test_a_span_set_yields_exactly_what_was_not_added():
    chance = random.Random(1)
    for _ in range(200):
        spans, added = SpanSet(100), set()
        for start in chance.choices(range(1, 60), k=12):
            spans.add(start, stop := start + chance.randrange(6))
            added.update(range(start, stop))
        end, width = chance.randrange(1, 70), chance.randrange(1, 8)
        missing = list(spans.missing_before(end, width))
        assert [n for span in missing for n in reversed(span)] == [n for n in range(end - 1, 0, -1) if n not in added]
        assert all(0 < len(span) <= width for span in missing)


def test_a_full_span_set_keeps_its_widest_ranges():
    spans = SpanSet(2)
    for start, stop in [(2, 3), (10, 20), (30, 32)]:
        spans.add(start, stop)
    assert list(spans.missing_before(40, 100)) == [range(20, 40), range(1, 10)]
