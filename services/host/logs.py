"""Services log to standard error: JSON lines, or plain ones on a terminal."""

import logging
import sys

import structlog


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
    # nats-py causes this warning whenever a TLS connection closes.
    logging.getLogger("asyncio").addFilter(lambda record: "eof_received" not in str(record.msg))
    logger = logging.getLogger("interlock")
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO)
