"""Any NATS client can use the bus. This file imports nothing from Interlock."""

import json
import os
import signal
from pathlib import Path

import nats
import pytest

from tests.support.servers import nats_binary, wait_for


async def connect(url, principal):
    return await nats.connect(url, inbox_prefix=f"_INBOX.{principal}")


async def ask(client, subject, body):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    return json.loads((await client.request(subject, data, timeout=30)).data)


async def next_json(subscription):
    return json.loads((await subscription.next_msg(timeout=60)).data)


async def test_a_refund_is_submitted_approved_and_paid_by_six_processes(refund_project):
    up = refund_project.shell.start("up", "--port", "0", env={"INTERLOCK_NATS_SERVER": nats_binary()})
    pids = up.ready["services"]
    assert list(pids) == ["parse", "check", "plan", "execute", "verify", "commit"]
    assert len(set(pids.values())) == 6
    bot, lead = await connect(up.ready["journal"], "support-bot"), await connect(up.ready["journal"], "finance-lead")
    statuses, tasks = (
        await bot.subscribe("interlock.status.support-bot.*"),
        await lead.subscribe("interlock.tasks.finance-lead"),
    )
    own_tasks = await bot.subscribe("interlock.tasks.support-bot")
    await lead.flush()

    inputs = json.loads((refund_project.folder / "large.json").read_text())
    submission = {"id": "r-1", "spec": (refund_project.folder / "refund.yaml").read_text(), "inputs": inputs}
    for _ in range(2):
        assert (await ask(bot, "interlock.submit.support-bot", submission))["ok"]
    task, waiting = await next_json(tasks), await next_json(statuses)
    assert (waiting["status"], waiting["tasks"]) == ("waiting", [task])
    assert (task["kind"], task["preview"]["amount"], refund_project.amounts("o-2")) == ("approval", 48000, [])

    os.kill(pids["plan"], signal.SIGKILL)  # `up` starts another.
    assert (await ask(lead, "interlock.api.finance-lead.approve", {"task": task["id"], "hash": task["hash"]}))["ok"]
    done = await next_json(statuses)
    [refund] = refund_project.refunds("o-2")
    assert (done["status"], done["output"]) == ("succeeded", {"status": "refunded", "refund": refund["id"]})
    assert (await ask(bot, "interlock.api.support-bot.audit", {"run": "r-1"}))["ok"]
    assert own_tasks.pending_msgs == 0
    await bot.close()
    await lead.close()

    assert "already running" in refund_project.shell.json("up", "--port", "0", status=2)["error"]["message"]
    up.terminate()
    assert up.wait(90) == 0
    wait_for(
        lambda: not any(Path(f"/proc/{pid}").exists() for pid in [*pids.values(), up.ready["server"]]), "them to exit"
    )


@pytest.fixture
async def bot(refund_project, request):
    url = refund_project.shell.env["INTERLOCK_JOURNAL"] = request.getfixturevalue("nats").url
    refund_project.shell.start("serve", "all")
    client = await connect(url, "support-bot")
    yield client
    await client.close()


async def test_bad_requests_get_typed_errors_and_harm_nothing(refund_project, bot):
    spec, inputs = (
        (refund_project.folder / "refund.yaml").read_text(),
        json.loads((refund_project.folder / "small.json").read_text()),
    )
    cases = [
        ("submit.support-bot", b"\xff\x00 garbage", "invalid_request"),
        ("submit.support-bot", b"[" * 100_000, "invalid_request"),
        ("submit.support-bot", [], "invalid_request"),
        ("submit.support-bot", {"id": "a.b", "spec": spec}, "invalid_request"),
        ("submit.support-bot", {"spec": spec, "principal": "finance-lead"}, "invalid_request"),
        ("submit.support-bot", {"spec": spec, "inputs": {"n": 2**53}}, "invalid_input"),
        ("submit.support-bot", {"spec": spec, "inputs": {"n": "a\0b"}}, "invalid_input"),
        ("submit.support-bot", {"workflow": "unpublished"}, "not_found"),
        ("api.support-bot.show", {"run": "none"}, "not_found"),
        ("api.support-bot.show", {"run": "*"}, "invalid_request"),
        ("api.support-bot.approve", {"task": "none"}, "not_found"),
        ("api.support-bot.explode", {}, "invalid_request"),
    ]
    replies = [await ask(bot, f"interlock.{subject}", body) for subject, body, _ in cases]
    assert [(reply["ok"], reply["error"]["code"]) for reply in replies] == [(False, code) for *_, code in cases]

    statuses = await bot.subscribe("interlock.status.support-bot.*")
    await ask(bot, "interlock.submit.support-bot", {"id": "bad", "spec": "steps: [", "inputs": {}})
    rejected = await next_json(statuses)
    assert (rejected["status"], rejected["error"]["code"], rejected["error"]["stage"]) == (
        "failed",
        "invalid_spec",
        "parse",
    )
    await ask(bot, "interlock.submit.support-bot", {"id": "good", "spec": spec, "inputs": inputs})
    assert (await next_json(statuses))["status"] == "succeeded"
    assert (await ask(bot, "interlock.submit.support-bot", {"id": "good", "spec": spec}))["error"]["code"] == "conflict"


async def test_a_reply_goes_only_to_the_principals_own_inbox(bot):
    elsewhere, own = await bot.subscribe("_INBOX.finance-lead.>"), await bot.subscribe("_INBOX.support-bot.last")
    await bot.publish("interlock.api.support-bot.key", b"{}", reply="_INBOX.finance-lead.x")
    await bot.publish("interlock.api.support-bot.key", b"{}", reply="interlock.journal.0.r.gateway.parse._")
    await ask(bot, "interlock.api.support-bot.key", {})
    await bot.publish("interlock.api.support-bot.key", b"{}", reply="_INBOX.support-bot.last")
    assert (await next_json(own))["ok"]
    assert elsewhere.pending_msgs == 0
    assert (await bot.jetstream().stream_info("INTERLOCK_JOURNAL_0")).state.messages == 0


async def test_garbage_in_the_journal_is_set_aside_and_the_next_run_finishes(refund_project, bot):
    await bot.jetstream().publish("interlock.journal.0.poison.gateway.parse._", b"\x00 not an envelope")
    assert refund_project.shell.json("run", "refund.yaml", "--input", "small.json")["status"] == "succeeded"
    note = await bot.jetstream().get_last_msg("INTERLOCK_JOURNAL_0", "interlock.journal.0.poison.parse.>")
    [event] = json.loads(note.data)["events"]
    assert (event["type"], event["record"]) == ("set_aside", 1)
    assert "not an envelope" in event["reason"]
