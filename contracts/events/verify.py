"""The events that the verify stage writes when it has checked a value, a preview or a receipt."""

from interlock.contracts.errors import Failure
from interlock.contracts.events.base import Result
from interlock.contracts.ir import Requirement
from interlock.contracts.prompts import Reasoning, ToolCall
from interlock.contracts.values import Json


class Verified(Result, frozen=True, tag="verified"):
    """A value that passed its schema and conditions, or an assessor's passing score.

    The verify stage writes it in answer to `Produced`, `Replied` or `Propose`.
    """

    value: Json
    checks: tuple[str, ...] = ()
    """The names of the checks that passed."""
    confidence: float | None = None


class ToolsRequested(Result, frozen=True, tag="requested"):
    """A model's request to call tools before it answers. The verify stage writes it for a `Replied` that has calls."""

    text: str
    calls: tuple[ToolCall, ...]
    reasoning: Reasoning | None = None


class PreviewVerified(Result, frozen=True, tag="cleared"):
    """A preview that passed the effect's conditions. The verify stage writes it in answer to `Previewed`."""

    hash: str
    preview: Json
    required: tuple[Requirement, ...] = ()
    """The approvals that policy requires."""
    checks: tuple[str, ...] = ()
    completed: dict[str, Json] | None = None
    """The arguments with the tool's defaults. It is None if no default was missing."""


class FusedPreviewVerified(PreviewVerified, frozen=True, tag="cleared_fused"):
    """A `PreviewVerified` that the plan stage stores, after calling the commit and verify stages in its own process.

    It gives the plan stage no new power, because the commit stage takes its own preview before it sends anything.
    """


class ReceiptVerified(Result, frozen=True, tag="confirmed"):
    """A receipt that has been checked. The verify stage writes it in answer to `ReceiptReceived`."""

    value: Json
    reused: bool = False
    checks: tuple[str, ...] = ()
    failure: Failure | None = None
    """Why the receipt did not pass. The effect is applied all the same."""


VerifyEvent = Verified | ToolsRequested | PreviewVerified | FusedPreviewVerified | ReceiptVerified
