"""The real stages in the test's own process, with tools that the test declares and a clock that it can move."""

import asyncio
import json
import textwrap
import time

import msgspec

from interlock.contracts import Toolbox, documents
from interlock.contracts.events import Submitted
from interlock.contracts.settings import Settings
from interlock.journal import export
from interlock.journal.backends.sqlite.storage import SqliteStorage
from interlock.journal.run import snapshots
from interlock.journal.run.cached_run import CachedRun
from interlock.journal.run.state import RunState
from interlock.journal.store import Journal
from interlock.services.adapters.python.adapter import PythonAdapter
from interlock.services.authoring.replay.decisions import Replay
from interlock.services.client import Client
from interlock.services.client.embedded import Embedded
from interlock.services.gateway import index
from interlock.services.project import Project

PRINCIPALS = {
    "bot": {"roles": ["worker"]},
    "boss": {"roles": ["finance"]},
    "deputy": {"roles": ["finance"]},
    "admin": {"roles": ["operator"]},
    "stranger": {"roles": []},
}
ALLOW_ALL = {"name": "all", "allow": ["*"], "roles": ["worker", "finance"]}


def spec(steps, **sections):
    """A whole spec around some steps, written in YAML. Capabilities are declared for it."""
    steps = documents.load(textwrap.dedent(steps), "invalid_spec").value
    return {
        "version": 1,
        "workflow": "trial",
        "intent": {"owner": "tests", "objective": "Show one behaviour."},
        "capabilities": sorted(set(_capabilities(steps))),
        "steps": steps,
        "acceptance": {"ends": "output != null"},
    } | sections


def _capabilities(value):
    if isinstance(value, dict):
        yield from (value[key] for key in ("call", "effect", "model") if isinstance(value.get(key), str))
        yield from value.get("tools", ())
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _capabilities(child)


async def until(condition, timeout_s=60):
    async with asyncio.timeout(timeout_s):
        while True:
            found = condition()
            if found := await found if asyncio.iscoroutine(found) else found:
                return found
            await asyncio.sleep(0.01)


def require_snapshots_agree(export):
    """Takes about twenty snapshots while it folds a run, and checks that each restores to the run as it then was."""
    messages, parts = list(export.messages()), []
    cached = CachedRun(RunState(messages[0].envelope.run))
    for number, message in enumerate(messages if len(messages) <= 200 else ()):
        cached.read(message.record, message)
        if number % (1 + len(messages) // 20) == 0:
            parts.append(snapshots.encode(part := snapshots.next_part(cached)))
            cached.saved = (head := snapshots.next_head(cached, part, "")).saved
            parts = parts[-len(head.saved.parts) :]  # An upgrade starts them afresh.
            back = snapshots.restored(
                snapshots.decode_head(snapshots.encode(head)), [*map(snapshots.decode_part, parts)]
            )
            assert snapshot_facts(back) == snapshot_facts(cached)


def snapshot_facts(cached):
    state = msgspec.structs.replace(cached.state, touched={})
    return state, list(state.steps), list(state.inbox.receipts), cached.links, cached.lanes, cached.references


class Engine:
    def __init__(self, folder):
        self.folder, self.tools, self.skipped_s = folder, Toolbox(), 0.0
        self.settings = {"principals": PRINCIPALS, "policy": [ALLOW_ALL]}
        self.wrap = lambda port: port
        self._client = None

    def now(self):
        return time.time() + self.skipped_s

    def skip(self, seconds):
        self.skipped_s += seconds

    def project(self):
        project = Project(Settings.model_validate(self.settings), self.folder / "interlock.yaml")
        project.tools = project.tools | {name: PythonAdapter(tool) for name, tool in self.tools.tools.items()}
        return project

    async def client(self, principal="bot"):
        if self._client is None:
            project = self.project()
            self.journal = Journal(
                self.wrap(await SqliteStorage.open(str(self.folder / "journal.db"), 1e6, self.now)), self.now
            )
            self._client = Client(project, transport=Embedded(project, self.journal))
        return self._client.acting_as(principal)

    def define(self, workflow, steps, **sections):
        """Puts a spec in the project's folder of workflows."""
        (self.folder / "flows").mkdir(exist_ok=True)
        self.settings["workflows"] = ["flows"]
        (self.folder / "flows" / f"{workflow}.json").write_text(json.dumps(spec(steps, workflow=workflow, **sections)))

    async def run(self, steps, inputs=None, *, id=None, detach=False, **sections):
        if inputs:
            sections.setdefault("declared", {name: {} for name in inputs})
        if "declared" in sections:
            sections["inputs"] = sections.pop("declared")
        client = await self.client()
        run = await client.run(spec(steps, **sections), inputs, id=id, detach=detach)
        if detach:
            await client._opened[0].host()
        return run

    async def reaches(self, run, condition):
        client = await self.client()

        async def view():
            shown = await client.show(run)
            return shown if condition(shown) else None

        return await until(view)

    async def settles(self):
        """Returns once the planner has acted on every request made so far: it has then finished a later run."""
        assert (await self.run("- end: done")).status == "succeeded"

    async def ends(self, run):
        return await self.reaches(run, lambda shown: shown.status not in ("running", "waiting"))

    async def close(self):
        """Stops the stages. The next use restarts them on the same journal, with the current settings."""
        if self._client:
            await self._client.close()
            self._client = None

    async def require_replays(self):
        """Checks that every run which the test made can be replayed."""
        await self.close()
        if (self.folder / "journal.db").exists():
            journal = Journal(await SqliteStorage.open(str(self.folder / "journal.db")))
            exports = [await export.gather(journal, run) for run in await journal.tables.scan(index.ALL)]
            await journal.storage.close()
            readable = [each for each in exports if any(isinstance(m.event, Submitted) for m in each.messages())]
            assert [problem for each in readable if (problem := Replay(each).problem)] == []
            for each in readable:
                require_snapshots_agree(each)
