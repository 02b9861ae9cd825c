"""The options that commands share."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from interlock.contracts.errors import InterlockError
from interlock.contracts.names import as_principal
from interlock.services.cli.invocation import Invocation
from interlock.services.cli.terminal import DONE, Terminal

Detach = Annotated[bool, Option("--detach", help="Return once the request is stored; do not follow the run.")]
Redact = Annotated[
    bool, Option("--redact", help="Hide the run's secrets, unless you submitted it or are an operator or auditor.")
]


def _common(
    *,
    as_json: Annotated[bool, Option("--json", help="Print one JSON document.")] = False,
    config: Annotated[
        Path | None, Option(metavar="FILE", help="The settings file, instead of ./interlock.yaml.")
    ] = None,
    principal: Annotated[str | None, Option("--as", metavar="NAME", help="The principal to act as.")] = None,
) -> None:
    """Declares the options that every command takes. Only this function's signature is used."""


def with_common_options(command: Callable[..., int | None]) -> Callable[..., int]:
    """Adds the common options to a command.

    A command takes an `Invocation` first. It returns its exit status, or None for success.
    """

    def run(as_json: bool, config: Path | None, principal: str | None, **own: Any) -> int:
        invocation = Invocation(Terminal(as_json), config, as_principal(principal) or principal)
        try:
            return command(invocation, **own) or DONE
        except InterlockError as error:
            return invocation.terminal.refuse(error, invocation.source)

    parameters = [
        *list(inspect.signature(command).parameters.values())[1:],
        *inspect.signature(_common).parameters.values(),
    ]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    run.__doc__ = command.__doc__
    return run
