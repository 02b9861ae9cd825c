"""Starts and stops child processes. On Linux, a child is also terminated when its parent dies."""

import asyncio
import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO

_PR_SET_PDEATHSIG = 1
INTERLOCK = (sys.executable, "-P", "-m", "interlock.services.cli")

Child = subprocess.Popen[bytes]


def spawn(
    command: Sequence[str | Path],
    env: Mapping[str, str] | None = None,
    stdout: int | IO[bytes] | None = None,
    stderr: int | IO[bytes] | None = None,
) -> Child:
    """Starts a child in its own process session.

    Ctrl-C then reaches only the parent, which stops its children in order.
    """
    libc = ctypes.CDLL(None) if sys.platform == "linux" else None
    return subprocess.Popen(
        command,
        env={**os.environ, **(env or {})},
        stdin=subprocess.DEVNULL,
        stdout=stdout,
        stderr=stderr,
        start_new_session=True,
        preexec_fn=(lambda: libc.prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)) if libc else None,
    )


async def first_line(child: Child) -> str:
    """Returns the child's first line of output, or "" if it exits without printing one."""
    assert child.stdout is not None
    return (await asyncio.to_thread(child.stdout.readline)).decode(errors="replace").strip()


async def stop(children: Iterable[Child], timeout_s: float) -> None:
    """Sends SIGTERM to all the children, and kills any that are still running after the timeout."""
    stopping = list(children)
    for child in stopping:
        child.terminate()
    give_up_at = asyncio.get_running_loop().time() + timeout_s
    for child in stopping:
        while child.poll() is None:
            if asyncio.get_running_loop().time() > give_up_at:
                child.kill()
            await asyncio.sleep(0.02)
        if child.stdout:
            child.stdout.close()
