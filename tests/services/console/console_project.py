"""A project that is served by a console, and an HTTP client that signs in to it."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx2
import yaml

from interlock.services.client import Client
from tests.support.engine import spec
from tests.support.refund_project import RefundProject
from tests.support.servers import wait_for

TOOLS = '''
from pathlib import Path

from interlock.contracts import Toolbox

HERE = Path(__file__).parent
tools = Toolbox()


@tools.effect("wire.send", settles_within="100ms")
def send(to: str, amount: int) -> dict:
    """Each line of wires.txt is a payment. The reply to one for `lost` never comes."""
    with (HERE / "wires.txt").open("a") as wires:
        print(to, file=wires)
    if to.startswith("lost"):
        raise ConnectionError("the connection was reset")
    return {"to": to, "amount": amount}


@send.preview
def preview(amount: int) -> dict:
    return {"total": amount + int((HERE / "fee.txt").read_text())}
'''


class ConsoleProject:
    """The refund example, with a bank that loses replies, a scripted model and more principals."""

    def __init__(self, shell, stripe_url, model, nats=None):
        self.shell, self.folder, self.model, self.refund_project = (
            shell,
            shell.folder,
            model,
            RefundProject(shell, stripe_url),
        )
        settings = yaml.safe_load((self.folder / "interlock.yaml").read_text())
        settings["workers"] = {}
        settings["tools"].append({"python": "wires.py"})
        settings["models"]["model.default"] |= {"base_url": model.url, "price": {"input": 3, "output": 15}}
        settings["policy"][0]["allow"].append("wire.send")
        roles = {"on-call": ["operator"], "examiner": ["auditor"], "counsel": ["legal"], "both": ["support", "finance"]}
        settings["principals"] |= {name: {"roles": held} for name, held in roles.items()}
        settings["schedules"] = {"nightly": {"workflow": "payouts", "cron": "0 2 * * *", "as": "support-bot"}}
        settings["schedules"]["nightly"] |= {"inputs": {"batch": "nightly", "payees": []}}
        settings |= {"journal": nats.url} if nats else {}
        (self.folder / "interlock.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
        (self.folder / "wires.py").write_text(TOOLS)
        (self.folder / "wires.txt").touch()
        (self.folder / "fee.txt").write_text("0")
        if nats:
            shell.start("serve", "all")
        self.url = shell.start("console", "--port", "0").ready["url"]

    def password(self, principal):
        return (self.folder / ".interlock/logins" / principal).read_text().strip()

    def wires(self, to):
        return (self.folder / "wires.txt").read_text().split().count(to)

    def ask(self, request, principal="support-bot"):
        """Calls `request` with a client. It uses another thread, since Playwright runs an event loop in this one."""

        async def connected():
            async with Client(self.folder, principal=principal) as client:
                return await request(client)

        with ThreadPoolExecutor(1) as pool:
            return pool.submit(asyncio.run, connected()).result()

    def settled(self, run):
        return wait_for(
            lambda: (shown := self.ask(lambda client: client.show(run), "on-call")).status != "running" and shown, run
        )

    def submit(self, source, inputs=None, principal="support-bot", id=None):
        """Submits a detached run, and waits while the console's process runs it."""
        return self.settled(self.ask(lambda client: client.run(source, inputs, id=id, detach=True), principal).run)

    def run(self, steps, inputs=None, principal="support-bot", declared=None, **sections):
        sections |= {"inputs": declared or {name: {} for name in inputs or ()}}
        sections.setdefault("escalation", {"role": "finance"})
        return self.submit(spec(steps, **sections), inputs, principal)

    def wire(self, to, principal="support-bot", option="approval: {role: finance}"):
        steps = f"""
            - id: wire
              effect: wire.send
              with: {{to: {to}, amount: 100}}
              key: {to}
              rollback: none
              {option}
            - end: sent
            """
        return self.run(steps, principal=principal)

    def visitor(self, principal):
        return signed_in(self.url, principal, self.password(principal))


class Visitor(httpx2.Client):
    def token(self, path="/"):
        return re.search(r'name="csrf" value="([^"]+)"', self.get(path).text)[1]

    def sign_in(self, principal, password, **more):
        form = {"csrf": self.token("/sign-in"), "principal": principal, "password": password}
        return self.post("/sign-in", data=form | more)

    def submit(self, path, **form):
        return self.post(path, data={"csrf": self.token()} | form)


def stranger(url):
    return Visitor(base_url=url, timeout=60, trust_env=False)


@contextmanager
def signed_in(url, principal, password):
    with stranger(url) as visitor:
        assert visitor.sign_in(principal, password).status_code == 303
        yield visitor
