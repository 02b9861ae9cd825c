"""A payment provider that ignores idempotency keys: every request that reaches it pays."""

import http.client
import json
import random
import socket
import threading
import time
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

# The provider answers some time after it has paid, so that kills land between the payment and its receipt.
_LONGEST_REPLY_S = 0.3
_DROPPED_REPLIES = 0.02


class Payment(NamedTuple):
    id: str
    charge: str
    amount: int
    at: float
    busy_s: float = 0.0
    """For how long the provider held the request before it answered, at least."""
    vendor: str = ""
    """Set for a request that is under the throttles."""
    sender: int = 0
    """The process that sent the request."""


def serve(listener: socket.socket, seed: int) -> None:
    payments: dict[str, list[Payment]] = {}
    chance, lock = random.Random(seed), threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])) or "null")
            if asked is None:
                return
            with lock:
                earlier = payments.setdefault(asked["charge"], [])
                name, busy_s = f"{asked['charge']}/{len(earlier) + 1}", chance.uniform(0, _LONGEST_REPLY_S)
                paid = Payment(
                    name, asked["charge"], asked["amount"], time.time(), busy_s, asked["vendor"], asked["sender"]
                )
                earlier.append(paid)
            time.sleep(busy_s)
            if chance.random() >= _DROPPED_REPLIES:
                self._reply(paid._asdict())

        def do_GET(self) -> None:
            with lock:
                groups = [payments.get(self.path[1:], [])] if self.path[1:] else payments.values()
                found = [each._asdict() for group in groups for each in group]
            self._reply(found)

        def _reply(self, value: object) -> None:
            with suppress(OSError):
                self.send_response(200)
                self.end_headers()
                self.wfile.write(json.dumps(value).encode())

        def log_message(self, format: str, *args: object) -> None:
            pass

    server = ThreadingHTTPServer(listener.getsockname(), Handler, bind_and_activate=False)
    server.socket = listener
    server.serve_forever()


def record(port: int, charge: str = "") -> list[Payment]:
    """Returns the payments that the provider made, for one charge or for all."""
    with closing(http.client.HTTPConnection("127.0.0.1", port, 60)) as connection:
        connection.request("GET", f"/{charge}")
        return [Payment(**each) for each in json.load(connection.getresponse())]
