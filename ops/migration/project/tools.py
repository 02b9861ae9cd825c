"""A provider that ignores keys and cannot be asked. It is the file `provider.log`, with a line for each call."""

from pathlib import Path

from interlock.contracts import Toolbox

tools = Toolbox()


def note(call: str) -> str:
    with Path(__file__).with_name("provider.log").open("a") as log:
        log.write(f"{call}\n")
    return call


@tools.read("price", authoritative=True)
def price(invoice: str) -> str:
    return note(f"price {invoice}")


@tools.effect("pay")
def pay(invoice: str, part: str) -> str:
    return note(f"pay {invoice} {part}")
