import asyncio
import sqlite3
import time
from contextlib import closing

from interlock.journal.backends.database import Database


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
