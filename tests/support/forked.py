"""Runs the `interlock` program in a real process, forked from one that has already imported it.

Imports are most of a short command's time, and the tests run many hundreds of commands. A command that is given any
of Python's own variables, and every server, is started afresh instead.
"""

import atexit
import multiprocessing
import os
import pkgutil
import subprocess
import sys
import threading
from pathlib import Path
from tempfile import TemporaryDirectory

from interlock.services.cli import commands

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        "interlock.services.cli.main",
        *(each.name for each in pkgutil.iter_modules(commands.__path__, f"{commands.__name__}.")),
        "interlock.journal.backends.jetstream.storage",
        "interlock.journal.backends.sqlite.storage",
        "interlock.services.authoring.dry_run.scenario_files",
        "interlock.services.client.embedded",
        "interlock.services.client.remote",
        "pydantic_ai.models.openai",
    ]
)


def run(arguments, folder, env, stdin, timeout_s):
    """Returns what `subprocess.run` would."""
    with TemporaryDirectory() as temporary:
        streams = [Path(temporary, name) for name in ("in", "out", "err")]
        streams[0].write_text(stdin)
        process = _CONTEXT.Process(target=_become_command, args=(arguments, folder, env, streams))
        process.start()
        try:
            process.join(timeout_s)
            if process.is_alive():
                raise subprocess.TimeoutExpired(arguments, timeout_s)
        finally:
            process.kill()
            process.join()
        return subprocess.CompletedProcess(arguments, process.exitcode, *(each.read_text() for each in streams[1:]))


def _become_command(arguments, folder, env, streams):
    from interlock.services.cli.main import main

    for number, (path, mode) in enumerate(zip(streams, "rww", strict=True)):
        with path.open(mode) as file:
            os.dup2(file.fileno(), number)
    sys.stdin, sys.argv = open(0, closefd=False), ["interlock", *arguments]  # noqa: SIM115
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    try:
        main()
    finally:
        # multiprocessing leaves without the interpreter's own shutdown.
        threading._shutdown()
        atexit._run_exitfuncs()
