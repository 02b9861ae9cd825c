"""An archived run audits and replays from its file, and neither its id nor its keys are ever free again."""

import sqlite3
from contextlib import closing, nullcontext
from pathlib import Path

import pytest

from interlock.contracts import verbs
from interlock.contracts.errors import InterlockError
from interlock.journal import routing
from interlock.journal.audit.verify import audit
from interlock.journal.export import Export
from interlock.journal.migration import leftovers, moving
from interlock.services.authoring.replay.decisions import Replay
from interlock.services.host.maintenance import archive_files
from interlock.services.host.maintenance.archiving import Archiver
from interlock.services.host.maintenance.places import place
from tests.support.engine import spec

OWN, SHARED = "o" * 300_000, "s" * 300_000


async def archive(site, name, *, age_s=0, reopenable=False, journal=None):
    journal = journal or await site.journal(name)
    with archive_files.locked(folder := site.folder / "archive"):
        archiver = Archiver(journal, folder, journal.now() - age_s, "admin", reopenable)
        return await archiver.run(lambda label, total: nullcontext(lambda: None))


async def free(site, name):
    """Frees the space as the command does, and returns the journal that is then in use."""
    if "://" in name:
        await site.copy(name, "freed.db")
        return "freed.db"
    async with place(site.project(name), None) as here:
        await (await here.existing()).free_archived()
    return name


def exported(site, run):
    return Export.decode((site.folder / "archive" / f"{run}.jsonl").read_text())


def size_of(site, name):
    with closing(sqlite3.connect(site.at(name))) as db:
        return db.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").fetchone()[0]


async def test_archived_runs_free_their_space_and_keep_their_ids_keys_and_receipts(old, site):
    client = await site.client(old)
    receipt = (await site.pay(client, "ann", note=OWN)).output
    await site.pay(client, "bob", "wait")
    await site.pay(client, "cy", "fail")
    await site.pay(client, "dee", "wait")
    await client.signal("dee", "go", 1)
    before = await client.journal("ann")
    assert (await archive(site, old, age_s=3600)).archived == 0
    tally = await archive(site, old)
    assert (tally.archived, tally.reopenable, (await archive(site, old)).archived) == (2, 1, 0)

    # A timer of an archived run is still delivered on JetStream, until a copy leaves it behind.
    journal = await site.journal(old)
    records = await journal.read_fresh(journal.history("dee"))
    await journal.queues.schedule(routing.PLAN, records[0], journal.now() - 1)
    await site.pay(client, "eve")
    assert await journal.read_fresh(journal.history("dee")) == records

    now = await free(site, old)
    assert size_of(site, now) < len(OWN)
    client = client if now == old else await site.client(now)
    found = exported(site, "ann")
    assert (found.records, found.blobs) == (before.records, before.blobs)
    assert (audit(found, await client.keys()).ok, Replay(found).problem) == (True, None)
    view = await client.show("ann")
    assert (view.status, view.erased, Path(view.archived).name) == ("succeeded", False, "ann.jsonl")
    assert {run.run: run.status for run in await client.runs()}["ann"] == "succeeded"
    assert (await client._ask(verbs.DETAILS, verbs.AboutRun("ann"))).view.archived == view.archived
    for refused in (client.audit, client.attestation, client.resume, lambda run: site.pay(client, run, note=OWN)):
        with pytest.raises(InterlockError, match=r"archived to .*ann\.jsonl"):
            await refused("ann")
    again = await site.pay(client, "ann", id="again", note=OWN)
    assert (again.effects[0].state, again.output, (await client.audit("again")).ok) == ("reused", receipt, True)
    assert (await client.signal("bob", "go", 1)).status == "succeeded"
    assert (await client.cancel("cy", rollback=True)).effects[0].state == "undone"
    assert site.bank.moves == ["pay ann", "pay bob", "pay cy", "pay dee", "pay eve", "undo cy"]


async def test_a_blob_stays_while_another_run_or_the_ledger_names_it(site):
    client = await site.client("old.db")
    steps = "- {id: paid, effect: pay, with: {to: '${to}', amount: 1}, key: large, rollback: none}\n- end: done"
    large = spec(steps, inputs={"to": {}})
    assert (await client.run(large, {"to": OWN}, id="large-arguments")).error is None
    for run in ("ended", "twin"):
        await site.pay(client, "ann", "wait", id=run, note=SHARED)
    await client.signal("ended", "go", 1)
    assert (await archive(site, "old.db")).archived == 2
    await free(site, "old.db")
    assert (await client.signal("twin", "go", 1)).status == "succeeded"
    assert (await client.audit("twin")).ok
    assert (await client.run(large, {"to": OWN}, id="again")).effects[0].state == "reused"
    assert (await client.audit("again")).ok


async def test_an_encrypted_run_is_archived_sealed_and_can_still_be_erased(site):
    client = await site.client("old.db")
    await site.pay(client, "ann", note="a private note", classified="confidential")
    await site.pay(client, "bob", telemetry={"retention": "30d"})
    tally = await archive(site, "old.db")
    assert (tally.archived, tally.awaiting_erasure) == (1, 1)
    await free(site, "old.db")
    found = exported(site, "ann")
    assert (found.keys, b"private" in found.encode(), audit(found, await client.keys()).ok) == ({}, False, True)
    with pytest.raises(InterlockError, match="no role"):
        await client.acting_as("stranger").journal("ann")
    found.keys |= (await client.journal("ann")).keys
    assert Replay(found).state.inbox.submitted.inputs["note"] == "a private note"
    assert (await site.pay(client.acting_as("boss"), "ann", id="theirs")).error.code == "effect_conflict"
    assert (await site.pay(client, "ann", id="mine")).effects[0].state == "reused"

    view = await client.acting_as("admin").erase("ann")
    assert (view.erased, bool(view.archived), (await client.journal("ann")).keys) == (True, True, {})
    assert (await site.pay(client, "ann", id="after")).error.code == "effect_conflict"
    assert site.bank.moves == ["pay ann", "pay bob"]


async def test_a_run_that_is_resumed_while_it_is_exported_is_left_whole(old, site, monkeypatch):
    client, journal = await site.client(old), await site.journal(old)
    await site.pay(client, "ann", "fail")
    append = journal.append

    async def after_a_rollback(*given):
        await client.cancel("ann", rollback=True)
        return await append(*given)

    monkeypatch.setattr(journal, "append", after_a_rollback)
    tally = await archive(site, old, reopenable=True, journal=journal)
    assert (tally.archived, tally.changed, (await client.show("ann")).archived) == (0, 1, None)
    assert (await archive(site, old, reopenable=True)).archived == 1
    assert exported(site, "ann").records[-1].sequence == (await client.journal("ann")).archived.through


async def test_a_kill_before_the_leftovers_are_noted_is_repaired_by_a_repeat(site):
    client = await site.client("first.db")
    await site.pay(client, "ann", note=OWN)
    await client.close()
    await site.copy("first.db", "old.db")
    journal = await site.journal("old.db")
    await archive(site, "old.db")
    await journal.tables.delete(leftovers.TABLE, "ann")
    await archive(site, "old.db")
    await free(site, "old.db")
    assert len(await journal.read_fresh(journal.history("ann"))) == 1
    assert size_of(site, "old.db") < len(OWN)


async def test_a_damaged_run_is_left_and_another_runs_file_is_never_replaced(site):
    client = await site.client("other.db")
    await site.pay(client, "ann")
    await archive(site, "other.db")
    theirs = exported(site, "ann")
    client = await site.client("old.db")
    await site.pay(client, "ann")
    await site.pay(client, "bob")
    with closing(sqlite3.connect(site.at("old.db"))) as db, db:
        db.execute("DELETE FROM records WHERE history LIKE 'interlock.ledger.%' AND CAST(data AS TEXT) LIKE '%bob%'")
    tally = await archive(site, "old.db")
    assert (tally.archived, list(tally.problems), (await client.show("bob")).archived) == (1, ["bob"], None)
    assert exported(site, "ann") == theirs
    assert audit(Export.decode(Path((await client.show("ann")).archived).read_text()), await client.keys()).ok


async def test_a_restored_run_that_went_another_way_gets_a_file_of_its_own(site):
    client = await site.client("old.db")
    await site.pay(client, "ann", "wait")
    await site.copy("old.db", "backup.db", moving.back_up)
    assert (await client.signal("ann", "go", 1)).status == "succeeded"
    await archive(site, "old.db")
    paid = exported(site, "ann")
    await site.copy("backup.db", "new.db")
    restored = await site.client("new.db")
    await restored.cancel("ann")
    assert (await archive(site, "new.db", reopenable=True)).archived == 1
    cancelled = Export.decode(Path((await restored.show("ann")).archived).read_text())
    assert exported(site, "ann") == paid
    assert cancelled.records[0] == paid.records[0]
    assert cancelled.records[-1] != paid.records[-1]
