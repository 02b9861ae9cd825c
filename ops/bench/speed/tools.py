"""The tools of the benchmark's project. They do no work, so that what is timed is the engine."""

from typing import Any

from interlock.contracts import Toolbox

tools = Toolbox()


@tools.read("orders.advance", authoritative=True)
async def advance(order: dict[str, Any]) -> dict[str, Any]:
    return order | {"n": order["n"] + 1}


@tools.effect("orders.book")
async def book(order: dict[str, Any]) -> dict[str, Any]:
    return order | {"n": order["n"] + 1}
