"""A run that is restored from a snapshot is the run that its records fold to."""

import os
import sqlite3
from contextlib import closing

import pytest

from interlock.journal.run import snapshots
from interlock.journal.run.cache import RunCache
from interlock.journal.run.snapshot_store import SnapshotStore
from tests.support.counting import Counting
from tests.support.engine import snapshot_facts

TABLE = "snapshots-all"
LONG_THEN_ASK = """
- {id: n, set: 0}
- {while: n < TURNS, max: 10000, do: [{id: more, call: add, with: {n: "${n}"}, writes: n}]}
- {id: said, ask: {role: finance, question: "Well?"}}
- end: "${n}"
"""


@pytest.fixture
def counts(engine):
    @engine.tools.read("add", authoritative=True)
    async def add(n: int) -> int:
        return n + 1

    counting = Counting()
    engine.wrap = counting.wrap
    return counting.counts


async def park(engine, turns, **options):
    run = await engine.run(LONG_THEN_ASK.replace("TURNS", str(turns)), id="r", **options)
    await engine.close()
    return run.tasks[0].id


async def test_a_new_process_finishes_a_long_run_without_reading_it_all(engine, counts):
    task = await park(engine, 1000)
    counts.clear()
    assert (await (await engine.client("boss")).answer(task, "Yes.")).output == 1000
    assert counts["records read"] <= 2 * snapshots.EVERY_RECORDS + 10
    report = await (await engine.client()).audit("r")
    assert (report.ok, report.records > 1000, report.unattested) == (True, True, 0)


async def test_a_short_run_costs_no_look_for_a_snapshot(engine, counts):
    await park(engine, 3)
    client = await engine.client()
    counts.clear()
    await client.show("r")
    assert counts["table reads"] == 0


async def test_snapshots_grow_in_proportion_to_the_run(engine, counts):
    sizes = []
    for turns in (600, 2400):
        counts.clear()
        await engine.run(LONG_THEN_ASK.replace("TURNS", str(turns)))
        sizes.append((counts["blob bytes"], counts["record bytes"]))
    (small, _), (large, records) = sizes
    assert 0 < large < min(5 * small, records / 4)


async def spoil(engine, statement):
    with closing(sqlite3.connect(engine.folder / "journal.db")) as db, db:
        assert db.execute(statement).rowcount


@pytest.mark.parametrize(
    "statement",
    [
        f"UPDATE pairs SET value = x'00' WHERE name = '{TABLE}'",
        f"UPDATE pairs SET value = CAST(json_set(CAST(value AS TEXT), '$.layout', '') AS BLOB) WHERE name = '{TABLE}'",
        "UPDATE blobs SET data = x'00' WHERE hex(substr(data, 1, 1)) = '78'",
        "DELETE FROM blobs WHERE hex(substr(data, 1, 1)) = '78'",
    ],
    ids=["a damaged row", "another version's", "changed blobs", "missing blobs"],
)
async def test_a_snapshot_that_cannot_be_used_is_ignored(engine, counts, statement):
    task = await park(engine, 450)
    await spoil(engine, statement)
    counts.clear()
    assert (await (await engine.client("boss")).answer(task, "Yes.")).output == 450
    assert counts["records read"] > 450


async def test_a_snapshot_that_is_newer_than_a_restored_journal_is_ignored(engine, counts):
    await park(engine, 450)
    await spoil(engine, "DELETE FROM records WHERE sequence > 300")
    await engine.client()
    restored, folded = (RunCache(engine.journal, snapshot_table=table) for table in (TABLE, None))
    assert snapshot_facts(await restored.load("r")) == snapshot_facts(await folded.load("r"))
    assert (await restored.load("r")).position == 300


async def test_erasing_a_run_makes_its_snapshots_unreadable(engine, counts):
    engine.settings["encrypt"] = "all"
    task = await park(engine, 450)
    await (await engine.client("boss")).answer(task, "Yes.")
    store = SnapshotStore(engine.journal, TABLE)
    assert await store.load("r") is not None
    await (await engine.client("admin")).erase("r")
    assert await store.load("r") is None
    await engine.close()
    assert (await (await engine.client()).show("r")).erased


async def test_a_fan_out_that_shares_a_large_value_does_not_copy_it_into_snapshots(engine, counts):
    steps = """
    - {id: all, for_each: "${x.rows}", max: 500, concurrency: 20, do: [
        {id: one, call: add, with: {n: 1}, checks: {small: self < x.limit}}]}
    - end: done
    """
    rows = [os.urandom(50).hex() for _ in range(300)]
    assert (await engine.run(steps, {"x": {"limit": 5, "rows": rows}})).output == "done"
    assert counts["records read"] > 2 * snapshots.EVERY_RECORDS
    assert counts["blob bytes"] < 3 * len("".join(rows))
