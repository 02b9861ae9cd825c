from pathlib import Path

from interlock.contracts import Context, Toolbox

tools = Toolbox()


@tools.read("price", authoritative=True)
def price(item: str) -> int:
    return 100 * len(item)


@tools.effect("pay")
def pay(amount: int, ctx: Context) -> str:
    with Path(__file__).with_name("payments").open("a") as file:
        print(ctx.idempotency_key, amount, file=file)
    return f"receipt for {ctx.idempotency_key}"
