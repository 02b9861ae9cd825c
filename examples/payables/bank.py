"""A bank that allows five requests a second and one payment at a time for each vendor, and ignores idempotency keys.

It confirms a payment two seconds after taking it, and until then the payment can be recalled. A payment to a vendor
whose name starts with `overseas` is never confirmed. Run it as `python bank.py [PORT]`.

    POST /payments, GET /payments?key=KEY, POST /recalls    What tools.py uses. These count towards the rate.
    GET /confirmations                                      Every confirmation, past and future, as lines of JSON.
    GET /books                                              The bank's own record.
"""

import json
import sys
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from typing import Any
from urllib.parse import parse_qsl, urlsplit

RATE, PAYING_S, CONFIRMING_S = 5, 0.03, 2.0
Reply = tuple[int, object]


class Books:
    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.payments: dict[str, dict[str, Any]] = {}
        self.confirmed: list[dict[str, Any]] = []
        self.refusals = Counter[str]()
        self._arrivals: deque[float] = deque(maxlen=RATE)
        self._paying: set[str] = set()

    def admits(self) -> bool:
        with self.changed:
            now = time.monotonic()
            if len(self._arrivals) == RATE and now - self._arrivals[0] < 1:
                self.refusals["rate"] += 1
                return False
            self._arrivals.append(now)
            return True

    def pay(self, order: dict[str, Any]) -> Reply:
        with self.changed:
            if order["vendor"] in self._paying:
                self.refusals["overlap"] += 1
                return 409, "another payment to this vendor is under way"
            self._paying.add(order["vendor"])
            payment = order | {"id": f"p-{len(self.payments) + 1}", "state": "sent", "at": time.time()}
            self.payments[payment["id"]] = payment
        time.sleep(PAYING_S)
        self._paying.remove(order["vendor"])
        if not order["vendor"].startswith("overseas"):
            threading.Timer(CONFIRMING_S, self._confirm, [payment]).start()
        return 200, payment

    def _confirm(self, payment: dict[str, Any]) -> None:
        with self.changed:
            if payment["state"] == "sent":
                payment["state"] = "confirmed"
                self.confirmed.append(payment)
                self.changed.notify_all()

    def recall(self, payment_id: str) -> Reply:
        with self.changed:
            if (payment := self.payments.get(payment_id)) is None or payment["state"] == "confirmed":
                return 422, "that payment is unknown or already confirmed"
            payment["state"] = "recalled"
            return 200, payment

    def confirmation(self, index: int) -> dict[str, Any]:
        """Returns the confirmation with that index, once there is one."""
        with self.changed:
            self.changed.wait_for(lambda: len(self.confirmed) > index)
            return self.confirmed[index]


BOOKS = Books()


class Teller(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path == "/confirmations":
            self.reply(200, map(BOOKS.confirmation, count()))
        elif self.path == "/books":
            self.reply(200, [{"payments": list(BOOKS.payments.values()), "refusals": BOOKS.refusals}])
        else:
            key = dict(parse_qsl(urlsplit(self.path).query)).get("key")
            self.limited(lambda: (200, [each for each in list(BOOKS.payments.values()) if each["key"] == key]))

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.limited(lambda: BOOKS.recall(body["id"]) if self.path == "/recalls" else BOOKS.pay(body))

    def limited(self, serve: Callable[[], Reply]) -> None:
        status, body = serve() if BOOKS.admits() else (429, f"at most {RATE} requests a second")
        self.reply(status, [body])

    def reply(self, status: int, bodies: Iterable[object]) -> None:
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            for body in bodies:
                self.wfile.write(json.dumps(body).encode() + b"\n")

    def log_message(self, format: str, *args: object) -> None:
        """Quiet."""


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8743), Teller)
    print(f"listening on http://127.0.0.1:{server.server_port}", flush=True)
    with suppress(KeyboardInterrupt):
        server.serve_forever()
