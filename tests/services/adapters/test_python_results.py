"""Tests how results, receipts and the values that a program passes to a client are stored as JSON."""

import threading
import uuid
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from types import SimpleNamespace
from typing import Annotated, Any

import pydantic as p
import pytest

from interlock.contracts import Context, NotApplied, Toolbox, ToolError
from interlock.contracts.errors import InterlockError
from interlock.services.adapters.adapter import UnstorableReceipt
from interlock.services.adapters.python.adapter import PythonAdapter
from interlock.services.adapters.python.results import ResultType
from interlock.services.adapters.python.values import to_json
from interlock.services.adapters.reads import read
from tests.support.engine import until
from tests.support.signatures import Colour, echo

CONTEXT = Context(run="r", step="s", principal="p", attempt=1, deadline=0)


class Receipt(p.BaseModel):
    id: str
    amount: Decimal = Decimal(0)


class Detailed(Receipt):
    detail: str = "more"


@dataclass
class Row:
    total: Decimal
    token: p.SecretStr


class Sparse(p.BaseModel, arbitrary_types_allowed=True):
    count: int = None
    cache: list[int] = p.Field(default_factory=list, exclude=True)
    thread: threading.Thread | None = p.Field(None, exclude=True)


class Lease(p.BaseModel):
    token: p.SecretStr
    blob: bytes
    tags: set[str]
    lasts: timedelta

    @p.computed_field
    def size(self) -> int:
        return len(self.blob)


LEASE = Lease(token="hunter2", blob=b"\xff\x00", tags={"b", "c", "a"}, lasts=timedelta(hours=1))


@pytest.mark.parametrize(
    ("annotation", "returned", "stored"),
    [
        (Receipt, {"id": "a", "amount": 19.99}, {"id": "a", "amount": "19.99"}),
        (Receipt, Detailed(id="a"), {"id": "a", "amount": "0"}),
        (Receipt, Receipt.model_construct(id="a", amount=1.5), {"id": "a", "amount": "1.5"}),
        (Receipt | Detailed, Detailed(id="a"), {"id": "a", "amount": "0", "detail": "more"}),
        (p.SerializeAsAny[Receipt], Detailed(id="a"), {"id": "a", "amount": "0", "detail": "more"}),
        (list[Row], [Row(1.5, "k")], [{"total": "1.5", "token": "k"}]),
        (Decimal, 19.99, "19.99"),
        (bytes, "é".encode(), "é"),
        (bytes, b"\xff", "interlock:base64:/w=="),
        (p.Base64Bytes, b"abcd", "YWJjZA=="),
        (p.Json[list[int]], [1], [1]),
        (timedelta, timedelta(hours=1), "PT1H"),
        (dict[tuple[int, int], int], {(1, 2): 3}, {"1,2": 3}),
        (Sparse, Sparse(thread=threading.Thread()), {}),
        (Annotated[list[str], p.AfterValidator(set)], ["b", "c", "a"], ["a", "b", "c"]),
        (Any, {"a": [{"z", "y", 10, 9}], 1: (p.SecretStr("k"),)}, {"a": [[9, 10, "y", "z"]], "1": ["k"]}),
        (dict, {"a": frozenset("cab")}, {"a": ["a", "b", "c"]}),
    ],
)
def test_a_result_is_stored_as_its_declared_type(annotation, returned, stored):
    declared = ResultType(annotation)
    assert declared.result(returned) == declared.receipt(returned) == stored


def test_a_result_that_only_a_validator_refuses_is_a_tool_error():
    with pytest.raises(ToolError, match=r"result\.amount is not of its declared type"):
        ResultType(Receipt).result({"id": "a", "amount": "a lot"})


@pytest.mark.parametrize(
    ("annotation", "returned", "nearest", "reason"),
    [
        (Any, {"id": "a", "lock": threading.Lock()}, {"id": "a", "lock": None}, "receipt.lock is a lock"),
        (Any, SimpleNamespace(id="a", _key="k"), {"id": "a"}, "receipt is a SimpleNamespace"),
        (Any, {"id": 2**60}, {"id": str(2**60)}, "receipt.id is an integer of 2"),
        (dict[str, float], {"rate": float("nan")}, {"rate": "nan"}, "receipt.rate is not a finite number"),
        (Any, {1: "a", "1": "b"}, {"1": "a", "1'": "b"}, "two keys"),
        (
            Receipt,
            {"amount": Decimal(5), "ref": b"\xff"},
            {"amount": "5", "ref": "interlock:base64:/w=="},
            "receipt.id",
        ),
        (Receipt, None, None, "not of its declared type"),
    ],
)
async def test_a_receipt_that_cannot_be_stored_keeps_all_that_can(annotation, returned, nearest, reason):
    async def act():
        return returned

    async def undo(receipt):
        return returned

    act.__annotations__ = undo.__annotations__ = {"return": annotation}
    effect = Toolbox().effect("a.b")(act)
    effect.reconcile(act), effect.rollback(undo)
    tool = PythonAdapter(effect)
    calls = [lambda: tool.call({}, CONTEXT), lambda: tool.undo({}, None, CONTEXT)]
    for call in calls + [lambda: read("the look-up", tool.reconcile({}, CONTEXT), 5)] * (returned is not None):
        with pytest.raises(UnstorableReceipt, match=reason) as raised:
            await call()
        assert raised.value.nearest == nearest


async def test_a_receipt_that_would_reach_its_rollback_changed_goes_to_a_person():
    class Card(p.BaseModel):
        number: Annotated[str, p.PlainSerializer(lambda number: "*" + number[-2:])]

    with pytest.raises(UnstorableReceipt, match=r"receipt\.number would reach the rollback changed"):
        await echo(Card, Card(number="4242"), []).call({"value": {"number": "1"}}, CONTEXT)
    assert ResultType(Card).receipt(Card(number="4242")) == {"number": "*42"}
    assert ResultType(Receipt).receipt(Detailed(id="a"), must_round_trip=True)["id"] == "a"


async def test_a_rollback_is_never_given_asterisks_for_a_secret():
    stored, got = {"total": 0.1 + 0.2, "token": "**********", "old": 1}, []
    tool, args = echo(Row, None, got), {"value": {"total": 1, "token": "k"}}
    with pytest.raises(NotApplied, match="asterisks"):
        await tool.undo(args, stored, CONTEXT)
    await tool.undo(args, stored | {"token": "k"}, CONTEXT)
    assert got == [Row(Decimal("0.30000000000000004"), p.SecretStr("k"))]


async def test_a_value_passes_from_a_read_to_an_effect_to_its_rollback(engine):
    seen = []

    @engine.tools.read("leases.draft", authoritative=True)
    def draft() -> Lease:
        return LEASE

    @engine.tools.effect("leases.take")
    def take(lease: Lease, grace: timedelta) -> Lease:
        seen.extend([lease, grace])
        return lease

    @take.rollback
    def give_back(receipt: Lease) -> None:
        seen.append(receipt)

    @engine.tools.read("leases.fail")
    def fail() -> int:
        raise ToolError("no")

    run = await engine.run("""
        - {id: lease, call: leases.draft}
        - {id: taken, effect: leases.take, key: one, rollback: tool,
           with: {lease: "${lease}", grace: "${duration('90m')}"}}
        - {id: last, call: leases.fail}
        - end: ${last}
    """)
    await (await engine.client()).cancel(run.run, rollback=True)
    await until(lambda: len(seen) == 3)
    assert seen == [LEASE, timedelta(minutes=90), LEASE]


def test_values_for_a_client_follow_the_same_rules():
    given = {"a": Decimal("1.50"), "b": (date(2026, 1, 2), Colour.RED), "c": {uuid.UUID(int=0)}, "d": LEASE}
    lease = {"token": "hunter2", "blob": "interlock:base64:/wA=", "tags": ["a", "b", "c"], "lasts": "PT1H", "size": 2}
    stored = {"a": "1.50", "b": ["2026-01-02", "red"], "c": [str(uuid.UUID(int=0))], "d": lease}
    assert to_json(given, "inputs") == stored
    assert to_json(stored, "inputs") is stored


def test_a_value_for_a_client_that_has_no_json_form_is_named():
    circular = []
    circular.append(circular)
    for value, where in [([1, object()], "inputs.a[1]"), ((float("inf"),), "inputs.a[0]"), (circular, "inputs.a[0]")]:
        with pytest.raises(InterlockError) as refused:
            to_json({"a": value}, "inputs")
        assert (refused.value.code, refused.value.path) == ("invalid_input", where)
