"""Three nats-servers on loopback, each configured as `interlock up` configures its one."""

import asyncio
import json
import random
import signal
import socket
import subprocess
from contextlib import suppress
from itertools import permutations
from pathlib import Path
from typing import Any

import nats

from interlock.journal.backends.jetstream.connection import NATS_FAULTS
from interlock.services.host.nats import server as nats_server
from ops.chaos.links import Link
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
    """A three-node JetStream cluster whose nodes can be killed, restarted, paused and cut off."""

    def __init__(self, folder: Path, binary: str) -> None:
        self._folder, self._binary = folder, binary
        ports = iter(_free_ports(len(NODES) * (len(NODES) + 1)))
        self._ports, self._routes = [next(ports) for _ in NODES], [next(ports) for _ in NODES]
        self._proxies = {pair: next(ports) for pair in permutations(NODES, 2)}
        self._links: dict[tuple[int, int], Link] = {}
        self.access = ""
        """The servers' configuration of logins."""
        self.login: dict[str, Any] = {}
        """nats-py's options for asking who leads."""
        self._servers: dict[int, subprocess.Popen[bytes]] = {}
        self.urls = [f"nats://127.0.0.1:{port}" for port in self._ports]

    async def route_through_proxies(self) -> None:
        """Lets nodes be cut off. Call it before the nodes start."""
        self._dead_end = socket.socket()
        self._dead_end.bind(("127.0.0.1", 0))
        for (source, target), port in self._proxies.items():
            self._links[source, target] = link = Link(self._routes[target])
            await link.open(port)

    def links_of(self, *nodes: int) -> list[Link]:
        return [link for pair, link in self._links.items() if not set(pair).isdisjoint(nodes)]

    def _routing(self, node: int) -> str:
        ports, advertised = self._routes, ""
        if self._links:
            ports = [port for (source, _), port in self._proxies.items() if source == node]
            # Servers tell each other their addresses, and would go around the proxies. This address refuses them.
            advertised = f', advertise: "127.0.0.1:{self._dead_end.getsockname()[1]}"'
        routes = json.dumps([f"nats://127.0.0.1:{port}" for port in ports])
        return f'cluster {{name: chaos, listen: "127.0.0.1:{self._routes[node]}", routes: {routes}{advertised}}}\n'

    async def start(self, *nodes: int) -> None:
        """Starts the nodes, and returns once they listen. They may not have a leader yet."""
        for node in nodes:
            folder = self._folder / f"n{node}"
            folder.mkdir(parents=True, exist_ok=True)
            (folder / "server.conf").write_text(
                f"{nats_server.configuration(folder, self._ports[node])}server_name: n{node}\n"
                f"{self._routing(node)}{self.access}"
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

    def pause(self, node: int) -> None:
        self._servers[node].send_signal(signal.SIGSTOP)

    def wake(self, node: int) -> None:
        self._servers[node].send_signal(signal.SIGCONT)

    async def leader(self, stream: str, without: int | None = None) -> int:
        """Waits until a running node other than `without` leads the stream, and returns that node."""
        nodes = [node for node in self._servers if node != without]
        while True:
            with suppress(*NATS_FAULTS):
                client = await nats.connect(
                    self.urls[random.choice(nodes)], error_cb=_ignore, allow_reconnect=False, **self.login
                )
                try:
                    info = json.loads((await client.request(f"$JS.API.STREAM.INFO.{stream}", timeout=1)).data)
                finally:
                    await client.close()
                if (name := info.get("cluster", {}).get("leader")) and int(name[1:]) in nodes:
                    return int(name[1:])
            await asyncio.sleep(0.2)
