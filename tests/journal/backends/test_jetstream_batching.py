"""Writes that arrive together share an atomic batch, and each still gets its own true answer."""

import asyncio

import pytest

from interlock.contracts.errors import Unavailable
from interlock.contracts.events import Parsed
from interlock.journal.backends.jetstream import names
from interlock.journal.backends.jetstream.storage import JetStreamStorage
from interlock.journal.storage import Conflict, Record
from interlock.journal.store import Journal, Origin

STREAM = names.journal_stream(0)
RUNS = [f"r{number}" for number in range(30)]


@pytest.fixture
async def storage(nats, monkeypatch):
    storage = await JetStreamStorage.open(nats.url)
    publish, storage.batches = storage._api.publish, []

    async def watched(subject, data, headers=None):
        answer = await publish(subject, data, headers)
        storage.batches += [answer["count"]] if "batch" in answer else []
        return answer

    monkeypatch.setattr(storage._api, "publish", watched)
    yield storage
    await storage.close()


async def say_all(storage, runs, expect=0, senders=None):
    journal, senders = Journal(storage), senders or ["parse"] * len(runs)
    said = (
        journal.append(sender, None, Origin(run), [Parsed(run)], expect, whole_run=True)
        for run, sender in zip(runs, senders, strict=True)
    )
    return await asyncio.gather(*said, return_exceptions=True)


async def stored(storage, runs):
    return [await storage.read(Journal(storage).history(run)) for run in runs]


async def allow_batches(storage, allowed):
    config = (await storage._api.call(f"STREAM.INFO.{STREAM}"))["config"]
    await storage._api.call(f"STREAM.UPDATE.{STREAM}", config | {"allow_atomic": allowed})


async def test_each_record_of_a_batch_gets_its_own_sequence(storage):
    records = await say_all(storage, RUNS)
    assert (storage.batches, await stored(storage, RUNS)) == ([30], [[record] for record in records])


async def test_one_conflict_fails_only_its_own_write(storage):
    [earlier] = await say_all(storage, RUNS[7:8])
    outcomes = await say_all(storage, RUNS)
    assert isinstance(outcomes[7], Conflict)
    assert await stored(storage, RUNS) == [[record] for record in [*outcomes[:7], earlier, *outcomes[8:]]]


async def test_rivals_in_one_group_have_one_winner(storage):
    outcomes = await say_all(storage, RUNS * 2, senders=["parse"] * 30 + ["plan"] * 30)
    assert storage.batches == [30]
    assert [type(each) for each in outcomes] == [Record] * 30 + [Conflict] * 30


async def test_a_batch_whose_answer_is_lost_is_stored_once(storage, monkeypatch):
    publish = storage._api.publish

    async def unanswered(subject, data, headers=None):
        if "batch" in (answer := await publish(subject, data, headers)):
            raise Unavailable("no answer")
        return answer

    monkeypatch.setattr(storage._api, "publish", unanswered)
    records = await say_all(storage, RUNS)
    assert (storage.batches, await stored(storage, RUNS)) == ([30], [[record] for record in records])


async def test_a_server_that_refuses_batches_gets_single_writes(storage):
    await allow_batches(storage, False)
    records = await say_all(storage, RUNS)
    assert (storage.batches, await stored(storage, RUNS)) == ([], [[record] for record in records])


async def test_a_stream_from_an_older_release_is_sent_no_batch(storage, nats):
    await allow_batches(storage, False)
    later = await JetStreamStorage.open(nats.url)
    assert later._api.batched == {names.LEDGER, names.TABLES}
    await later.close()


async def test_a_writer_that_gives_up_does_not_hold_up_the_others(storage):
    puts = [asyncio.create_task(storage.put("t", run, b"1")) for run in RUNS]
    await asyncio.sleep(0)
    puts[0].cancel()
    await asyncio.gather(*puts[1:])
    assert set(await storage.scan("t")) >= set(RUNS[1:])


async def test_an_answered_batch_survives_a_kill_of_the_server(storage, nats):
    records = await say_all(storage, RUNS)
    nats.kill()
    nats.start()
    later = await JetStreamStorage.open(nats.url)
    assert (storage.batches, await stored(later, RUNS)) == ([30], [[record] for record in records])
    await later.close()
