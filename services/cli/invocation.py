"""`Invocation`, through which a command reaches its project, its client and the terminal."""

import os
import sys
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from interlock.contracts.errors import InterlockError
from interlock.services.cli.terminal import DONE, FAILED, WAITING, Terminal

if TYPE_CHECKING:
    from interlock.contracts.views import Run
    from interlock.services.client import Client
    from interlock.services.project import Project

T = TypeVar("T")

_EXIT = {"succeeded": DONE, "running": DONE, "waiting": WAITING, "failed": FAILED, "cancelled": FAILED}


def run_async(work: Coroutine[Any, Any, T]) -> T:
    import asyncio
    import logging

    import uvloop

    from interlock.services.adapters.executors import ToolAwareExecutor
    from interlock.services.cli.warning_lines import WarningLines

    logging.lastResort = WarningLines()

    async def main() -> T:
        asyncio.get_running_loop().set_default_executor(ToolAwareExecutor())
        return await work

    return uvloop.run(main())


@dataclass
class Invocation:
    """One call of a command, with the values of the common options."""

    terminal: Terminal
    config: Path | None
    principal: str | None
    source: str = "spec"
    """The name of the file that diagnostics refer to, as it is printed with them."""

    def project(self) -> "Project":
        from interlock.services.project import Project

        return Project.load(self.config)

    def project_for_operator(self, act: str) -> tuple["Project", str]:
        """Loads the project for a command that works on the journal itself, and returns who is acting.

        The journal's file or a service's login grants such a command. A principal who is named must be an operator too.
        """
        from interlock.contracts.names import as_principal
        from interlock.contracts.visibility import OPERATOR

        project, named = self.project(), self.principal or os.environ.get("INTERLOCK_PRINCIPAL")
        principal = as_principal(named) or named
        if principal and OPERATOR not in project.settings.roles_of(principal):
            raise InterlockError("forbidden", f"{principal} may not {act}; the role {OPERATOR} may")
        return project, principal or project.settings.default_principal

    def ask(self, request: "Callable[[Client], Awaitable[T]]", *, redact: bool = False) -> T:
        """Opens a client, calls `request` with it, and closes the client."""
        from interlock.services.client import Client

        async def connected() -> T:
            async with Client(self.project(), principal=self.principal, host_detached=False, redact=redact) as client:
                return await request(client)

        return run_async(connected())

    def follow(self, request: "Callable[[Client], Awaitable[Run]]") -> "Run":
        """Like `ask`, but shows the run's progress until `request` returns, and then prints the run."""
        from interlock.services.cli import progress, text

        async def watched(client: "Client") -> "Run":
            with progress.watching(self.terminal) as client.on_progress:
                return await request(client)

        try:
            run = self.ask(watched)
        except KeyboardInterrupt:
            self.terminal.note(
                "interrupted; nothing is lost. `interlock runs` lists the run, and `resume` follows it again"
            )
            raise
        self.terminal.result(run, text.run(run, self.source))
        return run

    def read_text(self, file: str) -> str:
        """Reads a text file. `-` is standard input."""
        from interlock.contracts import documents
        from interlock.services.project import MAX_FILE_BYTES, read_text

        if file != "-":
            return read_text(Path(file), "invalid_input")
        if len(data := sys.stdin.buffer.read(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
            raise InterlockError("invalid_input", f"{name_of(file)} is larger than {MAX_FILE_BYTES // 2**20} MB")
        return documents.decode(data, name_of(file), "invalid_input")

    def read_value(self, file: str) -> Any:
        """Reads a JSON or YAML file. `-` is standard input."""
        from interlock.contracts import documents

        text = self.read_text(file)
        try:
            return documents.load_value(text, "invalid_input")
        except InterlockError as error:
            error.source = name_of(file)
            raise


def name_of(file: str) -> str:
    return "standard input" if file == "-" else file


def exit_status(run: "Run") -> int:
    return _EXIT[run.status]
