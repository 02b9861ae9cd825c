"""The events that the execute stage writes after a read or a model call."""

from interlock.contracts.events.base import Event, Report, Result
from interlock.contracts.prompts import Finish, Reasoning, ToolCall
from interlock.contracts.values import Json
from interlock.contracts.views import Usage


class Produced(Report, frozen=True, tag="produced"):
    """The value that a read tool returned.

    The execute stage writes it in answer to `Invoke`, and copies `reads` and `assessor` from that command.
    """

    value: Json
    reads: dict[str, Json] = {}
    assessor: int | None = None


class ToolObserved(Result, frozen=True, tag="observed"):
    """The value that an agent's tool returned.

    The execute stage sends it straight to the plan stage, since the value is not an artifact and has no gate to pass.
    """

    value: Json


class Replied(Report, frozen=True, tag="replied"):
    """A model's reply.

    The execute stage writes it in answer to `CallModel`, and copies `reads` and `assessor` from that command.
    """

    text: str
    calls: tuple[ToolCall, ...] = ()
    """The tool calls that the model asks for."""
    finish: Finish = "complete"
    reads: dict[str, Json] = {}
    assessor: int | None = None
    reasoning: Reasoning | None = None
    """It goes back to the model with the results of `calls`, and is never read as the answer."""


class UsageRecorded(Event, frozen=True, tag="spent"):
    """The tokens and dollars that a model call used.

    The execute stage writes it with every outcome of a `CallModel`.
    """

    step: str
    turn: int
    usage: Usage


ExecuteEvent = Produced | ToolObserved | Replied | UsageRecorded
