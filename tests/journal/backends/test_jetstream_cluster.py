"""What only a cluster does: it forms late, changes leaders, and has replicas that are behind."""

import asyncio
import time

import pytest

from interlock.contracts.errors import Unavailable
from interlock.contracts.events import Parsed
from interlock.journal.backends.jetstream import names
from interlock.journal.backends.jetstream.api import Refused
from interlock.journal.backends.jetstream.storage import JetStreamStorage
from interlock.journal.storage import Conflict
from interlock.journal.store import Journal, Origin
from interlock.journal.subjects import Queue
from ops.chaos.cluster import NODES, Cluster
from tests.support.engine import until
from tests.support.servers import nats_binary

CHECK = Queue("check")


@pytest.fixture
async def port(nats):
    port = await JetStreamStorage.open(nats.url)
    yield port
    await port.close()


def say(port, run, expect=0, queue=CHECK):
    return Journal(port).append("parse", queue, Origin(run), [Parsed("x")], expect)


async def test_a_port_waits_for_its_cluster_and_keeps_one_winner_and_its_timers_through_an_election(tmp_path):
    cluster, fired = Cluster(tmp_path, nats_binary()), []

    async def handler(delivery):
        fired.append(delivery.record)
        return True

    try:
        await cluster.start(0)
        port, _ = await asyncio.gather(JetStreamStorage.open(cluster.urls[0], 1, replicas=3), cluster.start(1, 2))
        await port.consume(CHECK, handler, 4)
        assert port._api.clustered and not port.lanes_exclude
        for run in "abcde":
            outcomes = await asyncio.gather(*(say(port, run, queue=None) for _ in range(6)), return_exceptions=True)
            [won] = [each for each in outcomes if not isinstance(each, Conflict)]
            held = await asyncio.gather(*(port.put_if_absent("t", run, b"%d" % n) for n in range(6)))
            assert {*held} == {await port.get("t", run)}
        leader = await cluster.leader(names.TIMERS)
        await port.schedule(CHECK, won, time.time() + 1)
        cluster.kill(leader)
        await until(lambda: won in fired, 120)
        assert {await port.put_if_absent("t", "e", b"late")} == {*held}
        await port.close()
    finally:
        cluster.kill(*NODES)


async def test_a_table_is_not_scanned_on_a_replica_that_is_behind(port, monkeypatch):
    for key in "abc":
        await port.put("t", key, b"1")
    read, lags = port._api.some, []

    async def behind(*arguments):
        records, more = await read(*arguments)
        return (records[:1], False) if lags and lags.pop() else (records, more)

    monkeypatch.setattr(port._api, "some", behind)
    lags += [True, True]
    assert list(await port.scan("t")) == ["a", "b", "c"]
    assert not lags


async def test_a_rival_write_that_is_never_replicated_is_no_conflict(port, monkeypatch):
    publish, refusals = port._api.publish, [Refused({"err_code": 10164})] * 2

    async def rival_in_flight(*arguments):
        if refusals:
            raise refusals.pop()
        return await publish(*arguments)

    monkeypatch.setattr(port._api, "publish", rival_in_flight)
    assert (await say(port, "r")).sequence == 1


@pytest.mark.parametrize("winner", [b"mine", b"rival"])
async def test_a_conditional_put_with_no_answer_finds_out_who_won(port, monkeypatch, winner):
    publish, unanswered = port._api.publish, [winner]

    async def silent(subject, data, headers=None):
        if subject.startswith("interlock.table.") and unanswered:
            await publish(subject, unanswered.pop(), headers)
            raise Unavailable("no answer")
        return await publish(subject, data, headers)

    monkeypatch.setattr(port._api, "publish", silent)
    monkeypatch.setattr(port._api, "clustered", True)
    assert await port.put_if_absent("t", "k", b"mine") == winner == await port.get("t", "k")


@pytest.mark.parametrize("way", ["delivered", "read"])
async def test_nothing_comes_from_a_follower_until_the_leader_has_it(nats, port, monkeypatch, way):
    writer = await JetStreamStorage.open(nats.url)
    record = await say(writer, "r")
    await writer.close()
    history, one, misses, heads = Journal(port).history("r"), port._api.one, [None] * 3, []

    async def behind(stream, **selector):
        return misses.pop() if misses else await one(stream, **selector)

    async def note_head(_):
        heads.append(await port.head(history))
        return True

    monkeypatch.setattr(port._api, "one", behind)
    monkeypatch.setattr(port._api, "clustered", True)
    await (port.consume(CHECK, note_head, 1) if way == "delivered" else note_head(await port.read(history)))
    assert await until(lambda: heads) == [record.sequence]


async def test_a_timer_is_kept_though_the_leader_does_not_have_its_record_yet(port, monkeypatch):
    record, one, misses, fired = await say(port, "r", queue=None), port._api.one, [None], []

    async def behind(stream, **selector):
        return misses.pop() if misses else await one(stream, **selector)

    async def handler(delivery):
        fired.append(delivery.record)
        return True

    monkeypatch.setattr(port._api, "one", behind)
    await port.schedule(CHECK, record, time.time())
    await port.consume(CHECK, handler, 1)
    assert await until(lambda: fired) == [record]


async def test_a_lone_server_is_not_taken_for_a_cluster(nats):
    storage = await JetStreamStorage.open(nats.url)
    assert (storage._api.clustered, storage.lanes_exclude) == (False, True)
    await storage.close()
