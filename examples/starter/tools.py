"""Tools are plain functions. Their annotations are the schemas that specs are checked against."""

import json
from pathlib import Path

from pydantic import BaseModel

from interlock.contracts import Context, Toolbox, ToolError

tools = Toolbox()
ORDERS = Path(__file__).with_name("orders.jsonl")
SHELVES = {"bolts": (20, 50), "nuts": (10, 500), "washers": (90, 80)}


class Stock(BaseModel):
    count: int
    target: int


class Order(BaseModel):
    key: str
    item: str
    quantity: int


@tools.read("stock.get", authoritative=True)
def get_stock(item: str) -> Stock:
    if item not in SHELVES:
        raise ToolError(f"the items are: {', '.join(SHELVES)}")
    return Stock(count=SHELVES[item][0], target=SHELVES[item][1])


@tools.effect("orders.place", settles_within="1s")
def place_order(item: str, quantity: int, ctx: Context) -> Order:
    order = Order(key=ctx.idempotency_key, item=item, quantity=quantity)
    with ORDERS.open("a") as file:
        print(order.model_dump_json(), file=file)
    return order


@place_order.reconcile
def find_order(ctx: Context) -> Order | None:
    """After a crash, this says whether the order went through."""
    placed = map(json.loads, ORDERS.read_text().splitlines() if ORDERS.exists() else [])
    return next((Order(**each) for each in placed if each["key"] == ctx.idempotency_key), None)
