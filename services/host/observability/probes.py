"""A service's HTTP endpoints: /metrics, /healthz (its event loop is running) and /readyz (it takes messages)."""

import asyncio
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
_UNAVAILABLE = "503 Service Unavailable"


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True


class _QuietHandler(WSGIRequestHandler):
    timeout = 10

    def log_message(self, format: str, *args: object) -> None:
        """Does nothing, so that scrapes and probes do not fill the log."""


class Probes:
    """The WSGI application that serves the endpoints.

    The event loop updates the time in `beat_at` regularly, to show that the loop is still running.
    """

    def __init__(self, registry: CollectorRegistry) -> None:
        self.why_not_ready: Callable[[], str | None] = lambda: "it is starting"
        self.beat_at = time.monotonic()
        self._metrics = make_wsgi_app(registry)

    async def beat(self) -> None:
        """Updates `beat_at` until it is cancelled."""
        while True:
            self.beat_at = time.monotonic()
            await asyncio.sleep(1)

    def __call__(self, environ: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
        if (path := environ["PATH_INFO"]) == "/metrics":
            return list(self._metrics(environ, start))
        status, body = self._probe(path)
        start(status, [("Content-Type", "text/plain; charset=utf-8")])
        return [f"{body}\n".encode()]

    def _probe(self, path: str) -> tuple[str, str]:
        """Returns a probe's status and body. The body of one that fails says why."""
        if path not in ("/healthz", "/readyz"):
            return "404 Not Found", "Not Found"
        if time.monotonic() - self.beat_at >= _STUCK_S:
            return _UNAVAILABLE, f"its event loop has not run for {_STUCK_S:g} seconds"
        reason = self.why_not_ready() if path == "/readyz" else None
        return (_UNAVAILABLE, reason) if reason else ("200 OK", "OK")

    @contextmanager
    def listening(self, address: str) -> Iterator[str]:
        """Serves on a thread, and yields the URL. `address` is HOST:PORT, or just PORT to listen on loopback."""
        host, _, port = address.rpartition(":")
        try:
            server = make_server(host or "127.0.0.1", int(port), self, _Server, _QuietHandler)
        except (OSError, ValueError, OverflowError) as error:
            raise InterlockError("invalid_settings", f"cannot listen on {address}: {error}") from None
        with server:
            threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
            try:
                yield f"http://{host or '127.0.0.1'}:{server.server_port}"
            finally:
                server.shutdown()
