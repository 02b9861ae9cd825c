"""Errors as data (`Failure`, `Diagnostic`), and the one exception that carries them to a caller."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from typing import TYPE_CHECKING, Literal, Self, TypeAlias

from msgspec import Struct

FieldPath = tuple[str | int, ...]
Severity = Literal["error", "warning", "note"]

# A step fails with one of these, and a spec can name them in `on_error` and `catch`.
StepErrorCode = Literal[
    "invalid_input",
    "policy_denied",
    "approval_denied",
    "transient_tool_error",
    "tool_error",
    "expression_error",
    "verification_failed",
    "low_confidence",
    "effect_unknown",
    "effect_conflict",
    "budget_exceeded",
    "interrupted",
]
# A run or a command stops with one of these, and no spec can handle them.
RunErrorCode = Literal["workflow_failed", "cancelled", "set_aside"]
DiagnosticCode = Literal[
    "invalid_spec",
    "invalid_settings",
    "unsupported_capability",
    "invalid_graph",
    "unsafe_effect",
    "unverifiable_outcome",
    "approval_required",
]
RequestErrorCode = Literal[
    "invalid_request",
    "not_found",
    "forbidden",
    "conflict",
    "hash_mismatch",
    "too_large",
    "overloaded",
    "unavailable",
    "audit_failed",
    "internal_error",
]
JournalErrorCode = Literal["malformed_record", "newer_format", "damaged_journal"]
if TYPE_CHECKING:
    ErrorCode: TypeAlias = StepErrorCode | RunErrorCode | DiagnosticCode | RequestErrorCode | JournalErrorCode
else:
    ErrorCode = str  # A record or a reply from a newer Interlock may hold a code that is not listed here.

# For each step error code, the actions that `on_error` may choose. The first is the default.
ACTIONS: dict[str, tuple[str, ...]] = {
    "invalid_input": ("stop",),
    "policy_denied": ("stop", "degrade"),
    "approval_denied": ("stop", "degrade"),
    "transient_tool_error": ("retry", "degrade", "escalate"),
    "tool_error": ("stop", "degrade", "escalate"),
    "expression_error": ("stop", "degrade", "escalate"),
    "verification_failed": ("stop", "repair", "degrade", "escalate"),
    "low_confidence": ("escalate", "stop", "degrade"),
    "effect_unknown": ("reconcile", "escalate"),
    "effect_conflict": ("stop", "escalate"),
    "budget_exceeded": ("stop", "escalate"),
    "interrupted": ("stop",),
}
# No `catch` handles these errors. A `fail` step must end the run, and a run that went on past an effect with an unknown
# outcome could not report what it had done. The last two are for an operator to correct.
UNCATCHABLE = ("workflow_failed", "effect_unknown", "unsupported_capability", "invalid_settings")


class Failure(Struct, frozen=True):
    """Why a run or a step failed, and in which stage and step. `path` names the field at fault."""

    code: ErrorCode
    message: str
    stage: str | None = None
    step: str | None = None
    path: str | None = None
    reason: str | None = None
    """For `approval_denied` from a task, `rejected` or `expired`. For `interrupted`, `signal` or `timeout`."""


class Diagnostic(Struct, frozen=True, kw_only=True):
    """One finding about a document. `line` and `column` count from 1; `length` is the width to underline."""

    severity: Severity = "error"
    code: ErrorCode
    message: str
    hint: str | None = None
    path: str | None = None
    line: int = 1
    column: int = 1
    length: int = 1
    label: str | None = None
    excerpt: str = ""
    file: str | None = None
    """For a finding inside a called workflow, that workflow's file, or its name if it is a published one."""
    call: str | None = None
    """For a finding inside a called workflow, the id of the step that calls it."""


class InterlockError(Exception):
    """A refusal or fault that the caller can act on. `code` is stable; the message is for people."""

    def __init__(
        self,
        code: ErrorCode,
        message: str,
        *,
        path: str | None = None,
        diagnostics: Iterable[Diagnostic] = (),
        source: str | None = None,
    ) -> None:
        """`source` names the file that the diagnostics are about. Give it if whoever catches this cannot tell."""
        super().__init__(message)
        self.code = code
        self.message = message
        self.path = path
        self.source = source
        self.diagnostics = tuple(diagnostics)

    @classmethod
    def from_diagnostics(cls, diagnostics: Sequence[Diagnostic], source: str | None = None) -> Self:
        """An error that carries all the diagnostics, and has the first one's code, message and path."""
        first = diagnostics[0]
        return cls(first.code, first.message, path=first.path, diagnostics=diagnostics, source=source)

    def failure(self, stage: str | None = None, step: str | None = None) -> Failure:
        return Failure(self.code, self.message, stage, step, self.path)


class Unavailable(InterlockError):
    """The journal cannot be reached or written just now. A write that raised this may have been stored."""

    def __init__(self, message: str) -> None:
        super().__init__("unavailable", message)


class InvalidValue(ValueError):
    """A validator's refusal of a value. The problem and the hint are separate, as they are in a diagnostic."""

    def __init__(self, problem: str, hint: str | None = None) -> None:
        super().__init__(f"{problem}; {hint}" if hint else problem)
        self.problem, self.hint = problem, hint


def path_text(path: Iterable[str | int]) -> str:
    """Writes a field path as text: `("steps", 4, "set")` becomes `steps[4].set`."""
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).removeprefix(".")


def closest(name: str, known: Iterable[str]) -> str | None:
    """The known name that `name` is most likely a misspelling of, if any is near enough."""
    return next(iter(get_close_matches(name, list(known), n=1)), None)


def did_you_mean(name: str, known: Iterable[str]) -> str | None:
    """A hint that suggests the `closest` name."""
    return None if (match := closest(name, known)) is None else f"did you mean {match!r}?"
