"""The cluster trial at a small size, and proof that its checks can fail."""

import re
import subprocess
import sys
from dataclasses import replace

import pytest

from interlock.contracts.errors import Failure
from interlock.contracts.views import Run
from interlock.services.host.nats import server
from ops.chaos.checks import Refund, violations
from ops.chaos.provider import Payment
from tests.support.servers import ROOT, nats_binary


def test_refunds_survive_kills_pauses_a_lost_leader_and_a_restart_of_every_server(monkeypatch, tmp_path):
    monkeypatch.setenv(server.VARIABLE, nats_binary())
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    command = [sys.executable, "-m", "ops.chaos", "--refunds", "60", "--faults", "8", "--patience", "150"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    counts = {name: int(count) for count, name in re.findall(r"^ +(\d+)  (.+)$", done.stdout, re.MULTILINE)}
    assert counts["SIGKILLs of workers"] + counts["pauses of workers"] == 8
    assert counts["SIGKILLs of a stream's leader"] == counts["SIGKILLs of all servers at once"] == 1
    assert (counts["payments at the provider"], counts["audits passed"]) == (54, 66)


PAYMENT = Payment("p1", "o", 20_000, at=10)
PAID = Run(
    run="r", workflow="refund", status="succeeded", output={"id": "p1", "amount": 20_000}, principal="", submitted_at=""
)
DENIED = Run(
    run="r", workflow="refund", status="failed", error=Failure("approval_denied", ""), principal="", submitted_at=""
)
GOOD = Refund("r", "o", 20_000, "approve", approved_at=5, ended=PAID, audited=True)


@pytest.mark.parametrize(
    ("changes", "payments", "expected"),
    [
        ({}, [PAYMENT], []),
        ({}, [PAYMENT, PAYMENT._replace(id="p2")], ["paid twice"]),
        ({"verdict": "reject", "approved_at": None, "ended": DENIED}, [PAYMENT], ["unapproved"]),
        ({"approved_at": 11}, [PAYMENT], ["unapproved"]),
        ({"amount": 15_000}, [PAYMENT], ["unapproved"]),
        ({}, [PAYMENT, PAYMENT._replace(charge="other")], ["unapproved"]),
        ({}, [], ["lost"]),
        ({"ended": None}, [], ["stuck"]),
        ({"ended": DENIED}, [], ["wrong end"]),
        ({"audited": False}, [PAYMENT], ["audit"]),
    ],
)
def test_the_checks_report_each_kind_of_violation(changes, payments, expected):
    assert [each.partition(":")[0] for each in violations([replace(GOOD, **changes)], payments)] == expected
