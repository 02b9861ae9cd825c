"""The spec, as its author writes it. Only its form is checked here; the compiler's passes check its meaning."""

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
    owner: Text
    objective: Text
    success: str | None = None
    constraints: list[str] = []
    task: str | None = None


class Fresh(Model):
    as_of: str
    max_age: PositiveSeconds


class Input(Model):
    schema_: Any = Field(default=None, alias="schema")
    source: str | None = None
    classification: Classification = "internal"
    untrusted: bool | list[str] = False
    fresh: Fresh | None = None


class Grant(Model):
    name: CapabilityName
    scope: Condition | None = None


class Retry(Model):
    attempts: int = Field(default=3, ge=1, le=10_000)
    backoff: Seconds = 1.0


class Escalation(Model):
    role: Text | None = None
    expires: PositiveSeconds | None = None


class Approval(Model):
    role: Text
    when: Condition | None = None
    show: Any = None
    expires: PositiveSeconds | None = None
    count: int = Field(default=1, ge=1, le=100)
    separate: bool = False


class Question(Model):
    role: Text
    question: Text
    expires: PositiveSeconds | None = None


class EvaluatorCheck(Model):
    call: CapabilityName
    with_: dict[str, Any] = Field(default={}, alias="with")
    min: float


class HumanCheck(Model):
    ask: Question


class JudgeCheck(Model):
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
    id: Identifier | None = None
    clause: str | None = None


class ValueStep(AnyStep):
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
    repairs: int | None = Field(default=None, ge=0, le=20)
    min_confidence: float | None = Field(default=None, ge=0, le=1)


class Agent(Model):
    model: CapabilityName
    prompt: Text
    tools: list[CapabilityName] = []
    max_turns: int = Field(default=8, ge=1, le=100)
    max_tokens: int | None = Field(default=None, ge=1)


class AgentStep(RepairableStep):
    id: Identifier
    agent: Agent
    with_: dict[str, Any] = Field(default={}, alias="with")


class CallStep(RepairableStep):
    id: Identifier
    call: CapabilityName
    with_: dict[str, Any] = Field(default={}, alias="with")


class EffectStep(ValueStep):
    id: Identifier
    effect: CapabilityName
    with_: dict[str, Any] = Field(default={}, alias="with")
    # Both are required, but by the effect pass, whose error says why.
    key: Text | None = None
    rollback: Literal["tool", "none"] | None = None
    approval: Approval | None = None
    confirm: dict[str, Condition] = {}
    allow_untrusted: Names = []


class SetStep(ValueStep):
    id: Identifier
    set: Any


class AskStep(ValueStep):
    id: Identifier
    ask: Question
    with_: dict[str, Any] = Field(default={}, alias="with")


class Wait(Model):
    for_: Seconds | None = Field(default=None, alias="for")
    signal: Token | None = None

    @model_validator(mode="after")
    def _one_of(self) -> Self:
        if (self.for_ is None) == (self.signal is None):
            raise InvalidValue("a wait is for a time or for a signal", "give it either 'for' or 'signal'")
        return self


class WaitStep(ValueStep):
    wait: Wait


class ForEachStep(ValueStep):
    id: Identifier
    for_each: Any
    as_: Identifier = Field(default="item", alias="as")
    max: int = Field(default=1000, ge=1, le=1_000_000)
    concurrency: int = Field(default=1, ge=1, le=10_000)
    do: list["Step"]
    collect: Any = None


class IfStep(AnyStep):
    if_: Condition = Field(alias="if")
    then: list["Step"]
    else_: list["Step"] = Field(default=[], alias="else")


class Case(Model):
    when: Condition
    then: list["Step"]
    clause: str | None = None


class SwitchStep(AnyStep):
    switch: list[Case] = Field(min_length=1)
    default: list["Step"]


class WhileStep(AnyStep):
    while_: Condition = Field(alias="while")
    max: int = Field(ge=1, le=1_000_000)
    on_max: Literal["stop", "continue"] = "stop"
    do: list["Step"]
    on_error: dict[str, str] = {}
    escalation: Escalation | None = None


class Catch(Model):
    codes: Names | None = None
    """Without it, every code that can be caught."""
    then: list["Step"]


class TryStep(AnyStep):
    try_: list["Step"] = Field(alias="try")
    catch: list[Catch] = Field(min_length=1)


class UndoStep(AnyStep):
    undo: Names


class EndStep(AnyStep):
    end: Any


class FailStep(AnyStep):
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
    cyclomatic: int | None = Field(default=None, ge=1)
    context_tokens: int | None = Field(default=None, ge=0)
    live_artifacts: int | None = Field(default=None, ge=0)


class Budget(Model):
    usd: float | None = Field(default=None, ge=0)
    tokens: int | None = Field(default=None, ge=0)
    time: PositiveSeconds | None = None


class Telemetry(Model):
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
