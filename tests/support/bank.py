"""A provider in the test's own process. `log` is its own record of every mutation."""

import asyncio

from interlock.contracts import Context, NotApplied


class Bank:
    def __init__(self, tools, *, reconcile=True, **traits):
        self.log, self.calls, self.script, self.fee = [], 0, [], 0
        self.release = asyncio.Event()

        @tools.effect("pay", **traits)
        async def pay(to: str, amount: int, ctx: Context) -> dict:
            """Each call takes the next entry of `script`, if there is one."""
            self.calls += 1
            act = self.script.pop(0) if self.script else "pay"
            if act == "hang":
                await self.release.wait()
            if act in ("busy", "refuse") or to == "closed":
                raise NotApplied(act, retry=act == "busy")
            if act == "lose request":
                raise ConnectionError("reset")
            if not ("idempotent_for" in traits and self.find(ctx)):
                self.log.append(("pay", to, amount, ctx.idempotency_key))
            if act == "lose reply":
                raise ConnectionError("reset")
            return self.find(ctx)

        @pay.preview
        async def preview(amount: int) -> dict:
            return {"total": amount + self.fee}

        @pay.rollback
        async def undo(receipt: dict, ctx: Context) -> None:
            if self.script and self.script.pop(0) == "refuse":
                raise NotApplied("too late")
            self.log.append(("undo", receipt["to"], receipt["amount"], ctx.idempotency_key))

        if reconcile:

            @pay.reconcile
            async def look_up(ctx: Context) -> dict | None:
                return self.find(ctx)

    def find(self, ctx):
        return next(({"to": to, "amount": n} for _, to, n, key in self.log if key == ctx.idempotency_key), None)

    @property
    def moves(self):
        return [f"{verb} {to}" for verb, to, *_ in self.log]
