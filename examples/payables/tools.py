"""The tools of accounts payable. Orders and mail come from office.json, and payments go to bank.py over HTTP."""

import hashlib
import json
import os
from collections.abc import AsyncIterator
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Any

import httpx2
from pydantic import BaseModel

from interlock.contracts import Context, NotApplied, Toolbox, ToolError

HERE = Path(__file__).parent
READ_MAIL, CREDITS = HERE / ".interlock" / "read", HERE / ".interlock" / "credits"
tools = Toolbox()
bank: httpx2.AsyncClient


class Order(BaseModel):
    id: str
    vendor: str
    net: Decimal
    tax_rate: Decimal
    due: date


class Mail(BaseModel):
    id: str
    text: str


class Booking(BaseModel):
    id: str
    amount: Decimal


def office(section: str) -> Any:
    return json.loads((HERE / "office.json").read_text())[section]


@tools.read("erp.order", authoritative=True)
def get_order(order: str) -> Order:
    if (found := office("orders").get(order)) is None:
        raise ToolError("there is no such purchase order")
    return Order(id=order, **found)


@tools.effect("erp.credit", idempotent_for="365d", settles_within="1s")
def book_credit(vendor: str, amount: Decimal, ctx: Context) -> Booking:
    """Writes to .interlock/credits. The key names the file, so booking again changes nothing."""
    name = hashlib.sha256(ctx.idempotency_key.encode()).hexdigest()[:16]
    CREDITS.mkdir(parents=True, exist_ok=True)
    (CREDITS / name).write_text(f"{vendor} {amount}")
    return Booking(id=name, amount=amount)


@tools.read("mail.unread", untrusted=["text"])
def unread_mail() -> list[Mail]:
    return [Mail(id=mail, text=text) for mail, text in office("mail").items() if not (READ_MAIL / mail).exists()]


@tools.effect("mail.mark_read", idempotent_for="365d", settles_within="1s")
def mark_read(mail: str) -> None:
    READ_MAIL.mkdir(parents=True, exist_ok=True)
    (READ_MAIL / mail).touch()


@mark_read.rollback
def mark_unread(mail: str) -> None:
    (READ_MAIL / mail).unlink(missing_ok=True)


@tools.lifespan
async def connect_to_bank() -> AsyncIterator[None]:
    global bank
    async with httpx2.AsyncClient(base_url=os.environ.get("BANK_URL", "http://127.0.0.1:8743")) as bank:
        yield


async def instruct(path: str, body: dict[str, str]) -> Any:
    """Sends the bank a mutation. Only what is certain is raised as `NotApplied`."""
    try:
        response = await bank.post(path, json=body)
    except httpx2.ConnectError as error:
        raise NotApplied("the bank is not reachable; is bank.py running?", retry=True) from error
    if response.is_client_error:
        raise NotApplied(f"the bank refused: {response.json()}", retry=response.status_code in (409, 429))
    return response.raise_for_status().json()


# No `idempotent_for`: this bank ignores keys, so an unknown payment is looked up and never simply sent again.
@tools.effect("bank.pay", settles_within="2s")
async def pay(vendor: str, amount: Decimal, invoice: str, run: str, ctx: Context) -> Booking:
    """Pays a vendor. The bank's confirmation quotes `invoice` and `run`."""
    order = {"vendor": vendor, "amount": str(amount), "invoice": invoice, "run": run, "key": ctx.idempotency_key}
    return Booking(**await instruct("/payments", order))


@pay.reconcile
async def find_payment(ctx: Context) -> Booking | None:
    found = (await bank.get("/payments", params={"key": ctx.idempotency_key})).raise_for_status().json()
    return Booking(**found[0]) if found else None


@pay.rollback
async def recall(receipt: Booking) -> None:
    """Takes a payment back. The bank refuses once it has confirmed the payment, and a person is then asked."""
    await instruct("/recalls", {"id": receipt.id})
