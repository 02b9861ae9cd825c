"""A bank in the test's own process, which records every mutation that it applies."""

import asyncio

from interlock.contracts import NotApplied


class GatedBank:
    """Offers `bank.pay`, which has an undo and refuses to pay "nobody". A payment waits while `gate` is closed."""

    def __init__(self, engine):
        self.seen, self.entered, self.gate = [], asyncio.Event(), asyncio.Event()
        self.gate.set()

        @engine.tools.effect("bank.pay")
        async def pay(to: str, cents: int = 1) -> str:
            if to == "nobody":
                raise NotApplied("there is no such account")
            self.entered.set()
            await self.gate.wait()
            self.seen.append(to)
            return to

        @pay.rollback
        async def take_back(receipt: str) -> None:
            self.seen.append(f"-{receipt}")


def pay(name, to=None, options=""):
    """An effect step that pays `to`, in YAML."""
    to = to or name
    call = f'effect: bank.pay, with: {{to: "{to}"}}, key: "${{run.id}}:{to}", rollback: tool'
    return f"{{id: {name}, {call}, {options}}}"
