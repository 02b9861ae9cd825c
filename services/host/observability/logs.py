"""Services log to standard error: JSON lines, or plain ones on a terminal."""

import logging
import sys
from collections.abc import Sequence

import structlog

from interlock.contracts import events as e
from interlock.journal.store import Origin
from interlock.journal.watchers import Handled
from interlock.services.host.delivery import trace_id

_MILESTONES = (
    e.Halted,
    e.TaskOpened,
    e.TaskDecided,
    e.CancelRequested,
    e.Failed,
    e.Unknown,
    e.ReceiptVerified,
    e.Erased,
)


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
    logger = logging.getLogger("interlock")
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO)


class Milestones:
    """Logs what an operator would look for: ends, tasks, effects and failures. Codes only, never messages."""

    def handled(self, handled: Handled) -> None:
        """`Handling` logs what goes wrong."""

    def stored(self, origin: Origin, events: Sequence[e.Event]) -> None:
        for event in events:
            if isinstance(event, _MILESTONES):
                failure = getattr(event, "failure", None)
                facts = {
                    name: getattr(event, name, None) for name in ("step", "status", "kind", "principal", "verdict")
                }
                facts |= {"run": origin.run, "trace_id": trace_id(origin.trace), "code": failure and failure.code}
                logging.getLogger("interlock").info(
                    event.__struct_config__.tag, extra={k: v for k, v in facts.items() if v}
                )
