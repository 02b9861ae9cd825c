"""The refund example from the command line, with payments counted at localstripe."""

import json

import pytest


def hold(desk):
    [task] = desk.shell.json("run", "refund.yaml", "--input", "large.json", "--id", "r", status=3)["tasks"]
    return task


def approve(desk, task, *, who="finance-lead", hash=None, status=0):
    return desk.shell.json("approve", task["id"], "--hash", hash or task["hash"], "--as", who, status=status)


def test_mail_is_retried_after_the_payment_and_a_second_run_reuses_the_receipt(desk):
    failing = '    if ctx.attempt < 3:\n        raise NotApplied("the mail server is down", retry=True)\n'
    desk.edit("tools.py", "    name = hashlib", failing + "    name = hashlib")
    desk.edit("refund.yaml", "backoff: 2s", "backoff: 50ms")
    first = desk.shell.json("run", "refund.yaml", "--input", "small.json")
    attempts = {step["id"]: step["attempts"] for step in first["steps"]}
    assert (attempts["payment"], attempts["reply"], len(desk.mails())) == (1, 3, 1)

    second = desk.shell.json("run", "refund.yaml", "--input", "small.json")
    assert second["run"] != first["run"]
    assert (second["effects"][0]["state"], second["output"]) == ("reused", first["output"])
    assert desk.amounts("o-1") == [2500]


def test_a_wrong_hash_the_submitter_and_an_outsider_approve_nothing(desk):
    desk.edit("interlock.yaml", "{roles: [support]}", "{roles: [support, finance]}")
    task = hold(desk)
    assert approve(desk, task, hash="sha256:" + "0" * 64, status=1)["error"]["code"] == "hash_mismatch"
    assert "submitted this run" in approve(desk, task, who="support-bot", status=1)["error"]["message"]
    assert approve(desk, task, who="outsider", status=1)["error"]["code"] == "forbidden"
    assert (
        desk.shell.json("approve", task["id"], "--as", "finance-lead", status=2)["error"]["code"] == "invalid_request"
    )
    assert desk.shell.json("tasks")["tasks"] == [task]
    assert desk.amounts("o-2") == []

    for _ in range(2):
        assert approve(desk, task)["status"] == "succeeded"
    assert desk.shell.json("reject", task["id"], "--as", "finance-lead", status=1)["error"]["code"] == "conflict"
    assert desk.amounts("o-2") == [48000]


def test_a_changed_preview_needs_a_new_approval(desk):
    task = hold(desk)
    desk.edit("tools.py", 'refundable=found["amount"]', 'refundable=999 + found["amount"]')
    [again] = approve(desk, task, status=3)["tasks"]
    assert again["hash"] != task["hash"]
    assert (again["preview"]["refundable"], desk.amounts("o-2")) == (48999, [])
    assert approve(desk, again, hash=task["hash"], status=1)["error"]["code"] == "hash_mismatch"
    assert approve(desk, again)["status"] == "succeeded"
    assert desk.amounts("o-2") == [48000]


def test_a_principal_with_no_rule_pays_nothing(desk):
    run = desk.shell.json("run", "refund.yaml", "--input", "small.json", "--as", "finance-lead", status=1)
    assert (run["status"], run["error"]["code"], run["steps"]) == ("failed", "policy_denied", [])
    assert desk.amounts("o-1") == []


@pytest.mark.parametrize(("verb", "status", "ending"), [("reject", 1, "failed"), ("cancel", 0, "cancelled")])
def test_a_stopped_run_pays_nothing_and_is_attested(desk, verb, status, ending):
    task = hold(desk)
    run = desk.shell.json(verb, task["id"] if verb == "reject" else "r", "--as", "finance-lead", status=status)
    assert (run["status"], run["tasks"], run["effects"][0]["state"]) == (ending, [], "not_applied")
    assert approve(desk, task, status=1)["error"]["code"] == "conflict"
    assert desk.shell.json("audit", "r")["status"] == ending
    assert desk.amounts("o-2") == []


def test_a_late_order_is_declined_and_someone_elses_is_refused(desk):
    def request(body, status):
        ticket = json.dumps({"ticket": {"requester": "customer-2", "body": body}})
        return desk.shell.json("run", "refund.yaml", "--input", "-", stdin=ticket, status=status)

    assert request("Refund o-4", 0)["output"] == {"status": "declined"}
    error = request("Refund o-1", 1)["error"]
    assert (error["code"], error["step"], error["stage"]) == ("verification_failed", "order", "verify")
    assert (desk.amounts("o-1"), desk.amounts("o-4"), len(desk.mails())) == ([], [], 1)


def test_an_exported_journal_is_audited_with_the_key_alone(desk, backend, tmp_path):
    shell = desk.shell
    if backend == "jetstream":
        shell.start("serve", "all")
    shell("run", "refund.yaml", "--input", "small.json", "--id", "r")
    assert shell.json("attestation", "r")["payloadType"] == "application/vnd.in-toto+json"
    journal = shell("journal", "r").out
    (tmp_path / "key.pem").write_text(shell("key").out)
    (tmp_path / "r.jsonl").write_text(journal)
    (tmp_path / "edited.jsonl").write_text(journal.replace('"sealed":"', '"sealed":"A', 1))
    shell.folder, shell.env = tmp_path, {}
    assert shell.json("audit", "r.jsonl", "--key", "key.pem")["ok"]
    assert "was changed" in shell("audit", "edited.jsonl", "--key", "key.pem", status=1).out
