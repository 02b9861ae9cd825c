"""Tests of the forms that are made from a schema."""

from decimal import Decimal
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from interlock.contracts.errors import InterlockError
from interlock.services.console import forms

SCHEMA = {
    "$defs": {"Tone": {"enum": ["calm", 1, None]}},
    "required": ["count"],
    "properties": {
        "count": {"type": "integer"},
        "tone": {"$ref": "#/$defs/Tone"},
        "sure": {"type": "boolean"},
        "lines": {"type": "array"},
        "note": {"type": "string"},
    },
}


class Address(BaseModel):
    city: str = Field(min_length=2)
    country: Literal["DE", "FR"] = "DE"


class Line(BaseModel):
    sku: str
    quantity: int = Field(ge=1, title="How many")


class Order(BaseModel):
    lines: list[Line]
    price: Decimal
    memo: str | None
    ship_to: Address | None = None
    parent: "Order | None" = None


ORDER = Order.model_json_schema()
AN_ORDER = {
    "lines": [{"sku": "a", "quantity": 1}, {"sku": "b", "quantity": 2, "x": ""}],
    "price": "1.250",
    "memo": None,
}


def posted(schema, start=forms.UNSET, edits=None, **options):
    """The form after a post in which everything but `edits` is as the page showed it."""
    shown = forms.build(schema, "Answer", start, **options).root
    untouched = {each.name: each.text.replace("\n", "\r\n") for each in shown.walk() if each.kind != "object"}
    return forms.build(schema, "Answer", start, untouched | (edits or {}), **options)


def errors(form):
    return {each.label: each.error for each in form.errors}


@pytest.mark.parametrize("as_json", [False, True])
def test_an_untouched_form_sends_its_candidate_back(as_json):
    candidate = {"count": 0, "tone": None, "sure": False, "lines": [{"é": 1.5}], "note": "pay \u202e001\x7f\U000e0041"}
    form = posted(SCHEMA, candidate, as_json=as_json)
    assert all(each.text.replace("\n", "").isprintable() for each in form.root.walk())
    assert (form.root.value, form.errors) == (candidate, [])


def test_only_the_edited_field_changes():
    candidate = {"count": 1, "note": "", "extra": {"deep": [None]}, "blank": "", "rate": 1.125, "text": "a\nb"}
    assert posted(SCHEMA, candidate, {"field-0": "2"}).root.value == candidate | {"count": 2}
    changed = posted(ORDER, AN_ORDER, {"field-0-1-1": "7"}).root.value
    assert changed == AN_ORDER | {"lines": [AN_ORDER["lines"][0], {"sku": "b", "quantity": 7, "x": ""}]}


def test_a_models_schema_gives_an_input_for_each_part():
    shown = [(each.label, each.kind, each.required) for each in forms.build(ORDER, "Order").root.walk()]
    assert shown[:10] == [
        ("Order", "object", True),
        ("Lines", "list", True),
        ("Lines #1", "object", True),
        ("Sku", "text", True),
        ("How many", "integer", True),
        ("Price", "decimal", True),
        ("Memo", "text", False),
        ("ship_to", "object", False),
        ("City", "text", True),
        ("Country", "choice", False),
    ]
    assert shown[10:] == [("parent", "json", False)]


def test_what_is_left_empty_is_null_or_left_out_or_asked_for():
    assert errors(posted(ORDER, edits={"field-1": " "})) == {"Price": "this needs a value"}
    assert posted(ORDER, edits={"field-1": "5"}).root.value == {"lines": [], "price": "5", "memo": None}
    start = AN_ORDER | {"memo": "soon", "ship_to": {"city": "Bonn"}}
    assert posted(ORDER, start, {"field-2": "", "field-3-0": ""}).root.value == AN_ORDER | {"ship_to": None}
    assert posted(SCHEMA, {"count": 1, "note": "x"}, {"field-4": ""}).root.value == {"count": 1}
    assert errors(posted({"type": "string"})) == {"Answer": "this needs a value"}


def test_all_errors_come_at_once_each_at_its_field():
    edits = {"field-0-0-0": "", "field-0-1-1": "0", "field-1": "ten", "field-3-0": "X"}
    found = errors(posted(ORDER, AN_ORDER, edits))
    assert list(found) == ["Sku", "How many", "Price", "City"]
    assert ("minimum of 1" in found["How many"], "shorter than 2" in found["City"]) == (True, True)
    few = {"type": "array", "items": {"type": "string"}, "minItems": 2}
    assert list(errors(posted(few, edits={"field-0": "one"}))) == ["Answer"]


def test_items_are_added_and_removed_without_losing_what_was_typed():
    added = posted(ORDER, AN_ORDER, {"reshape": "add field-0", "field-1": "half typed"})
    assert (added.is_ready, added.errors, added.root.children["price"].text) == (False, [], "half typed")
    assert added.root.children["lines"].text == "0 1 2"
    removed = posted(ORDER, AN_ORDER, {"field-0": "0 1 2", "reshape": "remove field-0-0"})
    assert removed.root.children["lines"].text == "1 2"
    sent = posted(ORDER, AN_ORDER, {"field-0": "1 2 3", "field-0-3-0": "c", "field-0-3-1": "3"})
    assert sent.root.value["lines"] == [AN_ORDER["lines"][1], {"sku": "c", "quantity": 3}]
    assert posted(ORDER, AN_ORDER, {"field-0": ""}).root.value["lines"] == []


INTEGER, NUMBER, DECIMAL = {"type": "integer"}, {"type": "number"}, {"type": "string", "format": "decimal"}


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        *((INTEGER, text, 1250) for text in ("1,250", "1.250", " 1 250 ", "1\u202f250", "+1250", "1250.00", "01250")),
        (INTEGER, "1,234,567", 1234567),
        (INTEGER, "\u22125", -5),
        *((NUMBER, text, 0.5) for text in (".5", "0,5", "0.500")),
        *((NUMBER, text, 1250.5) for text in ("1,250.50", "1.250,50")),
        (DECIMAL, "1.250,50", "1250.50"),
        (DECIMAL, ".50", "0.50"),
    ],
)
def test_a_number_is_read_as_it_was_meant(schema, text, value):
    form = posted(schema, edits={"value": text})
    assert (form.root.value, type(form.root.value), form.errors) == (value, type(value), [])


@pytest.mark.parametrize(
    ("schema", "text", "words"),
    [
        (INTEGER, "12.000", "could mean 12000 or 12;"),
        (NUMBER, "1,250", "could mean 1250 or 1.25;"),
        (DECIMAL, "1.125", "could mean 1125 or 1.1250;"),
        (INTEGER, ".5", "whole number"),
        (INTEGER, "9" * 5000, "too large"),
        (NUMBER, "0.1234567890123456789", "too many digits"),
        *((NUMBER, text, "write a number") for text in ("NaN", "€5", "1,2,3", "²")),
        *(({}, text, "is not JSON") for text in ("[1", "[" * 100_000)),
        ({}, '{"a": 1, "a": 2}', "a"),
    ],
)
def test_what_cannot_be_read_is_refused_with_the_cause(schema, text, words):
    assert words in errors(posted(schema, edits={"value": text}))["Answer"]


@pytest.mark.parametrize(
    "schema",
    [None, True, {"type": "array"}, {"oneOf": [SCHEMA, INTEGER]}, SCHEMA | {"required": ["x"]}, {"$ref": "#"}],
)
def test_other_schemas_are_written_as_json(schema):
    assert [each.kind for each in forms.build(schema, "Answer").root.walk()] == ["json"]


def test_a_large_value_is_json_and_a_huge_post_is_refused():
    numbers = {"type": "array", "items": INTEGER}
    assert posted(numbers, list(range(400)), {"value": "[1]"}).root.value == [1]
    with pytest.raises(InterlockError, match="at most 2,000 fields"):
        posted(numbers, [], {"value": " ".join(map(str, range(3000)))})


def test_the_space_around_typed_text_is_dropped_unless_the_text_came_with_some():
    text = {"type": "string"}
    assert [posted(text, edits={"value": each}).root.value for each in ("77 ", " 77\r\n", "77\u00a0")] == ["77"] * 3
    assert posted(text, edits={"value": "a\r\n b\r\n"}).root.value == "a\n b"
    assert posted(text, "  x = 1\n", {"value": "  x = 2\r\n"}).root.value == "  x = 2\n"


def test_an_address_has_one_line_and_an_error_in_plain_words():
    form = posted({"type": "string", "format": "email"}, edits={"value": "ann"}, assert_formats=True)
    assert (form.root.is_one_line, form.root.keyboard) == (True, "email")
    assert errors(form) == {"Answer": "this is not an e-mail address"}
