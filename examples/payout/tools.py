"""A bank that is one file, .interlock/transfers.jsonl. The payee `closed-account` refuses money."""

from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field

from interlock.contracts import Context, NotApplied, Toolbox

tools = Toolbox()
TRANSFERS = Path(__file__).parent / ".interlock" / "transfers.jsonl"

Money = Annotated[Decimal, Field(decimal_places=2)]


class Transfer(BaseModel):
    reference: str
    payee: str
    amount: Money
    currency: str
    due: date


@tools.effect("bank.transfer", settles_within="1s")
async def transfer(payee: str, amount: Money, due: date, ctx: Context, currency: str = "EUR") -> Transfer:
    if payee == "closed-account":
        raise NotApplied("the account is closed")
    made = Transfer(reference=ctx.idempotency_key, payee=payee, amount=amount, currency=currency, due=due)
    TRANSFERS.parent.mkdir(exist_ok=True)
    with TRANSFERS.open("a") as file:
        print(made.model_dump_json(), file=file)
    return made


@transfer.reconcile
def find_transfer(ctx: Context) -> Transfer | None:
    made = map(Transfer.model_validate_json, TRANSFERS.read_text().splitlines() if TRANSFERS.exists() else [])
    return next((each for each in made if each.reference == ctx.idempotency_key), None)
