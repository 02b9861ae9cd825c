"""The refund desk's tools. Orders come from shop.json, payments go to a provider over HTTP, and mail to a folder."""

import hashlib
import http.client
import json
import os
import re
import time
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote, urlencode, urlsplit

from pydantic import BaseModel, Field

from interlock.contracts import Context, NotApplied, Toolbox, ToolError, TransientError

HERE = Path(__file__).parent
tools = Toolbox()


class Request(BaseModel):
    order_id: str


class Account(BaseModel):
    id: str
    address: str


class Order(BaseModel):
    id: str
    account: str
    charge: str
    total: int
    age_days: int
    fraud_score: float


class Rules(BaseModel):
    version: str
    window_days: int
    automatic_limit: int


class Preview(BaseModel):
    charge: str
    amount: int
    refundable: int


class Refund(BaseModel):
    id: str
    amount: int


class Sent(BaseModel):
    id: str


def shop(*path: str) -> Any:
    found = json.loads((HERE / "shop.json").read_text())
    for key in path:
        if key not in found:
            raise ToolError(f"that is not among the shop's {path[0]}")
        found = found[key]
    return found


@tools.read("mail.parse")
def parse_mail(body: str) -> Request:
    """Finds the order that a message is about."""
    if not (found := re.search(r"\bo-\d+\b", body)):
        raise ToolError("the message names no order")
    return Request(order_id=found[0])


@tools.read("accounts.find", authoritative=True)
def find_account(login: str) -> Account:
    return Account(**shop("accounts", login))


@tools.read("orders.get", authoritative=True)
def get_order(order: str) -> Order:
    return Order(**shop("orders", order))


@tools.read("refunds.policy", authoritative=True)
def refund_policy() -> Rules:
    return Rules(**shop("policy"))


def provider(ctx: Context, path: str, form: dict[str, Any] | None = None) -> Any:
    """With a form, this is the mutation. Only what is certain is raised as `NotApplied`."""
    url = urlsplit(os.environ.get("REFUND_PROVIDER_URL", "http://127.0.0.1:8742"))
    connect = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
    headers = {"Authorization": f"Bearer {os.environ.get('REFUND_PROVIDER_KEY', 'sk_test_example')}"}
    if form:
        headers |= {"Content-Type": "application/x-www-form-urlencoded", "Idempotency-Key": quote(ctx.idempotency_key)}
    with closing(connect(url.netloc, timeout=max(0.1, ctx.deadline - time.time()))) as connection:
        try:
            connection.connect()
        except OSError as error:
            raise NotApplied(f"the provider is not reachable; is provider.py running? ({error})", retry=True) from error
        connection.request("POST" if form else "GET", path, urlencode(form) if form else None, headers)
        response = connection.getresponse()
        if response.status in (400, 401, 402, 403, 404, 429):
            raise NotApplied(f"the provider refused it with status {response.status}", retry=response.status == 429)
        if response.status != 200:
            raise TransientError(f"the provider answered with status {response.status}")
        return json.load(response)


# No `idempotent_for`: this provider ignores keys, so an unknown payment is looked up and never simply sent again.
@tools.effect("payments.refund", settles_within="5s")
def refund(charge: str, amount: Annotated[int, Field(description="In cents")], ctx: Context) -> Refund:
    """Returns money to the card that paid a charge."""
    form = {"charge": charge, "amount": amount, "metadata[key]": ctx.idempotency_key}
    return Refund(**provider(ctx, "/v1/refunds", form))


@refund.preview
def describe_refund(charge: str, amount: int, ctx: Context) -> Preview:
    found = provider(ctx, f"/v1/charges/{quote(charge, safe='')}")
    return Preview(charge=charge, amount=amount, refundable=found["amount"] - found["amount_refunded"])


@refund.reconcile
def find_refund(charge: str, ctx: Context) -> Refund | None:
    listed = provider(ctx, f"/v1/refunds?{urlencode({'charge': charge, 'limit': 100})}")
    found = next((each for each in listed["data"] if each["metadata"].get("key") == ctx.idempotency_key), None)
    if found is None and listed["has_more"]:
        raise ToolError("the charge has too many refunds to be sure")
    return Refund(**found) if found else None


@tools.effect("mail.send", idempotent_for="365d", settles_within="1s")
def send_mail(to: str, text: str, ctx: Context) -> Sent:
    """Writes to .interlock/outbox. The key names the file, so sending again changes nothing."""
    name = hashlib.sha256(ctx.idempotency_key.encode()).hexdigest()[:16]
    outbox = HERE / ".interlock" / "outbox"
    outbox.mkdir(parents=True, exist_ok=True)
    (outbox / f"{name}.json").write_text(json.dumps({"to": to, "text": text}))
    return Sent(id=name)
