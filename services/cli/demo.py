"""The demo, which runs the refund example in a temporary folder, against a payment provider in another process."""

import asyncio
import http.client
import json
import os
import signal
import subprocess
import sys
import textwrap
from contextlib import AsyncExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlsplit

from interlock.contracts.errors import InterlockError
from interlock.contracts.views import Run
from interlock.services.cli import diagnostics, text
from interlock.services.cli.examples import copy_example
from interlock.services.cli.terminal import Terminal
from interlock.services.client import Client
from interlock.services.host.local import children, crash_switch, up
from interlock.services.host.nats import server
from interlock.services.project import Project

_PROVIDER = "REFUND_PROVIDER_URL"
_CRASH = {crash_switch.VARIABLE: "after_provider:payments.refund"}
_TIMEOUT_S = 120


async def run_demo(terminal: Terminal, nats: bool) -> dict[str, Any]:
    """Sets up and runs the demo, and returns its report."""
    if nats:
        server.find()
    # The demo must not reach the user's own journal or provider, whatever their shell says.
    for name in ("INTERLOCK_JOURNAL", "INTERLOCK_PRINCIPAL", "REFUND_PROVIDER_KEY", crash_switch.VARIABLE):
        os.environ.pop(name, None)
    async with AsyncExitStack() as exits:
        folder = Path(exits.enter_context(TemporaryDirectory(prefix="interlock-demo-")))
        copy_example("refund", folder)
        with (folder / "interlock.yaml").open("a") as settings:
            settings.write("workers: {lease: 2s}\n")
        provider = children.spawn([sys.executable, folder / "provider.py", "0"], stdout=subprocess.PIPE)
        exits.push_async_callback(children.stop, [provider], 5)
        os.environ[_PROVIDER] = (await children.first_line(provider)).rpartition(" ")[2]
        services = None
        if nats:
            terminal.say("Starting nats-server and the six services...")
            services = await exits.enter_async_context(up.running(Project.load(folder), 0, quiet=True))
        demo = _Demo(terminal, folder, services)
        exits.push_async_callback(demo.client.close)
        try:
            return await asyncio.wait_for(demo.run(), _TIMEOUT_S)
        except TimeoutError:
            raise InterlockError("unavailable", f"the demo did not finish within {_TIMEOUT_S} seconds") from None


class _Demo:
    """The demo's six parts, each of which prints what it does."""

    def __init__(self, terminal: Terminal, folder: Path, services: up.Stack | None) -> None:
        self.terminal, self.folder, self.services = terminal, folder, services
        self.spec = folder / "refund.yaml"
        self.client = Client(folder, journal=services.url if services else None, host_detached=False)

    def heading(self, title: str) -> None:
        self.terminal.say(f"\n== {title}")

    def show(self, words: str) -> None:
        self.terminal.say(textwrap.indent(words, "   "))

    def outcome(self, run: Run) -> Run:
        payment = next((effect.state for effect in run.effects if effect.step == "payment"), "not reached")
        self.show(
            f"run {run.run}: {run.status}, payment {payment}" + (f", {text.value(run.output)}" if run.output else "")
        )
        return run

    async def run(self) -> dict[str, Any]:
        rejected = await self.rejected()
        self.heading("2. A small refund is paid.")
        small = self.outcome(await self.client.run(self.spec, self.ticket("small"), id="small"))
        held, large = await self.approved()
        killed, crashed = await self.crashed()
        self.heading("5. The provider, which ignores idempotency keys, counts its own payments.")
        payments = _payments()
        self.show("\n".join(f"{charge}: {text.count(count, 'refund')}" for charge, count in payments.items()))
        self.heading("6. Each run's journal is audited against its signed attestation.")
        runs = (small, large, crashed)
        audits = [await self.client.audit(run.run) for run in runs]
        self.show("\n".join(map(text.audit, audits)) + "\n")
        shown = {"rejected": rejected, "held_for_approval": held, "worker_killed": killed}
        went_well = all(run.status == "succeeded" for run in runs) and all(report.ok for report in audits)
        ok = went_well and all(shown.values()) and list(payments.values()) == [1] * len(runs)
        return {"ok": ok, **shown, "payments": payments, "runs": runs, "audits": audits}

    def ticket(self, name: str) -> dict[str, Any]:
        return dict(json.loads((self.folder / f"{name}.json").read_text()))

    async def rejected(self) -> bool:
        self.heading("1. A spec that pays whatever the customer's message names is rejected before anything runs.")
        careless = self.spec.read_text().replace(
            '{charge: "${order.charge}", amount', '{charge: "${request.order_id}", amount'
        )
        run = await self.client.run(careless, self.ticket("small"), id="careless")
        self.show(diagnostics.render_all((each for each in run.diagnostics if each.severity == "error"), "refund.yaml"))
        return run.error is not None and run.error.code == "unsafe_effect"

    async def approved(self) -> tuple[bool, Run]:
        self.heading("3. A large refund waits for finance, whose approval names the hash of exactly what will be sent.")
        run = held = self.outcome(await self.client.run(self.spec, self.ticket("large"), id="large"))
        for task in held.tasks:
            self.show(f"preview {text.value(task.preview)}\nfinance-lead approves {task.hash}")
            run = self.outcome(await self.client.acting_as("finance-lead").approve(task.id, task.hash))
        return held.status == "waiting", run

    async def crashed(self) -> tuple[bool, Run]:
        self.heading("4. A worker is killed just after the provider says yes, before that is written down.")
        if self.services:
            await self.services.start_service("commit", _CRASH)
            worker = self.services.services["commit"]
        else:
            await self.client.close()  # Otherwise this process would send the refund itself.
            command = [*children.INTERLOCK, "serve", "all", "--config", str(self.folder)]
            worker = children.spawn(command, _CRASH, subprocess.DEVNULL, subprocess.DEVNULL)
        try:
            await self.client.run(self.spec, self.ticket("crash"), id="crash", detach=True)
            await asyncio.to_thread(worker.wait)
        finally:
            await children.stop([worker], 5)
        killed = worker.returncode == -signal.SIGKILL
        self.show(f"process {worker.pid} " + ("died of SIGKILL" if killed else f"exited with {worker.returncode}"))
        self.outcome(await self.client.show("crash"))
        self.show("another worker takes over, and asks the provider instead of paying again")
        if self.services:
            await self.services.start_service("commit")
        return killed, self.outcome(await self.client.wait("crash"))


def _payments() -> dict[str, int]:
    """Returns how many refunds the provider has paid for each charge."""
    connection = http.client.HTTPConnection(urlsplit(os.environ[_PROVIDER]).netloc, timeout=10)
    try:
        connection.request("GET", "/v1/refunds")
        charges = [refund["charge"] for refund in json.load(connection.getresponse())["data"]]
    finally:
        connection.close()
    return {charge: charges.count(charge) for charge in charges}
