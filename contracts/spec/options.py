"""The names in a spec, and the options that its steps take."""

import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag, model_validator

from interlock.contracts.cel.syntax import BUILT_IN_NAMES, NOW
from interlock.contracts.durations import seconds
from interlock.contracts.errors import InvalidValue
from interlock.contracts.names import is_capability
from interlock.contracts.task_options import Escalate
from interlock.contracts.validation import Condition, Model, PositiveSeconds, Seconds, Token

RESERVED_NAMES = frozenset({"run", "loop", "self", "args", "preview", "output", "error", NOW})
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


class Fresh(Model):
    """A limit on a value's age. `as_of` is an expression that gives the value's time."""

    as_of: str
    max_age: PositiveSeconds


class Retry(Model):
    """How many attempts to make after transient errors. The pause starts at `backoff`, and doubles."""

    attempts: int = Field(default=3, ge=1, le=10_000)
    backoff: Seconds = 1.0


class Escalation(Model):
    """The role that gets escalated tasks, and how long they stay open. With no role, they go to the submitter."""

    role: Text | None = None
    expires: PositiveSeconds | None = None


class Approval(Model):
    """An approval that an effect needs from `count` people in `role`, in addition to any that policy requires.

    `show`, `title` and `amend` apply to policy's approvals too. With `title` or `amend`, `role` may be left out.
    """

    role: Text | None = None
    when: Condition | None = None
    show: Any = None
    title: Text | None = None
    amend: dict[str, Condition] = {}
    expires: PositiveSeconds | None = None
    count: int = Field(default=1, ge=1, le=100)
    separate: bool = False
    remind: PositiveSeconds | None = None
    escalate: Escalate | None = None

    @model_validator(mode="after")
    def _names_a_role(self) -> Self:
        if self.role is None and (self.model_fields_set - {"show", "title", "amend"} or not (self.title or self.amend)):
            hint = "add 'role'; without one, an approval takes only 'title', 'amend' and 'show', for policy's approvals"
            raise InvalidValue("this approval does not say who gives it", hint)
        return self


class Question(Model):
    """A question for a person who has the role."""

    role: Text
    question: Text
    title: Text | None = None
    expires: PositiveSeconds | None = None
    remind: PositiveSeconds | None = None
    escalate: Escalate | None = None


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


def _length(written: object) -> object:
    return written if isinstance(written, str) and "${" in written else seconds(written)


Signals = Token | Annotated[list[Token], Field(min_length=1)] | None


def _listed(signals: Signals) -> list[str]:
    return [signals] if isinstance(signals, str) else signals or []


def _require_signal(options: "Wait | Interrupt") -> None:
    if options.about and not options.signal:
        raise InvalidValue("'about' says which signals to take, and there is no signal", "add 'signal', or remove it")


class Wait(Model):
    """What to wait for: a length of time, a time, or the first of some signals, which may be `about` one thing."""

    for_: Annotated[float | str, BeforeValidator(_length, str)] | None = Field(default=None, alias="for")
    until: Text | None = None
    signal: Signals = None
    about: Text | None = None

    @model_validator(mode="after")
    def _one_of(self) -> Self:
        if (self.for_, self.until, self.signal).count(None) != 2:
            raise InvalidValue("a wait is for a time or for a signal", "give it one of 'for', 'until' and 'signal'")
        _require_signal(self)
        return self

    @property
    def signals(self) -> list[str]:
        return _listed(self.signal)


class Interrupt(Model):
    """What stops a `try` block: a signal, a length of time from the block's start, or whichever comes first."""

    signal: Signals = None
    about: Text | None = None
    after: PositiveSeconds | None = None

    @model_validator(mode="after")
    def _has_a_cause(self) -> Self:
        if self.signal is None and self.after is None:
            raise InvalidValue("this interrupt has no cause", "give it 'signal', 'after' or both")
        _require_signal(self)
        return self

    @property
    def signals(self) -> list[str]:
        return _listed(self.signal)
