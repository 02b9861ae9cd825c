"""The simulator can fail: with any one ledger rule broken, it reports the harm that the rule prevents."""

import pytest

from tests.simulation.broken_rules import RULES, broken
from tests.simulation.schedule import Schedule
from tests.simulation.themes import seeds_like

# A change to the product moves every schedule, so each seed is only where a search on its theme starts.
HARM = {
    1: ("twice", 10),
    2: ("twice", 183),
    3: ("unauthorized", 30),
    4: ("misreported", 354),
    5: ("twice", 3),
    6: ("misreported", 113),
    7: ("misreported", 268),
    8: ("misreported", 167),
    9: ("twice", 42),
    10: ("stuck", 9),
    11: ("misreported", 17),
}


@pytest.mark.parametrize("rule", RULES)
def test_a_broken_rule_is_caught(rule):
    harm, first = HARM[rule]
    with broken(rule):
        harmed = (seed for seed in seeds_like(first, 600) if harm in dict(Schedule(seed).violations))
        seed = next(harmed, None)
    assert seed is not None
    assert Schedule(seed).violations == []
