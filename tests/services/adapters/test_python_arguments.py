"""Tests that a Python tool receives the arguments that were written, completed with defaults, and previewed."""

import enum
import itertools
from dataclasses import dataclass, field, replace
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Annotated, NamedTuple

import pydantic as p
import pytest
from typing_extensions import TypedDict

from interlock.contracts import Context, Toolbox
from interlock.contracts.errors import InterlockError
from interlock.contracts.json_schema import schemas
from interlock.services.adapters.python.adapter import PythonAdapter
from tests.support.engine import spec
from tests.support.signatures import echo

CONTEXT = Context(run="r", step="s", principal="p", attempt=1, deadline=0)


class Line(p.BaseModel):
    sku: str
    quantity: int = 1


@dataclass
class Row:
    sku: str
    quantity: int = 1
    tags: list[str] = field(default_factory=list)


class Entry(TypedDict):
    sku: str


class Pair(NamedTuple):
    sku: str
    quantity: int = 1


class Renaming(Line):
    @p.model_validator(mode="before")
    @classmethod
    def rename(cls, data):
        return {"quantity" if key == "qty" else key: value for key, value in data.items()}


class Priced(Line):
    @p.computed_field
    def total(self) -> Decimal:
        return self.quantity * Decimal("2.50")


def effect(function):
    return PythonAdapter(Toolbox().effect("shop.act")(function))


async def received(annotation, written):
    seen = []

    async def take(value):
        seen.append(value)

    take.__annotations__ = {"value": annotation}
    tool = effect(take)
    args = tool.complete({"value": written})
    await tool.call(args, CONTEXT)
    return seen[0], (await tool.preview(args, CONTEXT))["value"]


@pytest.mark.parametrize(
    ("annotation", "written", "value"),
    [
        (timedelta, "3600s", timedelta(hours=1)),
        (timedelta, "1.5s", timedelta(seconds=1.5)),
        (timedelta, "-90s", timedelta(seconds=-90)),
        (timedelta, "1h30m", timedelta(minutes=90)),
        (timedelta, "3d", timedelta(days=3)),
        (timedelta, "PT1H", timedelta(hours=1)),
        (dict[str, list[timedelta | None]], {"a": ["2w", None]}, {"a": [timedelta(weeks=2), None]}),
        (str | timedelta, "1h", "1h"),
        (Decimal, 19.99, Decimal("19.99")),
        (Decimal, 100, Decimal(100)),
        (Decimal, "1234567890.123456789012", Decimal("1234567890.123456789012")),
        (Decimal | float, 0.1 + 0.2, 0.1 + 0.2),
        (datetime, "2026-01-01 09:00:00", datetime(2026, 1, 1, 9)),
        (set[int], [2, 1], {1, 2}),
        (bytes, "é", "é".encode()),
        (p.Json[list[int]], "[1, 2]", [1, 2]),
        (p.HttpUrl, "https://example.com", p.HttpUrl("https://example.com/")),
        (p.Base64Bytes, "aGk=", b"hi"),
        (p.SecretStr, "hunter2", p.SecretStr("hunter2")),
    ],
)
async def test_a_value_is_read_as_its_type_and_previewed_as_it_was_written(annotation, written, value):
    assert await received(annotation, written) == (value, written)


@pytest.mark.parametrize(
    ("annotation", "written"),
    [(Decimal, 1234567890.123456789012), (list[Decimal | None], [0.1 + 0.2]), (Decimal | str, 1234567890.1234567)],
)
async def test_a_float_that_may_have_lost_digits_is_no_decimal(annotation, written):
    with pytest.raises(InterlockError, match="pass it as text"):
        await received(annotation, written)


@pytest.mark.parametrize("kind", [Line, Row, Entry, Priced, Line | None, Line | Row, Renaming])
async def test_an_unknown_key_is_refused_at_any_depth(kind):
    with pytest.raises(InterlockError, match=r"args\.value\.a\[0\]\.quantty: there is no such field"):
        await received(dict[str, list[kind]], {"a": [{"sku": "a", "quantty": 5}]})


async def test_extras_and_keys_that_a_validator_understands_are_not_unknown():
    class Open(Line, extra="allow"):
        pass

    assert (await received(Open, {"sku": "a", "gift": True}))[0].gift is True
    assert (await received(Renaming, {"sku": "a", "qty": 5}))[0].quantity == 5


async def test_a_validator_that_reads_durations_its_own_way_gets_them_as_written():
    months = Annotated[timedelta, p.BeforeValidator(lambda text: timedelta(days=30 * int(text.removesuffix("m"))))]
    assert await received(months, "2m") == (timedelta(days=60), "P60D")


async def test_a_union_cannot_drop_a_key_by_choosing_the_smaller_model():
    class Bare(p.BaseModel):
        sku: str

    assert (await received(Bare | Line, {"sku": "a", "quantity": 5}))[0] == Line(sku="a", quantity=5)
    with pytest.raises(InterlockError, match="quantity: there is no such field"):
        await received(Annotated[Bare | Line, p.Field(union_mode="left_to_right")], {"sku": "a", "quantity": 5})


async def test_check_finds_an_unknown_key_that_is_written_in_the_spec(engine):
    @engine.tools.read("shop.quote")
    def quote(line: Line) -> int: ...

    steps = """
        - {id: q, call: shop.quote, with: {line: {sku: a, quantty: 5}}}
        - end: ${q}
    """
    report = await (await engine.client()).check(spec(steps))
    assert any("quantty" in each.message for each in report.diagnostics if each.severity == "error")


def test_defaults_are_filled_at_any_depth_and_a_factory_runs_once():
    serial = itertools.count(1)

    class Order(p.BaseModel):
        lines: list[Line | Row]
        number: int = p.Field(default_factory=lambda: next(serial), alias="no")
        size: int = p.Field(default_factory=lambda data: len(data["lines"]))
        first: Line = Line(sku="z")

    def place(order: Order, pair: Pair, fee: Decimal = Decimal("0.50"), wait: timedelta = timedelta(hours=1)): ...

    class Ticket(p.BaseModel):
        number: int = p.Field(default_factory=lambda: next(serial))

    def issue(ticket: Ticket): ...

    assert effect(issue).complete({"ticket": {}}) == {"ticket": {"number": 1}}
    tool = effect(place)
    completed = tool.complete({"order": {"lines": [{"sku": "a"}, {"sku": "b", "tags": []}]}, "pair": ["c"]})
    lines = [{"sku": "a", "quantity": 1}, {"sku": "b", "tags": [], "quantity": 1}]
    order = {"lines": lines, "no": 2, "size": 2, "first": {"sku": "z", "quantity": 1}}
    assert completed == {"order": order, "pair": ["c", 1], "fee": "0.50", "wait": "PT1H"}
    assert tool.complete(completed) == completed


async def test_a_default_that_cannot_be_written_still_reaches_the_tool():
    unset, seen = object(), []
    Mode = enum.StrEnum("Mode", ["FAST"])

    async def act(
        count: int = None,  # noqa: RUF013
        flag=unset,
        limit: p.PositiveInt = -1,
        mode=Mode.FAST,
        code: Annotated[str, p.AfterValidator(str.upper)] = "usd",
        note: str = "",
    ):
        seen.extend([count, flag, limit, mode, code])

    tool = effect(act)
    assert tool.complete({}) == {"note": ""}
    assert await tool.preview({}, CONTEXT) == {"note": "", "limit": -1, "mode": "fast", "code": "usd"}
    await tool.call(tool.complete({}), CONTEXT)
    assert seen == [None, unset, -1, Mode.FAST, "usd"]
    assert seen[3] is Mode.FAST


async def test_a_default_does_not_override_what_a_validator_supplies():
    class Price(p.BaseModel):
        country: str
        currency: str = "USD"
        note: str = ""

        @p.model_validator(mode="before")
        @classmethod
        def by_country(cls, data):
            return {"currency": "JPY"} | data if data["country"] == "JP" else data

    value, shown = await received(Price, {"country": "JP"})
    assert (value.currency, shown) == ("JPY", {"country": "JP", "currency": "JPY", "note": ""})


async def test_a_filled_default_still_counts_as_unset():
    class Patch(p.BaseModel):
        name: str | None = None
        email: str | None = None

    async def update(patches: dict[str, list[Patch]]) -> dict:
        return patches["a"][0].model_dump(exclude_unset=True)

    tool, written = effect(update), {"patches": {"a": [{"name": None}]}}
    assert await tool.call(tool.complete(written), replace(CONTEXT, written=written)) == {"name": None}


async def test_the_preview_shows_what_validators_and_options_make_of_the_arguments():
    class Payment(p.BaseModel, str_to_lower=True):
        to: str
        cents: Annotated[int, p.AfterValidator(lambda amount: amount * 100)]
        fee: Decimal
        due: date
        lines: Annotated[list[Priced], p.AfterValidator(lambda lines: sorted(lines, key=lambda line: line.sku))]
        labels: dict[str, set[str]]

    lines = [{"sku": "b"}, {"sku": "a", "quantity": 4, "total": "0.01"}]
    written = {"to": "ANN", "cents": 5, "fee": 1.5, "due": "2026-01-01", "lines": lines, "labels": {"K": ["X"]}}
    _, shown = await received(Payment, written)
    lines = [{"sku": "a", "quantity": 4}, {"sku": "b", "quantity": 1, "total": "2.50"}]
    assert shown == written | {"to": "ann", "cents": 500, "lines": lines, "labels": {"k": ["x"]}}


async def test_what_a_validator_makes_anew_each_time_does_not_outdate_the_preview():
    serial = itertools.count(1)
    assert (await received(Annotated[int, p.AfterValidator(lambda _: next(serial))], 0))[1] == 0


async def test_arguments_that_were_sent_under_older_rules_can_still_be_found_and_undone():
    @Toolbox().effect("shop.buy")
    def buy(line: Line, price: Decimal) -> dict: ...

    buy.reconcile(lambda line: {"sku": line.sku})
    buy.rollback(lambda receipt, line: line.quantity)
    tool, args = PythonAdapter(buy), {"line": {"sku": "a", "quantty": 5}, "price": 0.1 + 0.2}
    assert await tool.reconcile(args, CONTEXT) == {"sku": "a"}
    assert await tool.undo(args, {}, CONTEXT) == 1


def test_schemas_mark_typed_text_and_secrets():
    class Typed(p.BaseModel):
        amount: Decimal
        at: datetime
        wait: timedelta
        token: p.SecretStr
        pin: p.Secret[int]
        hidden: str = p.Field(exclude=True)

    tool = echo(Typed, None, []).capability
    stored, taken = tool.result["properties"], tool.arguments["$defs"]["Typed"]["properties"]
    assert [stored[name]["format"] for name in ("amount", "at", "wait")] == ["decimal", "date-time", "duration"]
    assert taken["amount"]["anyOf"] == [{"type": "number"}, {"type": "string", "format": "decimal"}]
    assert all(fields[name]["writeOnly"] for fields in (stored, taken) for name in ("token", "pin", "hidden"))
    assert schemas.schema_problem(tool.arguments) is None


def test_an_effect_can_prefix_its_key():
    assert PythonAdapter(Toolbox().effect("a.b", key_prefix="refund:")(lambda: 1)).capability.key_prefix == "refund:"
