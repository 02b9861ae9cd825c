"""The commands for runs: `run`, `publish`, `show` and `signal`."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Annotated

from msgspec.structs import asdict
from typer import Argument, Option

from interlock.contracts.errors import InterlockError, did_you_mean
from interlock.contracts.names import TOKEN
from interlock.services.cli import text
from interlock.services.cli.commands.steering import cancel, resume, upgrade
from interlock.services.cli.invocation import Invocation, exit_status
from interlock.services.cli.options import Detach, Redact

RunId = Annotated[str, Argument(metavar="RUN")]


def run(
    call: Invocation,
    spec: Annotated[str, Argument(metavar="SPEC", help="A file, a workflow's NAME, or NAME@sha256:...")],
    input: Annotated[
        str | None, Option(metavar="FILE", help="The inputs by name, in JSON or YAML; - is stdin.")
    ] = None,
    files: Annotated[
        list[str] | None,
        Option(
            "--file", metavar="NAME=PATH", help="A file's bytes as an input, or as a field of one: invoice.pdf=a.pdf."
        ),
    ] = None,
    id: Annotated[
        str | None, Option("--id", metavar="ID", help="The run's id. Repeating a run with its id starts nothing new.")
    ] = None,
    each: Annotated[
        str | None,
        Option(
            metavar="FILE",
            help="Start a run for each row of a CSV or JSON Lines file; - is stdin. --id is then a template, such as "
            "'pay-${invoice}', and --input gives defaults.",
        ),
    ] = None,
    concurrency: Annotated[
        int | None, Option(min=1, max=1000, metavar="N", help="With --each, how many runs work at once. Default: 16.")
    ] = None,
    detach: Detach = False,
) -> int:
    """Run a spec until it ends or waits."""
    if each is None and concurrency is not None:
        raise InterlockError("invalid_request", "--concurrency applies only with --each")
    if each == input == "-":
        raise InterlockError("invalid_request", "only one of --each and --input can read standard input")
    inputs = call.read_value(input) if input else None
    if not isinstance(inputs, dict | None):
        raise InterlockError("invalid_input", "the input must be a mapping of the spec's input names to their values")
    if files:
        from interlock.services.cli.input_files import with_files

        inputs = with_files(inputs or {}, files)
    call.source = spec
    is_name = re.fullmatch(f"{TOKEN}(@.*)?", spec) and not Path(spec).is_file()
    file, name = (None, spec) if is_name else (Path(spec), None)
    with _naming(call, spec) if is_name else nullcontext():
        if each is not None:
            from interlock.services.cli.each import run_each

            return run_each(call, file or spec, each, id, inputs or {}, concurrency or 16, detach)
        return exit_status(call.follow(lambda client: client.run(file, inputs, workflow=name, id=id, detach=detach)))


@contextmanager
def _naming(call: Invocation, name: str) -> Iterator[None]:
    """Points a named workflow's diagnostics at its file, and says what the `workflows` folders hold if it has none."""
    project, files = call.project(), []
    with suppress(InterlockError):  # A client on NATS need not have the gateway's folders.
        files = project.workflows.files()
    paths = {each.workflow: os.path.relpath(project.folder / each.path) for each in files if each.workflow}
    if not project.settings.on_nats:
        call.source = paths.get(name, name)
    try:
        yield
    except InterlockError as error:
        if error.code != "not_found" or not files or name in paths:
            raise
        meant = next((each for each, path in paths.items() if Path(path).stem == name), None)
        hints = [f"{paths[meant]} names its workflow {meant}" if meant else did_you_mean(name, paths)]
        hints += [f"{each.path} cannot be read: run `interlock check` on it" for each in files if not each.is_readable]
        listed = f"the `workflows` folders have: {', '.join(paths) or 'none':.400}"
        raise InterlockError("not_found", f"{error.message}; {'; '.join(filter(None, hints)) or listed}") from None


def publish(call: Invocation, spec: Annotated[Path, Argument(metavar="SPEC")]) -> None:
    """Store a spec, so that it can be run by name."""
    call.source = str(spec)
    published = call.ask(lambda client: client.publish(spec))
    call.terminal.result(published, f"published {published.reference}")


def show(
    call: Invocation,
    run: RunId,
    prompts: Annotated[bool, Option("--prompts", help="Also show each model call, as sent and answered.")] = False,
    redact: Redact = False,
) -> None:
    """Show a run's steps, effects and tasks."""
    view = call.ask(lambda client: client.show(run), redact=redact)
    if prompts:
        calls = call.ask(lambda client: client.prompts(run), redact=redact)
        call.terminal.result(
            asdict(view) | {"prompts": calls}, "\n\n".join([text.run(view), *map(text.exchange, calls)])
        )
    else:
        call.terminal.result(view, text.run(view, with_revision=True))


def signal(
    call: Invocation,
    run: RunId,
    name: Annotated[str, Argument(metavar="NAME")],
    value: Annotated[str | None, Option(metavar="FILE", help="The payload, in JSON or YAML; - is stdin.")] = None,
    about: Annotated[str | None, Option(metavar="TEXT", help="What it is about, if the spec says `about`.")] = None,
    detach: Detach = False,
) -> int:
    """Send a run a signal. It is kept until a step waits for it."""
    payload = call.read_value(value) if value else None
    return exit_status(call.follow(lambda client: client.signal(run, name, payload, about=about, detach=detach)))


COMMANDS = (run, publish, show, resume, cancel, upgrade, signal)
