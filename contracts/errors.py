"""Errors as data (`Failure`, `Diagnostic`), and the one exception that carries them to a caller."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Literal

from msgspec import Struct

FieldPath = tuple[str | int, ...]
Severity = Literal["error", "warning", "note"]

# Per run-time code, what `on_error` may choose. The first is the default.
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
}


class Failure(Struct, frozen=True):
    """What went wrong, and where."""

    code: str
    message: str
    stage: str | None = None
    step: str | None = None
    path: str | None = None


class Diagnostic(Struct, frozen=True, kw_only=True):
    """One finding about a document. `line` and `column` count from 1; `length` is the width to underline."""

    severity: Severity = "error"
    code: str
    message: str
    hint: str | None = None
    path: str | None = None
    line: int = 1
    column: int = 1
    length: int = 1
    label: str | None = None
    excerpt: str = ""


class InterlockError(Exception):
    """A refusal or fault that the caller can act on. `code` is stable; the message is for people."""

    def __init__(
        self,
        code: str,
        message: str,
        *,
        path: str | None = None,
        diagnostics: Iterable[Diagnostic] = (),
        source: str | None = None,
    ) -> None:
        """`source` names the file that the diagnostics are about, where the caller would not know."""
        super().__init__(message)
        self.code = code
        self.message = message
        self.path = path
        self.source = source
        self.diagnostics = tuple(diagnostics)

    def failure(self, stage: str | None = None, step: str | None = None) -> Failure:
        return Failure(self.code, self.message, stage, step, self.path)


class Unavailable(InterlockError):
    """The journal cannot be reached or written just now. A write that raised this may have been stored."""

    def __init__(self, message: str) -> None:
        super().__init__("unavailable", message)


def path_text(path: Iterable[str | int]) -> str:
    """`("steps", 4, "set")` as `steps[4].set`."""
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).removeprefix(".")


def did_you_mean(name: str, known: Iterable[str]) -> str | None:
    matches = get_close_matches(name, list(known), n=1)
    return f"did you mean {matches[0]!r}?" if matches else None
