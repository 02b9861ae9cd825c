"""Writes a command's output and errors, and defines the exit statuses."""

import os
import re
import sys
from typing import Any

import msgspec

from interlock.contracts import bus_replies
from interlock.contracts.errors import InterlockError
from interlock.services.cli import diagnostics

DONE, FAILED, USAGE, WAITING = 0, 1, 2, 3
_USAGE_CODES = ("invalid_request", "invalid_settings", "unavailable", "newer_format")
# Control characters and direction overrides. A customer's text could use them to change what an approver sees.
_UNSAFE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_unsafe(text: str) -> str:
    """Replaces control characters and direction overrides with their escapes."""
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


class Terminal:
    """A command's standard output and error. Whatever a tool or other code prints goes to standard error."""

    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        sys.stdout.flush()
        self._output = os.dup(1)
        os.dup2(2, 1)

    def write(self, data: bytes) -> None:
        try:
            with os.fdopen(self._output, "wb", closefd=False) as output:
                output.write(data)
        except BrokenPipeError:
            return

    def say(self, text: str) -> None:
        """Prints text for people. Under `--json` it goes to standard error, so that the output stays one document."""
        if self.as_json:
            self.note(text)
        else:
            self.write(escape_unsafe(text).encode() + b"\n")

    def note(self, text: str) -> None:
        """Prints text to standard error."""
        print(escape_unsafe(text), file=sys.stderr, flush=True)

    def result(self, document: Any, text: str | None = None) -> None:
        """Prints a command's result.

        Under `--json`, or if there is no `text`, it prints `document`. Otherwise it prints `text`.
        """
        if self.as_json:
            self.write(msgspec.json.encode(document) + b"\n")
        elif text is None:
            self.write(msgspec.json.format(msgspec.json.encode(document)) + b"\n")
        else:
            self.say(text)

    def refuse(self, error: InterlockError, source: str = "spec") -> int:
        """Prints an error, and returns the exit status for it."""
        error.message = error.message.encode(errors="replace").decode()
        if self.as_json:
            self.result(bus_replies.refusal(error))
        elif error.diagnostics:
            self.note(diagnostics.render_all(error.diagnostics, error.source or source))
        else:
            self.note(f"error[{error.code}]: {error.message}")
        return USAGE if error.code in _USAGE_CODES else FAILED
