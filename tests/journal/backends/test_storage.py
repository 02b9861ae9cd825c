"""One contract, on both backends, plain and through a wrapper that injects faults."""

import asyncio
import time

import pytest

from interlock.contracts import Context, Toolbox
from interlock.contracts.errors import Unavailable
from interlock.contracts.events import Parsed
from interlock.contracts.values import digest
from interlock.journal import subjects
from interlock.journal.backends.jetstream.storage import JetStreamStorage
from interlock.journal.backends.sqlite.storage import SqliteStorage
from interlock.journal.storage import Conflict
from interlock.journal.store import Journal, Origin
from interlock.journal.subjects import Queue
from interlock.services.client import Client
from interlock.services.client.embedded import Embedded
from tests.support.engine import Engine, spec, until
from tests.support.unreliable import Unreliable

CHECK = Queue("check")
LEASE_S = 0.6


@pytest.fixture(params=["sqlite", "jetstream", "sqlite-unreliable", "jetstream-unreliable"])
async def connect(request, tmp_path):
    """Each call opens the same journal again, as another process would."""
    url = request.getfixturevalue("nats").url if request.param.startswith("jetstream") else None
    opened = []

    async def open_journal():
        storage = await (
            JetStreamStorage.open(url, LEASE_S, shards=2)
            if url
            else SqliteStorage.open(str(tmp_path / "j.db"), LEASE_S)
        )
        opened.append(Unreliable(storage, seed=len(opened)) if "unreliable" in request.param else storage)
        return Journal(opened[-1])

    open_journal.unreliable = "unreliable" in request.param
    yield open_journal
    for storage in opened:
        await storage.close()


def say(journal, run, text, expect=None, sender="parse", queue=CHECK):
    return journal.append(sender, queue, Origin(run), [Parsed(text)], expect)


async def texts(journal, run):
    return [(await journal.open(each)).event.document for each in await journal.read_fresh(journal.history(run))]


async def collect(journal, queue=CHECK, concurrency=8):
    seen = []

    async def handler(delivery):
        seen.append(((await journal.open(delivery.record)).event.document, delivery.timer, time.time()))
        return True

    await journal.queues.consume(queue, handler, concurrency)
    return seen


async def test_a_run_reads_back_in_order_and_alone(connect):
    journal, last = await connect(), {"r": 0, "r1": 0}
    for index in range(20):
        for run in last:
            last[run] = (await say(journal, run, f"{run}:{index}", last[run])).sequence
    other = await connect()
    assert await texts(other, "r") == [f"r:{index}" for index in range(20)]
    assert await other.storage.head(other.history("r1")) == last["r1"]
    assert await other.read_fresh(other.history("r1"), last["r1"]) == []
    assert await other.storage.head(other.history("none")) == 0


async def test_of_racing_writers_exactly_one_wins_and_knows_it(connect):
    journals, expect = [await connect(), await connect()], 0
    for _ in range(10):
        racers = [say(journals[index % 2], "r", str(index), expect) for index in range(6)]
        outcomes = await asyncio.gather(*racers, return_exceptions=True)
        [won] = [each for each in outcomes if not isinstance(each, Conflict)]
        assert await journals[0].read_fresh(journals[0].history("r"), expect) == [won]
        expect = won.sequence


async def test_a_lane_is_one_sender_in_one_run_whoever_is_addressed(connect):
    journal = await connect()
    first = await say(journal, "r", "a", 0)
    await say(journal, "r", "other lane", 0, sender="plan")
    await say(journal, "r2", "other run", 0)
    with pytest.raises(Conflict):
        await say(journal, "r", "b", 0, queue=Queue("execute", "orders.get"))
    await say(journal, "r", "b", first.sequence, queue=None)


async def test_a_ledger_key_is_its_own_lane_whatever_text_it_holds(connect):
    journal = await connect()
    for key in ("a", "a.*", "a.>", "a b\r\n", "é"):
        await journal.append_at(subjects.ledger_address("pay", key), Origin("r"), [Parsed("x")], 0)
    with pytest.raises(Conflict):
        await journal.append_at(subjects.ledger_address("pay", "a.*"), Origin("r"), [Parsed("x")], 0)


async def test_each_record_reaches_its_own_queue_even_if_stored_first(connect):
    journal = await connect()
    for index in range(10):
        await say(journal, f"r{index}", f"check {index}")
    await say(journal, "r", "pool", queue=Queue("execute", "a.b"))
    await say(journal, "r", "other pool", queue=Queue("execute", "a"))
    checks, pooled = await collect(await connect()), await collect(await connect(), Queue("execute", "a.b"))
    await until(lambda: len({text for text, *_ in checks}) == 10 and pooled)
    assert {text for text, *_ in checks} == {f"check {index}" for index in range(10)}
    assert {text for text, *_ in pooled} == {"pool"}


async def test_a_refused_or_abandoned_delivery_comes_again(connect):
    journal, calls = await connect(), []

    async def refuse_then_hang(delivery):
        calls.append(delivery)
        return len(calls) > 1 and await asyncio.Event().wait()

    await say(journal, "r", "work", 0)
    await journal.queues.consume(CHECK, refuse_then_hang, 1)
    await until(lambda: len(calls) == 2)
    await journal.queues.drain(0)
    seen = await collect(await connect())
    assert (await until(lambda: seen))[0][0] == "work"


async def test_a_slow_handler_keeps_its_delivery_from_a_second_worker(connect):
    running, overlaps, finished = set(), [], []

    async def slow(delivery):
        overlaps.append(len(running))
        running.add(asyncio.current_task())
        await asyncio.sleep(LEASE_S * 3)
        running.remove(asyncio.current_task())
        finished.append(delivery)
        return True

    journal = await connect()
    await journal.queues.consume(CHECK, slow, 4)
    await (await connect()).queues.consume(CHECK, slow, 4)
    await say(journal, "r", "work", 0)
    await until(lambda: finished)
    assert set(overlaps) == {0}


async def test_a_timer_outlives_its_process_and_is_not_early(connect):
    journal = await connect()
    record, at = await say(journal, "r", "later", 0, queue=None), time.time() + 1
    await journal.queues.schedule(CHECK, record, at)
    seen = await collect(await connect())
    text, timer, fired_at = (await until(lambda: seen))[0]
    assert (text, timer) == ("later", True)
    assert fired_at >= at


async def test_a_record_larger_than_any_message_is_stored_by_digest(connect):
    journal, large = await connect(), "x" * 3_000_000
    record = await say(journal, "r", large, 0)
    assert len(record.data) < 1000
    assert await texts(await connect(), "r") == [large]
    assert await journal.blobs.get_blob(digest(b"never stored")) is None


async def test_tables(connect):
    storage = (await connect()).storage
    for table, key, value in [("t", "a", b"1"), ("t", "b", b"2"), ("t", "a", b"3"), ("t", "c", b"4"), ("u", "a", b"5")]:
        await storage.put(table, key, value)
    await storage.delete("t", "c")
    assert list((await storage.scan("t")).items()) == [("b", b"2"), ("a", b"3")]
    assert (await storage.get("t", "c"), await storage.get("u", "a")) == (None, b"5")
    await storage.put("t", "brief", b"6", ttl_s=1)
    assert await storage.put_if_unchanged("t", "b", b"2", b"7", ttl_s=1)

    async def expired():
        return await storage.get("t", "brief") is None and await storage.get("t", "b") is None

    await until(expired)
    assert await storage.put_if_unchanged("t", "b", None, b"8")


async def put_if_absent(storage, key, value):
    try:
        return await storage.put_if_absent("t", key, value)
    except Unavailable:
        return await storage.put_if_absent("t", key, value)


async def test_racing_conditional_puts_all_learn_the_one_value_that_is_stored(connect):
    ports = [(await connect()).storage for _ in range(3)]
    for key in map(str, range(20)):
        held = await asyncio.gather(*(put_if_absent(ports[n % 3], key, b"%d" % n) for n in range(6)))
        assert {*held} == {await ports[0].get("t", key)}


async def test_a_conditional_put_keeps_a_value_and_takes_a_deleted_key(connect):
    storage = (await connect()).storage
    await storage.put("t", "a", b"first")
    assert await put_if_absent(storage, "a", b"second") == b"first"
    await storage.delete("t", "a")
    assert await put_if_absent(storage, "a", b"third") == b"third"
    assert await storage.scan("t") == {"a": b"third"}


async def test_of_writers_that_replace_the_same_value_exactly_one_wins(connect):
    ports, held = [(await connect()).storage for _ in range(3)], None
    for turn in range(5):
        values = [b"%d-%d" % (turn, n) for n in range(6)]
        won = await asyncio.gather(*(ports[n % 3].put_if_unchanged("t", "k", held, values[n]) for n in range(6)))
        held = await ports[0].get("t", "k")
        assert won == [value == held for value in values]
    assert not await ports[0].put_if_unchanged("t", "k", None, b"late")
    assert not await ports[0].put_if_unchanged("t", "other", held, b"late")


async def test_runs_that_share_keys_finish_with_one_payment_each(connect, tmp_path):
    tools, paid = Toolbox(), []

    @tools.effect("pay")
    async def pay(n: int, ctx: Context) -> int:
        paid.append(ctx.idempotency_key)
        return n

    engine = Engine(tmp_path)
    engine.tools = tools
    project, journals = engine.project(), [await connect(), await connect()]
    hosts = [Embedded(project, journal) for journal in journals]
    clients = [Client(project, principal="bot", transport=host) for host in hosts]
    workflow = spec(
        """
        - {id: paid, effect: pay, with: {n: "${n}"}, key: "k${n}", rollback: none}
        - end: "${paid}"
        """,
        inputs={"n": {}},
    )
    runs = await asyncio.gather(*(clients[n % 2].run(workflow, {"n": n // 3}) for n in range(12)))
    assert [(run.status, run.output) for run in runs] == [("succeeded", n // 3) for n in range(12)]
    assert sorted(paid) == ["k0", "k1", "k2", "k3"]
    assert [(await clients[0].audit(run.run)).problems for run in runs] == [()] * 12
    if connect.unreliable:
        assert all(
            sum(each.storage.injected[fault] for each in journals) for fault in ("duplicate", "unknown", "stale")
        )
    for host in hosts:
        await host._host.stop(5)
