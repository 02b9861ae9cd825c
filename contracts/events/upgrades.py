"""The parts of an `UpgradeRequested` event, which say where a run stands in a new revision of its workflow."""

from msgspec import Struct

from interlock.contracts.events.base import Expiry
from interlock.contracts.events.plan_threads import InterruptArmed
from interlock.contracts.values import Json


class Revision(Struct, frozen=True, omit_defaults=True):
    """A revision that a run is moved to. Its fields are as in `Submitted` and `Compiled`."""

    spec: str
    ir: str
    called: dict[str, tuple[str, str]] = {}
    escalation: str | None = None
    added_inputs: dict[str, Json] = {}
    """The defaults of the inputs that the run was not compiled with."""
    inherited_labels: tuple[str, ...] = ()
    """The run's labels that this revision would not have set. Its IR cannot say whether they are made from a secret."""


class ThreadPlace(Struct, frozen=True, omit_defaults=True):
    """Where one thread stands in the new IR."""

    node: int
    loops: tuple[tuple[int, int], ...] = ()
    active: tuple[str, ...] = ()
    artifacts: dict[str, Json] = {}
    """The artifacts that the thread does not hold yet, or holds with another value."""
    expiry: dict[str, Expiry | None] = {}
    watches: dict[int, InterruptArmed] = {}
    """The interrupts that stay armed, each by its index in the old IR."""


class FanOutTerms(Struct, frozen=True, omit_defaults=True):
    """What the new IR says about a fan-out that is under way."""

    item: str
    items_expiry: Expiry | None = None
    collected_expiry: Expiry | None = None
