"""Records a release's golden journals, on SQLite and on JetStream.

Install the release from a checkout of its own. Then, from the root of this one:

    ../release/.venv/bin/python -m tests.golden.record tests/golden/releases/COMMIT

Each archive holds the journal, the public key, the provider's mutations and an outline of each run. The last timers
fall due about a minute later, and the tests wait for them. Add a folder for each release, and never change one.
"""

import asyncio
import json
import sqlite3
import sys
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

from tests.golden.deployment import BACKENDS, SPECS, deployed, has_ended, outline, until
from tests.support.servers import wait_for


class Recording:
    """A run's id is also its `order`."""

    def __init__(self, deployment, client):
        self.deployment, self.clerk, self.faults = deployment, client, deployment.folder / "faults"
        self.lead, self.counsel, self.admin = map(client.acting_as, ("lead", "counsel", "admin"))
        self.faults.mkdir()

    def fault(self, run, fault):
        return self.faults / f"{run}.{fault}"

    async def submit(self, run, workflow, fault=None, **inputs):
        if fault:
            self.fault(run, fault).touch()
        inputs = inputs if "number" in inputs else {"order": run} | inputs
        await self.clerk.run(SPECS[workflow], inputs, id=run, detach=True)
        if fault == "stall":
            wait_for(self.fault(run, "stalled").exists, f"{run} to reach its tool")

    async def reach(self, status, run, workflow, fault=None, **inputs):
        await self.submit(run, workflow, fault, **inputs)
        return await self.expect(status, run)

    async def expect(self, status, run):
        view = await until(self.clerk, run)
        assert view.status == status, view
        return view

    async def approve(self, view):
        """Its first task, as someone who may."""
        task = view.tasks[0]
        await (self.counsel if "legal" in task.roles else self.lead).approve(task.id, task.hash, detach=True)
        return await until(self.clerk, view.run)

    async def ended_runs(self):
        await self.reach("succeeded", "paid", "priced")
        await self.reach("succeeded", "reused", "pay", order="paid")
        await self.reach("failed", "conflict", "pay", order="paid", amount=7)
        await self.reach("succeeded", "refused-once", "pay", "refuse")
        await self.reach("succeeded", "caught", "looping", "broken")
        await self.reach("succeeded", "offloaded", "large")
        await self.reach("succeeded", "deferred", "thrifty")
        await self.reach("succeeded", "sealed", "secret")
        await self.reach("succeeded", "erased", "secret")
        await self.admin.erase("erased")
        await self.reach("failed", "rejected", "invalid")
        await self.reach("failed", "failed", "priced", "broken")

        await self.reach("failed", "resumed", "priced", "broken")
        self.fault("resumed", "broken").unlink()
        await self.clerk.resume("resumed", detach=True)
        await self.expect("succeeded", "resumed")

        await self.reach("waiting", "rolled-back", "signalled")
        await self.clerk.cancel("rolled-back", rollback=True, detach=True)
        await self.expect("cancelled", "rolled-back")

        await self.submit("withdrawn", "pay", "stall")
        await self.clerk.cancel("withdrawn", detach=True)
        while b'"withdraw"' not in (await self.clerk.journal("withdrawn")).encode():  # noqa: ASYNC110
            await asyncio.sleep(0.03)
        self.fault("withdrawn", "stall").unlink()
        await self.expect("cancelled", "withdrawn")

        [task] = (await self.reach("waiting", "denied", "pay", amount=1000)).tasks
        await self.lead.reject(task.id, "too much", detach=True)
        await self.expect("failed", "denied")

        view = await self.reach("waiting", "outdated", "pay", amount=1000)
        self.fault("outdated", "fee").touch()
        assert (await self.approve(await self.approve(view))).status == "succeeded"

        view = await self.reach("waiting", "countersigned", "countersigned")
        assert (await self.approve(await self.approve(view))).status == "succeeded"

        published = await self.clerk.publish(SPECS["pay"])
        await self.clerk.run(None, {"order": "published"}, workflow=published.workflow, id="published", detach=True)
        await self.expect("succeeded", "published")

    async def resolved_run(self):
        [task] = (await self.reach("waiting", "resolved", "wiring", "lose-reply")).tasks
        await self.admin.resolve(task.id, receipt="found by a person", detach=True)
        await self.expect("succeeded", "resolved")

    async def renewed_run(self):
        await self.submit("renewed", "overtime")
        view = await until(self.clerk, "renewed", lambda view: view.tasks)
        await self.clerk.signal("renewed", "delivered", detach=True)
        await self.approve(view)
        assert (await until(self.clerk, "renewed", has_ended)).status == "succeeded"

    async def runs_with_awkward_values(self):
        await self.reach("succeeded", "default", "shipping")
        await self.reach("waiting", "default-approval", "shipping")
        await self.reach("succeeded", "number", "numbered", number=566712522)
        await self.reach("waiting", "number-signal", "numbered", number=566712523, held=True)
        await self.reach("succeeded", "number-in-text", "notice", number=566712522)
        await self.reach("succeeded", "decimal", "claim", amount="120.50")
        await self.reach("waiting", "decimal-approval", "claim", amount="120.50")
        # Compared as text, the first is within the limit of 250.00 and the second is not.
        for run, amount in (("decimal-over", "1000.00"), ("decimal-under", "30.00")):
            await self.submit(run, "claim", amount=amount)
            await until(self.clerk, run, has_ended)

    async def parked_runs(self):
        await self.reach("waiting", "approval", "pay", amount=1000)
        await self.reach("waiting", "encrypted", "secret", amount=1000)
        await self.reach("waiting", "review", "checked")
        await self.reach("waiting", "escalated", "escalating", "broken")
        await self.reach("waiting", "question", "asking")
        await self.reach("waiting", "signal", "signalled")
        await self.reach("waiting", "to-roll-back", "signalled")
        await self.reach("waiting", "dormant", "dormant")
        await self.approve(await self.reach("waiting", "second-approval", "countersigned"))
        await self.approve(await self.reach("waiting", "fan-out", "batch", amounts=[1, 1000, 2000, 3000]))
        assert (await self.reach("waiting", "set-aside", "pay", "bug")).error.code == "set_aside"

    async def runs_in_flight(self):
        """Their timers must not fire, nor their calls time out, before the worker is killed."""
        await self.reach("waiting", "timer", "delayed")
        await self.submit("backoff", "priced", "busy")
        await until(self.clerk, "backoff", lambda view: view.steps and view.steps[0].status == "retrying")
        await self.reach("waiting", "expiring", "expiring")
        await self.reach("succeeded", "retained", "retained")
        model = self.deployment.model
        model.stalls, calls = True, len(model.requests)
        await self.submit("mid-turn", "agent")
        wait_for(lambda: len(model.requests) == calls + 2, "the agent's second turn")
        await self.submit("mid-read", "priced", "stall")
        await self.submit("mid-effect", "pay", "stall")


async def record_runs(deployment):
    worker = deployment.shell.start("serve", "all")
    async with deployment.client() as client:
        recording = Recording(deployment, client)
        await recording.ended_runs()
        await asyncio.gather(
            recording.resolved_run(),
            recording.renewed_run(),
            recording.reach("waiting", "unknown-applied", "wiring", "lose-reply"),
            recording.reach("waiting", "unknown-lost", "wiring", "lose-request"),
        )
        await recording.runs_with_awkward_values()
        await recording.parked_runs()
        await recording.runs_in_flight()
        worker.kill()
        worker.wait()
        gateway = deployment.serve_gateway()
        await recording.submit("queued", "pay")
        await recording.admin.show("paid")
        outlines = {each.run: outline(await client.show(each.run)) for each in await client.runs(limit=1000)}
        (deployment.folder / "runs.json").write_text(json.dumps(outlines, indent=1))
        (deployment.folder / "key.pem").write_text(await client.key())
    for process in (gateway, deployment.nats.process) if deployment.nats else ():
        process.terminate()
        process.wait()


def archive(folder, backend, file):
    """Takes the journal as docs/how-to/operations.md says to back it up."""
    store = "nats/jetstream" if backend == "jetstream" else "journal.db"
    if backend == "sqlite":
        with closing(sqlite3.connect(folder / store)) as database:
            database.execute("VACUUM INTO ?", (str(folder / "backup.db"),))
        (folder / "backup.db").replace(folder / store)

    def anonymous(member):
        data = (folder / member.name).read_bytes() if member.isfile() else b""
        for path in (folder.parent, Path.cwd(), Path(sys.prefix).parent):
            assert f"{path}/".encode() not in data, f"{member.name} holds the path {path}"
        return member.replace(uid=0, gid=0, uname="", gname="", deep=False)

    with tarfile.open(file, "x:xz") as tar:
        for name in (store, "key.pem", "provider.jsonl", "runs.json"):
            tar.add(folder / name, name, filter=anonymous)


def main(destination):
    destination.mkdir(parents=True)
    for backend in BACKENDS:
        with tempfile.TemporaryDirectory() as folder:
            with deployed(Path(folder), backend) as deployment:
                asyncio.run(record_runs(deployment))
            archive(Path(folder), backend, destination / f"{backend}.tar.xz")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
