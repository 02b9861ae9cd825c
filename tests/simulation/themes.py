"""Themes, which concentrate a schedule's faults. Evenly drawn faults seldom combine to test a ledger rule."""

from typing import NamedTuple

from tests.simulation.policies import Need, Policy
from tests.simulation.provider import CATALOG
from tests.simulation.workloads import READING_SHAPES, SHAPES


class Theme(NamedTuple):
    name: str
    rates: dict
    """Fault rates that are added to those which the schedule draws for itself."""
    providers: tuple = tuple(CATALOG)
    shapes: tuple = tuple(SHAPES)
    runs: tuple = (1, 2, 2, 2, 3)
    steers: tuple = (0, 0, 0, 1, 1, 2)
    """How many times a run is cancelled or resumed unprompted."""
    submitters: tuple = ("bot",)
    policies: tuple = (Policy(),)
    """The policies that the workers may start under."""
    changes: tuple = ({},)
    """What is changed in the policy during the storm."""
    encrypted_share: float = 0.15
    rolled_back_share: float = 0.0
    """The share of failed runs that are rolled back, in addition to those in any schedule."""


_SUBMITTERS = ("bot", "bot", "mallory", "mallory", "clerk", "deputy")
_CONFINING = (Policy(confined=True), Policy(barred=("mallory", "a")))
_QUORUMS = (
    Policy(finance=Need("finance", 2)),
    Policy(finance=Need("finance", separate=True)),
    Policy(operator_over=0, operator=Need("operator", separate=True)),
    Policy(operator_over=0, finance=Need("finance", 2, separate=True)),
)
_FEWER_RECEIPTS = ({"confined": True}, {"barred": ("mallory", "a")}, {"taken": ("clerk", "auditor")})
_FEWER_ROLES = tuple({"taken": each} for each in (("boss", "finance"), ("chief", "finance"), ("chief", "operator")))
_STRICTER = (
    {"denied_over": 105},
    {"operator_over": 0},
    {"finance": Need("finance", 2)},
    {"operator_over": 0, "operator": Need("operator", separate=True)},
)
_ANYTHING = Theme(
    "anything",
    {},
    submitters=("bot",) * 6 + _SUBMITTERS,
    policies=(Policy(),) * 18 + _CONFINING + _QUORUMS,
    changes=({},) * 30 + _FEWER_RECEIPTS + _FEWER_ROLES + _STRICTER,
)
_THEMES = (
    _ANYTHING,
    Theme(
        "late requests",
        {"request delayed": 0.8, "reply lost": 0.6, "look-up slow": 0.3},
        ("pay.searchable", "pay.both", "pay.unhurried"),
    ),
    _ANYTHING,
    Theme(
        "resends",
        {"reply lost": 0.8, "request lost": 0.2, "provider busy": 0.25, "request delayed": 0.6, "preview changes": 0.2},
        ("pay.keyed",),
        ("plain", "approval", "escalating", "undo"),
        steers=(0, 0, 0, 1),
    ),
    _ANYTHING,
    Theme(
        "redeliveries",
        {"delivery repeated much later": 0.5, "request refused": 0.3, "preview fails": 0.2, "preview changes": 0.4},
        shapes=("plain", "approval", "failing"),
        runs=(1, 1, 2),
    ),
    Theme(
        "resolutions",
        {"request lost": 0.55, "reply lost": 0.9, "request delayed": 0.5, "delivery repeated much later": 0.8},
        ("pay.blind", "pay.blind", "pay.blind", "pay.unhurried", "pay.keyed"),
        ("plain", "by hand"),
        steers=(0, 0, 0, 1),
    ),
    Theme(
        "cancels",
        {"stall at before_started": 0.6, "delivery reordered": 0.1},
        shapes=("plain", "fan-out", "hurried"),
        runs=(1, 2),
        steers=(1, 2),
    ),
    Theme("undoing", {"reply lost": 0.3}, shapes=("undo", "lingering", "failing", "plain"), runs=(2, 3), steers=(0, 1)),
    Theme("reading", {}, shapes=tuple(READING_SHAPES)),
    Theme(
        "reads cut short",
        {"crash at a read": 0.15, "pause at a read": 0.15, "read slow": 0.3, "delivery duplicated": 0.2},
        shapes=tuple(READING_SHAPES),
    ),
    Theme(
        "strangers on one key",
        {"reply lost": 0.7, "request lost": 0.3},
        ("pay.blind", "pay.blind", "pay.keyed", "pay.searchable", "pay.unhurried"),
        ("plain", "escalating to finance"),
        runs=(2, 2, 3),
        steers=(0, 0, 0, 1),
        submitters=_SUBMITTERS,
        changes=({},) * 6 + _FEWER_ROLES,
    ),
    Theme(
        "reuse and undo",
        {},
        shapes=("lingering", "failing", "failing", "failing"),
        runs=(2, 2, 3),
        steers=(0, 0, 0, 1),
        submitters=_SUBMITTERS,
        policies=(Policy(), Policy(), *_CONFINING),
        changes=({},) * 5 + _FEWER_RECEIPTS + _FEWER_ROLES[-1:],
        encrypted_share=0.4,
        rolled_back_share=0.7,
    ),
    Theme(
        "quorums",
        {"rival decision": 0.3},
        shapes=("plain", "approval", "two approvers", "a separate approver"),
        runs=(1, 1, 2),
        steers=(0, 0, 0, 0, 1),
        submitters=("bot", "bot", "bot", "deputy"),
        policies=(Policy(), *_QUORUMS),
        changes=({},) * 2 + (_FEWER_ROLES + _STRICTER) * 2,
    ),
)


def theme_of(seed):
    return _THEMES[seed % len(_THEMES)]


def seeds_like(seed, count):
    """That seed, and the following seeds that have the same theme."""
    return range(seed, seed + count * len(_THEMES), len(_THEMES))
