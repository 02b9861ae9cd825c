"""The cluster trial at a small size, and proof that its checks can fail."""

import re
import subprocess
import sys
from dataclasses import replace

import pytest

from interlock.contracts.errors import Failure
from interlock.contracts.views import Run
from interlock.services.host.nats import server
from ops.chaos.checks import Pause, Refund, throttle_violations, violations
from ops.chaos.provider import Payment
from tests.support.servers import ROOT, nats_binary


# A server that has been away may take a minute to catch up, and no leader is elected meanwhile.
@pytest.mark.timeout(720)
def test_refunds_survive_kills_pauses_a_partition_and_lost_paused_and_restarted_servers(monkeypatch, tmp_path):
    monkeypatch.setenv(server.VARIABLE, nats_binary())
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    command = [sys.executable, "-m", "ops.chaos", "--refunds", "60", "--faults", "8"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    counts = {name: int(count) for count, name in re.findall(r"^ +(\d+)  (.+)$", done.stdout, re.MULTILINE)}
    assert counts["SIGKILLs of workers"] + counts["pauses of workers"] == 8
    assert counts["SIGKILLs of a stream's leader"] == counts["SIGKILLs of all servers at once"] == 1
    assert counts["partitions that hold back a leader's traffic"] == counts["pauses of a stream's leader"] == 1
    assert (counts["first approvals of two"], counts["upgrades"]) == (6, 4)
    assert (fees := counts["fees that the schedule's ticks made due"]) > 0
    assert (counts["payments at the provider"], counts["audits passed"]) == (54 + 2 + fees, 66 + fees)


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
        ({"is_upgraded": True}, [PAYMENT], ["not upgraded"]),
        ({"is_upgraded": True}, [PAYMENT, PAYMENT._replace(charge="o-goodwill")], []),
        ({}, [PAYMENT, PAYMENT._replace(charge="o-goodwill")], ["unapproved"]),
        ({"audited": False}, [PAYMENT], ["audit"]),
    ],
)
def test_the_checks_report_each_kind_of_violation(changes, payments, expected):
    assert [each.partition(":")[0] for each in violations([replace(GOOD, **changes)], payments)] == expected


@pytest.mark.parametrize(
    ("arrivals", "pauses", "expected"),
    [
        ([(0, "a"), (0.2, "a"), (1, "b")], [], []),
        ([(0, "a"), (0.1, "a")], [], ["over the concurrency"]),
        ([(0, "a"), (0.5, "b"), (0.9, "c")], [], ["over the rate"]),
        ([(0, "a"), (0.5, "b"), (0.9, "c")], [Pause(2, -3, 0.8)], []),
        ([(0, "a"), (0.5, "b"), (0.9, "c")], [Pause(2, 0.3, 0.8), Pause(7, -3, 0.8)], ["over the rate"]),
    ],
)
def test_the_checks_report_requests_over_a_throttle(arrivals, pauses, expected):
    payments = [Payment(f"p{n}", f"o{n}", 1, at, 0.2, vendor, n) for n, (at, vendor) in enumerate(arrivals)]
    assert [each.partition(":")[0] for each in throttle_violations(payments, 2, 1, pauses)] == expected
