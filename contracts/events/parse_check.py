"""The events that the parse and check stages write before a run starts."""

from interlock.contracts.errors import Diagnostic, Failure
from interlock.contracts.events.base import Event
from interlock.contracts.values import Json


class Parsed(Event, frozen=True, tag="parsed"):
    """A note that the spec's text is a well-formed document. The parse stage writes it in answer to `Submitted`."""

    document: str
    """The digest of the parsed document."""


class Compiled(Event, frozen=True, tag="compiled"):
    """A note that the spec and the inputs passed every check. The check stage writes it in answer to `Parsed`."""

    ir: str
    """The digest of the IR, which the run keeps unless it is upgraded."""
    workflow: str
    inputs: dict[str, Json]
    escalation: str | None = None
    """The role that gets the run's escalations."""


class Rejected(Event, frozen=True, tag="rejected"):
    """A note that the run cannot start. The parse or check stage writes it on refusing the spec or the inputs."""

    failure: Failure
    diagnostics: tuple[Diagnostic, ...] = ()
    workflow: str | None = None


ParseCheckEvent = Parsed | Compiled | Rejected
