"""The commands for tasks: `tasks`, `approve`, `reject`, `answer`, `amend` and `resolve`."""

from typing import Annotated

from typer import Argument, Option

from interlock.contracts.errors import InterlockError
from interlock.services.cli import text
from interlock.services.cli.invocation import Invocation, exit_status
from interlock.services.cli.options import Detach, Redact

TaskId = Annotated[str, Argument(metavar="TASK")]


def tasks(
    call: Invocation,
    run: Annotated[str | None, Option("--run", metavar="RUN", help="List only this run's tasks.")] = None,
    limit: Annotated[int, Option(min=1, max=100_000)] = 100,
    redact: Redact = False,
) -> None:
    """List the open tasks."""
    found = call.ask(lambda client: client.tasks(run, limit=limit), redact=redact)
    more = f"\n\nonly the newest {limit} are shown; see --limit" if len(found) == limit else ""
    call.terminal.result({"tasks": found}, text.tasks(found) + more)


def approve(
    call: Invocation,
    task: TaskId,
    hash: Annotated[str | None, Option("--hash", metavar="HASH", help="The hash that the task showed.")] = None,
    detach: Detach = False,
) -> int:
    """Approve exactly what a task shows."""
    return exit_status(call.follow(lambda client: client.approve(task, hash, detach=detach)))


def reject(
    call: Invocation, task: TaskId, reason: Annotated[str | None, Option(metavar="TEXT")] = None, detach: Detach = False
) -> int:
    """Reject a task, which raises approval_denied in its run."""
    return exit_status(call.follow(lambda client: client.reject(task, reason, detach=detach)))


def answer(
    call: Invocation,
    task: TaskId,
    value: Annotated[str, Option(metavar="FILE", help="The value, in JSON or YAML; - is stdin.")],
    detach: Detach = False,
) -> int:
    """Supply the value that a question or a review asks for."""
    given = call.read_value(value)
    return exit_status(call.follow(lambda client: client.answer(task, given, detach=detach)))


def amend(
    call: Invocation,
    task: TaskId,
    value: Annotated[str, Option(metavar="FILE", help="The new arguments by name, in JSON or YAML; - is stdin.")],
    hash: Annotated[str | None, Option("--hash", metavar="HASH", help="Refuse if the task shows another.")] = None,
    detach: Detach = False,
) -> int:
    """Change arguments of an effect that awaits approval, within the spec's bounds."""
    given = call.read_value(value)
    try:
        return exit_status(call.follow(lambda client: client.amend(task, given, hash, detach=detach)))
    except InterlockError as error:
        # The message names every refused argument. Printed, a diagnostic would point to a line of a spec.
        if error.code == "invalid_input" and not call.terminal.as_json:
            error.diagnostics = ()
        raise


def resolve(
    call: Invocation,
    task: TaskId,
    receipt: Annotated[
        str | None, Option(metavar="FILE", help="The effect was applied; FILE holds its receipt.")
    ] = None,
    not_applied: Annotated[
        bool, Option("--not-applied", help="The effect was not applied, and never will be: send it again.")
    ] = False,
    detach: Detach = False,
) -> int:
    """Say whether an effect with an unknown outcome was applied."""
    if (receipt is None) != not_applied:
        raise InterlockError("invalid_request", "give either --receipt FILE or --not-applied")
    given = {"receipt": call.read_value(receipt)} if receipt else {}
    return exit_status(
        call.follow(lambda client: client.resolve(task, not_applied=not_applied, detach=detach, **given))
    )


COMMANDS = (tasks, approve, reject, answer, amend, resolve)
