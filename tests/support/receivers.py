"""A webhook receiver that verifies signatures, and a mail server. Both are on loopback."""

import asyncio
import base64
import email
import email.policy
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.smtp import SMTP
from standardwebhooks import Webhook

KEY = "whsec_" + base64.b64encode(b"a key for the tests' own webhooks").decode()
HANG = "hang"


class _Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        answer = self.server.answers.get(self.path, 204)
        if "webhook-id" in self.headers:
            body = Webhook(KEY).verify(body, dict(self.headers))
            assert body["id"] == self.headers["webhook-id"]
        self.server.requests.append((self.path, answer, body))
        if answer == HANG:
            self.server.closing.wait()
            return
        with suppress(OSError):
            self.send_response(answer)
            for name, value in self.server.reply_headers.items():
                self.send_header(name, value)
            self.send_header("content-length", "0")
            self.end_headers()

    def log_message(self, *arguments):
        pass


class Receiver(ThreadingHTTPServer):
    """`answers` has a status or `HANG` for each path. A signed request is noted only if its signature is right."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Hook)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.answers, self.reply_headers, self.closing = [], {}, {}, threading.Event()

    def tried(self, path):
        return [body for at, _, body in self.requests if at == path]

    def taken(self, path):
        return [body for at, answer, body in self.requests if at == path and answer in (200, 204)]


@contextmanager
def receiver():
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()


class Mailbox:
    """`url` is its Apprise URL, and `mails` has what it has taken."""

    def __init__(self):
        self.url, self.mails, self.recipients, self.reply = "", [], [], "250 OK"

    async def handle_DATA(self, server, session, envelope):
        if self.reply.startswith("2"):
            self.recipients += envelope.rcpt_tos
            self.mails.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return self.reply


@contextmanager
def mailbox():
    box, loop = Mailbox(), asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    listening = loop.create_server(lambda: SMTP(box, hostname="localhost", loop=loop), "127.0.0.1", 0)
    server = asyncio.run_coroutine_threadsafe(listening, loop).result()
    port = server.sockets[0].getsockname()[1]
    box.url = f"mailto://127.0.0.1:{port}?from=interlock@example.com&to=finance@example.com"
    try:
        yield box
    finally:
        loop.call_soon_threadsafe(server.close)
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
