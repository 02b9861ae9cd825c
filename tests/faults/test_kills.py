"""Real processes, really killed, with payments counted at localstripe."""

import json
import signal

import pytest

from interlock.services.commit.crash_points import POINTS
from tests.support.servers import wait_for


def crash(refund_project, backend, point):
    """Leaves the run `r` stranded by a worker that died at that point, and another worker ready on NATS."""
    shell, dying = refund_project.shell, {"INTERLOCK_CRASH_AT": f"{point}:payments.refund"}
    refund_project.edit("refund.yaml", '    key: "refund:', '    timeout: 3s\n    key: "refund:')
    refund_project.edit("tools.py", 'settles_within="5s"', 'settles_within="200ms"')
    run = ("run", "refund.yaml", "--input", "small.json", "--id", "r")
    if backend == "sqlite":
        shell(*run, env=dying, status=-signal.SIGKILL)
        return
    worker = shell.start("serve", "all", env=dying)
    shell(*run, "--detach", status=None)
    assert worker.wait(90) == -signal.SIGKILL
    shell.start("serve", "all")


@pytest.mark.parametrize("point", POINTS)
def test_the_provider_holds_exactly_one_refund(refund_project, backend, point):
    crash(refund_project, backend, point)
    if backend == "sqlite":
        assert len(refund_project.refunds("o-1")) == (0 if point in ("before_started", "after_started") else 1)
    run = refund_project.shell.json("resume", "r")
    [refund] = refund_project.refunds("o-1")
    assert refund["amount"] == 2500
    assert run["output"] == {"status": "refunded", "refund": refund["id"]}
    assert refund_project.shell.json("audit", "r")["ok"]


def test_with_no_reconcile_function_a_person_supplies_the_receipt(refund_project, backend):
    shell = refund_project.shell
    refund_project.edit("tools.py", "@refund.reconcile\n", "")
    crash(refund_project, backend, "after_provider")
    run = shell.json("resume", "r", status=3)
    [task] = run["tasks"]
    assert (task["kind"], run["error"]["code"], run["effects"][0]["state"]) == (
        "reconcile",
        "effect_unknown",
        "unknown",
    )
    assert shell.json("resume", "r", status=3)["tasks"] == [task]
    [refund] = refund_project.refunds("o-1")

    resolve = ("resolve", task["id"], "--receipt", "-", "--as", "finance-lead")
    assert shell.json(*resolve, stdin='{"id": 5}', status=1)["error"]["code"] == "invalid_input"
    assert (
        shell.json(*resolve, stdin=json.dumps({"id": refund["id"], "amount": 2500}))["output"]["refund"] == refund["id"]
    )
    assert refund_project.refunds("o-1") == [refund]


def test_a_person_who_vouches_that_nothing_was_sent_has_it_sent_once(refund_project):
    refund_project.edit("tools.py", "@refund.reconcile\n", "")
    crash(refund_project, "sqlite", "after_started")
    [task] = refund_project.shell.json("resume", "r", status=3)["tasks"]
    assert refund_project.amounts("o-1") == []
    assert refund_project.shell.json("resolve", task["id"], "--not-applied", status=1)["error"]["code"] == "forbidden"
    assert (
        refund_project.shell.json("resolve", task["id"], "--not-applied", "--as", "finance-lead")["status"]
        == "succeeded"
    )
    assert refund_project.amounts("o-1") == [2500]


def test_what_was_acknowledged_survives_killing_the_server_and_every_service(refund_project, nats):
    shell = refund_project.shell
    shell.env["INTERLOCK_JOURNAL"] = nats.url
    worker = shell.start("serve", "all")
    [task] = shell.json("run", "refund.yaml", "--input", "large.json", "--id", "held", status=3)["tasks"]
    worker.terminate()
    assert worker.wait(60) == 0

    gateway = shell.start("serve", "gateway")
    shell("approve", task["id"], "--hash", task["hash"], "--as", "finance-lead", "--detach")
    submitted = shell.json("run", "refund.yaml", "--input", "small.json", "--id", "new", "--detach")
    assert submitted["waiting_for"] == ["a worker for parse"]
    gateway.kill()
    nats.kill()

    nats.start()
    shell.start("serve", "all")
    wait_for(lambda: len(shell.json("runs", "--status", "succeeded")["runs"]) == 2, "both runs")
    assert (refund_project.amounts("o-1"), refund_project.amounts("o-2")) == ([2500], [48000])


def test_services_carry_on_unaided_after_the_server_comes_back(refund_project, nats):
    refund_project.shell.env["INTERLOCK_JOURNAL"] = nats.url
    worker = refund_project.shell.start("serve", "all")
    nats.kill()
    assert refund_project.shell.json("runs", status=2)["error"]["code"] == "unavailable"
    nats.start()
    assert refund_project.shell.json("run", "refund.yaml", "--input", "small.json")["status"] == "succeeded"
    assert worker.poll() is None
