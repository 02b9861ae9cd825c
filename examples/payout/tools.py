"""A bank that is one file, .interlock/transfers.jsonl. The payee `closed-account` refuses money."""

import json
from pathlib import Path

from pydantic import BaseModel

from interlock.contracts import Context, NotApplied, Toolbox

tools = Toolbox()
TRANSFERS = Path(__file__).parent / ".interlock" / "transfers.jsonl"


class Transfer(BaseModel):
    reference: str
    payee: str
    amount: int


@tools.effect("bank.transfer", settles_within="1s")
async def transfer(payee: str, amount: int, ctx: Context) -> Transfer:
    if payee == "closed-account":
        raise NotApplied("the account is closed")
    made = Transfer(reference=ctx.idempotency_key, payee=payee, amount=amount)
    TRANSFERS.parent.mkdir(exist_ok=True)
    with TRANSFERS.open("a") as file:
        print(made.model_dump_json(), file=file)
    return made


@transfer.reconcile
def find_transfer(ctx: Context) -> Transfer | None:
    made = map(json.loads, TRANSFERS.read_text().splitlines() if TRANSFERS.exists() else [])
    return next((Transfer(**each) for each in made if each["reference"] == ctx.idempotency_key), None)
