"""The kinds of step in the IR."""

from typing import Literal

from msgspec import UNSET

from interlock.contracts.ir.parts import (
    Approval,
    Assessor,
    Assignee,
    Confidence,
    Fresh,
    Input,
    Intent,
    ModelCall,
    Part,
    Use,
)
from interlock.contracts.prompts import OfferedTool
from interlock.contracts.values import Json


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
