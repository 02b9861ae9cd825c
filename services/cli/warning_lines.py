"""Prints the log's warnings in commands that set up no logging, such as `run` on an embedded journal."""

import logging
import sys

from interlock.services.cli.terminal import escape_unsafe


class WarningLines(logging.Handler):
    """Prints each distinct warning once, with the run and the reason that it carries."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._printed: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        try:
            run, reason, message = getattr(record, "run", None), getattr(record, "reason", None), self.format(record)
            line = ": ".join(str(each) for each in (run, message, reason) if each)
            if line not in self._printed:
                self._printed.add(line)
                print(escape_unsafe(line), file=sys.stderr, flush=True)
        except Exception:
            self.handleError(record)
