"""Real servers for the tests, all on loopback."""

import fcntl
import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import pytest

from interlock.contracts.errors import InterlockError
from interlock.services.host.nats import server as nats_server

ROOT = Path(__file__).parents[2]
TOOLS = ROOT / ".tools"
NATS_IMAGE = "nats:2.15.1"
NO_SERVER = (
    "The tests need nats-server 2.12 or newer. Put it on PATH or name it in INTERLOCK_NATS_SERVER; "
    "on Debian, ops/fetch-debian.sh unpacks one. "
)


@cache
def _look_for_binary():
    try:
        return nats_server.find(), ""
    except InterlockError as error:
        if os.environ.get(nats_server.VARIABLE):
            pytest.fail(error.message)
    return _unpacked("nats-server")


def _unpacked(name):
    """The path of Debian's build of a program, or None with the reason."""
    TOOLS.mkdir(exist_ok=True)
    with (TOOLS / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (TOOLS / name).exists():
            fetch = subprocess.run(["bash", ROOT / "ops/fetch-debian.sh", TOOLS, name], capture_output=True, text=True)
            if fetch.returncode:
                return None, fetch.stderr
    return str(TOOLS / name), ""


def program(name):
    found, reason = (shutil.which(name), "") if shutil.which(name) else _unpacked(name)
    return found or pytest.fail(f"The tests need {name} on PATH. Debian's could not be unpacked: {reason}")


def nats_binary():
    binary, reason = _look_for_binary()
    return binary or pytest.fail(NO_SERVER + reason)


def wait_for(condition, what, timeout_s=90):
    give_up_at = time.monotonic() + timeout_s
    while not (found := condition()):
        assert time.monotonic() < give_up_at, f"gave up waiting for {what}"
        time.sleep(0.02)
    return found


class NatsServer:
    """A nats-server, configured as `interlock up` does it. After a restart it has the same port."""

    def __init__(self, folder, extra=""):
        self.folder, self.extra, self.port, self.process = folder, extra, 0, None
        folder.mkdir(parents=True, exist_ok=True)

    def start(self):
        (self.folder / "server.conf").write_text(nats_server.configuration(self.folder, self.port) + self.extra)
        command = [nats_binary(), "-c", self.folder / "server.conf", "-l", self.folder / "server.log"]
        self.process = subprocess.Popen(command)

        def address():
            assert self.process.poll() is None, (self.folder / "server.log").read_text()
            written = "".join(file.read_text() for file in self.folder.glob(f"*_{self.process.pid}.ports"))
            return next((part for part in written.split('"') if part.startswith(("nats://", "tls://"))), None)

        self.url = wait_for(address, "nats-server")
        self.port = int(self.url.rpartition(":")[2])

    def kill(self):
        self.process.kill()
        self.process.wait()


class NatsContainer:
    """A nats-server in Docker, for machines with no binary. Tests that restart the server still need the binary."""

    def start(self):
        from testcontainers.nats import NatsContainer as Container

        self.container = Container(NATS_IMAGE).with_command("-js -m 8222")
        self.container.ports = dict.fromkeys(self.container.ports, ("127.0.0.1", None))
        self.url = self.container.start().nats_uri()

    def kill(self):
        self.container.stop()


@contextmanager
def nats(folder):
    binary, reason = _look_for_binary()
    server = NatsServer(folder) if binary else NatsContainer()
    try:
        server.start()
    except Exception as error:
        if binary:
            raise
        pytest.fail(f"{NO_SERVER}{reason} Docker did not work either: {error}")
    try:
        yield server
    finally:
        server.kill()


@contextmanager
def announced(*command):
    """A Python server that prints its address last on its first line."""
    with subprocess.Popen([sys.executable, *command], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.kill()
