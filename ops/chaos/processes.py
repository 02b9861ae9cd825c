"""Starts processes that die with the trial, however it ends. Workers are forked with their imports already done."""

import ctypes
import gc
import importlib
import multiprocessing
import os
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from pathlib import Path

from interlock.services.cli.main import main

_PR_SET_PDEATHSIG = 1
_SERVICE_MODULES = ("services.host.serve", "services.host.observability.logs", "services.host.nats.bus")


def die_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def fork(work: Callable[[], object]) -> int:
    """Runs `work` in a child process, and returns its id. The caller must have no other threads."""
    sys.stdout.flush()
    if pid := os.fork():
        return pid
    status = 1
    try:
        os.setsid()
        die_with_parent()
        work()
        status = 0
    except SystemExit as exit:
        status = exit.code if isinstance(exit.code, int) else 1
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def kill(pid: int) -> None:
    """Kills and reaps a child of this process."""
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)


class ForkServer:
    """Runs `interlock` commands as processes. It reaps one only when asked, so a known pid is never reused."""

    def __init__(self) -> None:
        for module in _SERVICE_MODULES:
            importlib.import_module(f"interlock.{module}")
        gc.freeze()
        self._line, other = multiprocessing.Pipe()
        self._pid = fork(lambda: _serve_requests(other))
        other.close()
        self._children: set[int] = set()

    def start(self, arguments: Sequence[str], log: Path) -> int:
        self._line.send((list(arguments), log))
        self._children.add(pid := int(self._line.recv()))
        return pid

    def has_ended(self, pid: int) -> bool:
        if pid in self._children:
            self._line.send(pid)
            if self._line.recv():
                self._children.remove(pid)
        return pid not in self._children

    def signal(self, pid: int, number: int) -> None:
        if pid in self._children:
            os.kill(pid, number)

    def close(self) -> None:
        for pid in self._children:
            os.kill(pid, signal.SIGKILL)
        kill(self._pid)


def _serve_requests(line: Connection) -> None:
    while True:
        match line.recv():
            case int(pid):
                line.send(os.waitpid(pid, os.WNOHANG)[0] != 0)
            case (arguments, log):
                line.send(fork(lambda: _command(arguments, log)))


def _command(arguments: list[str], log: Path) -> None:
    with log.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.argv = ["interlock", *arguments]
    main()
