"""The parts that the IR's steps are made of: uses of capabilities, approvals, assessors and inputs."""

from msgspec import Struct

from interlock.contracts.cel.notes import TextType
from interlock.contracts.values import Json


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
