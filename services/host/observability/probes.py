"""A service's HTTP port: /metrics, /healthz (its event loop turns) and /readyz (it is taking messages)."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from socketserver import ThreadingMixIn
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server
from wsgiref.types import StartResponse, WSGIEnvironment

from prometheus_client import CollectorRegistry, make_wsgi_app

from interlock.contracts.errors import InterlockError

_STUCK_S = 30.0


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True


class _Quiet(WSGIRequestHandler):
    timeout = 10

    def log_message(self, format: str, *args: object) -> None:
        """A scrape is not news."""


class Probes:
    def __init__(self, registry: CollectorRegistry) -> None:
        self.is_ready: Callable[[], bool] = lambda: False
        self.beat_at = time.monotonic()
        self._metrics = make_wsgi_app(registry)

    def __call__(self, environ: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
        if environ["PATH_INFO"] == "/metrics":
            return list(self._metrics(environ, start))
        alive = time.monotonic() - self.beat_at < _STUCK_S
        well = {"/healthz": alive, "/readyz": alive and self.is_ready()}.get(environ["PATH_INFO"])
        status = "404 Not Found" if well is None else "200 OK" if well else "503 Service Unavailable"
        start(status, [("Content-Type", "text/plain")])
        return [status[4:].encode() + b"\n"]

    @contextmanager
    def listening(self, address: str) -> Iterator[str]:
        """`address` is PORT, on loopback, or HOST:PORT. Yields its URL."""
        host, _, port = address.rpartition(":")
        try:
            server = make_server(host or "127.0.0.1", int(port), self, _Server, _Quiet)
        except (OSError, ValueError, OverflowError) as error:
            raise InterlockError("invalid_settings", f"cannot listen on {address}: {error}") from None
        with server:
            threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
            try:
                yield f"http://{host or '127.0.0.1'}:{server.server_port}"
            finally:
                server.shutdown()
