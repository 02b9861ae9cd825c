"""A copy of `project/` with its journal, its model and its provider, as the recording and the tests both use it."""

import asyncio
import json
import os
import re
import shutil
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

from interlock.services.client import Client
from tests.golden.warm_shell import WarmShell
from tests.support.providers import ModelServer, Says
from tests.support.servers import NatsServer

PROJECT = Path(__file__).with_name("project")
BACKENDS = ("sqlite", "jetstream")
SPECS = {
    re.search(r"^workflow: (\w+)", text, re.MULTILINE)[1]: text
    for text in (PROJECT / "workflows.yaml").read_text().split("---\n")
}


class Model(ModelServer):
    """Asks for the price if it has that tool, and then answers."""

    stalls = False

    def respond(self, request):
        if request.get("tools") and request["messages"][-1]["role"] != "tool":
            return Says(calls=[("price", {"order": "any"})])
        return Says("an order", hangs=self.stalls)


class Deployment:
    def __init__(self, folder, shell, model, nats):
        self.folder, self.shell, self.model, self.nats = folder, shell, model, nats

    def client(self, principal="clerk"):
        return Client(self.folder, principal=principal, journal=self.nats and self.nats.url)

    def serve_gateway(self):
        """Lets clients in, and moves no run. An embedded journal needs no process for that."""
        return self.nats and self.shell.start("serve", "gateway")

    def mutations(self):
        """All that the provider has done, oldest first."""
        return [json.loads(line) for line in (self.folder / "provider.jsonl").read_text().splitlines()]


@contextmanager
def deployed(folder, backend):
    """`folder` may hold a journal already."""
    with ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, GOLDEN_MASTER_KEY="the golden journals hold no real secret"))
        model, shell, nats = Model(), WarmShell(folder), None
        stack.callback(model.stop)
        shutil.copytree(PROJECT, folder, dirs_exist_ok=True)
        settings = folder / "interlock.yaml"
        settings.write_text(settings.read_text().replace("PORT", str(model.server_port)))
        if backend == "jetstream":
            nats = NatsServer(folder / "nats")
            nats.start()
            stack.callback(nats.kill)
            shell.env["INTERLOCK_JOURNAL"] = nats.url
        stack.callback(shell.close)
        yield Deployment(folder, shell, model, nats)


async def until(client, run, condition=lambda view: view.status != "running"):
    """Polls, since `wait` would host the stages of an embedded journal in this process."""
    give_up_at = time.monotonic() + 90
    while not condition(view := await client.show(run)):
        assert time.monotonic() < give_up_at, f"gave up waiting for {view}"
        await asyncio.sleep(0.03)
    return view


def has_ended(view):
    return view.status not in ("running", "waiting")


def outline(view):
    """What a later version must still say about a run. Messages may be reworded."""
    return {
        "workflow": view.workflow,
        "status": view.status,
        "principal": view.principal,
        "submitted_at": view.submitted_at,
        "erased": view.erased,
        "output": view.output,
        "error": view.error and view.error.code,
        "tokens": view.usage.tokens,
        "steps": [[step.id, step.status, step.attempts] for step in view.steps],
        "effects": [[effect.step, effect.key, effect.state, effect.receipt] for effect in view.effects],
        "tasks": [[task.id, task.kind, list(task.roles), task.hash, task.args, task.preview] for task in view.tasks],
    }
