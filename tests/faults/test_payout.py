"""The payout example, through a worker that is killed once the bank has said yes. The bank's own file is the count."""

import json
import shutil
import signal

from tests.support.servers import ROOT


def test_the_bank_counts_exactly_the_approved_amounts_once_each(shell, backend):
    shutil.copytree(ROOT / "examples/payout", shell.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*"))
    with (shell.folder / "interlock.yaml").open("a") as settings:
        settings.write("workers: {lease: 2s}\n")

    def transfers():
        made = map(json.loads, (shell.folder / ".interlock/transfers.jsonl").read_text().splitlines())
        return [(each["payee"], each["amount"], each["currency"], each["due"]) for each in made]

    small, large = ("paper-mill", "420.10", "EUR", "2027-01-15"), ("landlord", "10500.00", "EUR", "2027-01-31")
    worker = shell.start("serve", "all") if backend == "jetstream" else None
    [task] = shell.json("run", "payout.yaml", "--input", "input.json", "--id", "r", status=3)["tasks"]
    assert tuple(task["args"][name] for name in ("payee", "amount", "currency", "due")) == large
    approve = ("approve", task["id"], "--hash", task["hash"], "--as")
    for _ in range(2):
        assert shell.json(*approve, "treasurer", status=3)["tasks"][0]["approved_by"] == ["treasurer"]
    assert transfers() == [small]

    dying = {"INTERLOCK_CRASH_AT": "after_provider:bank.transfer"}
    if worker:
        worker.terminate()
        assert worker.wait(60) == 0
        worker = shell.start("serve", "all", env=dying)
        shell(*approve, "controller", "--detach", status=None)
        assert worker.wait(90) == -signal.SIGKILL
        shell.start("serve", "all")
    else:
        shell(*approve, "controller", env=dying, status=-signal.SIGKILL)
    assert transfers() == [small, large]

    outcome = {"paid": "10920.10", "unpaid": [{"invoice": "i-3", "why": "tool_error"}], "not_due": ["i-4"]}
    assert shell.json("resume", "r")["output"] == outcome
    assert shell.json("audit", "r")["ok"]
    assert shell.json("run", "payout.yaml", "--input", "input.json")["output"] == outcome
    assert transfers() == [small, large]
