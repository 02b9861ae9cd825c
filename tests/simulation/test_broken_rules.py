"""The simulator can fail: with any one ledger rule broken, it reports the harm that the rule prevents."""

from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from interlock.services.commit import attest
from interlock.services.host import relevance
from interlock.services.plan import stage
from interlock.services.plan.fusion import leases
from tests.simulation.broken_rules import RULES, broken
from tests.simulation.schedule import Schedule
from tests.simulation.themes import seeds_like

# A change to the product moves every schedule, so each seed is only where a search on its theme starts.
HARM = {
    "1": ("twice", 71),
    "2": ("twice", 157),
    "3": ("unauthorized", 129),
    "4": ("misreported", 479),
    "5": ("twice", 1431),
    "6": ("misreported", 7621),
    "7": ("misreported", 119),
    "8": ("misreported", 1321),
    "9": ("twice", 1588),
    "10": ("stuck", 14),
    "11": ("misreported", 22),
    "12-look-up": ("trespass", 1817),
    "12-resend": ("trespass", 711),
    "12-task": ("twice", 501),
    "12-role": ("twice", 151),
    "12-wait": ("stuck", 67),
    "12-stop-polling": ("stuck", 417),
    "13-policy": ("leak", 320),
    "13-encrypted": ("leak", 418),
    "13-never-again": ("twice", 222),
    "13-refusal": ("barred", 292),
    "13-overrule": ("misreported", 26),
    "13-retry": ("lost", 26),
    "14-count": ("unauthorized", 195),
    "14-separate": ("unauthorized", 27),
    "14-role": ("unauthorized", 489),
    "14-policy": ("unauthorized", 223),
    "14-ask-again": ("not asked", 489),
    "14-second-verdict": ("lost", 363),
}


@pytest.mark.parametrize("rule", RULES)
def test_a_broken_rule_is_caught(rule):
    harm, first = HARM[rule]
    with broken(rule):
        harmed = (seed for seed in seeds_like(first, 600) if harm in dict(Schedule(seed).violations))
        seed = next(harmed, None)
    assert seed is not None
    assert Schedule(seed).violations == []


def test_a_fused_read_that_no_one_takes_over_is_caught(monkeypatch):
    monkeypatch.setattr(leases, "takes_over", lambda *_: False)
    seed = next((seed for seed in seeds_like(10, 600) if "stuck" in dict(Schedule(seed).violations)), None)
    monkeypatch.undo()
    assert seed is not None
    assert Schedule(seed).violations == []


@pytest.mark.parametrize(
    ("module", "harm", "first"), [(stage, "unannounced", 563), (attest, "unannounced", 563), (relevance, "stuck", 2165)]
)
def test_a_fused_end_that_is_not_handed_over_is_caught(monkeypatch, module, harm, first):
    monkeypatch.setattr(module, "fused_ends", SimpleNamespace(hand_over=AsyncMock()))
    seed = next((seed for seed in seeds_like(first, 600) if harm in dict(Schedule(seed).violations)), None)
    monkeypatch.undo()
    assert seed is not None
    assert Schedule(seed).violations == []
