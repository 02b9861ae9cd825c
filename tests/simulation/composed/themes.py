"""What a composed schedule concentrates on."""

from typing import NamedTuple

from tests.simulation.policies import Need, Policy
from tests.simulation.provider import CATALOG


class Theme(NamedTuple):
    name: str
    rates: dict
    """Fault rates that are added to those which the schedule draws for itself."""
    weights: dict
    """How often the program has each kind of step, where that differs from the usual."""
    approved_share: float = 0.3
    amended_share: float = 0.2
    signals: tuple = (0, 1, 2, 3, 5)
    """How many signals a run is sent at random times."""
    racing_share: float = 0.08
    """The share of effects' commands, and of decisions, that a signal is sent to race with."""
    last_minute_share: float = 0.1
    """The share of timers that someone races with a decision."""
    runs: tuple = (1, 1, 1, 2)
    steers: tuple = (0, 0, 0, 0, 1)
    providers: tuple = tuple(CATALOG)
    submitters: tuple = ("bot",)
    policies: tuple = (Policy(),)
    changes: tuple = ({},)
    encrypted_share: float = 0.1
    rolled_back_share: float = 0.1


_UPGRADES_EVERY = 4
_CALM = {"request refused": 0, "read fails its check": 0}
_THEMES = (
    Theme("anything", {}, {}),
    Theme("racing signals", {"slow storage": 0.03}, {"fork": 8, "undo": 1}, 0.1, signals=(0, 1), racing_share=0.2),
    Theme(
        "racing decisions",
        {"slow storage": 0.08, "delivery reordered": 0.2},
        {"ask": 8, "block": 10, "undo": 0},
        0.7,
        signals=(0, 1),
        racing_share=0.15,
        last_minute_share=0.8,
    ),
    Theme("undoing", _CALM, {"undo": 9, "each": 5, "sub": 5, "loop": 3, "block": 1}, 0, signals=(0,), racing_share=0),
    Theme(
        "amendments",
        {"preview changes": 0.4, "rival decision": 0.3},
        {"pay": 30},
        0.8,
        0.45,
        signals=(0, 0, 1),
        racing_share=0.02,
        policies=(Policy(operator_over=95), Policy(finance=Need("finance")), Policy(finance=Need("finance", 2))),
    ),
    Theme("fan-outs", _CALM, {"each": 10, "fork": 5, "wait": 4, "ask": 4}, signals=(0, 1, 2), racing_share=0.03),
    Theme(
        "throttles",
        {"request delayed": 0.6, "reply lost": 0.3, "crash at a call": 0.15, "pause at a call": 0.05},
        {"fork": 12, "pay": 14},
        0.1,
        signals=(0, 0, 1),
        racing_share=0.04,
        runs=(1, 2, 3),
        # A throttle can wait out a lost request only if the tool says when it settles.
        providers=tuple(name for name, capability in CATALOG.items() if capability.settles_within_s),
        policies=(Policy(concurrency=1), Policy(concurrency=1), Policy(concurrency=2)),
    ),
)


def theme_of(seed):
    return _THEMES[seed % len(_THEMES)]


def has_upgrades(seed):
    """Whether the schedule's people upgrade runs, as they do in some schedules of every theme."""
    return seed // len(_THEMES) % _UPGRADES_EVERY == 2


def seeds_like(seed, count):
    """That seed, and the following seeds that have the same theme. If it has upgrades, so do they."""
    step = len(_THEMES) * (_UPGRADES_EVERY if has_upgrades(seed) else 1)
    return range(seed, seed + count * step, step)
