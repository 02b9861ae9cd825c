"""A migration loses nothing, repeats nothing, and never leaves two journals open."""

import asyncio
import itertools
import shutil
import sqlite3
import time
from contextlib import closing
from functools import partial

import pytest

from interlock.contracts.errors import InterlockError, Unavailable
from interlock.journal import catalog, export, subjects
from interlock.journal.audit.verify import audit
from interlock.journal.migration import moving, numbering
from interlock.journal.storage import Conflict
from interlock.services.host.maintenance.places import place
from tests.support.engine import spec, until


async def filled(site, journal="old.db"):
    client = await site.client(journal)
    await site.pay(client, "ann", classified="confidential")
    await site.pay(client, "bob", "wait")
    await client.close()


async def takes_work(site, journal):
    try:
        storage = (await site.project(journal).open_journal()).storage
    except InterlockError:
        return False
    try:
        await storage.put("probe", "probe", b"1")
        return bool(await storage.head(subjects.run_history("ann", storage.shards)))
    except Unavailable:
        return False
    finally:
        await storage.close()


def intercept(around):
    """Returns a `meddle` that passes each of a migration's writes to `around(name, write, *arguments)`."""

    def wrap(part, *names):
        for name in names:
            setattr(part, name, partial(around, name, getattr(part, name)))

    def meddle(source, target):
        wrap(source, "swap_mark", "close_runs", "close_all")
        create = target.create

        async def created():
            storage, contents = await create()
            wrap(storage, "append", "schedule", "put", "put_blob", "put_secret")
            wrap(contents, "swap_mark")
            return storage, contents

        target.create = created

    return meddle


async def test_a_kill_after_any_kind_of_write_leaves_at_most_one_journal_open_and_is_repaired_by_a_repeat(site):
    await filled(site)
    writes = []

    async def note(name, write, *given):
        writes.append(name)
        return await write(*given)

    shutil.copy(site.at("old.db"), site.at("counted.db"))
    counts = (await site.copy("counted.db", "counted-new.db", meddle=intercept(note))).counts
    points = [at for at, name in enumerate(writes) if writes.count(name) < 5 or writes[:at].count(name) == 3]
    assert len({writes[at] for at in points}) == 8
    for point in points:
        old, new, number = f"old-{point}.db", f"new-{point}.db", itertools.count()
        shutil.copy(site.at("old.db"), site.at(old))

        async def die(name, write, *given, point=point, number=number):
            if (at := next(number)) <= point:
                result = await write(*given)
            if at >= point:
                raise InterlockError("internal_error", "killed")
            return result

        with pytest.raises(InterlockError, match="killed"):
            await site.copy(old, new, meddle=intercept(die))
        assert not (await takes_work(site, old) and await takes_work(site, new)), writes[point]
        again = (await site.copy(old, new)).counts
        assert again is None if point == len(writes) - 1 else again.records == counts.records
        assert (await takes_work(site, old), await takes_work(site, new)) == (False, True)


@pytest.mark.parametrize("lost", ["schedule", "put", "put_blob", "put_secret", "changed", "pending"])
async def test_a_faulty_copy_fails_its_check_and_cannot_be_opened(site, lost):
    await filled(site)
    await site.pay(await site.client("old.db", hosts=False), "cy", detach=True)
    await site.stack.aclose()

    async def spoil(name, write, *given):
        if name == "append" and lost == "changed":
            return await write(given[0], given[1].replace(b"bob", b"eve", 2).replace(b"eve", b"bob", 1), given[2])
        if name == "append" and lost == "pending":
            return await write(given[0]._replace(queue=None), *given[1:])
        return None if name == lost else await write(*given)

    with pytest.raises(InterlockError, match="the copy failed its check"):
        await site.copy("old.db", "new.db", meddle=intercept(spoil))
    with pytest.raises(InterlockError, match="unfinished copy"):
        await site.journal("new.db")


async def test_a_worker_that_stays_on_the_old_journal_stores_its_receipt_and_pays_nothing_more(old, site):
    stale = await site.client(old)
    await site.pay(stale, "bob", "wait")
    site.bank.script = ["hang"]
    await site.pay(stale, "ann", detach=True)
    await until(lambda: site.bank.calls == 2)
    storage = (await site.journal(old)).storage

    async def answer_once_closed():
        await until(lambda: refuses_runs(storage))
        site.bank.release.set()

    await asyncio.gather(site.copy(old, "new.db"), answer_once_closed())
    with pytest.raises(Unavailable):
        await storage.append(subjects.ledger_address("pay", "cy"), b"{}")
    with pytest.raises(Unavailable, match="moved it to"):
        await site.pay(stale, "cy")
    client = await site.client("new.db")
    assert (await site.ends(client, "ann")).status == "succeeded"
    [ledger] = (await client.journal("ann")).ledgers.values()
    assert b'"witness":"tool"' in ledger[-1].data
    await client.signal("bob", "go", 1)
    assert [(await client.audit(run)).ok for run in ("ann", "bob")] == [True, True]
    assert (await site.pay(client, "ann", id="again")).effects[0].state == "reused"
    assert site.bank.moves == ["pay bob", "pay ann"]


async def refuses_runs(storage):
    try:
        await storage.append(subjects.run_address("probe", 1, "gateway", None), b"{}")
    except Unavailable:
        return True
    return False


async def test_an_answered_read_behind_an_unacknowledged_one_is_not_made_again(nats, site):
    site.settings["workers"], reads, release = {"fuse": False}, [], asyncio.Event()

    @site.engine.tools.read("look")
    async def look(name: str) -> str:
        reads.append(name)
        if reads == ["slow"]:
            await release.wait()
        return name

    steps = spec("- {id: seen, call: look, with: {name: '${name}'}}\n- end: ${seen}", inputs={"name": {}})
    client = await site.client(nats.url)
    await client.run(steps, {"name": "slow"}, id="slow", detach=True)
    await until(lambda: reads)
    await client.run(steps, {"name": "quick"}, id="quick")
    await site.copy(nats.url, "new.db")
    release.set()
    with closing(sqlite3.connect(site.at("new.db"))) as db:
        query = "SELECT history FROM deliveries JOIN records USING (sequence) WHERE queue = 'execute.look'"
        assert db.execute(query).fetchall() == [(subjects.run_history("slow", 1),)]
    assert (await site.ends(await site.client("new.db"), "slow")).output == "slow"
    assert reads == ["slow", "quick", "slow"]


async def test_tables_of_any_name_keep_their_order_and_their_expiry(nats, site):
    tables = (await site.journal("old.db")).tables
    for key in "cabd":
        await tables.put("later.family", key, key.encode())
    await tables.put("later.family", "a", b"again")
    await tables.delete("later.family", "d")
    await tables.put("later", "brief", b"1", 600)
    await site.copy("old.db", nats.url)
    await site.copy(nats.url, "new.db")
    assert await (await site.journal("new.db")).tables.page("later.family", 9) == [
        ("a", b"again"),
        ("b", b"b"),
        ("c", b"c"),
    ]
    with closing(sqlite3.connect(site.at("new.db"))) as db:
        [(expires_at,)] = db.execute("SELECT expires_at FROM pairs WHERE name = 'later'")
    assert time.time() + 500 < expires_at < time.time() + 700


REPLACE = "UPDATE records SET data = CAST(replace(data, '\"{0}\":', '\"{0}\":9') AS BLOB) WHERE sequence = {1}"
SECOND, THIRD = (
    f"(SELECT sequence FROM records WHERE history LIKE '%.ann' ORDER BY 1 LIMIT 1 OFFSET {n})" for n in (1, 2)
)


@pytest.mark.parametrize(
    ("change", "verdict"),
    [
        (REPLACE.format("at", SECOND), "changed"),
        (REPLACE.format("sequence", SECOND), "changed"),
        (f"DELETE FROM records WHERE sequence = {SECOND}", "removed"),
        (
            f"CREATE TEMP TABLE t AS SELECT * FROM records WHERE sequence IN ({SECOND}, {THIRD});"
            " UPDATE records SET data = (SELECT data FROM t WHERE t.sequence != records.sequence)"
            " WHERE sequence IN (SELECT sequence FROM t)",
            "reordered",
        ),
    ],
    ids=["bytes", "sequence", "removed", "reordered"],
)
async def test_tampering_with_a_migrated_journal_fails_the_audit(site, change, verdict):
    await filled(site)
    await site.copy("old.db", "new.db")
    with closing(sqlite3.connect(site.at("new.db"))) as db:
        db.executescript(change)
    journal = await site.journal("new.db")
    report = audit(await export.gather(journal, "ann"), await catalog.public_keys(journal))
    assert f"was {verdict}" in report.problems[0]


async def test_a_record_that_only_looks_like_a_copy_keeps_its_own_sequence(site):
    await filled(site)
    await site.copy("old.db", "new.db")
    journal = await site.journal("new.db")
    first, *_, last = await journal.storage.read(journal.history("bob"))
    forged, address = numbering.wrapped(first), subjects.run_address("bob", 1, "execute", None, whole_run=True)
    with pytest.raises(Conflict):
        await journal.storage.append(address, forged, last.sequence + 1)
    sequence = await journal.storage.append(address, forged, last.sequence)
    assert await journal.storage.read(journal.history("bob"), last.sequence) == [(sequence, address.subject, forged)]


async def test_an_unfit_target_or_a_dry_run_leaves_the_journal_open(site):
    await filled(site)
    await filled(site, "used.db")
    await site.client("served.db")
    for target, why in {"used.db": "is not empty", "old.db": "is in use", "served.db": "services are running"}.items():
        with pytest.raises(InterlockError, match=why):
            await site.copy("old.db", target)
    assert (await site.copy("old.db", "new.db", dry_run=True)).counts.runs == 2
    assert not (site.folder / "new.db").exists()
    assert await takes_work(site, "old.db")


async def test_an_abandoned_migration_reopens_the_journal_and_can_never_be_finished(old, site):
    await filled(site, old)

    async def fail(name, write, *given):
        if name == "put_secret":
            raise InterlockError("internal_error", "killed")
        return await write(*given)

    with pytest.raises(InterlockError, match="killed"):
        await site.copy(old, "new.db", meddle=intercept(fail))
    assert not await takes_work(site, old)
    async with place(site.project(old), None) as here:
        await moving.abandon(await here.as_source(), False)
    assert (await (await site.client(old)).signal("bob", "go", 1)).status == "succeeded"
    with pytest.raises(InterlockError, match="cannot finish"):
        await site.copy(old, "new.db")


async def test_a_backup_of_a_busy_journal_restores_to_one_that_finishes_and_pays_nothing_twice(old, site):
    client, names = await site.client(old), (f"v{number}" for number in itertools.count())

    async def keep_paying():
        while not done.is_set():
            await client.signal((await site.pay(client, next(names), "wait")).run, "go", 1)

    done = asyncio.Event()
    async with asyncio.TaskGroup() as group:
        for _ in range(4):
            group.create_task(keep_paying())
        await until(lambda: site.bank.calls > 5)
        counts = await site.copy(old, "backup.db", moving.back_up)
        done.set()
    assert (await site.pay(client, "later")).status == "succeeded"
    with pytest.raises(Unavailable, match="is a backup"):
        await site.pay(await site.client("backup.db", hosts=False), "ann", detach=True)

    site.settings["look_first"], paid = ["pay"], list(site.bank.moves)
    for target in ("first.db", "new.db"):
        assert (await site.copy("backup.db", target)).is_restore
    restored = await site.client("new.db")

    async def waiting():
        runs = await restored.runs(limit=1000)
        return len(runs) == counts.runs and all(each.status != "running" for each in runs) and runs

    for run in await until(waiting):
        if run.status == "waiting":
            await restored.signal(run.run, "go", 1)
        assert ((await site.ends(restored, run.run)).status, (await restored.audit(run.run)).ok) == ("succeeded", True)
    assert (await site.pay(restored, "later")).status == "succeeded"
    assert site.bank.moves == paid
