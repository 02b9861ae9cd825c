"""The IR as a whole: its nodes, its `try` handlers, and the workflow that they make up."""

from collections.abc import Iterator

import msgspec

from interlock.contracts.ir.parts import (
    Assignee,
    Input,
    Intent,
    ModelCall,
    Part,
)
from interlock.contracts.ir.steps import (
    AnyStep,
    Wait,
)
from interlock.contracts.step_ref import StepRef
from interlock.contracts.values import Json

IR_VERSION = 2
# The `next` of a node that nothing can follow.
NOWHERE = -1


class Node(Part, frozen=True, kw_only=True, tag_field="kind"):
    """A place in the graph where a thread can be. Nodes refer to nodes and handlers by index."""

    handler: int | None = None
    """The index in `handlers` of the innermost `try` around the node.

    Only a `try` in the node's own thread counts: not one outside its `for_each`, `parallel` or called workflow.
    """
    caught: int | None = None
    """For a node inside a `catch`, the index in `handlers` of the `try` whose `error` the node may read."""


class Group(Node, frozen=True, kw_only=True, tag="group"):
    """A node whose steps run at the same time, each once the steps in its `after` are verified."""

    steps: tuple[str, ...]
    next: int


class Control(Node, frozen=True, kw_only=True):
    """A node that the plan stage evaluates itself, with no command to another stage."""

    id: str
    path: str
    clause: str | None = None
    reads: tuple[str, ...] = ()


class Branch(Control, frozen=True, kw_only=True, tag="branch"):
    """A node that goes to the first arm whose condition holds, or else to `otherwise`."""

    arms: tuple[tuple[str, int], ...]
    otherwise: int


class Loop(Control, frozen=True, kw_only=True, tag="loop"):
    """A node that enters `body` while its condition holds, and goes to `at_max` after every `max` iterations."""

    condition: str
    max: int
    body: int
    at_max: int
    next: int


class Collect(Control, frozen=True, kw_only=True, tag="collect"):
    """A node that ends one item of a fan-out, and gives the item's value. A branch ends with one too."""

    value: Json


class Undo(Control, frozen=True, kw_only=True, tag="undo"):
    """A node that rolls back the effects of the steps in `targets`."""

    targets: tuple[str, ...]
    next: int


AnyNode = Group | Branch | Loop | Collect | Undo


class Interrupt(Part, frozen=True):
    """What interrupts a `try` block: any of `signals`, or the passing of `after_s`, whichever comes first."""

    signals: tuple[str, ...] = ()
    after_s: float | None = None
    about: str | None = None
    reads: tuple[str, ...] = ()


class Handler(Part, frozen=True):
    """One `try`.

    Each item of `catches` is a pair: the error codes to catch, and the index of the node to go to. An empty tuple of
    codes catches every error.
    """

    catches: tuple[tuple[tuple[str, ...], int], ...]
    outer: int | None
    loops: int
    """How many `while` loops are open around the `try`."""
    path: str = ""
    gives_reason: bool = False
    """Whether `error` has the field `reason`."""
    interrupt: Interrupt | None = None


class Telemetry(Part, frozen=True):
    """A run's budgets, its trace labels, the fields to redact, and how long the run's data is kept."""

    usd: float | None = None
    tokens: int | None = None
    time_s: float | None = None
    redact: tuple[str, ...] = ()
    retention_s: float | None = None
    trace: dict[str, str] = {}


class IR(Part, frozen=True, kw_only=True):
    """A compiled workflow. A run starts at the node `entry`."""

    version: int
    workflow: str
    intent: Intent
    inputs: dict[str, Input]
    steps: dict[str, AnyStep]
    nodes: tuple[AnyNode, ...]
    handlers: tuple[Handler, ...] = ()
    entry: int
    overtime: int | None = None
    """The index of the node that a separate thread enters when the run's time budget is spent."""
    escalation: Assignee = Assignee()
    telemetry: Telemetry = Telemetry()

    def step(self, name: str) -> AnyStep:
        """Returns the definition of the step that a name such as `payouts[17].pay` refers to."""
        return self.steps.get(name) or self.steps[StepRef.parse(name).id]

    @property
    def signals(self) -> set[str]:
        """The names of the signals that a run can be sent."""
        return {name for taker in self.signal_takers for name in taker.signals}

    @property
    def signal_takers(self) -> list[Wait | Interrupt]:
        waits = [step for step in self.steps.values() if isinstance(step, Wait)]
        return [*waits, *(handler.interrupt for handler in self.handlers if handler.interrupt)]

    def handlers_around(self, node: int) -> Iterator[tuple[int, Handler]]:
        """Yields each `try` of the node's own thread that is around the node, innermost first, with its index."""
        index = None if node == NOWHERE else self.nodes[node].handler
        while index is not None:
            yield index, self.handlers[index]
            index = self.handlers[index].outer

    def encode(self) -> bytes:
        return msgspec.json.encode(self)


# Aliases that keep the names under which these two types were released.
Oracle, Audience = ModelCall, Assignee
