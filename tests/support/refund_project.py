"""The refund example against localstripe, which ignores idempotency keys and allows over-refunds."""

import http.client
import json
from urllib.parse import urlencode, urlsplit

from interlock.services.cli.examples import copy_example


class RefundProject:
    def __init__(self, shell, stripe_url):
        self.shell, self.folder, self.stripe_url = shell, shell.folder, stripe_url
        copy_example("refund", self.folder)
        shell.env["REFUND_PROVIDER_URL"] = stripe_url
        self.edit("interlock.yaml", "tools:", "workers: {lease: 1s}\ntools:")
        self.engine = json.loads((self.folder / "shop.json").read_text())
        card = {"card[number]": "4242424242424242", "card[exp_month]": 12, "card[exp_year]": 2040, "card[cvc]": "123"}
        for order in self.engine["orders"].values():
            source = self.stripe("/v1/tokens", card)["card"]["id"]
            order["charge"] = self.stripe(
                "/v1/charges", {"amount": order["total"], "currency": "usd", "source": source}
            )["id"]
        (self.folder / "shop.json").write_text(json.dumps(self.engine))

    def stripe(self, path, form=None):
        connection = http.client.HTTPConnection(urlsplit(self.stripe_url).netloc, timeout=30)
        headers = {"Authorization": "Bearer sk_test_1", "Content-Type": "application/x-www-form-urlencoded"}
        connection.request("POST" if form else "GET", path, urlencode(form) if form else None, headers)
        response = connection.getresponse()
        body = json.load(response)
        connection.close()
        assert response.status == 200, body
        return body

    def refunds(self, order):
        """The order's refunds, as the provider lists them."""
        return self.stripe(f"/v1/refunds?charge={self.engine['orders'][order]['charge']}")["data"]

    def amounts(self, order):
        return [refund["amount"] for refund in self.refunds(order)]

    def edit(self, name, old, new):
        text = (self.folder / name).read_text()
        assert old in text
        (self.folder / name).write_text(text.replace(old, new, 1))

    def mails(self):
        return [json.loads(file.read_text()) for file in (self.folder / ".interlock/outbox").glob("*")]
