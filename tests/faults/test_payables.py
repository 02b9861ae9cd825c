"""The payables example on six services with two commit workers, one of them killed. The bank's books are the count."""

import asyncio
import csv
import json
import re
from collections import Counter
from decimal import ROUND_HALF_UP, Decimal
from functools import partial

import httpx2
import pytest

from interlock.services.cli.examples import copy_example
from interlock.services.client import Client
from tests.support import servers
from tests.support.engine import until
from tests.support.providers import ModelServer, Says

NUMBERS = [str(number) for number in range(4501, 4801)]
BY_MAIL, BY_CSV = NUMBERS[:20], NUMBERS[20:]
LARGE, NOT_DUE, OVERSEAS = NUMBERS[5::50], NUMBERS[6::50], NUMBERS[7::100]
CANCELLED_LARGE, AMENDED = LARGE[:2], LARGE[2]
SENT_TWICE = BY_MAIL[0]


class Reader(ModelServer):
    """A model that copies the fields of an invoice."""

    def respond(self, request):
        fields = r"Invoice (?P<number>\d+) .*? (?P<order>PO-\d+)\. Net (?P<net>[\d.]+), .*? (?P<total>\d+\.\d+)"
        return Says(json.dumps(re.search(fields, request["messages"][-1]["content"]).groupdict()))


def order(number):
    net = Decimal(number) / 100 + (12_000 if number in LARGE else 0)
    vendor = f"overseas-{number}" if number in OVERSEAS else f"vendor-{int(number) // 5 % 12}"
    return {
        "vendor": vendor,
        "net": str(net),
        "tax_rate": "0.19",
        "due": "2040-01-31" if number in NOT_DUE else "2026-01-31",
    }


def total(number):
    return (Decimal(order(number)["net"]) * Decimal("1.19")).quantize(Decimal("0.01"), ROUND_HALF_UP)


def document(number):
    return f"Invoice {number} for your order PO-{number}. Net {order(number)['net']}, total with tax {total(number)}."


@pytest.fixture
def bank(shell, nats, monkeypatch):
    """The example with 300 invoices, its model, its bank and its relay of confirmations. Yields the bank's address."""
    copy_example("payables", shell.folder)
    office = {"orders": {f"PO-{n}": order(n) for n in NUMBERS}, "mail": {f"m-{n}": document(n) for n in BY_MAIL}}
    (shell.folder / "office.json").write_text(json.dumps(office))
    with (shell.folder / "invoices.csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows([("Scan", "Document"), *((n, document(n)) for n in BY_CSV)])
    model, settings = Reader(), shell.folder / "interlock.yaml"
    # The schedule would fire by itself if the test ran at two in the morning, so it is moved to a leap day.
    text = settings.read_text().replace("http://127.0.0.1:8080/v1", model.url).replace("0 2 * * *", "0 2 29 2 *")
    settings.write_text(text + "workers: {lease: 3s}\n")
    monkeypatch.setenv("INTERLOCK_JOURNAL", nats.url)
    with servers.announced(shell.folder / "bank.py", "0") as url:
        monkeypatch.setenv("BANK_URL", url)
        yield url
    model.stop()


@pytest.mark.timeout(420)
async def test_300_invoices_are_paid_within_the_banks_limits_through_a_kill(shell, bank):
    for stage in ("parse", "check", "plan", "execute", "verify", "commit"):
        shell.start("serve", stage)
    doomed = shell.start("serve", "commit")

    async with Client(shell.folder, principal="ap-bot") as client, httpx2.AsyncClient(base_url=bank) as http:

        async def books():
            await asyncio.sleep(0.2)
            return (await http.get("/books")).json()

        async def has_taken(count=0, invoices=()):
            taken = [each["invoice"] for each in (await books())["payments"]]
            return len(taken) >= count and set(invoices) <= set(taken)

        def run_of(number):
            return nightly if number in BY_MAIL else f"scan-{number}"

        async def cancel(number):
            await client.signal(run_of(number), "cancel", about=number, detach=True)

        async def is_throttled(number):
            await asyncio.sleep(0.2)
            return any("the throttle" in each for each in (await client.show(run_of(number))).waiting_for)

        async def task_for(person, number, other_than=None):
            async def find():
                await asyncio.sleep(0.2)
                tasks = await client.acting_as(person).tasks(run_of(number))
                return next((each for each in tasks if each.args["invoice"] == number and each.id != other_than), None)

            return await until(find, 200)

        with servers.announced(shell.folder / "confirmations.py"):
            nightly = (await client.run_schedule("nightly", detach=True)).run
            shell("run", "invoice", "--each", "invoices.csv", "--id", "scan-${scan}", "--detach")

            await until(lambda: has_taken(60), 200)
            doomed.kill()

            # The last invoices are cancelled in the throttle's line, with many other payments still ahead of them.
            queued = BY_CSV[-5:]
            for number in queued:
                await until(partial(is_throttled, number), 200)
            for number in (*queued, *NOT_DUE[:3]):
                await cancel(number)
            assert not any([await has_taken(invoices=[number]) for number in queued])

            for number in LARGE:
                task = await task_for("treasurer", number)
                await client.acting_as("treasurer").approve(task.id, task.hash, detach=True)
                if number == AMENDED:
                    await client.acting_as("controller").amend(task.id, {"amount": "9000.00"}, detach=True)
                    task = await task_for("treasurer", number, other_than=task.id)
                    await client.acting_as("treasurer").approve(task.id, task.hash, detach=True)
                if number in CANCELLED_LARGE:
                    await cancel(number)
                else:
                    await client.acting_as("controller").approve(task.id, task.hash, detach=True)

            await until(lambda: has_taken(invoices=OVERSEAS), 200)
            for number in OVERSEAS:
                await cancel(number)

            async def is_quiet():
                await asyncio.sleep(0.5)
                waiting = {run.run for run in await client.runs(status="waiting", limit=400)}
                return waiting == set(map(run_of, NOT_DUE[3:])) and not await client.runs(status="running")

            await until(is_quiet, 200)
            again = await client.run(workflow="invoice", inputs={"document": document(SENT_TWICE)})

        ran = {f"m-{n}": await client.show(run_of(n)) for n in BY_CSV}
        outcomes = {mail: run.output["status"] if run.output else run.status for mail, run in ran.items()}
        outcomes |= {each["mail"]: each["status"] for each in (await client.show(nightly)).output}
        payments, refusals = (await books()).values()

    expected = dict.fromkeys(NUMBERS, "paid") | dict.fromkeys(OVERSEAS, "recalled") | dict.fromkeys(NOT_DUE, "waiting")
    expected |= dict.fromkeys([*queued, *NOT_DUE[:3], *CANCELLED_LARGE], "cancelled")
    assert outcomes == {f"m-{number}": status for number, status in expected.items()}
    assert again.output == {"status": "duplicate"}

    assert refusals == {}
    states = {"paid": "confirmed", "recalled": "recalled"}
    assert Counter((each["invoice"], Decimal(each["amount"]), each["state"]) for each in payments) == Counter(
        (number, 9000 if number == AMENDED else total(number), states[status])
        for number, status in expected.items()
        if status in states
    )

    assert [run["run"] for run in shell.json("runs", "--label", "invoice=4711")["runs"]] == ["scan-4711"]
    assert [run["run"] for run in shell.json("runs", "--label", f"invoice={BY_MAIL[3]}")["runs"]] == [nightly]
    assert shell.json("audit", nightly)["ok"]
