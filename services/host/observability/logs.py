"""The services' logging. It goes to standard error, as plain lines on a terminal and as JSON lines otherwise."""

import logging
import sys
from collections.abc import Sequence

import structlog

from interlock.contracts import events as e
from interlock.journal.store import Origin
from interlock.journal.watchers import Handled
from interlock.services.host.delivery import trace_id

log = logging.getLogger("interlock")

_LOGGED_FIELDS = ("step", "status", "kind", "principal", "verdict")
_MILESTONES = {
    e.Halted,
    e.TaskOpened,
    e.TaskDecided,
    e.CancelRequested,
    e.Failed,
    e.Unknown,
    e.ReceiptVerified,
    e.Erased,
}


def configure() -> None:
    renderer = structlog.dev.ConsoleRenderer() if sys.stderr.isatty() else structlog.processors.JSONRenderer()
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[
                structlog.stdlib.add_log_level,
                structlog.stdlib.ExtraAdder(),
                structlog.processors.TimeStamper("iso"),
            ],
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, renderer],
        )
    )
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)


class Milestones:
    """A watcher that logs the events an operator looks for: ends of runs, tasks, effects and failures.

    It logs a failure's code and never its message, which may quote a run's values.
    """

    def handled(self, handled: Handled) -> None:
        """Does nothing, because `DeliveryHandler` itself logs the deliveries that fail."""

    def stored(self, origin: Origin, events: Sequence[e.Event]) -> None:
        for event in events:
            if type(event) in _MILESTONES:
                failure = getattr(event, "failure", None)
                facts = {name: getattr(event, name, None) for name in _LOGGED_FIELDS}
                facts |= {"run": origin.run, "trace_id": trace_id(origin.trace), "code": failure and failure.code}
                log.info(event.__struct_config__.tag, extra={name: value for name, value in facts.items() if value})
