"""The quick, fixed set of schedules. `python -m tests.simulation --schedules 100000` is the long one."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

from tests.simulation.chance import RATES
from tests.simulation.schedule import Schedule

ROOT = Path(__file__).parents[2]
OUTCOMES = (
    *(f"(run {status})" for status in ("succeeded", "failed", "cancelled")),
    *(f"(effect {state})" for state in ("applied", "reused", "not_applied", "undone")),
    *(f"({verb}: accepted)" for verb in ("approve", "reject", "resolve", "resume", "cancel", "cancel --rollback")),
    *(f"({verb}: {answer})" for verb in ("approve", "resolve") for answer in ("conflict", "forbidden")),
    *(f"(cancel --rollback --overrule-reuse: {answer})" for answer in ("accepted", "forbidden")),
    "(reuse overruled)",
    "(step blocked)",
    "(poll held)",
    "(approval repeated)",
    "(approval voided)",
    "(sent under an old policy)",
    "(compare-and-set lost)",
    "(lease ran out)",
    "(repeat absorbed by its key)",
    "(call outlived its deadline)",
    "(encrypted schedule)",
    "(schedule as on a cluster)",
    *(f"({noun} fused)" for noun in ("read", "preview", "effect")),
    *(f"(fused {noun} handed over)" for noun in ("read", "preview", "effect")),
    "(end fused)",
    "(fused end handed over)",
    "(preview answered at once)",
    "(result that follows)",
    "(run restored from a snapshot)",
)


def test_the_promises_hold_under_every_fault():
    counts = Counter()
    for seed in range(440):
        schedule = Schedule(seed)
        assert not schedule.violations, f"python -m tests.simulation --seed {seed} --schedules 1 --timeline"
        counts += schedule.counts
    assert [name for name in (*RATES, *OUTCOMES) if not counts[name]] == []


def test_a_run_goes_on_if_its_command_is_released_past_a_fused_receipt():
    schedule = Schedule(69900)
    receipt, repeat = [n for n, line in enumerate(schedule.timeline()) if "r0 ReceiptVerified" in line][:2]
    assert any("r0 DecisionHeader" in line and "Apply(" in line for line in [*schedule.timeline()][receipt:repeat])
    assert not schedule.violations


def test_a_seed_replays_exactly_in_another_process():
    command = [sys.executable, "-m", "tests.simulation", "--seed", "9", "--schedules", "18", "--timeline"]
    printed = subprocess.run(
        command, cwd=ROOT, env=os.environ | {"PYTHONHASHSEED": "1234"}, capture_output=True, text=True, check=True
    ).stdout
    theirs = [line.split()[1] for line in printed.splitlines() if line.startswith("fingerprint ")]
    # In the other order, so that nothing which one schedule leaves behind can matter to the next.
    ours = [Schedule(seed).fingerprint() for seed in reversed(range(9, 27))]
    assert (theirs, len(set(theirs))) == (ours[::-1], 18)
