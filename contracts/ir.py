"""The IR: a checked spec as a flat graph. A run keeps the IR that it started with, and names it by digest.

Nodes say where control goes; steps do the work. A step that the compiler adds has a `-` in its id, and an id that an
author writes cannot have one. An expression may end in a note from the compiler: strip the note with `notes.written`
before showing the expression to people.
"""

from collections.abc import Iterator
from typing import Literal

import msgspec
from msgspec import UNSET, Struct

from interlock.contracts.cel.notes import TextType
from interlock.contracts.prompts import OfferedTool
from interlock.contracts.step_ref import StepRef
from interlock.contracts.values import Json

IR_VERSION = 2
# The `next` of a node that nothing can follow.
NOWHERE = -1


class Part(Struct, frozen=True, omit_defaults=True):
    """The base of the IR's types, which are immutable and are stored without their defaults."""


class Escalate(Part, frozen=True):
    """The role that is added to a task once the task has been open for `after_s`."""

    after_s: float
    role: str


class Requirement(Part, frozen=True):
    """An approval that is needed, from `count` different holders of any of `roles`."""

    roles: tuple[str, ...]
    reasons: tuple[str, ...]
    expires_s: float | None = None
    count: int = 1
    separate: bool = False
    """Whether a person who gives this approval is barred from giving another for the same effect."""
    remind_s: float | None = None
    escalate: Escalate | None = None


class Approval(Part, frozen=True):
    """What a spec says about an effect's approvals.

    `requirement` is the spec's own, which applies always or only `when` a condition holds. The other fields apply to
    policy's approvals too.
    """

    requirement: Requirement | None
    when: str | None = None
    show: Json = None
    title: str | None = None
    amend: dict[str, str] = {}
    """The arguments that an approver may change, each with the condition that its new value must meet."""
    arguments: Json = None
    """The schema of the tool's arguments, if any may be amended."""


class Assignee(Part, frozen=True):
    """The role that gets a task, and how long the task stays open. With no role, the task goes to the submitter."""

    role: str | None = None
    expires_s: float | None = None
    remind_s: float | None = None
    escalate: Escalate | None = None
    title: str | None = None


class Fresh(Part, frozen=True):
    """How long a value may be acted on: for `max_age_s` from the time that the expression `as_of` gives."""

    as_of: str
    max_age_s: float


class Scope(Part, frozen=True):
    """A condition on a capability's arguments. See `Use.scope_schema` for `schema`."""

    condition: str
    schema: Json = None


class Use(Part, frozen=True):
    """One use of a capability. `untrusted` and `classification` describe its arguments, for policy."""

    capability: str
    args: dict[str, Json] = {}
    scope: str | None = None
    untrusted: bool = False
    classification: str = "internal"
    scope_schema: Json = None
    """The schema of the tool's arguments, if its defaults must be filled in before `scope` is evaluated."""
    types: TextType | None = None
    """Which arguments hold decimals, times or durations, according to the spec. Policy compares those by value."""
    callers_scopes: tuple[Scope, ...] = ()
    """In a called workflow, the scopes that its callers give the capability. They all apply."""

    @property
    def scopes(self) -> tuple[Scope, ...]:
        if self.scope is None:
            return self.callers_scopes
        return Scope(self.scope, self.scope_schema), *self.callers_scopes


class Evaluator(Part, frozen=True, tag="evaluator"):
    """An assessor that calls a tool for a score, which must reach `minimum`."""

    name: str
    use: Use
    minimum: float


class ModelCall(Part, frozen=True):
    """One use of a model. Prices are per token, as they stood when the spec was compiled."""

    use: Use
    text: str
    max_tokens: int
    untrusted: tuple[str, ...] = ()
    """The expressions in `text` whose values are untrusted. The prompt marks those values as data."""
    input_usd: float = 0.0
    output_usd: float = 0.0


class Confidence(Part, frozen=True, tag="confidence"):
    """An assessor that requires the confidence stated with a result to reach `minimum`."""

    name: str
    minimum: float


class Judge(Part, frozen=True, tag="judge"):
    """An assessor that asks a model for a score, which must reach `minimum`."""

    name: str
    oracle: ModelCall
    minimum: float


class Reviewer(Part, frozen=True, tag="reviewer"):
    """An assessor that asks a person."""

    name: str
    audience: Assignee
    question: str


Assessor = Evaluator | Confidence | Judge | Reviewer


class Input(Part, frozen=True):
    """One of a workflow's declared inputs."""

    schema: Json = None
    source: str | None = None
    classification: str = "internal"
    fresh: Fresh | None = None


class Intent(Part, frozen=True):
    """What a workflow is for. Every prompt to a model includes this intent."""

    owner: str
    objective: str
    success: str | None = None
    constraints: tuple[str, ...] = ()
    task: str | None = None
    untrusted: tuple[str, ...] = ()
    """The expressions in `task` whose values are untrusted. The prompt marks those values as data."""


class Step(Part, frozen=True, kw_only=True, tag_field="kind"):
    """What every kind of step has. `path` is the step's field path in the spec, such as `steps[4]`."""

    id: str
    path: str = ""
    clause: str | None = None
    writes: str | None = None
    reads: tuple[str, ...] = ()
    gate_reads: tuple[str, ...] = ()
    """The artifacts in `reads` that the step's conditions name. The verify stage is given only these."""
    after: tuple[str, ...] = ()
    unlocks: tuple[str, ...] = ()
    """The steps of the same group that name this one in `after`."""
    schema: Json = None
    asserts_formats: bool = False
    """Whether `format` in `schema` is enforced. It is enforced in a spec's schema, but not in a tool's."""
    checks: dict[str, str] = {}
    assessors: tuple[Assessor, ...] = ()
    """The checks other than conditions, such as a judge or a human review, cheapest first."""
    fresh: Fresh | None = None
    timeout_s: float | None = None
    attempts: int = 3
    backoff_s: float = 1.0
    repairs: int = 0
    on_error: dict[str, str] = {}
    escalation: Assignee = Assignee()
    fallback: Json = UNSET
    labels: dict[str, Json] = {}
    """The templates of the labels that the step gives the run."""

    @property
    def tool_timeout_s(self) -> float:
        return self.timeout_s or 30.0

    @property
    def asks_confidence(self) -> bool:
        return any(isinstance(each, Confidence) for each in self.assessors)


class Call(Step, frozen=True, kw_only=True, tag="call"):
    """A step that calls a read tool."""

    use: Use


class AgentTool(Part, frozen=True):
    """A read tool that an agent may call."""

    use: Use
    offered: OfferedTool
    untrusted: bool = False
    """Whether the tool's result is untrusted."""


class AgentEffect(Part, frozen=True):
    """An effect that an agent may propose. Each call runs the effect `step`, from `node`, in a thread of its own."""

    step: str
    node: int
    offered: OfferedTool
    untrusted: bool = False
    """Whether the receipt is untrusted."""


class Attach(Part, frozen=True):
    """An entry of an agent's `attach`. Its template gives a file, a list of files or null."""

    template: str
    name: str
    untrusted: bool = False


class Agent(Step, frozen=True, kw_only=True, tag="agent"):
    """A step that asks a model, which may call tools for up to `max_turns` turns before it answers."""

    oracle: ModelCall
    max_turns: int
    untrusted_args: tuple[str, ...] = ()
    tools: tuple[AgentTool, ...] = ()
    effects: tuple[AgentEffect, ...] = ()
    attach: tuple[Attach, ...] = ()


class Effect(Step, frozen=True, kw_only=True, tag="effect"):
    """A step that changes something outside, at most once for each `key`. `confirm` holds the checks on its receipt."""

    use: Use
    key: str
    rollback: Literal["tool", "none"]
    approval: Approval | None = None
    confirm: dict[str, str] = {}
    chosen_by: str | None = None
    """The id of the agent step whose model supplies the arguments. `key` may then be empty, for one key a call."""


class Set(Step, frozen=True, kw_only=True, tag="set"):
    """A step that computes a value."""

    value: Json


class Ask(Step, frozen=True, kw_only=True, tag="ask"):
    """A step that asks a person for a value."""

    audience: Assignee
    question: str
    show: Json = None


class Wait(Step, frozen=True, kw_only=True, tag="wait"):
    """A step that waits for a time or for a signal."""

    for_s: float | None = None
    signal: str | None = None
    length: str | None = None
    """A template that gives a duration."""
    until: str | None = None
    """A template that gives a time."""
    first_of: tuple[str, ...] = ()
    """Signals, of which the first to come ends the wait. The step's value then holds the signal's name too."""
    about: str | None = None
    """A template that gives what the signals must be about."""

    @property
    def signals(self) -> tuple[str, ...]:
        return (self.signal,) if self.signal else self.first_of

    def value_of(self, signal: str, payload: Json) -> Json:
        return {"name": signal, "value": payload} if self.first_of else payload


class ForEach(Step, frozen=True, kw_only=True, tag="for_each"):
    """A step that runs the node `body` once for each item of a list, each in a thread of its own."""

    items: Json
    item: str
    max: int
    concurrency: int
    body: int


class Parallel(Step, frozen=True, kw_only=True, tag="parallel"):
    """A step that runs each of its branches in a thread of its own. `branches` gives each one's first node."""

    branches: dict[str, int]


class Workflow(Step, frozen=True, kw_only=True, tag="workflow"):
    """A step that runs another workflow, from the node `body`, in a thread of its own.

    That workflow's steps are in this IR. Their ids start with this step's id, and their paths with this step's path and
    then `.workflow`.
    """

    workflow: str
    revision: str
    """The digest of the workflow's text."""
    args: dict[str, Json]
    arg_reads: dict[str, tuple[str, ...]]
    """The artifacts that each argument is made from."""
    inputs: dict[str, Input]
    intent: Intent
    body: int
    redact: tuple[str, ...] = ()


class End(Step, frozen=True, kw_only=True, tag="end"):
    """A step that ends the run, or a called workflow, with an output.

    Its `checks` are the acceptance checks, and its `schema` is the output's.
    """

    value: Json


class Fail(Step, frozen=True, kw_only=True, tag="fail"):
    """A step that fails the run with `workflow_failed`."""

    reason: str


class Overrun(Step, frozen=True, kw_only=True, tag="overrun"):
    """A generated step that raises `budget_exceeded`.

    If a person approves, the run gets its time budget again, or the loop gets another `max` iterations.
    """

    reason: str


AnyStep = Call | Agent | Effect | Set | Ask | Wait | ForEach | Parallel | Workflow | End | Fail | Overrun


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
