"""The label index, and the other filters of `runs`."""

import asyncio
import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest

from interlock.contracts.errors import InterlockError
from interlock.contracts.run_filters import parse_labels, parse_since
from interlock.services.gateway import label_index, labels
from tests.support.counting import Counting
from tests.support.engine import spec, until

TRACE = {"trace": {"invoice": "invoice", "vendor": "vendor"}}
PLAIN = spec("- end: 1", inputs={"invoice": {}, "vendor": {}}, telemetry=TRACE)
SECRET = PLAIN | {"inputs": {"invoice": {}, "vendor": {"classification": "confidential"}}}


async def found(client, **wanted):
    return [run.run for run in await client.runs(labels=wanted)]


def journal_of(client):
    return client._opened[0]._host.journal


async def test_search_matches_numbers_texts_and_items_of_lists(connect):
    client = await connect()
    odd = "a.b *>\r\nÄ" + "x" * 300
    values = {"number": 4711, "text": "4711", "whole": 4711.0, "list": [1, 4711], "other": 47110, "odd": odd}
    for run, invoice in (values | {"decimal": "9.50", "flag": True, "mapping": {"n": 4711}}).items():
        await client.run(PLAIN, {"invoice": invoice, "vendor": "acme"}, id=run)
    assert await found(client, invoice="4711") == ["list", "whole", "text", "number"]
    assert await found(client, vendor="acme", invoice=4711) == ["list", "whole", "text", "number"]
    assert await found(client, invoice=[4711, 1]) == ["list"]
    assert await found(client, invoice=odd.replace("Ä", "A\u0308")) == ["odd"]
    assert await found(client, invoice=Decimal("9.50")) == ["decimal"]
    assert await found(client, invoice="true") == ["flag"]
    assert await found(client, vendor=4711) == await found(client, invoice="*") == []
    [page] = await client.runs(labels={"invoice": 4711}, before="whole", limit=1)
    assert (page.labels, page.revision) == ({"invoice": "4711", "vendor": "acme"}, (await client.show("text")).revision)
    assert {run.run: run.labels["invoice"] for run in await client.runs()}["odd"] == odd[:200] + "…"


async def test_a_steps_labels_are_found_while_its_run_moves_and_a_later_step_replaces_them(connect, engine):
    release = asyncio.Event()

    @engine.tools.read("slow.read")
    async def slow() -> int:
        await release.wait()
        return 1

    steps = """
        - {id: bill, set: {number: 4711}, labels: {invoice: "${self.number}", at: read}}
        - {id: slow, call: slow.read, with: {}, after: [bill], labels: {at: matched}}
        - end: ${slow}
    """
    client = await connect()
    await client.run(spec(steps), id="r", detach=True)
    await client._opened[0].host()
    try:
        # A search would index a recent run itself, so this first waits for the planner's announcement to do so.
        await until(lambda: journal_of(client).tables.get("labels", "r"))
        [moving] = await client.runs(labels={"invoice": 4711, "at": "read"})
    finally:
        release.set()
    assert (moving.status, moving.labels) == ("running", {"invoice": 4711, "at": "read"})
    await client.wait("r")
    await until(lambda: found(client, at="matched"))
    assert (await found(client, at="read"), await found(client, invoice=4711)) == ([], ["r"])


async def test_a_search_reads_no_more_as_other_runs_are_added(engine):
    counting = Counting()
    engine.wrap = counting.wrap
    client, pages, costs = await engine.client(), [], []
    page = engine.journal.tables.page

    async def noted(table, limit, before=None):
        pages.append(table)
        return await page(table, limit, before)

    engine.journal.tables.page = noted
    assert await found(client, invoice=0) == []
    for batch in (range(2), range(2, 22)):
        for n in batch:
            await client.run(PLAIN, {"invoice": n, "vendor": "acme"}, id=f"r{n}")
        await counting.idle()
        counting.counts.clear()
        pages.clear()
        assert await found(client, vendor="acme", invoice=0) == ["r0"]
        assert "runs" not in pages
        costs.append(+counting.counts)
    assert costs == [{"table reads": 2}] * 2


async def test_a_search_shows_only_runs_that_the_caller_may_see(connect):
    bot = await connect()
    rival, examiner = bot.acting_as("rival"), bot.acting_as("examiner")
    await rival.run(PLAIN, {"invoice": 1, "vendor": "acme"}, id="theirs")
    await bot.run(PLAIN, {"invoice": 1, "vendor": "acme"}, id="ours")
    assert [await found(each, invoice=1) for each in (bot, rival, examiner)] == [
        ["ours"],
        ["theirs"],
        ["ours", "theirs"],
    ]
    assert await rival.runs(labels={"invoice": 1}, before="ours") == []
    with pytest.raises(InterlockError, match="may not index"):
        await bot.reindex(["ours"])


async def test_a_secret_is_not_indexed_and_erasure_removes_the_rest(connect, engine):
    admin = await connect("admin")
    await admin.acting_as("bot").run(SECRET, {"invoice": "INV-77", "vendor": "Hush Ltd"}, id="r")
    assert await found(admin, invoice="INV-77") == ["r"]
    assert await found(admin, vendor="Hush Ltd") == await found(admin, vendor="[redacted]") == []
    assert (await admin.runs())[0].labels == {"invoice": "INV-77", "vendor": "[redacted]"}
    journal = journal_of(admin)
    row = await label_index.row_of(journal, "r")
    [table] = map(label_index.table_of, row.terms)
    stored = b"".join(file.read_bytes() for file in engine.folder.rglob("*") if file.is_file())
    assert table.encode() in stored
    assert b"INV-77" not in stored
    assert b"Hush" not in stored

    assert (await admin.erase("r")).labels == {}
    assert (await found(admin, invoice="INV-77"), (await admin.runs())[0].labels) == ([], {})
    assert (await journal.tables.scan(table), await journal.tables.get("labels", "r")) == ({}, None)
    assert await label_index.shown(journal, "r", row) == {}
    assert await admin.reindex(["r"]) == 0


async def test_a_crash_while_indexing_leaves_no_row_that_erasure_misses(engine, monkeypatch):
    admin = await engine.client("admin")
    tables, put_rows = engine.journal.tables, engine.journal.tables.put_rows

    async def crash(key, values):
        if "labels" in values:
            raise asyncio.CancelledError
        await put_rows(key, values)

    def term_rows():
        with closing(sqlite3.connect(engine.folder / "journal.db")) as db:
            return db.execute("SELECT count(*) FROM pairs WHERE name LIKE 'labels.%'").fetchone()[0]

    monkeypatch.setattr(tables, "put_rows", crash)
    await admin.acting_as("bot").run(SECRET, {"invoice": [1, 2, 3], "vendor": "Hush Ltd"}, id="r")
    await until(lambda: term_rows() == 3)
    monkeypatch.undo()
    await admin.erase("r")
    assert term_rows() == 0


async def test_the_filters_on_errors_and_time(engine):
    client = await engine.client()
    await engine.run("- fail: unlucky", id="old")
    engine.skip(3 * 3600)
    await engine.run("- fail: unlucky", id="new")
    await engine.run("- end: 1", id="fine")

    async def listed(**wanted):
        return [run.run for run in await client.runs(**wanted)]

    assert await listed(error="workflow_failed") == ["new", "old"]
    assert await listed(error="tool_error") == []
    for since in ("2h", timedelta(hours=2), datetime.now() + timedelta(hours=1)):
        assert await listed(since=since) == ["fine", "new"]
    assert await listed(since=date(2020, 1, 1), error="workflow_failed") == ["new", "old"]
    await client.resume("old")
    assert await listed(since="2h", status="failed") == ["new"]
    for wanted, hint in [
        ({"error": "tool_eror"}, "did you mean 'tool_error'"),
        ({"since": "2"}, "such as 2h"),
        ({"labels": {"n": list(range(21))}}, "at most 20"),
        ({"labels": {"n": []}}, "a value"),
        ({"labels": {"n": None}}, "labels"),
    ]:
        with pytest.raises(InterlockError, match=hint):
            await listed(**wanted)


@pytest.mark.parametrize(
    "written", ["1h30m", "2026-03-01", "2026-03-01 00:00 UTC", "2026-03-01T00:00:00.000Z", "2026-03-01t01:00+01:00"]
)
def test_since_takes_durations_dates_and_times(written):
    midnight = datetime(2026, 3, 1, tzinfo=UTC).timestamp()
    assert parse_since(written, midnight + 5400) == midnight


def test_labels_as_they_are_typed():
    assert parse_labels(["a=1", "b=x=y", "a=2", "c="]) == {"a": ["1", "2"], "b": ["x=y"], "c": [""]}
    for wrong in ("invoice", "=1"):
        with pytest.raises(InterlockError, match="NAME=VALUE"):
            parse_labels([wrong])


def test_a_list_of_runs_cuts_long_labels_short():
    assert labels.abridged({"n": list(range(1000))}) == {"n": [*range(20), "…"]}
    assert len(str(labels.abridged({str(n): ["x" * 999] * 99 for n in range(99)}))) < 33_000
