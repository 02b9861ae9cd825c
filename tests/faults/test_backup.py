"""A backup holds a run that has ended and one that waits for approval. The original is destroyed."""

import shutil
import sqlite3
from contextlib import closing

from interlock.services.client import Client
from tests.faults.payment_project import SPEC, PaymentProject
from tests.support.servers import NatsServer

# Classified, so that the restore must bring the runs' data keys too.
SECRET_SPEC = SPEC.replace("{type: integer}}", "{type: integer}, classification: confidential}")


async def work(client):
    assert (await client.run(SECRET_SPEC, {"order": "a", "size": 300_000}, id="ended")).status == "succeeded"
    [task] = (await client.run(SECRET_SPEC, {"order": "large", "size": 1}, id="parked")).tasks
    return task, await client.key()


async def require_restored(payments, client, task, key):
    assert len((await client.show("ended")).output["text"]) == 300_000
    assert await client.tasks() == [task]
    assert (await client.acting_as("boss").approve(task.id, task.hash)).status == "succeeded"
    assert [(await client.audit(run, key)).ok for run in ("ended", "parked")] == [True, True]
    again = await client.run(SECRET_SPEC, {"order": "a", "size": 300_000})
    assert (again.effects[0].state, payments.paid()) == ("reused", ["a", "large"])


async def test_sqlite_is_copied_with_vacuum_into_while_it_is_in_use(shell, tmp_path):
    payments, file = PaymentProject(shell), shell.folder / ".interlock/journal.db"
    async with Client(payments.folder) as client:
        task, key = await work(client)
        with closing(sqlite3.connect(file)) as database:
            database.execute("VACUUM INTO ?", (str(tmp_path / "backup.db"),))
    for each in file.parent.glob("journal.db*"):
        each.unlink()
    shutil.copy(tmp_path / "backup.db", file)
    async with Client(payments.folder) as client:
        await require_restored(payments, client, task, key)


async def test_jetstream_is_copied_from_the_store_of_a_stopped_server(shell, nats, tmp_path):
    payments = PaymentProject(shell)
    worker = shell.start("serve", "all", env={"INTERLOCK_JOURNAL": nats.url})
    async with Client(payments.folder, journal=nats.url) as client:
        task, key = await work(client)
    for process in (worker, nats.process):
        process.terminate()
        process.wait()
    shutil.copytree(nats.folder / "jetstream", tmp_path / "restored/jetstream")
    shutil.rmtree(nats.folder)
    restored = NatsServer(tmp_path / "restored")
    restored.start()
    try:
        shell.start("serve", "all", env={"INTERLOCK_JOURNAL": restored.url})
        async with Client(payments.folder, journal=restored.url) as client:
            await require_restored(payments, client, task, key)
    finally:
        restored.kill()
