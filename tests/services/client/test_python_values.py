"""The client takes ordinary Python values."""

from datetime import date
from decimal import Decimal

import pytest
from pydantic import BaseModel

from interlock.services.client import InterlockError
from tests.support.bank import Bank


class Invoice(BaseModel):
    amount: Decimal
    due: date


INVOICE = Invoice(amount=Decimal("250.10"), due=date(2027, 1, 31))
STORED = {"amount": "250.10", "due": "2027-01-31"}


async def test_inputs_answers_and_signals(engine):
    steps = """
        - {id: said, ask: {role: finance, question: "Which?"}, schema: {type: object}}
        - {id: heard, wait: {signal: go}, schema: {type: object}}
        - end: ["${invoice}", "${limit}", "${said}", "${heard}"]
        """
    run = await engine.run(steps, {"invoice": INVOICE, "limit": Decimal("1000.00")}, id="r")
    await (await engine.client("boss")).answer(run.tasks[0].id, INVOICE)
    run = await (await engine.client()).signal("r", "go", {"amount": INVOICE.amount, "due": INVOICE.due})
    assert run.output == [STORED, "1000.00", STORED, STORED]


async def test_a_receipt(engine):
    Bank(engine.tools, reconcile=False).script = ["lose reply"]
    run = await engine.run("""
        - {id: paid, effect: pay, with: {to: ann, amount: 5}, key: k, rollback: none, timeout: 1s}
        - end: "${paid}"
        """)
    assert (await (await engine.client("admin")).resolve(run.tasks[0].id, receipt=INVOICE)).output == STORED


async def test_a_value_with_no_stored_form_is_refused_by_its_path(engine):
    with pytest.raises(InterlockError) as refusal:
        await engine.run("- end: done", {"rows": [object()]})
    assert (refusal.value.code, refusal.value.path) == ("invalid_input", "inputs.rows[0]")
