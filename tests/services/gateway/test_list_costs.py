"""What a list reads does not grow with the runs that it does not show. Nothing here is timed."""

import asyncio
from collections import Counter

import msgspec
import pytest

from interlock.contracts.errors import InterlockError
from interlock.contracts.views import RunSummary
from interlock.services.gateway import index, label_index, lists, run_search
from tests.support.engine import spec, until

ASKS = "- {id: said, ask: {role: %s, question: Well?}}\n- end: 1"
CROWD = 400


def gateway_of(client):
    return client._opened[0]._host


class Reads:
    """Counts the rows and the histories that a client's gateway reads."""

    def __init__(self, client, monkeypatch):
        self.counts, storage = Counter(), gateway_of(client).journal.storage
        for name in ("page", "get", "read", "head"):
            monkeypatch.setattr(storage, name, self._counted(name, getattr(storage, name)))

    def _counted(self, name, method):
        async def counted(*arguments):
            found = await method(*arguments)
            self.counts[name] += len(found) + 1 if name == "page" else 1
            return found

        return counted

    async def of(self, request):
        self.counts.clear()
        return await request, self.counts.total()


async def crowd(journal, entry, label_table=None):
    """Lists many copies of a run. They have no journals, so a list that read them would only waste its time."""

    async def add(run):
        summary = msgspec.structs.replace(entry.summary, run=run)
        row = msgspec.json.encode(msgspec.structs.replace(entry, summary=summary, written_at=journal.now()))
        await journal.tables.put_rows(run, dict.fromkeys([*index.tables_of(entry), *filter(None, [label_table])], row))

    await asyncio.gather(*(add(f"copy-{number}") for number in range(CROWD)))


async def indexed(journal, run, status):
    async def entry():
        found = await index.entry_of(journal, run)
        return found if found and found.summary.status == status else None

    return await until(entry)


async def test_a_list_reads_none_of_the_runs_that_its_caller_or_its_filter_rules_out(connect, monkeypatch):
    bot, rival = await connect(), await connect("rival")
    journal, telemetry = gateway_of(bot).journal, {"trace": {"kind": "'invoice'"}}
    await rival.run(spec(ASKS % "legal", workflow="rare", telemetry=telemetry), id="asks")
    await rival.run(spec("- end: 1", workflow="rare"), id="ends")
    await rival.run(spec("- fail: unlucky", workflow="rare"), id="fails")
    await bot.run(spec(ASKS % "finance", telemetry=telemetry), id="parked")
    for run, status in [("asks", "waiting"), ("ends", "succeeded"), ("fails", "failed"), ("parked", "waiting")]:
        entry = await indexed(journal, run, status)
    await bot.close()
    await rival.close()
    client = await connect("stranger")
    journal = gateway_of(client).journal
    [term] = (await label_index.row_of(journal, "parked")).terms
    await crowd(journal, entry, label_index.table_of(term))
    reads, label = Reads(client, monkeypatch), {"kind": "invoice"}
    for principal, filters, expected in [
        ("stranger", {}, []),
        ("stranger", {"status": "waiting"}, []),
        ("stranger", {"labels": label}, []),
        ("rival", {}, ["fails", "ends", "asks"]),
        ("rival", {"workflow": "trial"}, []),
        ("rival", {"labels": label}, ["asks"]),
        ("counsel", {"status": "waiting"}, ["asks"]),
        ("bot", {"status": "failed"}, []),
        ("admin", {"workflow": "rare"}, ["fails", "ends", "asks"]),
        ("admin", {"workflow": "rare", "status": "waiting"}, ["asks"]),
        ("admin", {"status": "succeeded"}, ["ends"]),
        ("admin", {"status": "running"}, []),
        ("admin", {"status": "cancelled"}, []),
        ("admin", {"error": "workflow_failed"}, ["fails"]),
    ]:
        found, cost = await reads.of(client.acting_as(principal).runs(limit=5, **filters))
        assert [run.run for run in found] == expected, (principal, filters)
        assert cost < (150 if filters else 30), (principal, filters)
    for principal, expected in [("stranger", []), ("counsel", ["asks"]), ("rival", ["asks"])]:
        found, cost = await reads.of(client.acting_as(principal).tasks())
        assert ([task.run for task in found], cost < 20) == (expected, True)


async def test_a_backlog_of_new_runs_is_filtered_by_reading_one_run_of_each_revision(engine, monkeypatch):
    monkeypatch.setattr(run_search, "_MAX_DOUBTS", 2)
    for number in range(12):
        await engine.run("- end: 1", id=f"r{number}", workflow="common" if number else "rare")
    entries = [await indexed(engine.journal, f"r{number}", "succeeded") for number in range(12)]
    await engine.close()
    client = await engine.client("admin")
    for entry in entries:
        await engine.journal.tables.put_rows(entry.summary.run, dict.fromkeys(index.tables_of(entry)))
        new = msgspec.structs.replace(entry.summary, status="running", workflow=None)
        await index.add(engine.journal, new, entry.summary.revision)
    reads = Reads(client, monkeypatch)
    assert [run.run for run in await client.runs(workflow="rare")] == ["r0"]
    assert reads.counts["read"] == 4


async def test_a_list_that_one_page_of_its_status_fills_reads_no_other_table(engine, monkeypatch):
    await engine.run("- fail: unlucky", id="r")
    await crowd(engine.journal, await indexed(engine.journal, "r", "failed"))
    reads = Reads(client := await engine.client(), monkeypatch)
    assert len(await client.runs(status="failed", limit=5)) == 5
    assert reads.counts["page"] < 20


async def test_a_list_of_ended_runs_does_not_pass_over_a_backlog(engine, monkeypatch):
    await engine.run("- end: 1", id="done")
    summary = (await indexed(engine.journal, "done", "succeeded")).summary
    for number in range(CROWD):
        await index.add(engine.journal, msgspec.structs.replace(summary, run=f"new{number}", status="running"))
    reads = Reads(client := await engine.client("admin"), monkeypatch)
    assert [run.run for run in await client.runs(status="succeeded")] == ["done"]
    assert reads.counts["page"] < CROWD / 2


@pytest.mark.parametrize("filters", [{"status": "waiting"}, {"workflow": "trial"}])
async def test_a_list_reads_only_a_sample_of_the_runs_that_wait_to_be_compiled(engine, monkeypatch, filters):
    monkeypatch.setattr(run_search, "_MAX_DOUBTS", 0)
    client = await engine.client("admin")
    monkeypatch.setattr(client._opened[0], "host_soon", lambda: None)
    for number in range(100):
        await client.run(spec("- end: 1"), id=f"r{number}", detach=True)
    reads = Reads(client, monkeypatch)
    assert await client.runs(**filters) == []
    assert 0 < reads.counts["head"] + reads.counts["read"] < 20


async def test_a_cursor_keeps_its_place_when_its_run_changes_or_leaves_the_list(engine):
    for number in range(6):
        await engine.run(ASKS % "finance", id=f"r{number}")
        await indexed(engine.journal, f"r{number}", "waiting")
    boss, admin = await engine.client("boss"), await engine.client("admin")
    readers = [(boss, {}), (admin, {}), (admin, {"status": "waiting"})]
    pages = [await client.runs(limit=2, **filters) for client, filters in readers]
    await boss.answer("r4.1", 1)
    await indexed(engine.journal, "r4", "succeeded")
    for (client, filters), page in zip(readers, pages, strict=True):
        following = await client.runs(limit=3, before=page[-1].cursor, **filters)
        assert [run.run for run in page + following] == ["r5", "r4", "r3", "r2", "r1"]
    with pytest.raises(InterlockError, match="a run's id must be"):
        await boss.runs(before="r4@nan")


@pytest.mark.parametrize("wait", ["{id: said, ask: {role: finance, question: Well?}}", "{id: late, wait: {for: 1h}}"])
async def test_a_run_that_has_woken_is_listed_as_running(engine, wait):
    called, may_return = asyncio.Event(), asyncio.Event()

    @engine.tools.read("slow", authoritative=True)
    async def slow() -> int:
        called.set()
        await may_return.wait()
        return 1

    await engine.run(f"- {wait}\n- {{id: got, call: slow, after: [{wait[5:9]}]}}\n- end: 1", id="r")
    await indexed(engine.journal, "r", "waiting")
    admin = await engine.client("admin")
    assert await admin.runs(status="running") == []
    if "ask" in wait:
        await admin.acting_as("boss").answer("r.1", 1, detach=True)
    else:
        engine.skip(3601)
    await called.wait()
    assert [run.run for run in await until(lambda: admin.runs(status="running"))] == ["r"]
    assert await admin.runs(status="waiting") == []
    may_return.set()
    await indexed(engine.journal, "r", "succeeded")
    assert [entry async for entry in index.newest(engine.journal, index.LIVE)] == []


async def test_rows_of_the_first_release_are_listed_before_and_after_they_are_added_to_the_new_tables(connect):
    client = await connect("rival")
    tables = gateway_of(client).journal.tables
    for number in range(120):
        summary = RunSummary(
            run=f"old-{number}",
            workflow="old",
            status="cancelled",
            principal="bot" if number % 50 else "rival",
            submitted_at=f"2026-01-01T00:{number * 7 % 60:02}:00.000Z",
        )
        await tables.put(index.ALL, summary.run, msgspec.json.encode({"summary": summary}))
    old = ["old-100", "old-50", "old-0"]
    assert [run.run for run in await client.runs()] == old
    await client.run(spec("- end: 1"), id="new")
    await indexed(gateway_of(client).journal, "new", "succeeded")
    assert list(await tables.scan(index.table_of("principal", "rival"))) == [*reversed(old), "new"]
    assert [run.run for run in await client.runs()] == ["new", *old]
    assert [run.run for run in await client.runs(before="old-100", status="cancelled")] == old[1:]


async def test_a_principals_lists_take_turns_and_stop_at_the_time_limit(engine, monkeypatch):
    client, reading = await engine.client("stranger"), []
    page = engine.journal.storage.page

    async def stuck(table, *arguments):
        if table != index.table_of("principal", "stranger"):
            return await page(table, *arguments)
        reading.append(table)
        try:
            await asyncio.Event().wait()
        finally:
            reading.pop()

    monkeypatch.setattr(engine.journal.storage, "page", stuck)
    await engine.settles()
    await until(lambda: client.acting_as("admin").runs(status="succeeded"))
    left = [asyncio.create_task(client.runs()) for _ in range(10)]
    await until(lambda: len(reading) >= lists.LISTS_AT_ONCE)
    assert len(await client.acting_as("bot").runs()) == 1
    assert len(reading) == lists.LISTS_AT_ONCE
    for request in left:
        request.cancel()
    await until(lambda: not reading)
    monkeypatch.setattr(lists, "TIME_LIMIT_S", 0.05)
    with pytest.raises(InterlockError, match="the list was not ready"):
        await client.runs()
    await until(lambda: not reading)
