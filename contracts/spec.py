"""The pydantic models of a spec. They check only its structure; the passes in `services/check` check its meaning.

The docstring of each pydantic model is shown to users, as a description in `interlock schema`.
"""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Discriminator, Field, Tag, model_validator

from interlock.contracts.cel.syntax import BUILT_IN_NAMES
from interlock.contracts.errors import InvalidValue
from interlock.contracts.names import is_capability
from interlock.contracts.validation import Condition, Model, Names, PositiveSeconds, Seconds, Token, name_as_shorthand

Classification = Literal["public", "internal", "confidential", "restricted"]

RESERVED_NAMES = frozenset({"run", "loop", "self", "args", "preview", "output", "error"})
_CEL_WORDS = frozenset(
    {"true", "false", "null", "in", "as", "break", "const", "continue", "else", "for", "function", "if", "import"}
    | {"let", "package", "namespace", "return", "var", "void", "while"}
    | BUILT_IN_NAMES
)


def _identifier(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", name):
        hint = "use letters, digits and '_', starting with a letter"
        raise InvalidValue(f"{name!r} cannot be read in an expression", hint)
    if name in RESERVED_NAMES or name in _CEL_WORDS:
        raise InvalidValue(f"{name!r} is a reserved word", "choose another name")
    return name


def _capability(name: str) -> str:
    if not is_capability(name):
        raise InvalidValue(f"{name!r} is not a capability's name", "write a dotted name such as orders.get")
    return name


Identifier = Annotated[str, AfterValidator(_identifier)]
CapabilityName = Annotated[str, AfterValidator(_capability)]
Text = Annotated[str, Field(min_length=1)]


class Intent(Model):
    """Who is responsible for the workflow, and what it is for."""

    owner: Text
    objective: Text
    success: str | None = None
    constraints: list[str] = []
    task: str | None = None


class Fresh(Model):
    """A limit on a value's age. `as_of` is an expression that gives the value's time."""

    as_of: str
    max_age: PositiveSeconds


class Input(Model):
    """A value that each run is given. It is required unless its schema has a default."""

    schema_: Any = Field(default=None, alias="schema")
    source: str | None = None
    classification: Classification = "internal"
    untrusted: bool | list[str] = False
    fresh: Fresh | None = None


class Grant(Model):
    """A capability that the steps may use. Every use must meet the `scope` condition, if there is one."""

    name: CapabilityName
    scope: Condition | None = None


class Retry(Model):
    """How many attempts to make after transient errors. The pause starts at `backoff`, and doubles."""

    attempts: int = Field(default=3, ge=1, le=10_000)
    backoff: Seconds = 1.0


class Escalation(Model):
    """The role that gets escalated tasks, and how long they stay open. With no role, they go to the submitter."""

    role: Text | None = None
    expires: PositiveSeconds | None = None


class Approval(Model):
    """An approval that an effect needs from `count` people in `role`, in addition to any that policy requires."""

    role: Text
    when: Condition | None = None
    show: Any = None
    expires: PositiveSeconds | None = None
    count: int = Field(default=1, ge=1, le=100)
    separate: bool = False


class Question(Model):
    """A question for a person who has the role."""

    role: Text
    question: Text
    expires: PositiveSeconds | None = None


class EvaluatorCheck(Model):
    """A check that calls a read tool for a score, which must be at least `min`."""

    call: CapabilityName
    with_: dict[str, Any] = Field(default={}, alias="with")
    min: float


class HumanCheck(Model):
    """A check that asks a person to accept the value."""

    ask: Question


class JudgeCheck(Model):
    """A check that has a model score the value against the rubric in `judge`. The score must be at least `min`."""

    judge: Text
    model: CapabilityName
    min: float = Field(ge=0, le=1)


def _check_kind(check: Any) -> str:
    if not isinstance(check, dict):
        return type(check).__name__ if isinstance(check, Model) else "Condition"
    return "HumanCheck" if "ask" in check else "JudgeCheck" if check.keys() & {"judge", "model"} else "EvaluatorCheck"


Check = Annotated[
    Annotated[Condition, Tag("Condition")]
    | Annotated[EvaluatorCheck, Tag("EvaluatorCheck")]
    | Annotated[JudgeCheck, Tag("JudgeCheck")]
    | Annotated[HumanCheck, Tag("HumanCheck")],
    Discriminator(_check_kind),
]


class AnyStep(Model):
    """The keys that every step has."""

    id: Identifier | None = None
    clause: str | None = None


class ValueStep(AnyStep):
    """The keys of every step that produces a value."""

    writes: Identifier | None = None
    after: Names = []
    schema_: Any = Field(default=None, alias="schema")
    checks: dict[str, Check] = {}
    timeout: PositiveSeconds | None = None
    retry: Retry = Field(default_factory=Retry)
    fresh: Fresh | None = None
    on_error: dict[str, str] = {}
    escalation: Escalation | None = None
    fallback: Any = None


class RepairableStep(ValueStep):
    """The keys of the steps that can try again when their result is refused."""

    repairs: int | None = Field(default=None, ge=0, le=20)
    min_confidence: float | None = Field(default=None, ge=0, le=1)


class Agent(Model):
    """The model to ask, its prompt, and the read tools that it may call."""

    model: CapabilityName
    prompt: Text
    tools: list[CapabilityName] = []
    max_turns: int = Field(default=8, ge=1, le=100)
    max_tokens: int | None = Field(default=None, ge=1)


class AgentStep(RepairableStep):
    """Asks a model for a value."""

    id: Identifier
    agent: Agent
    with_: dict[str, Any] = Field(default={}, alias="with")


class CallStep(RepairableStep):
    """Calls a read tool."""

    id: Identifier
    call: CapabilityName
    with_: dict[str, Any] = Field(default={}, alias="with")


class EffectStep(ValueStep):
    """Calls a tool that changes something, once for each key across all runs. The step's value is the receipt."""

    id: Identifier
    effect: CapabilityName
    with_: dict[str, Any] = Field(default={}, alias="with")
    # `key` and `rollback` are required. The check stage's effect pass enforces that instead of pydantic, because its
    # errors can explain why they are needed.
    key: Text | None = None
    rollback: Literal["tool", "none"] | None = None
    approval: Approval | None = None
    confirm: dict[str, Condition] = {}
    allow_untrusted: Names = []


class SetStep(ValueStep):
    """Computes a value."""

    id: Identifier
    set: Any


class AskStep(ValueStep):
    """Opens a task for a person. The step's value is the answer."""

    id: Identifier
    ask: Question
    with_: dict[str, Any] = Field(default={}, alias="with")


class Wait(Model):
    """What to wait for: either a length of time or a signal."""

    for_: Seconds | None = Field(default=None, alias="for")
    signal: Token | None = None

    @model_validator(mode="after")
    def _one_of(self) -> Self:
        if (self.for_ is None) == (self.signal is None):
            raise InvalidValue("a wait is for a time or for a signal", "give it either 'for' or 'signal'")
        return self


class WaitStep(ValueStep):
    """Pauses the run. The pause survives restarts."""

    wait: Wait


class ForEachStep(ValueStep):
    """Runs `do` for each item of a list. The step's value lists each item's `collect`."""

    id: Identifier
    for_each: Any
    as_: Identifier = Field(default="item", alias="as")
    max: int = Field(default=1000, ge=1, le=1_000_000)
    concurrency: int = Field(default=1, ge=1, le=10_000)
    do: list["Step"]
    collect: Any = None


class IfStep(AnyStep):
    """Runs `then` if the condition holds, and otherwise `else`."""

    if_: Condition = Field(alias="if")
    then: list["Step"]
    else_: list["Step"] = Field(default=[], alias="else")


class Case(Model):
    """One case of a `switch`."""

    when: Condition
    then: list["Step"]
    clause: str | None = None


class SwitchStep(AnyStep):
    """Runs the first case whose condition holds, or else `default`."""

    switch: list[Case] = Field(min_length=1)
    default: list["Step"]


class WhileStep(AnyStep):
    """Repeats `do` while the condition holds, for at most `max` iterations."""

    while_: Condition = Field(alias="while")
    max: int = Field(ge=1, le=1_000_000)
    on_max: Literal["stop", "continue"] = "stop"
    do: list["Step"]
    on_error: dict[str, str] = {}
    escalation: Escalation | None = None


class Catch(Model):
    """The steps to run when a step in `try` fails with one of `codes`."""

    codes: Names | None = None
    """If `codes` is left out, the catch handles every code that can be caught."""
    then: list["Step"]


class TryStep(AnyStep):
    """Runs steps, and passes their errors to the first matching `catch`."""

    try_: list["Step"] = Field(alias="try")
    catch: list[Catch] = Field(min_length=1)


class UndoStep(AnyStep):
    """Rolls back those of the named effects that this run applied, newest first."""

    undo: Names


class EndStep(AnyStep):
    """Finishes the run with an output, which must pass the acceptance checks."""

    end: Any


class FailStep(AnyStep):
    """Fails the run with a reason. No `catch` handles this failure."""

    fail: Text


STEP_KINDS: dict[str, type[AnyStep]] = {
    "call": CallStep,
    "effect": EffectStep,
    "agent": AgentStep,
    "set": SetStep,
    "ask": AskStep,
    "wait": WaitStep,
    "for_each": ForEachStep,
    "if": IfStep,
    "switch": SwitchStep,
    "while": WhileStep,
    "try": TryStep,
    "undo": UndoStep,
    "end": EndStep,
    "fail": FailStep,
}


def _step_kind(step: Any) -> str | None:
    if isinstance(step, AnyStep):
        return type(step).__name__
    kinds = [model for key, model in STEP_KINDS.items() if isinstance(step, dict) and key in step]
    return kinds[0].__name__ if len(kinds) == 1 else None


Step = Annotated[
    Annotated[CallStep, Tag("CallStep")]
    | Annotated[EffectStep, Tag("EffectStep")]
    | Annotated[AgentStep, Tag("AgentStep")]
    | Annotated[SetStep, Tag("SetStep")]
    | Annotated[AskStep, Tag("AskStep")]
    | Annotated[WaitStep, Tag("WaitStep")]
    | Annotated[ForEachStep, Tag("ForEachStep")]
    | Annotated[IfStep, Tag("IfStep")]
    | Annotated[SwitchStep, Tag("SwitchStep")]
    | Annotated[WhileStep, Tag("WhileStep")]
    | Annotated[TryStep, Tag("TryStep")]
    | Annotated[UndoStep, Tag("UndoStep")]
    | Annotated[EndStep, Tag("EndStep")]
    | Annotated[FailStep, Tag("FailStep")],
    Discriminator(
        _step_kind,
        custom_error_type="step_kind",
        custom_error_message="a step does exactly one thing",
        custom_error_context={"hint": f"give it one of: {', '.join(STEP_KINDS)}"},
    ),
]


class Limits(Model):
    """Upper limits on the burden metrics that `interlock check` prints."""

    cyclomatic: int | None = Field(default=None, ge=1)
    context_tokens: int | None = Field(default=None, ge=0)
    live_artifacts: int | None = Field(default=None, ge=0)


class Budget(Model):
    """The most that one run may use, in dollars, tokens and time."""

    usd: float | None = Field(default=None, ge=0)
    tokens: int | None = Field(default=None, ge=0)
    time: PositiveSeconds | None = None


class Telemetry(Model):
    """A run's budget, the fields to redact, how long to keep its data, and its labels."""

    budget: Budget = Field(default_factory=Budget)
    redact: list[str] = []
    retention: PositiveSeconds | None = None
    trace: dict[str, str] = {}


class Source(Model):
    """The written procedure that the spec implements."""

    path: str | None = None
    digest: str | None = None
    set_aside: dict[str, Text] = {}
    answers: dict[str, str] = {}


class Spec(Model):
    """An Interlock workflow."""

    version: Literal[1]
    workflow: Token
    source: Source | None = None
    intent: Intent
    inputs: dict[Identifier, Input] = {}
    capabilities: list[Annotated[Grant, name_as_shorthand(Grant)]] = []
    steps: list[Step]
    output: Any = None
    acceptance: dict[str, Condition] = {}
    on_error: dict[str, str] = {}
    escalation: Escalation = Field(default_factory=Escalation)
    limits: Limits = Field(default_factory=Limits)
    telemetry: Telemetry = Field(default_factory=Telemetry)
