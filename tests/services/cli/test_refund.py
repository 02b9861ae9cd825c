"""The refund example from the command line, with payments counted at localstripe."""

import json

import pytest


def hold(refund_project):
    [task] = refund_project.shell.json("run", "refund.yaml", "--input", "large.json", "--id", "r", status=3)["tasks"]
    return task


def approve(refund_project, task, *, who="finance-lead", hash=None, status=0):
    return refund_project.shell.json("approve", task["id"], "--hash", hash or task["hash"], "--as", who, status=status)


def test_mail_is_retried_after_the_payment_and_a_second_run_reuses_the_receipt(refund_project):
    failing = '    if ctx.attempt < 3:\n        raise NotApplied("the mail server is down", retry=True)\n'
    refund_project.edit("tools.py", "    name = hashlib", failing + "    name = hashlib")
    refund_project.edit("refund.yaml", "backoff: 2s", "backoff: 50ms")
    first = refund_project.shell.json("run", "refund.yaml", "--input", "small.json")
    attempts = {step["id"]: step["attempts"] for step in first["steps"]}
    assert (attempts["payment"], attempts["reply"], len(refund_project.mails())) == (1, 3, 1)

    second = refund_project.shell.json("run", "refund.yaml", "--input", "small.json")
    assert second["run"] != first["run"]
    assert (second["effects"][0]["state"], second["output"]) == ("reused", first["output"])
    assert refund_project.amounts("o-1") == [2500]


def test_a_wrong_hash_the_submitter_and_an_outsider_approve_nothing(refund_project):
    refund_project.edit("interlock.yaml", "{roles: [support]}", "{roles: [support, finance]}")
    task = hold(refund_project)
    assert approve(refund_project, task, hash="sha256:" + "0" * 64, status=1)["error"]["code"] == "hash_mismatch"
    assert "submitted this run" in approve(refund_project, task, who="support-bot", status=1)["error"]["message"]
    assert approve(refund_project, task, who="outsider", status=1)["error"]["code"] == "forbidden"
    assert (
        refund_project.shell.json("approve", task["id"], "--as", "finance-lead", status=2)["error"]["code"]
        == "invalid_request"
    )
    assert refund_project.shell.json("tasks")["tasks"] == [task]
    assert refund_project.amounts("o-2") == []

    for _ in range(2):
        assert approve(refund_project, task)["status"] == "succeeded"
    assert (
        refund_project.shell.json("reject", task["id"], "--as", "finance-lead", status=1)["error"]["code"] == "conflict"
    )
    assert refund_project.amounts("o-2") == [48000]


def test_a_changed_preview_needs_a_new_approval(refund_project):
    task = hold(refund_project)
    refund_project.edit("tools.py", 'refundable=found["amount"]', 'refundable=999 + found["amount"]')
    [again] = approve(refund_project, task, status=3)["tasks"]
    assert again["hash"] != task["hash"]
    assert (again["preview"]["refundable"], refund_project.amounts("o-2")) == (48999, [])
    assert approve(refund_project, again, hash=task["hash"], status=1)["error"]["code"] == "hash_mismatch"
    assert approve(refund_project, again)["status"] == "succeeded"
    assert refund_project.amounts("o-2") == [48000]


def test_a_principal_with_no_rule_pays_nothing(refund_project):
    run = refund_project.shell.json("run", "refund.yaml", "--input", "small.json", "--as", "finance-lead", status=1)
    assert (run["status"], run["error"]["code"], run["steps"]) == ("failed", "policy_denied", [])
    assert refund_project.amounts("o-1") == []


@pytest.mark.parametrize(("verb", "status", "ending"), [("reject", 1, "failed"), ("cancel", 0, "cancelled")])
def test_a_stopped_run_pays_nothing_and_is_attested(refund_project, verb, status, ending):
    task = hold(refund_project)
    run = refund_project.shell.json(
        verb, task["id"] if verb == "reject" else "r", "--as", "finance-lead", status=status
    )
    assert (run["status"], run["tasks"], run["effects"][0]["state"]) == (ending, [], "not_applied")
    assert approve(refund_project, task, status=1)["error"]["code"] == "conflict"
    assert refund_project.shell.json("audit", "r")["status"] == ending
    assert refund_project.amounts("o-2") == []


def test_a_late_order_is_declined_and_someone_elses_is_refused(refund_project):
    def request(body, status):
        ticket = json.dumps({"ticket": {"requester": "customer-2", "body": body}})
        return refund_project.shell.json("run", "refund.yaml", "--input", "-", stdin=ticket, status=status)

    assert request("Refund o-4", 0)["output"] == {"status": "declined"}
    error = request("Refund o-1", 1)["error"]
    assert (error["code"], error["step"], error["stage"]) == ("verification_failed", "order", "verify")
    assert (refund_project.amounts("o-1"), refund_project.amounts("o-4"), len(refund_project.mails())) == ([], [], 1)


def test_an_exported_journal_is_audited_with_the_key_alone(refund_project, backend, tmp_path):
    shell = refund_project.shell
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
