"""Starts private Temporal and PostgreSQL servers on loopback, which sync every commit."""

import os
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

LOOPBACK = "127.0.0.1"
START_S = 60
_TEMPORAL_SETTINGS = (
    "frontend.enableServerVersionCheck=false",
    "system.enableActivityEagerExecution=true",
    "system.enableEagerWorkflowStart=true",
    "history.transferProcessorMaxPollRPS=1000",
)


def free_port() -> str:
    with socket.create_server((LOOPBACK, 0)) as probe:
        return str(probe.getsockname()[1])


def _succeeds(*command: str) -> bool:
    return subprocess.run(command, capture_output=True).returncode == 0


@contextmanager
def _serving(command: list[str], is_ready: Callable[[], bool], **options: Any) -> Iterator[None]:
    server = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options)
    try:
        give_up_at = time.monotonic() + START_S
        while not is_ready():
            if server.poll() is not None or time.monotonic() > give_up_at:
                raise SystemExit(f"{command[0]} did not start")
            time.sleep(0.1)
        yield
    finally:
        # On this signal, PostgreSQL also stops its child processes.
        server.send_signal(signal.SIGQUIT)
        server.wait()


@contextmanager
def temporal(folder: Path) -> Iterator[str]:
    port = free_port()
    command = ["temporal", "server", "start-dev", "--headless", "--ip", LOOPBACK, "--port", port]
    command += ["--db-filename", str(folder / "temporal.db")]
    command += ["--sqlite-pragma=journal_mode=WAL", "--sqlite-pragma=synchronous=FULL"]
    command += [f"--dynamic-config-value={setting}" for setting in _TEMPORAL_SETTINGS]
    address = f"{LOOPBACK}:{port}"
    with _serving(command, lambda: _succeeds("temporal", "operator", "cluster", "health", "--address", address)):
        yield address


@contextmanager
def postgres(folder: Path) -> Iterator[str]:
    port, options = free_port(), dict[str, Any](cwd=folder)
    if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
        shutil.chown(folder, options.setdefault("user", "nobody"))
    create = ["initdb", "--pgdata=data", "--username=bench", "--auth=trust", "--encoding=UTF8"]
    subprocess.run(create, check=True, stdout=subprocess.DEVNULL, **options)
    command = ["postgres", "-D", "data", "-h", LOOPBACK, "-p", port, "-k", ""]
    with _serving(command, lambda: _succeeds("pg_isready", "-h", LOOPBACK, "-p", port, "-U", "bench"), **options):
        yield f"postgresql://bench@{LOOPBACK}:{port}/postgres"
