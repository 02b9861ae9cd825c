"""What a review finds."""

from typing import Literal

from msgspec import Struct

Layer = Literal["compiler", "obligations", "scenarios", "judge", "dry_run"]
Severity = Literal["error", "warning"]


class Violation(Struct, frozen=True):
    """One way in which a spec may fail to follow its procedure, with the layer of review that found it."""

    layer: Layer
    kind: str
    message: str
    clause: str | None = None
    path: str | None = None
    severity: Severity = "error"
    """Only an error refuses the spec."""
