"""The tools that the golden journals were recorded with. Add to them, but change none.

The provider is the file `provider.jsonl`, with one line for each mutation. A file in `faults/` makes a tool misbehave
for one order. Only the recording has any.
"""

import json
import time
from decimal import Decimal
from pathlib import Path

from pydantic import BaseModel

from interlock.contracts import Context, NotApplied, Toolbox, ToolError, TransientError

FOLDER = Path(__file__).parent
tools = Toolbox()


def has_fault(fault: str, order: str) -> bool:
    return (FOLDER / "faults" / f"{order}.{fault}").exists()


def stall(order: str) -> None:
    while has_fault("stall", order):
        (FOLDER / "faults" / f"{order}.stalled").touch()
        time.sleep(0.02)


def mutate(ctx: Context, **args: object) -> str:
    with (FOLDER / "provider.jsonl").open("a") as file:
        file.write(json.dumps({"key": ctx.idempotency_key, **args}) + "\n")
    return f"receipt for {ctx.idempotency_key}"


@tools.read("price", authoritative=True)
def price(order: str) -> int:
    stall(order)
    if has_fault("busy", order):
        raise TransientError("busy", retry_after="65s")
    if has_fault("broken", order):
        raise ToolError("no such order")
    return 100


@tools.read("document", authoritative=True)
def document(length: int) -> str:
    return "x" * length


@tools.effect("pay", settles_within="1s")
def pay(order: str, amount: int, ctx: Context) -> str:
    if has_fault("refuse", order) and ctx.attempt == 1:
        raise NotApplied("try again", retry=True)
    receipt = mutate(ctx, amount=amount)
    stall(order)
    return receipt


@pay.preview
def describe_payment(order: str, amount: int) -> dict[str, int]:
    if has_fault("bug", order):
        # Commit cannot store this error, so it sets the message aside.
        error = TransientError()
        error.retry_after_s = object()
        raise error
    return {"amount": amount, "fee": int(has_fault("fee", order))}


@pay.reconcile
def find_payment(ctx: Context) -> str | None:
    keys = [json.loads(line)["key"] for line in (FOLDER / "provider.jsonl").read_text().splitlines()]
    return f"receipt for {ctx.idempotency_key}" if ctx.idempotency_key in keys else None


@pay.rollback
def undo_payment(receipt: str, ctx: Context) -> None:
    mutate(ctx)


@tools.effect("wire")
def wire(order: str, ctx: Context) -> str:
    """It has no look-up, so only a person can settle an unknown outcome."""
    if has_fault("lose-request", order):
        raise ConnectionError("the line dropped")
    receipt = mutate(ctx)
    if has_fault("lose-reply", order):
        raise ConnectionError("the line dropped")
    return receipt


@tools.effect("ship")
def ship(order: str, ctx: Context, speed: str = "slow") -> str:
    return mutate(ctx, speed=speed)


@tools.effect("book")
def book(number: float, ctx: Context) -> str:
    return mutate(ctx)


@tools.effect("notify")
def notify(text: str, ctx: Context) -> str:
    return mutate(ctx, text=text)


class Claim(BaseModel):
    amount: Decimal
    limit: Decimal


@tools.read("claim", authoritative=True)
def claim(amount: str) -> Claim:
    return Claim(amount=Decimal(amount), limit=Decimal("250.00"))


@tools.effect("refund")
def refund(amount: Decimal, ctx: Context) -> str:
    return mutate(ctx, amount=str(amount))
