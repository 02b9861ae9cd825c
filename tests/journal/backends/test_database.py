import asyncio
import sqlite3
import sys
import time
from contextlib import closing
from subprocess import PIPE

from interlock.journal.backends.sqlite.checkpoints import LOG_LIMIT_BYTES
from interlock.journal.backends.sqlite.database import Database


async def test_a_write_that_waited_for_the_lock_is_committed_though_the_loop_is_held_up(tmp_path):
    database = await Database.open(str(tmp_path / "journal.db"))
    with closing(sqlite3.connect(tmp_path / "journal.db", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        stored = database.write(lambda db: db.execute("INSERT INTO blobs VALUES ('a', 'b')").rowcount)
        await asyncio.sleep(0.05)
        assert not stored.done()
        other.execute("COMMIT")
        give_up_at = time.monotonic() + 20
        while not other.execute("SELECT 1 FROM blobs").fetchone():
            assert time.monotonic() < give_up_at
    assert await stored == 1
    await database.close()


async def test_commits_and_checkpoints_are_synced_through_the_drives_cache(tmp_path):
    database = await Database.open(str(tmp_path / "journal.db"))
    wanted = {"synchronous": 2, "fullfsync": 1, "checkpoint_fullfsync": 1, "wal_autocheckpoint": 0}
    assert {name: (await database.rows(f"PRAGMA {name}"))[0][0] for name in wanted} == wanted
    await database.close()


async def test_no_other_connection_can_commit_during_a_checkpoint(tmp_path):
    file, could_write = tmp_path / "a journal?.db", []
    database = await Database.open(str(file))

    def try_to_write(statement):
        if "wal_checkpoint" in statement:
            with closing(sqlite3.connect(file, timeout=0, isolation_level=None)) as other:
                try:
                    other.execute("BEGIN IMMEDIATE")
                    could_write.append(True)
                except sqlite3.OperationalError:
                    could_write.append(False)

    await database.read(lambda db: db.set_trace_callback(try_to_write))
    for number in range(100):
        await database.change("INSERT INTO blobs VALUES (?, ?)", number, bytes(200_000))
    assert could_write in ([False] * 4, [False] * 5)
    assert file.with_name(f"{file.name}-wal").stat().st_size < 1.1 * LOG_LIMIT_BYTES
    await database.close()


WRITER = """
import asyncio, sys
from interlock.journal.backends.sqlite.storage import SqliteStorage

async def write(file, name):
    storage = await SqliteStorage.open(file)
    for number in range(200):
        await storage.put(name, str(number), bytes(50_000))
        await storage.put_if_absent("owners", str(number), name.encode())
        print((await storage.put_if_absent("owners", str(number), b"late")).decode())
    await storage.close()

asyncio.run(write(*sys.argv[1:]))
"""


async def test_processes_that_write_and_checkpoint_together_lose_nothing_and_agree_on_each_owner(tmp_path):
    file = str(tmp_path / "journal.db")
    database = await Database.open(file)
    writers = [
        await asyncio.create_subprocess_exec(sys.executable, "-c", WRITER, file, name, stdout=PIPE) for name in "abc"
    ]
    told = await asyncio.gather(*(writer.communicate() for writer in writers))
    assert [writer.returncode for writer in writers] == [0] * 3
    assert len({output for output, _ in told}) == 1
    assert await database.rows("PRAGMA integrity_check") == [("ok",)]
    assert await database.rows("SELECT count(*) FROM pairs") == [(800,)]
    assert (tmp_path / "journal.db-wal").stat().st_size < 3 * LOG_LIMIT_BYTES
    await database.close()


async def test_a_write_that_can_wait_shares_the_next_transaction_and_is_never_left_behind(tmp_path):
    database, commits = await Database.open(str(tmp_path / "journal.db")), []
    await database.read(lambda db: db.set_trace_callback(lambda sql: commits.append(sql) if sql == "COMMIT" else None))

    def insert(name):
        return lambda db: db.execute("INSERT INTO blobs VALUES (?, '')", (name,)).rowcount

    assert await asyncio.gather(database.write_soon(insert("a")), database.write(insert("b"))) == [1, 1]
    assert (len(commits), await database.write_soon(insert("c"))) == (1, 1)
    last = database.write_soon(insert("d"))
    await database.close()
    assert last.result() == 1
