"""Runs the `interlock` program in a real process, forked from one that has already imported it.

Imports are most of a short command's time, and the tests start many hundreds of commands and servers.
"""

import atexit
import multiprocessing
import os
import pkgutil
import signal
import subprocess
import sys
import threading
from multiprocessing.connection import Connection
from tempfile import TemporaryFile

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
        "interlock.services.console.server",
        "interlock.services.host.serve",
        "pydantic_ai.models.openai",
        "openai.resources.chat",
    ]
)


class Command:
    """The part of `subprocess.Popen` that the tests use. `streams` are the descriptors for input, output and errors."""

    def __init__(self, arguments, folder, env, streams):
        # A `Connection` is how multiprocessing hands a descriptor to a child.
        handed = [Connection(os.dup(each)) for each in streams]
        self._process = _CONTEXT.Process(target=_become_command, args=(arguments, folder, env, handed))
        self._process.start()
        self.args, self.pid = arguments, self._process.pid
        for each in handed:
            each.close()

    def poll(self):
        return self._process.exitcode

    returncode = property(poll)

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self._process.terminate()

    def kill(self):
        self._process.kill()


def run(arguments, folder, env, stdin, timeout_s):
    """Returns what `subprocess.run` would."""
    with TemporaryFile("w+") as given, TemporaryFile("w+") as out, TemporaryFile("w+") as err:
        given.write(stdin)
        given.seek(0)
        command = Command(arguments, folder, env, [each.fileno() for each in (given, out, err)])
        try:
            status = command.wait(timeout_s)
        finally:
            command.kill()
        out.seek(0)
        err.seek(0)
        return subprocess.CompletedProcess(arguments, status, out.read(), err.read())


def start(arguments, folder, env):
    """Starts a command whose output can be read from its `stdout`."""
    reader, writer = os.pipe()
    with TemporaryFile() as nothing:
        command = Command(arguments, folder, env, [nothing.fileno(), writer, 2])
    os.close(writer)
    command.stdout = os.fdopen(reader)
    return command


def _become_command(arguments, folder, env, streams):
    from interlock.services.cli.main import main

    for number, stream in enumerate(streams):
        os.dup2(stream.fileno(), number)
        stream.close()
    sys.stdin, sys.argv = open(0, closefd=False), ["interlock", *arguments]  # noqa: SIM115
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    try:
        main()
    finally:
        # multiprocessing leaves without the interpreter's own shutdown.
        threading._shutdown()
        atexit._run_exitfuncs()
