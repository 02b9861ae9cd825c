"""The IR: a checked spec as a flat graph. A run keeps the IR it started with, by its digest.

Nodes say where control goes; steps do the work. A step that the compiler adds has a `-` in its id, which an
author's cannot. An expression may end in a note from the compiler: show it to people through `notes.written`.
"""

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
    pass


class Requirement(Part, frozen=True):
    """An approval that is needed, from `count` different holders of any of `roles`."""

    roles: tuple[str, ...]
    reasons: tuple[str, ...]
    expires_s: float | None = None
    count: int = 1
    separate: bool = False
    """Whoever gives this approval gives no other for the same effect."""


class Approval(Part, frozen=True):
    requirement: Requirement
    when: str | None = None
    show: Json = None


class Assignee(Part, frozen=True):
    """Who gets a task, and for how long. With no role, the submitter does."""

    role: str | None = None
    expires_s: float | None = None


class Fresh(Part, frozen=True):
    as_of: str
    max_age_s: float


class Use(Part, frozen=True):
    """One use of a capability. `untrusted` and `classification` describe its arguments, for policy."""

    capability: str
    args: dict[str, Json] = {}
    scope: str | None = None
    untrusted: bool = False
    classification: str = "internal"
    scope_schema: Json = None
    """The schema of the tool's arguments, if the scope is to see its defaults."""
    types: TextType | None = None
    """Where the spec knows the arguments to hold decimals, times or durations, for policy."""


class Evaluator(Part, frozen=True, tag="evaluator"):
    name: str
    use: Use
    minimum: float


class ModelCall(Part, frozen=True):
    """One use of a model. Prices are per token, as they stood when the spec was compiled."""

    use: Use
    text: str
    max_tokens: int
    untrusted: tuple[str, ...] = ()
    """The expressions in `text` whose values are set apart as data."""
    input_usd: float = 0.0
    output_usd: float = 0.0


class Confidence(Part, frozen=True, tag="confidence"):
    name: str
    minimum: float


class Judge(Part, frozen=True, tag="judge"):
    name: str
    oracle: ModelCall
    minimum: float


class Reviewer(Part, frozen=True, tag="reviewer"):
    name: str
    audience: Assignee
    question: str


Assessor = Evaluator | Confidence | Judge | Reviewer


class Step(Part, frozen=True, kw_only=True, tag_field="kind"):
    id: str
    path: str = ""
    clause: str | None = None
    writes: str | None = None
    reads: tuple[str, ...] = ()
    gate_reads: tuple[str, ...] = ()
    """Those of `reads` that its conditions name, and so all that verify is handed."""
    after: tuple[str, ...] = ()
    unlocks: tuple[str, ...] = ()
    """The steps of its group that name it in `after`."""
    schema: Json = None
    asserts_formats: bool = False
    """Whether the spec wrote `schema`. In a tool's own, a `format` refuses nothing."""
    checks: dict[str, str] = {}
    assessors: tuple[Assessor, ...] = ()
    """The checks that cost something, cheapest first."""
    fresh: Fresh | None = None
    timeout_s: float | None = None
    attempts: int = 3
    backoff_s: float = 1.0
    repairs: int = 0
    on_error: dict[str, str] = {}
    escalation: Assignee = Assignee()
    fallback: Json = UNSET

    @property
    def tool_timeout_s(self) -> float:
        return self.timeout_s or 30.0

    @property
    def asks_confidence(self) -> bool:
        return any(isinstance(each, Confidence) for each in self.assessors)


class Call(Step, frozen=True, kw_only=True, tag="call"):
    use: Use


class AgentTool(Part, frozen=True):
    use: Use
    offered: OfferedTool
    untrusted: bool = False
    """Whether its result is."""


class Agent(Step, frozen=True, kw_only=True, tag="agent"):
    oracle: ModelCall
    max_turns: int
    untrusted_args: tuple[str, ...] = ()
    tools: tuple[AgentTool, ...] = ()


class Effect(Step, frozen=True, kw_only=True, tag="effect"):
    use: Use
    key: str
    rollback: Literal["tool", "none"]
    approval: Approval | None = None
    confirm: dict[str, str] = {}


class Set(Step, frozen=True, kw_only=True, tag="set"):
    value: Json


class Ask(Step, frozen=True, kw_only=True, tag="ask"):
    audience: Assignee
    question: str
    show: Json = None


class Wait(Step, frozen=True, kw_only=True, tag="wait"):
    for_s: float | None = None
    signal: str | None = None


class ForEach(Step, frozen=True, kw_only=True, tag="for_each"):
    items: Json
    item: str
    max: int
    concurrency: int
    body: int


class End(Step, frozen=True, kw_only=True, tag="end"):
    """Its `checks` are the spec's acceptance checks, and its `schema` is the output's."""

    value: Json


class Fail(Step, frozen=True, kw_only=True, tag="fail"):
    reason: str


class Overrun(Step, frozen=True, kw_only=True, tag="overrun"):
    """Raises `budget_exceeded`. If that is escalated and approved, the run goes on with the same allowance again."""

    reason: str


AnyStep = Call | Agent | Effect | Set | Ask | Wait | ForEach | End | Fail | Overrun


class Node(Part, frozen=True, kw_only=True, tag_field="kind"):
    handler: int | None = None
    """The innermost `try` around it, within its own fan-out item."""
    caught: int | None = None
    """The `try` whose `error` it may read."""


class Group(Node, frozen=True, kw_only=True, tag="group"):
    """Steps that run at the same time, each once those in its `after` are verified."""

    steps: tuple[str, ...]
    next: int


class Control(Node, frozen=True, kw_only=True):
    id: str
    path: str
    clause: str | None = None
    reads: tuple[str, ...] = ()


class Branch(Control, frozen=True, kw_only=True, tag="branch"):
    arms: tuple[tuple[str, int], ...]
    otherwise: int


class Loop(Control, frozen=True, kw_only=True, tag="loop"):
    condition: str
    max: int
    body: int
    at_max: int
    next: int


class Collect(Control, frozen=True, kw_only=True, tag="collect"):
    """The end of one item of a fan-out."""

    value: Json


class Undo(Control, frozen=True, kw_only=True, tag="undo"):
    targets: tuple[str, ...]
    next: int


AnyNode = Group | Branch | Loop | Collect | Undo


class Handler(Part, frozen=True):
    catches: tuple[tuple[tuple[str, ...], int], ...]
    outer: int | None
    loops: int
    """How many `while` loops are open around the `try`."""
    path: str = ""


class Input(Part, frozen=True):
    schema: Json = None
    source: str | None = None
    classification: str = "internal"
    fresh: Fresh | None = None


class Intent(Part, frozen=True):
    owner: str
    objective: str
    success: str | None = None
    constraints: tuple[str, ...] = ()
    task: str | None = None
    untrusted: tuple[str, ...] = ()
    """The expressions in `task` whose values are set apart as data."""


class Telemetry(Part, frozen=True):
    usd: float | None = None
    tokens: int | None = None
    time_s: float | None = None
    redact: tuple[str, ...] = ()
    retention_s: float | None = None
    trace: dict[str, str] = {}


class IR(Part, frozen=True, kw_only=True):
    version: int
    workflow: str
    intent: Intent
    inputs: dict[str, Input]
    steps: dict[str, AnyStep]
    nodes: tuple[AnyNode, ...]
    handlers: tuple[Handler, ...] = ()
    entry: int
    overtime: int | None = None
    """The node entered, beside the run's own, when the time budget is spent."""
    escalation: Assignee = Assignee()
    telemetry: Telemetry = Telemetry()

    def step(self, name: str) -> AnyStep:
        return self.steps[StepRef.parse(name).id]

    def encode(self) -> bytes:
        return msgspec.json.encode(self)


# The names that these types were released under.
Oracle, Audience = ModelCall, Assignee
