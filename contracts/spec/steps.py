"""The kinds of step in a spec."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, Tag, model_validator

from interlock.contracts.errors import InvalidValue
from interlock.contracts.spec.options import (
    Approval,
    CapabilityName,
    Check,
    Escalation,
    Fresh,
    Identifier,
    Interrupt,
    Question,
    Retry,
    Text,
    Wait,
)
from interlock.contracts.validation import Condition, Model, Names, PositiveSeconds, Token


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
    labels: dict[Token, Any] = {}


class RepairableStep(ValueStep):
    """The keys of the steps that can try again when their result is refused."""

    repairs: int | None = Field(default=None, ge=0, le=20)
    min_confidence: float | None = Field(default=None, ge=0, le=1)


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


class AgentEffect(EffectStep):
    """An effect that an agent may propose, with arguments of its own choosing. `writes` lists the receipts."""

    id: Identifier = ""
    allow_untrusted: Names | Literal[True] = []  # type: ignore[assignment]

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, written: Any) -> Any:
        return {"effect": written} if isinstance(written, str) else written

    @model_validator(mode="after")
    def _named_after_its_tool(self) -> Self:
        if "with_" in self.model_fields_set:
            raise InvalidValue("the model gives this effect its arguments", "remove 'with'; bound them with checks")
        if self.after:
            raise InvalidValue("the model decides when this effect runs", "remove 'after'")
        return self if self.id else self.model_copy(update={"id": re.sub(r"\W", "_", self.effect)})


class Agent(Model):
    """The model to ask, its prompt, the read tools that it may call, and the effects that it may propose."""

    model: CapabilityName
    prompt: Text
    tools: list[CapabilityName] = []
    effects: list[AgentEffect] = []
    attach: list[Text] = []
    """Images and PDFs to show the model. Each is an expression that gives a file's bytes, or a list of files."""
    max_turns: int = Field(default=8, ge=1, le=100)
    max_tokens: int | None = Field(default=None, ge=1)


class AgentStep(RepairableStep):
    """Asks a model for a value."""

    id: Identifier
    agent: Agent
    with_: dict[str, Any] = Field(default={}, alias="with")


class SetStep(ValueStep):
    """Computes a value."""

    id: Identifier
    set: Any


class AskStep(ValueStep):
    """Opens a task for a person. The step's value is the answer."""

    id: Identifier
    ask: Question
    with_: dict[str, Any] = Field(default={}, alias="with")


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


class WorkflowStep(ValueStep):
    """Runs another workflow, with `with` as its inputs. The step's value is that workflow's output."""

    id: Identifier
    workflow: Token
    with_: dict[str, Any] = Field(default={}, alias="with")


class ParallelStep(AnyStep):
    """Runs its named branches at the same time, and waits for them all."""

    parallel: dict[Token, list["Step"]] = Field(min_length=1, max_length=1000)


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
    """Runs steps, and passes their errors to the first matching `catch`. An `interrupt` raises `interrupted`."""

    try_: list["Step"] = Field(alias="try")
    interrupt: Interrupt | None = None
    catch: list[Catch] = []

    @model_validator(mode="after")
    def _does_something(self) -> Self:
        if not (self.catch or self.interrupt):
            raise InvalidValue("this try handles nothing", "add a 'catch' or an 'interrupt'")
        return self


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
    "workflow": WorkflowStep,
    "parallel": ParallelStep,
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
    | Annotated[WorkflowStep, Tag("WorkflowStep")]
    | Annotated[ParallelStep, Tag("ParallelStep")]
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
