"""Throttles across worker processes, one of which is killed mid-call, judged by the bank's own record."""

import asyncio
import json
import os
import signal
import threading
import time
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise

import pytest

from interlock.services.client import Client
from tests.support.engine import until
from tests.support.servers import nats_binary

RATE, PERIOD_S, INVOICES = 5, 0.25, 15
TOOLS = """
import json, os, random, time, urllib.request
from interlock.contracts import Toolbox

tools = Toolbox()

def ask(verb, **body):
    time.sleep(random.random() / 10)  # Requests travel unevenly, which would bunch them up at the bank.
    data = json.dumps({"verb": verb, "pid": os.getpid(), **body}).encode()
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(os.environ["BANK"], data) as reply:
        return json.load(reply)

@tools.read("bank.check")
def check(invoice: int) -> bool:
    return ask("check", invoice=invoice) is None

@tools.effect("bank.pay", settles_within="200ms")
def pay(invoice: int, vendor: str) -> dict:
    return ask("pay", invoice=invoice, vendor=vendor)

@pay.reconcile
def find(invoice: int) -> dict | None:
    return ask("find", invoice=invoice)
"""
SETTINGS = """
workers: {lease: 2s}
tools: [{python: tools.py}]
principals: {bot: {roles: [worker]}}
policy: [{name: work, allow: ["bank.*"]}]
throttle:
  - {capability: "bank.*", rate: 5/250ms}
  - {capability: bank.pay, concurrency: 1, per: args.vendor}
"""
SPEC = """
version: 1
workflow: pay
intent: {owner: tests, objective: Pay once.}
inputs: {invoice: {schema: {type: integer}}, vendor: {schema: {type: string}}}
capabilities: [bank.check, bank.pay]
steps:
  - {id: unpaid, call: bank.check, with: {invoice: "${invoice}"}}
  - id: paid
    effect: bank.pay
    with: {invoice: "${invoice}", vendor: "${vendor}"}
    key: "${invoice}"
    rollback: none
    timeout: 3s
  - end: "${paid}"
acceptance: {paid: output.invoice == invoice}
"""


class Bank(ThreadingHTTPServer):
    """Records every arrival, and when each payment began and ended. It kills the worker that sends the sixth."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Teller)
        self.lock, self.arrivals, self.payments, self.killed = threading.Lock(), [], [], None

    def answer(self, request):
        with self.lock:
            self.arrivals.append((time.monotonic(), request["verb"]))
            if request["verb"] != "pay":
                paid = any(each["invoice"] == request["invoice"] and "ended" in each for each in self.payments)
                return {"invoice": request["invoice"]} if paid else None
            self.payments.append(payment := request | {"began": time.monotonic()})
            is_fatal = len(self.payments) == 6
        if is_fatal:
            self.killed = request["pid"]
            os.kill(self.killed, signal.SIGKILL)
        # The dead worker's payment runs on for longer than that worker's lease.
        time.sleep(2.5 if is_fatal else 0.02)
        payment["ended"] = time.monotonic()
        return {"invoice": request["invoice"]}


class Teller(BaseHTTPRequestHandler):
    def do_POST(self):
        with suppress(ConnectionError, json.JSONDecodeError):
            answer = self.server.answer(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *args):
        pass


@pytest.fixture
def bank(shell):
    with Bank() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        shell.env["BANK"] = f"http://127.0.0.1:{server.server_port}"
        yield server
        server.shutdown()


@pytest.mark.parametrize("journal", ["sqlite", "jetstream with logins"])
async def test_the_bank_sees_no_burst_and_no_overlap(shell, bank, journal, monkeypatch):
    logins = "" if journal == "sqlite" else "nats: {logins: .interlock/logins}\n"
    for name, text in {"tools.py": TOOLS, "interlock.yaml": SETTINGS + logins, "pay.yaml": SPEC}.items():
        (shell.folder / name).write_text(text)
    if logins:
        url = shell.start("up", "--port", "0", env={"INTERLOCK_NATS_SERVER": nats_binary()}).ready["journal"]
        monkeypatch.setenv("INTERLOCK_JOURNAL", url)
        shell.start("serve", "commit")
    else:
        for _ in range(2):
            shell.start("serve", "all")

    async with Client(shell.folder, principal="bot") as client:
        inputs = [{"invoice": n, "vendor": f"v{n % 3}"} for n in range(INVOICES)]
        runs = await asyncio.gather(*(client.run(shell.folder / "pay.yaml", each, detach=True) for each in inputs))

        async def ended():
            await asyncio.sleep(0.2)
            return all(run.status != "running" for run in await client.runs())

        await until(ended, 120)
        assert Counter([(await client.show(run.run)).status for run in runs]) == {"succeeded": INVOICES}

    assert sorted(each["invoice"] for each in bank.payments) == list(range(INVOICES))
    assert bank.killed
    assert "find" in {verb for _, verb in bank.arrivals}
    times = [at for at, _ in bank.arrivals]
    assert min(later - earlier for earlier, later in zip(times, times[RATE:], strict=False)) >= PERIOD_S
    for vendor in ("v0", "v1", "v2"):
        payments = [each for each in bank.payments if each["vendor"] == vendor]
        assert all(first["ended"] <= second["began"] for first, second in pairwise(payments))
