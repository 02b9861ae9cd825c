"""An HTTP provider on loopback that ignores idempotency keys, so that any repeat shows in `notes`."""

import json
import socket
import threading
import time
from collections import namedtuple
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from interlock.contracts import Context
from interlock.contracts.tool_settings import ToolSource
from interlock.services.adapters.loading import load_tools

Request = namedtuple("Request", "method target headers body port")


def load(folder, *sources):
    return load_tools([ToolSource.model_validate(source) for source in sources], folder)


def context(key="", timeout_s=30):
    return Context(run="r", step="s", principal="bot", attempt=1, deadline=time.time() + timeout_s, idempotency_key=key)


@contextmanager
def refusing_url():
    """Yields a URL that refuses connections. Its port is bound, so that no other process can listen there."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle_one(self):
        provider = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        provider.requests.append(Request(self.command, self.path, self.headers, body, self.client_address[1]))
        act = provider.script.pop(0) if provider.script else None
        if isinstance(act, tuple):
            return self.answer(*act)
        found = None if act == "lose request" else self.work(provider.notes, body)
        if act == "hang":
            provider.closing.wait()
        if act:
            self.close_connection = True
            return None
        return self.answer(200, found) if found else self.answer(404, {})

    do_GET = do_POST = do_DELETE = handle_one

    def work(self, notes, body):
        url = urlsplit(self.path)
        if url.path == "/find":
            return next((note for note in notes if [note["key"]] == parse_qs(url.query)["key"]), None)
        if self.command == "POST" and url.path == "/notes":
            notes.append({"id": len(notes) + 1, "key": self.headers["Idempotency-Key"]})
            return notes[-1]
        if self.command == "DELETE":
            return notes.pop(int(url.path.rpartition("/")[2]) - 1)
        return {"ok": True}

    def answer(self, status, value, headers=None):
        body = value if isinstance(value, bytes) else json.dumps(value).encode()
        self.send_response(status)
        for name, text in ({"Content-Type": "application/json", "Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, str(text))
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@contextmanager
def serving():
    """Runs the provider. Each request is handled by the next entry of its `script`.

    An entry is (status, body, headers), "lose request", "lose reply" or "hang".
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.requests, server.script, server.notes, server.closing = [], [], [], threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
