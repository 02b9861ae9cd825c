"""The simulator can fail: with any one ledger rule broken, it reports the harm that the rule prevents."""

import pytest

from interlock.services.plan import carrying
from tests.simulation.broken_rules import RULES, broken
from tests.simulation.schedule import Schedule
from tests.simulation.themes import seeds_like

# A change to the product moves every schedule, so each seed is only where a search on its theme starts.
HARM = {
    1: ("twice", 56),
    2: ("twice", 355),
    3: ("unauthorized", 36),
    4: ("misreported", 58),
    5: ("twice", 223),
    6: ("misreported", 390),
    7: ("misreported", 205),
    8: ("misreported", 16),
    9: ("twice", 127),
    10: ("stuck", 99),
    11: ("misreported", 195),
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
    monkeypatch.setattr(carrying, "takes_over", lambda *_: False)
    seed = next((seed for seed in seeds_like(10, 600) if "stuck" in dict(Schedule(seed).violations)), None)
    monkeypatch.undo()
    assert seed is not None
    assert Schedule(seed).violations == []
