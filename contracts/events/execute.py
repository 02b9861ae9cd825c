"""The events that execute writes after a read or a model call."""

from interlock.contracts.events.base import Event, Report, Result
from interlock.contracts.prompts import Finish, ToolCall
from interlock.contracts.values import Json
from interlock.contracts.views import Usage


class Produced(Report, frozen=True, tag="produced"):
    """The value that a read tool returned.

    Execute writes it in answer to `Invoke`, whose `reads` and `assessor` it repeats.
    """

    value: Json
    reads: dict[str, Json] = {}
    assessor: int | None = None


class ToolObserved(Result, frozen=True, tag="observed"):
    """The value that an agent's tool returned.

    Execute writes it straight to plan, since it is no artifact and has no gate.
    """

    value: Json


class Replied(Report, frozen=True, tag="replied"):
    """A model's reply. Execute writes it in answer to `CallModel`, whose `reads` and `assessor` it repeats."""

    text: str
    calls: tuple[ToolCall, ...] = ()
    """The tool calls that the model asks for."""
    finish: Finish = "complete"
    reads: dict[str, Json] = {}
    assessor: int | None = None


class UsageRecorded(Event, frozen=True, tag="spent"):
    """The tokens and dollars that a model call used. Execute writes it with every outcome of a `CallModel`."""

    step: str
    turn: int
    usage: Usage


ExecuteEvent = Produced | ToolObserved | Replied | UsageRecorded
