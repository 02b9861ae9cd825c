"""The pydantic models of a scenario file, which scripts a dry run and says what result to expect.

The docstring of each pydantic model is shown to users, as a description in `interlock schema`.
"""

from datetime import UTC, date, datetime
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, model_validator

from interlock.contracts.errors import InvalidValue
from interlock.contracts.validation import Model, Names, PositiveSeconds, PrincipalName, Token
from interlock.contracts.views import RunStatus

T = TypeVar("T")

# Scripted replies, which are used in order. The last one is repeated for every later call.
Turns = Annotated[
    list[T], BeforeValidator(lambda value: value if isinstance(value, list) else [value]), Field(min_length=1)
]
_WORDS = ("approve", "reject", "expire", "not_applied")
_FORMS = (
    f"{', '.join(_WORDS)}, {{approve: [NAME, ...]}}, {{reject: NAME}}, {{answer: ...}}, {{amend: {{...}}}} "
    "or {receipt: ...}"
)
_INTERRUPTS = "write {signal: NAME}, timeout or never"
SECTIONS = ("tools", "people", "signals", "interrupts")
"""The sections of a scenario that script something by name."""


def instant(text: str) -> float:
    """Returns a time with a zone, or the start of a date in UTC, in seconds since the epoch."""
    try:
        if len(text) == len("2026-01-01"):
            return datetime.combine(date.fromisoformat(text), datetime.min.time(), UTC).timestamp()
        if (moment := datetime.fromisoformat(text)).tzinfo:
            return moment.timestamp()
    except ValueError:
        pass
    raise InvalidValue(f"{text!r} is not a date, or a time with a zone", "write 2026-03-01 or 2026-03-01T09:00:00Z")


def _checked_time(text: str) -> str:
    instant(text)
    return text


Time = Annotated[str, AfterValidator(_checked_time)]
Delay = Annotated[PositiveSeconds, PlainSerializer(lambda length_s: f"{length_s:.3f}".rstrip("0").rstrip(".") + "s")]


class Call(Model):
    """A tool call that a scripted model makes."""

    name: str
    args: Any = {}


class Reply(Model):
    """A scripted reply from a tool or a model. `returns` and `preview` are templates that may read `args`."""

    returns: Any = None
    preview: Any = None
    confidence: float = 1.0
    text: str | None = None
    """A model's raw text, in place of `returns`."""
    calls: list[Call] = []
    truncated: bool = False
    error: Literal["tool_error", "transient_tool_error", "effect_unknown", "effect_conflict"] | None = None


class Response(Model):
    """What a person does with a task. `{approve: [ann, bob]}` is short for `{does: approve, by: [ann, bob]}`."""

    does: Literal["approve", "reject", "expire", "not_applied"] | None = None
    answer: Any = None
    receipt: Any = None
    amend: Annotated[dict[str, Any], Field(min_length=1)] | None = None
    """New values for some of the effect's arguments."""
    after: Delay | None = None
    """How long the person takes, from when the task opens or the previous person acts."""
    by: Annotated[Names, Field(min_length=1)] | None = None
    """The principals who act. If `by` is left out, the dry run invents principals."""

    @model_validator(mode="before")
    @classmethod
    def _word(cls, value: Any) -> Any:
        if isinstance(value, str) and value not in _WORDS:
            raise InvalidValue(f"a person cannot {value!r}", f"write {_FORMS}")
        if isinstance(value, dict) and (word := next((each for each in _WORDS if each in value), None)):
            if value.keys() - {word, "after"}:
                raise InvalidValue("a person does one thing", f"write {_FORMS}")
            if not value[word] or not isinstance(value[word], str | list):
                raise InvalidValue(f"{word} takes the names of principals", f"write {_FORMS}")
            return {"does": word, "by": value[word]} | {key: value[key] for key in value.keys() & {"after"}}
        return {"does": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _one(self) -> Self:
        if len(self.model_fields_set - {"by", "after"}) != 1 or ("amend" in self.model_fields_set and not self.amend):
            raise InvalidValue("a person does one thing", f"write {_FORMS}")
        if (self.by or self.after) and self.does == "expire":
            raise InvalidValue("a task expires when nobody acts", "write just expire")
        if self.by and len(self.by) > 1 and self.does != "approve":
            raise InvalidValue("only an approval takes several people", "name one")
        return self


class Interruption(Model):
    """What comes while a step waits: a `signal`, its block's time limit (`timeout`), or neither (`never`)."""

    comes: Literal["timeout", "never"] | None = None
    signal: Token | None = None
    value: Any = None
    """The signal's payload."""
    after: Delay | None = None
    """How long the step has waited when the signal comes."""
    late: bool = False
    """Whether it comes while the step's effect is being sent, and so too late to stop that effect."""

    @model_validator(mode="before")
    @classmethod
    def _word(cls, value: Any) -> Any:
        if isinstance(value, str) and value not in ("timeout", "never"):
            raise InvalidValue(f"{value!r} is not a kind of interrupt", _INTERRUPTS)
        return {"comes": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _one(self) -> Self:
        if (self.comes is None) == (self.signal is None):
            raise InvalidValue("an interrupt has one cause", _INTERRUPTS)
        if self.comes and self.model_fields_set & {"value", "after"}:
            raise InvalidValue("only a signal takes 'value' and 'after'", f"write just {self.comes}")
        if self.late and self.comes == "never":
            raise InvalidValue("an interrupt that never comes cannot be late", "write just never")
        return self


class ExpectedEffect(Model):
    """An effect that the run should apply: its step, and optionally its key and arguments."""

    step: str
    key: str | None = None
    args: dict[str, Any] | None = None

    @model_validator(mode="before")
    @classmethod
    def _name(cls, value: Any) -> Any:
        return {"step": value} if isinstance(value, str) else value


class Expect(Model):
    """What the dry run should result in."""

    status: RunStatus | None = None
    """The default is failed if there is an `error`, waiting if there are `tasks`, and otherwise succeeded."""
    error: str | None = None
    output: Any = None
    path: list[str] | None = None
    effects: list[ExpectedEffect] | None = None
    tasks: list[str] | None = None
    labels: dict[str, Any] | None = None
    """Some of the run's labels. A label that is `null` here must not be set."""
    now: Time | None = None
    """The time at which the run ends, or is left waiting."""


class World(Model):
    """The setup of a dry run: its inputs, and what tools, people and signals do."""

    as_: PrincipalName | None = Field(default=None, alias="as")
    now: Time | None = None
    """The time at the start. It is 2026-01-01T00:00:00Z by default."""
    published: bool | PrincipalName | None = None
    """Whether to publish the spec before the run. Give a principal to say who publishes it and so owns its name."""
    inputs: dict[str, Any] = {}
    tools: dict[str, Turns[Reply]] = {}
    """Replies, looked up by a step's full name, then its id, then its capability.

    A check's replies go under `step/check`.
    """
    people: dict[str, Turns[Response]] = {}
    signals: dict[str, list[Any]] = {}
    interrupts: dict[str, Turns[Interruption]] = {}
    """The signal or time limit that comes while a step waits, by step."""
    _inherited: frozenset[tuple[str, str]] = frozenset()

    def inherits(self, section: str, name: str) -> bool:
        """Whether an entry comes from the file's defaults, in which case it may go unused."""
        return (section, name) in self._inherited


class Scenario(World):
    """One dry run: its setup, and its expected result."""

    name: str
    expect: Expect = Field(default_factory=Expect)


class ScenarioFile(Model):
    """The scenarios that test one spec, and the defaults that they share."""

    defaults: World = Field(default_factory=World)
    scenarios: list[Scenario]

    def filled(self) -> list[Scenario]:
        """The scenarios with the defaults merged in. A scenario's own entries win."""
        base, filled = self.defaults, []
        for own in self.scenarios:
            merged = {key: getattr(base, key) | getattr(own, key) for key in ("inputs", *SECTIONS)}
            # A wait for several signals gets the first that is listed, so the scenario's own go first.
            merged["signals"] = own.signals | merged["signals"]
            merged |= {"as_": own.as_ or base.as_, "now": own.now or base.now}
            merged["published"] = base.published if own.published is None else own.published
            scenario = own.model_copy(update=merged)
            scenario._inherited = frozenset(
                (key, name) for key in SECTIONS for name in getattr(base, key).keys() - getattr(own, key).keys()
            )
            filled.append(scenario)
        return filled
