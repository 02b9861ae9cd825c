"""The `graph`, `schema` and `import` commands."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from interlock.contracts.errors import InterlockError, path_text
from interlock.services.cli.invocation import Invocation

if TYPE_CHECKING:
    from interlock.services.client import Client


def graph(call: Invocation, spec: Annotated[Path, Argument(metavar="SPEC")]) -> None:
    """Draw a spec as a Mermaid flowchart."""
    from interlock.services.authoring.graph import mermaid

    async def drawn(client: "Client") -> str:
        ir, settings = await client.lower(spec), client.project.settings
        if settings.on_nats and not settings.policy:
            call.terminal.note("note: these settings hold no policy, so only the spec's own approvals are drawn")
        return mermaid(ir, settings, client.principal or settings.default_principal)

    call.source = str(spec)
    chart = call.ask(drawn)
    call.terminal.result({"mermaid": chart}, chart.rstrip("\n"))


def schema(
    call: Invocation, name: Annotated[str, Argument(metavar="NAME", help="Such as spec, settings, ir or envelope.")]
) -> None:
    """Print a JSON Schema, for editors and other programs."""
    from interlock.services.authoring.json_schemas import json_schema

    call.terminal.result(json_schema(name))


def import_(
    call: Invocation,
    file: Annotated[str, Argument(metavar="FILE", help="The source; - is standard input.")],
    output: Annotated[Path | None, Option(metavar="FILE", help="Write the draft to this new file.")] = None,
) -> None:
    """Draft a spec from Agent Workflow Specification JSON."""
    from interlock.services.authoring.importer import convert

    draft = convert.draft(call.read_value(file))
    text, terminal = draft.text(), call.terminal
    todo = [{"path": path_text(each.path), "message": each.message} for each in draft.todo]
    if output is not None:
        _create(output, text)
    if terminal.as_json:
        terminal.result({"ok": True, "spec": draft.spec, "text": text, "todo": todo})
    elif output is None:
        terminal.write(text.encode())
    for each in todo:
        terminal.note(f"todo: {each['path'] or 'spec'}: {each['message']}")
    terminal.note(f"{f'Wrote {output}' if output else 'This is a draft'}, with {len(todo)} to settle before it is run.")


def _create(path: Path, text: str) -> None:
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise InterlockError("invalid_request", f"{path} already exists; choose another --output") from None
    except OSError as error:
        raise InterlockError("invalid_request", f"cannot write {path}: {error.strerror}") from None


COMMANDS = (graph, schema, import_)
