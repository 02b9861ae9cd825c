"""The `check` and `lower` commands."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from interlock.services.cli import text
from interlock.services.cli.invocation import Invocation
from interlock.services.cli.terminal import DONE, FAILED

SpecFile = Annotated[Path, Argument(metavar="SPEC")]


def check(call: Invocation, spec: SpecFile) -> int:
    """Report everything that is wrong with a spec."""
    report = call.ask(lambda client: client.check(spec))
    call.terminal.result(report, text.check(report, str(spec)))
    return DONE if report.ok else FAILED


def lower(call: Invocation, spec: SpecFile) -> None:
    """Print the IR that a spec compiles to."""
    call.source = str(spec)
    call.terminal.result(call.ask(lambda client: client.lower(spec)))


COMMANDS = (check, lower)
