"""Three nats-servers on loopback, each configured as `interlock up` configures its one."""

import asyncio
import json
import random
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import nats

from interlock.journal.backends.jetstream.connection import NATS_FAULTS
from interlock.services.host.nats import server as nats_server
from ops.chaos.processes import die_with_parent

NODES = (0, 1, 2)


def _free_ports(count: int) -> list[int]:
    """Picks ports below the ephemeral range, so that no outgoing connection takes one while its server is down."""
    ports: set[int] = set()
    while len(ports) < count:
        with suppress(OSError), socket.create_server(("127.0.0.1", port := random.randrange(20_000, 32_000))):
            ports.add(port)
    return list(ports)


async def _ignore(error: Exception) -> None:
    pass


class Cluster:
    """A three-node JetStream cluster whose nodes can be killed and restarted."""

    def __init__(self, folder: Path, binary: str) -> None:
        self._folder, self._binary = folder, binary
        ports = _free_ports(2 * len(NODES))
        self._ports, self._routes = ports[: len(NODES)], ports[len(NODES) :]
        self._servers: dict[int, subprocess.Popen[bytes]] = {}
        self.urls = [f"nats://127.0.0.1:{port}" for port in self._ports]

    async def start(self, *nodes: int) -> None:
        """Starts the nodes, and returns once they listen. They may not have a leader yet."""
        routes = json.dumps([f"nats://127.0.0.1:{port}" for port in self._routes])
        for node in nodes:
            folder = self._folder / f"n{node}"
            folder.mkdir(parents=True, exist_ok=True)
            (folder / "server.conf").write_text(
                f"{nats_server.configuration(folder, self._ports[node])}server_name: n{node}\n"
                f'cluster {{name: chaos, listen: "127.0.0.1:{self._routes[node]}", routes: {routes}}}\n'
            )
            self._servers[node] = self._spawn(folder)
        for node in nodes:
            while not self._listens(node):
                if self._servers[node].poll() is not None:
                    raise RuntimeError(f"nats-server exited: see {self._folder}/n{node}/server.log")
                await asyncio.sleep(0.05)

    def _spawn(self, folder: Path) -> "subprocess.Popen[bytes]":
        with (folder / "server.log").open("ab") as log:
            command = [self._binary, "-c", str(folder / "server.conf")]
            return subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True, preexec_fn=die_with_parent)

    def _listens(self, node: int) -> bool:
        with suppress(OSError), socket.create_connection(("127.0.0.1", self._ports[node]), 1):
            return True
        return False

    def kill(self, *nodes: int) -> None:
        servers = [self._servers.pop(node) for node in nodes if node in self._servers]
        for server in servers:
            server.kill()
        for server in servers:
            server.wait()

    async def leader(self, stream: str) -> int:
        """Waits until the stream has a leader, and returns that node."""
        while True:
            with suppress(*NATS_FAULTS):
                client = await nats.connect([self.urls[node] for node in self._servers], error_cb=_ignore)
                try:
                    info = json.loads((await client.request(f"$JS.API.STREAM.INFO.{stream}", timeout=1)).data)
                finally:
                    await client.close()
                if (name := info.get("cluster", {}).get("leader")) and int(name[1:]) in self._servers:
                    return int(name[1:])
            await asyncio.sleep(0.2)
