"""A whole spec, and its sections other than `steps`."""

from typing import Annotated, Any, Literal

from pydantic import Field

from interlock.contracts.spec.options import CapabilityName, Escalation, Fresh, Identifier, Text
from interlock.contracts.spec.steps import Step
from interlock.contracts.validation import Condition, Model, PositiveSeconds, Token, name_as_shorthand

Classification = Literal["public", "internal", "confidential", "restricted"]


class Intent(Model):
    """Who is responsible for the workflow, and what it is for."""

    owner: Text
    objective: Text
    success: str | None = None
    constraints: list[str] = []
    task: str | None = None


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
    background: dict[str, Text] = {}
    """The clauses that ask for nothing, each with the reason."""
    by_tool: dict[str, Text] = {}
    """The clauses that a tool carries out, each with that capability."""
    set_aside: dict[str, Text] = {}
    """The clauses that are not implemented, each with the reason."""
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
