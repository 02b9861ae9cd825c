"""The events in which the plan stage starts, moves, interrupts and ends a run's threads.

A thread is one line of control: the run's own, which is named "", or an item of a fan-out. A fan-out is any step that
runs threads. A `for_each` has an item for each element of its list, a `parallel` has one for each branch, and a
`workflow` step has just one. An agent is a fan-out of one item for as long as an effect that it proposed is under way.
"""

from typing import Literal

from interlock.contracts.errors import Failure
from interlock.contracts.events.base import Expiry, PlanEvent
from interlock.contracts.values import Json

FanOutKind = Literal["for_each", "parallel", "workflow", "effect"]


class ThreadStarted(PlanEvent, frozen=True, tag="spawned"):
    """The start of a thread other than the run's own.

    The plan stage writes it for each fan-out item, for a rollback, and when the time budget runs out.
    """

    thread: str
    step: str | None = None
    """The name of the fan-out step, if the thread runs that step's next item."""


class NodeEntered(PlanEvent, frozen=True, tag="moved"):
    """A thread's move to a node of the IR.

    The plan stage writes it when the thread starts, leaves a node or catches an error.
    """

    thread: str
    node: int
    ready: tuple[str, ...] = ()
    """The names of the node's steps that wait for no other step, and so can start immediately."""
    loops: tuple[tuple[int, int], ...] = ()
    """The `while` loops that the thread is inside, outermost first: each loop's node index and iteration number."""
    arm: int | None = None
    """Which way the thread came to this node.

    After a branch, it is the index of the arm, or the number of arms for `otherwise`. After a loop, it is 0 for `body`,
    1 for `next` and 2 for `at_max`. After an error, it is the index of the `catch` in the handler `caught`.
    """
    caught: int | None = None
    """The index of the handler that caught the thread's error, if one did."""
    details: dict[str, Json] = {}
    """The fields that the `catch` can read in `error`, besides the five that every error has."""


class SlotReleased(PlanEvent, frozen=True, tag="rested"):
    """A fan-out item's release of its concurrency slot.

    The plan stage writes it when the item has nothing to do but wait.
    """

    thread: str


class SlotAcquired(PlanEvent, frozen=True, tag="roused"):
    """A fan-out item's return to a concurrency slot.

    The plan stage writes it before an item that released its slot continues.
    """

    thread: str


class ItemFinished(PlanEvent, frozen=True, tag="collected"):
    """The end of a fan-out item.

    The plan stage writes it when the item reaches its end, or has an error that it does not catch.
    """

    thread: str
    value: Json = None
    """What the fan-out collects from the item."""
    expiry: Expiry | None = None
    """When the output of a called workflow goes stale."""


class ErrorRaised(PlanEvent, frozen=True, tag="raised"):
    """An error that stops a thread until a `catch` takes it.

    The plan stage writes it when a step or a condition fails and will not be retried.
    """

    thread: str
    failure: Failure
    step: str | None = None
    """The step that failed. It is None if a node's own expression failed."""


class FanOutStarted(PlanEvent, frozen=True, tag="spread"):
    """The items of a fan-out. The plan stage writes it when the step starts."""

    step: str
    item: str
    """The name under which each thread of a `for_each` reads its item, or an agent's effect its arguments."""
    items: list[Json]
    """The list of a `for_each`, the names of the branches, or the one mapping of inputs or arguments."""
    expiry: Expiry | None = None
    """When the values that the list was made from go stale."""
    kind: FanOutKind = "for_each"
    input_expiry: dict[str, Expiry] = {}
    """When each of a called workflow's inputs goes stale."""
    effect: str = ""
    """For an agent, the name of the effect step that the item runs."""


class InterruptArmed(PlanEvent, frozen=True, tag="interrupt_armed"):
    """A thread's entry into a `try` that has an `interrupt`. The plan stage writes it before any step in it starts."""

    thread: str
    handler: int
    """The index of the `try` in the IR's `handlers`."""
    path: str
    """The path of the `try`, which is also the path of the error that it raises."""
    signals: tuple[str, ...] = ()
    until: float | None = None


class InterruptFired(PlanEvent, frozen=True, tag="interrupt_fired"):
    """The coming of an interrupt's signal or time. From then on, no step in the block starts any outside work."""

    thread: str
    handler: int
    at: float
    """When the signal was sent, or when the time ran out."""
    signal: str | None = None


class InterruptDisarmed(PlanEvent, frozen=True, tag="interrupt_disarmed"):
    """A thread's exit from a `try` that has an `interrupt`.

    If a signal had come too late to stop anything in the block, it is left for a later step to take.
    """

    thread: str
    handler: int


InterruptEvent = InterruptArmed | InterruptFired | InterruptDisarmed
ItemEvent = SlotReleased | SlotAcquired | ItemFinished
ThreadEvent = ThreadStarted | NodeEntered | ErrorRaised | ItemEvent | InterruptEvent
