"""Commands for auditors."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from interlock.contracts.errors import InterlockError
from interlock.contracts.names import TOKEN
from interlock.services.cli import text
from interlock.services.cli.commands.running import RunId
from interlock.services.cli.invocation import Invocation
from interlock.services.cli.terminal import DONE, FAILED

if TYPE_CHECKING:
    from interlock.journal.export import Export

RunOrFile = Annotated[str, Argument(metavar="RUN|FILE", help="A run's id, or a file that `journal` wrote.")]


def journal(call: Invocation, run: RunId) -> int:
    """Print a run and all that it refers to, as JSON Lines."""
    export = call.ask(lambda client: client.journal(run))
    if call.terminal.as_json:
        call.terminal.result({"run": run, "journal": list(export.lines())})
    else:
        call.terminal.write(export.encode())
    return DONE


def attestation(call: Invocation, run: RunId) -> int:
    """Print an ended run's signed attestation, a DSSE envelope."""
    call.terminal.result(call.ask(lambda client: client.attestation(run)))
    return DONE


def key(call: Invocation) -> int:
    """Print the public key that attestations are checked with."""
    pem = call.ask(lambda client: client.key())
    call.terminal.result({"key": pem}, pem.rstrip())
    return DONE


def audit(
    call: Invocation,
    subject: RunOrFile,
    key: Annotated[Path | None, Option(metavar="PEM", help="Trust only this public key.")] = None,
) -> int:
    """Check a run's records against its attestation."""
    from interlock.journal.audit import audit as audit_export
    from interlock.services.host.project import read_text

    pem, export = read_text(key, "invalid_request") if key else None, _exported(subject)
    if export and pem:
        report = audit_export(export, [pem])
    elif export and not (call.config or Path("interlock.yaml").exists()):
        raise InterlockError("invalid_request", "pass the public key with --key; `interlock key` prints it")
    else:
        report = call.ask(lambda client: client.audit(export or subject, pem))
    call.terminal.result(report, text.audit(report))
    return DONE if report.ok else FAILED


def _exported(subject: str) -> "Export | None":
    """None for a run's id."""
    from interlock.journal.export import Export
    from interlock.services.host.project import read_text

    if re.fullmatch(TOKEN, subject) and not Path(subject).is_file():
        return None
    return Export.decode(read_text(Path(subject), "invalid_input", limit=2**31))


COMMANDS = (journal, attestation, key, audit)
