"""The trial's tools. No preview asks what is left to refund, so only the ledger prevents a second payment."""

import http.client
import json
import os
from contextlib import closing
from typing import Any

from interlock.contracts import Context, Toolbox

tools = Toolbox()


def provider(path: str, body: dict[str, Any] | None = None) -> Any:
    with closing(http.client.HTTPConnection("127.0.0.1", int(os.environ["CHAOS_PROVIDER_PORT"]), 30)) as connection:
        connection.request("POST" if body else "GET", path, json.dumps(body) if body else None)
        return json.load(connection.getresponse())


@tools.read("orders.get", authoritative=True)
def get_order(order: str) -> dict[str, str]:
    return {"charge": order}


def pay(ctx: Context, **payment: Any) -> dict[str, Any]:
    made = provider("/", payment | {"key": ctx.idempotency_key, "sender": os.getpid()})
    return {"id": made["id"], "amount": made["amount"]}


@tools.effect("payments.refund", settles_within=os.environ["CHAOS_SETTLES_WITHIN"])
def refund(charge: str, amount: int, vendor: str, ctx: Context) -> dict[str, Any]:
    return pay(ctx, charge=charge, amount=amount, vendor=vendor)


@tools.effect("payments.other", settles_within=os.environ["CHAOS_SETTLES_WITHIN"])
def pay_unthrottled(charge: str, amount: int, ctx: Context) -> dict[str, Any]:
    return pay(ctx, charge=charge, amount=amount, vendor="")


@refund.reconcile
def find_refund(charge: str) -> dict[str, Any] | None:
    return next(({"id": each["id"], "amount": each["amount"]} for each in provider(f"/{charge}")), None)


@pay_unthrottled.reconcile
def find_other(charge: str) -> dict[str, Any] | None:
    return next(({"id": each["id"], "amount": each["amount"]} for each in provider(f"/{charge}")), None)
