"""A payment provider that does the worst thing allowed: it ignores idempotency keys, and pays whatever it is asked.

Run it as `python provider.py [[HOST:]PORT]`. It speaks the small part of Stripe's API that tools.py uses.
"""

import json
import sys
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

ORDERS = json.loads(Path(__file__).with_name("shop.json").read_text())["orders"]
CHARGES = {order["charge"]: order["total"] for order in ORDERS.values()}
REFUNDS: list[dict[str, Any]] = []


class Provider(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        url = urlsplit(self.path)
        if url.path == "/v1/refunds":
            wanted = dict(parse_qsl(url.query)).get("charge")
            self.reply(200, {"data": [each for each in REFUNDS if wanted in (None, each["charge"])], "has_more": False})
        elif (charge := url.path.removeprefix("/v1/charges/")) in CHARGES:
            refunded = sum(each["amount"] for each in REFUNDS if each["charge"] == charge)
            self.reply(200, {"id": charge, "amount": CHARGES[charge], "amount_refunded": refunded})
        else:
            self.reply(404, {"error": {"message": "no such charge"}})

    def do_POST(self) -> None:
        form = dict(parse_qsl(self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()))
        if self.path != "/v1/refunds" or form.get("charge") not in CHARGES or not form.get("amount", "").isdecimal():
            self.reply(400, {"error": {"message": "a refund needs a known charge and an amount"}})
            return
        refund = {"id": f"re_{len(REFUNDS) + 1}", "charge": form["charge"], "amount": int(form["amount"])}
        REFUNDS.append(refund | {"metadata": {"key": form.get("metadata[key]")}})
        self.reply(200, REFUNDS[-1])

    def reply(self, status: int, body: object) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, format: str, *args: object) -> None:
        """Quiet."""


if __name__ == "__main__":
    host, _, port = (sys.argv[1] if sys.argv[1:] else "8742").rpartition(":")
    server = HTTPServer((host or "127.0.0.1", int(port)), Provider)
    print(f"listening on http://{host or '127.0.0.1'}:{server.server_port}", flush=True)
    with suppress(KeyboardInterrupt):
        server.serve_forever()
