"""Real workers on a real server with its default `max_payload`: slow tools, large results, drains and overload."""

import asyncio
import json
import signal
import time

import nats as nats_py
import pytest

from interlock.contracts.errors import Unavailable
from interlock.journal.backends.jetstream.storage import JetStreamStorage
from interlock.journal.subjects import Queue
from interlock.services.client import Client, remote
from tests.faults.payment_project import SPEC, PaymentProject
from tests.support.engine import until
from tests.support.servers import NatsServer

MEGABYTE = 1024 * 1024
PAY_CONSUMER = "$JS.API.CONSUMER.INFO.INTERLOCK_JOURNAL_0.commit~pay"


@pytest.fixture
def server(tmp_path):
    server = NatsServer(tmp_path / "nats", "max_payload: 1MB\n")
    server.start()
    yield server
    server.kill()


@pytest.fixture
def payments(shell, server):
    shell.env["INTERLOCK_JOURNAL"] = server.url
    return PaymentProject(shell)


@pytest.fixture
async def client(payments, server):
    async with Client(payments.folder, journal=server.url) as client:
        yield client


@pytest.fixture
async def plain(server):
    connection = await nats_py.connect(server.url, inbox_prefix="_INBOX.bot", pending_size=64 * MEGABYTE)
    yield connection
    await connection.close()


async def ask(plain, subject, body=None):
    return json.loads((await plain.request(subject, json.dumps(body).encode() if body else b"", 60)).data)


def pay(client, order, size=0, **options):
    return client.run(SPEC, {"order": order, "size": size}, id=order, **options)


async def receipts(client, run):
    export = await client.journal(run)
    entries = [message.event for records in export.ledgers.values() for message in export.messages(records)]
    return [getattr(entry, "witness", "started") for entry in entries]


def configure(payments, workers):
    settings = payments.folder / "interlock.yaml"
    settings.write_text(settings.read_text().replace("lease: 1s", workers))


# A fused effect's lease is the delivery of its run's submission.
@pytest.mark.parametrize(("fuse", "consumer"), [("false", "commit~pay"), ("true", "parse~_")])
async def test_a_tool_that_outlasts_its_lease_is_called_once_by_one_of_two_workers(
    payments, client, plain, fuse, consumer
):
    configure(payments, f"lease: 1s, fuse: {fuse}")
    payments.hold.touch()
    for stage in ("all", "commit"):
        payments.shell.start("serve", stage)
    renewals = await plain.subscribe(f"$JS.ACK.INTERLOCK_JOURNAL_0.{consumer}.>")
    await pay(client, "a", detach=True)
    await until(payments.paid)
    # A lease is renewed three times in its length, so this many renewals span three leases.
    for _ in range(9):
        while (await renewals.next_msg(60)).data != b"+WPI":
            pass
    payments.hold.unlink()
    assert (await client.wait("a")).status == "succeeded"
    assert (payments.paid(), (await receipts(client, "a")).count("started")) == (["a"], 1)
    assert (await client.audit("a")).ok


async def test_sigterm_lets_a_payment_in_hand_finish_and_takes_no_more(payments, client, plain):
    payments.hold.touch()
    worker = payments.shell.start("serve", "commit")
    payments.shell.start("serve", "parse", "check", "plan", "verify")
    await pay(client, "a", detach=True)
    await until(payments.paid)
    worker.send_signal(signal.SIGTERM)

    async def consumer_has(**counts):
        return counts.items() <= (await ask(plain, PAY_CONSUMER)).items()

    await until(lambda: consumer_has(num_waiting=0))
    await pay(client, "b", detach=True)
    await until(lambda: consumer_has(num_pending=1))
    assert worker.poll() is None
    payments.hold.unlink()
    assert await asyncio.to_thread(worker.wait, 60) == 0
    assert (payments.paid(), await receipts(client, "a")) == (["a"], ["started", "tool"])
    payments.shell.start("serve", "commit")
    assert [(await client.wait(run)).status for run in "ab"] == ["succeeded"] * 2
    assert payments.paid() == ["a", "b"]


async def test_a_receipt_larger_than_any_message_is_kept_whole_and_not_paid_again(payments, client, plain):
    assert plain.max_payload == MEGABYTE
    payments.shell.start("serve", "all")
    statuses = await plain.subscribe("interlock.status.bot.a")
    run = await pay(client, "a", 3 * MEGABYTE)
    assert (run.status, run.output["text"]) == ("succeeded", "x" * 3 * MEGABYTE)
    assert (payments.paid(), await receipts(client, "a")) == (["a"], ["started", "tool"])
    assert (await client.audit("a")).ok
    status = json.loads((await statuses.next_msg(60)).data)
    assert (status["status"], status["truncated"], status["output"]) == ("succeeded", True, None)
    assert (await ask(plain, "interlock.api.bot.show", {"run": "a"}))["error"]["code"] == "too_large"


async def test_work_in_hand_resumes_unaided_after_an_outage_longer_than_a_pull(payments, client, server):
    payments.hold.touch()
    worker, watcher = payments.shell.start("serve", "all"), await JetStreamStorage.open(server.url, 1)
    await pay(client, "a", detach=True)
    await until(payments.paid)
    server.kill()
    back_at = time.monotonic() + 5
    payments.hold.unlink()
    await until(lambda: not watcher.connected and time.monotonic() > back_at)
    server.start()
    await until(lambda: watcher.connected)
    await watcher.close()
    assert [run.status for run in (await client.wait("a"), await pay(client, "b"))] == ["succeeded"] * 2
    assert (payments.paid(), worker.poll()) == (["a", "b"], None)


async def test_a_worker_takes_only_what_it_has_room_for_and_the_rest_waits_in_the_journal(payments, client, server):
    configure(payments, "lease: 30s, concurrency: 3, fuse: false")
    payments.hold.touch()
    payments.shell.start("serve", "all")
    orders, port = [f"o{n:02}" for n in range(20)], await JetStreamStorage.open(server.url, 30)
    await asyncio.gather(*(pay(client, order, detach=True) for order in orders))

    async def all_wait():
        return (await port.backlog(Queue("commit", "pay")))[0] == 20 and len(payments.paid()) >= 3

    await until(all_wait)
    await port.close()
    assert len(payments.paid()) == 3
    payments.hold.unlink()
    assert [(await client.wait(order)).status for order in orders] == ["succeeded"] * 20
    assert payments.paid() == orders


async def test_a_flood_is_refused_as_overloaded_and_what_was_accepted_is_stored(payments, client, plain):
    gateway, replies, sent = payments.shell.start("serve", "gateway"), [], 3000
    await client.run(SPEC, {"order": "a", "size": 0}, detach=True)

    async def note(message):
        replies.append(json.loads(message.data))

    await plain.subscribe("_INBOX.bot.flood", cb=note)
    # The gateway is paused during the sending, so that all requests reach it at once on any machine.
    gateway.send_signal(signal.SIGSTOP)
    for n in range(sent):
        body = {"id": f"r{n}", "spec": SPEC, "inputs": {"order": "a", "size": 0}}
        await plain.publish("interlock.submit.bot", json.dumps(body).encode(), "_INBOX.bot.flood")
    await plain.flush()
    gateway.send_signal(signal.SIGCONT)
    await until(lambda: len(replies) == sent, 120)
    refusals = {reply["error"]["code"] for reply in replies if not reply["ok"]}
    assert "overloaded" in refusals and refusals <= {"overloaded", "unavailable"}
    stored = await ask(plain, "$JS.API.STREAM.INFO.INTERLOCK_JOURNAL_0", {"subjects_filter": "interlock.journal.>"})
    runs = {subject.split(".")[3] for subject in stored["state"]["subjects"]}
    assert set() < {reply["run"] for reply in replies if reply["ok"]} <= runs


async def test_a_client_never_overloads_the_gateway_by_itself(payments, client, monkeypatch):
    payments.shell.start("serve", "gateway")
    monkeypatch.setattr(remote, "_TRIES", 1)
    await client.run(SPEC, {"order": "a", "size": 0}, detach=True)
    ids = [f"r{n}" for n in range(3000)]
    runs = await asyncio.gather(*(client.run(SPEC, {"order": "a", "size": 0}, id=id, detach=True) for id in ids))
    assert [run.run for run in runs] == ids


async def test_a_client_asks_again_as_soon_as_its_connection_is_lost(client, plain, server, monkeypatch):
    monkeypatch.setattr(remote, "_REPLY_TIMEOUT_S", 3600)
    unanswered = await plain.subscribe("interlock.api.bot.runs")
    await plain.flush()
    asking = asyncio.create_task(client.runs())
    await unanswered.next_msg(60)
    server.kill()
    with pytest.raises(Unavailable):
        await asyncio.wait_for(asking, 60)
