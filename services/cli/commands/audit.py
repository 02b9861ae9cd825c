"""The auditor's commands: `journal`, `attestation`, `key`, `audit`, `replay` and `erase`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from interlock.contracts.errors import InterlockError
from interlock.contracts.names import TOKEN
from interlock.services.cli import text
from interlock.services.cli.commands.run import RunId
from interlock.services.cli.invocation import Invocation, run_async
from interlock.services.cli.terminal import DONE, FAILED

if TYPE_CHECKING:
    from interlock.journal.export import Export

_LONGEST_VALUE = 200

RunOrFile = Annotated[str, Argument(metavar="RUN|FILE", help="A run's id, or a file that `journal` wrote.")]


def journal(
    call: Invocation,
    run: RunId,
    sealed: Annotated[
        bool, Option("--sealed", help="Leave out an encrypted run's key: it can be audited, but not read.")
    ] = False,
) -> None:
    """Print a run and all that it refers to, as JSON Lines."""
    export = call.ask(lambda client: client.journal(run, sealed=sealed))
    if export.archived:
        call.terminal.note(f"{run} has been {export.archived.words}; the journal has only this")
    if call.terminal.as_json:
        call.terminal.result({"run": run, "journal": list(export.lines())})
    else:
        call.terminal.write(export.encode())


def attestation(call: Invocation, run: RunId) -> None:
    """Print an ended run's signed attestation, a DSSE envelope."""
    call.terminal.result(call.ask(lambda client: client.attestation(run)))


def key(
    call: Invocation,
    every: Annotated[bool, Option("--all", help="Print every key that has been in use, oldest first.")] = False,
    rotate: Annotated[bool, Option("--rotate", help="First replace the signing key on this machine.")] = False,
) -> None:
    """Print the public key that attestations are checked with."""
    from interlock.journal.attestation import public_pem
    from interlock.services.commit.attest import rotate_signing_key

    pems = call.ask(lambda client: client.keys())
    if rotate:
        project = call.project()
        if not (file := project.folder / project.settings.signing_key).exists():
            raise InterlockError("invalid_request", f"{file} is not here; rotate the key where commit runs")
        pems.append(public_pem(rotate_signing_key(file).public_key()))
    call.terminal.result({"key": pems[-1], "keys": pems}, "".join(pems if every else pems[-1:]).rstrip())


def audit_(
    call: Invocation,
    subject: RunOrFile,
    key: Annotated[Path | None, Option(metavar="PEM", help="Trust only this public key.")] = None,
) -> int:
    """Check a run's records against its attestation."""
    from interlock.journal.audit.verify import audit
    from interlock.services.project import read_text

    pem, export = read_text(key, "invalid_request") if key else None, _exported(subject)
    if export and pem:
        report = audit(export, [pem])
    elif export and not (call.config or Path("interlock.yaml").exists()):
        raise InterlockError("invalid_request", "pass the public key with --key; `interlock key` prints it")
    else:
        report = call.ask(lambda client: client.audit(export or subject, pem))
    call.terminal.result(report, text.audit(report))
    return DONE if report.ok else FAILED


def replay(
    call: Invocation,
    subject: RunOrFile,
    spec: Annotated[
        Path | None, Option(metavar="NEW", help="Show where this spec would have decided differently.")
    ] = None,
) -> int:
    """Print a run's timeline, and check each of its decisions against the planner. Calls no tool or model."""
    from interlock.journal.audit.timeline import timeline
    from interlock.services.authoring.replay.decisions import Replay
    from interlock.services.authoring.replay.revision import divergences
    from interlock.services.project import read_text

    found = Replay(_with_key(call, _exported(subject)) or call.ask(lambda client: client.journal(subject)))
    history = list(timeline(found.messages))
    document = {
        "ok": not found.problem,
        "run": found.state.run,
        "decisions": found.decisions,
        "problem": found.problem,
        "history": history,
    }
    lines = text.table(
        (
            each.at,
            each.step or "",
            " ".join(filter(None, [each.kind, each.principal and f"by {each.principal}"])),
            _details(each.detail),
        )
        for each in history
    )
    lines += [
        "",
        f"the replay FAILED: {found.problem}"
        if found.problem
        else f"all {found.decisions} decisions are the planner's",
    ]
    if spec and not found.problem:
        call.source = str(spec)
        document["divergences"] = other = run_async(divergences(found, call.project(), read_text(spec, "invalid_spec")))
        lines += [
            "",
            f"{spec} would have gone {'another way:' if other else 'the same way'}",
            *(f"  {text.one_line(each)}" for each in other),
        ]
    call.terminal.result(document, "\n".join(lines))
    return FAILED if found.problem else DONE


def _details(detail: dict[str, object]) -> str:
    shown = {key: text.value(value) for key, value in detail.items()}
    return " ".join(
        f"{key}={value if len(value) <= _LONGEST_VALUE else value[:_LONGEST_VALUE] + '...'}"
        for key, value in shown.items()
    )


def erase(call: Invocation, run: RunId) -> None:
    """Permanently destroy an ended run's data key. Its audit still passes, and its effects cannot repeat."""
    view = call.ask(lambda client: client.erase(run))
    call.terminal.result(view, text.run(view))


def _exported(subject: str) -> "Export | None":
    """Reads the export in the file that `subject` names. Returns None if `subject` is a run's id."""
    from interlock.journal.export import Export
    from interlock.services.project import read_text

    if re.fullmatch(TOKEN, subject) and not Path(subject).is_file():
        return None
    return Export.decode(read_text(Path(subject), "invalid_input", limit=2**31))


def _with_key(call: Invocation, export: "Export | None") -> "Export | None":
    """Gives an archived run's sealed file its data key, or says why the project's journal does not hand that out."""
    from interlock.contracts.events import Erased

    if not (export and (run := export.sealed_run)) or any(type(each.event) is Erased for each in export.messages()):
        return export
    try:
        found = call.ask(lambda client: client.journal(run))
    except InterlockError as error:
        message = f"{run} cannot be replayed: its file is sealed, and the journal did not give its key: {error.message}"
        raise InterlockError(error.code, message) from None
    if (archived := found.archived) and not archived.is_erased:
        export.keys |= found.keys
    elif any(isinstance(each.event, Erased) for each in found.messages()):
        raise InterlockError("not_found", f"{run} cannot be replayed: it has been erased, so its file has no key")
    return export


COMMANDS = (journal, attestation, key, audit_, replay, erase)
