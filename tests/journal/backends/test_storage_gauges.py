"""Tests, on both backends, the storage operations that lists and metrics depend on."""

import asyncio
import random
import time

import pytest

from interlock.contracts.events import Parsed
from interlock.journal.backends.jetstream.storage import JetStreamStorage
from interlock.journal.backends.sqlite.storage import SqliteStorage
from interlock.journal.store import Journal, Origin
from interlock.journal.subjects import Queue
from tests.support.engine import until

CHECK = Queue("check")


@pytest.fixture(params=["sqlite", "jetstream"])
async def storage(request, tmp_path):
    url = request.getfixturevalue("nats").url if request.param == "jetstream" else None
    storage = await (JetStreamStorage.open(url, shards=2) if url else SqliteStorage.open(str(tmp_path / "j.db")))
    yield storage
    await storage.close()


async def test_a_backlog_counts_what_waits_and_what_is_in_hand_but_no_future_timer(storage):
    release, held = asyncio.Event(), []

    async def hold(delivery):
        held.append(delivery)
        return await release.wait()

    async def counts(wanted):
        return (await storage.backlog(CHECK))[0] == wanted

    assert storage.connected
    assert await storage.backlog(CHECK) == (0, None)
    await storage.consume(CHECK, hold, 1)
    began = time.time()
    first = await Journal(storage).append("parse", CHECK, Origin("r"), [Parsed("x")])
    stored = time.time()
    for run in "abcd":
        await Journal(storage).append("parse", CHECK, Origin(run), [Parsed("x")])
    await storage.schedule(CHECK, first, time.time() + 3600)
    await until(lambda: held)
    await until(lambda: counts(5))
    at_least, (_, age_s) = time.time() - stored, await storage.backlog(CHECK)
    assert at_least - 0.001 <= age_s <= time.time() - began + 0.001
    await storage.schedule(CHECK, first, time.time())
    await until(lambda: counts(6))
    release.set()
    await until(lambda: counts(0))
    assert await storage.backlog(CHECK) == (0, None)


async def test_a_delivery_says_whether_it_has_come_before(storage):
    seen = []

    async def refuse_once(delivery):
        seen.append(delivery.redelivered)
        return len(seen) > 1

    await storage.consume(CHECK, refuse_once, 1)
    await Journal(storage).append("parse", CHECK, Origin("r"), [Parsed("x")])
    await until(lambda: len(seen) == 2)
    assert seen == [False, True]


async def test_pages_give_a_table_newest_first_across_gaps_rewrites_and_deletions(storage):
    chance = random.Random(1)
    assert await storage.page("t", 5) == []
    for burst in (80, 1, 40, 2):
        await asyncio.gather(*(storage.put("t", f"k{chance.randrange(150)}", b"%d" % n) for n in range(burst)))
        await asyncio.gather(*(storage.put("other", "k", b"x") for _ in range(120)))
        await storage.delete("t", chance.choice(list(await storage.scan("t"))))
    expected = list((await storage.scan("t")).items())[::-1]
    for limit in (1, 7, 500):
        found = []
        while page := await storage.page("t", limit, found[-1][0] if found else None):
            assert len(page) == min(limit, len(expected) - len(found))
            found += page
        assert found == expected
    assert await storage.page("t", 5, "absent") == []
