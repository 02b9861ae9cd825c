"""The quick, fixed set of composed schedules, and proof that each of their rules can fail."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.simulation.broken_rules import broken
from tests.simulation.composed.broken import RULES
from tests.simulation.composed.schedule import ComposedSchedule
from tests.simulation.composed.themes import seeds_like

ROOT = Path(__file__).parents[3]
OUTCOMES = (
    *(f"(run {status})" for status in ("succeeded", "failed", "cancelled")),
    *(f"({kind} started)" for kind in ("for_each", "parallel", "workflow")),
    *(f"(interrupt by {cause})" for cause in ("signal", "time")),
    *(f"({verb}: {answer})" for verb in ("signal", "answer", "amend") for answer in ("accepted", "conflict")),
    *(f"({event})" for event in ("TaskReminded", "TaskEscalated", "SlotAcquired", "Throttled", "Reopened")),
    "(amended payment sent)",
    "(approval by an escalated role)",
    "(catch told of a payment)",
    "(effect undone)",
    "(Upgraded)",
    "(upgrade: conflict)",
    "(run restored from a snapshot)",
    "crash at a call",
)
# A change to the product moves every schedule, so each seed is only where a search on its theme starts.
# `python -m tests.simulation.composed.refresh` moves the seeds to where the searches end.
HARM = {
    "upgrade-compares": ("other history", 74),
    "upgrade-lapses": ("lost", 72),
    "upgrade-decision": ("lost", 130),
    "interrupt-stops": ("released", 1),
    "interrupt-unread": ("released", 393),
    "interrupt-settles": ("untrue", 190),
    "interrupt-applied": ("untrue", 106),
    "interrupt-raises": ("untrue", 1),
    "interrupt-refuses": ("two winners", 163),
    "interrupt-closes": ("left open", 16),
    "signal-kept": ("signal lost", 190),
    "signal-spent": ("taken twice", 1),
    "slot-wakes": ("stuck", 68),
    "slot-around": ("crowded", 40),
    "undo-own": ("wrong undo", 94),
    "undo-inside": ("not undone", 73),
    "undo-order": ("wrong undo", 80),
    "undo-receipt": ("unauthorized", 10),
    "amend-sent": ("unauthorized", 53),
    "amend-bounds": ("unauthorized", 18),
    "amend-needs": ("unauthorized", 95),
    "amend-voids": ("unauthorized", 403),
    "escalate-later": ("unauthorized", 583),
    "escalate-own": ("unauthorized", 102),
    "throttle-lost": ("overlap", 6),
    "throttle-crash": ("overlap", 111),
}


def test_the_rules_hold_for_generated_workflows():
    """Runs 49 schedules, and more only until every outcome has been seen."""
    counts = Counter()
    for seed in range(500):
        schedule = ComposedSchedule(seed)
        assert not schedule.violations, f"python -m tests.simulation --composed --seed {seed} --schedules 1 --timeline"
        counts += schedule.counts
        if seed >= 48 and all(counts[name] for name in OUTCOMES):
            break
    assert [name for name in OUTCOMES if not counts[name]] == []


@pytest.mark.parametrize("rule", RULES)
def test_a_broken_rule_is_caught(rule):
    harm, first = HARM[rule]
    with broken(rule):
        seed = next((seed for seed in seeds_like(first, 600) if harm in dict(ComposedSchedule(seed).violations)), None)
    assert seed is not None
    assert ComposedSchedule(seed).violations == []


def test_a_composed_seed_replays_exactly_in_another_process():
    command = [sys.executable, "-m", "tests.simulation", "--composed", "--schedules", "7", "--timeline"]
    printed = subprocess.run(
        command, cwd=ROOT, env=os.environ | {"PYTHONHASHSEED": "1234"}, capture_output=True, text=True, check=True
    ).stdout
    theirs = [line.split()[1] for line in printed.splitlines() if line.startswith("fingerprint ")]
    assert theirs == [ComposedSchedule(seed).fingerprint() for seed in reversed(range(7))][::-1]
