"""The rows of `run --each`, as people save them, and the ids that they give."""

import json

import pytest

from interlock.contracts import documents
from interlock.contracts.errors import InterlockError
from interlock.contracts.settings import Settings
from interlock.services.batch.checking import MAX_ROWS, read_batch
from interlock.services.batch.ids import IdTemplate
from interlock.services.gateway.submissions import compile_text
from tests.support.engine import spec

TEXT = {"type": "string"}
PAYMENT = {
    "invoice": TEXT,
    "payee": TEXT,
    "amount": {"type": "string", "format": "decimal"},
    "currency": {"enum": ["EUR", "USD"], "default": "EUR"},
}
CLEAN = "invoice,payee,amount\n007,Málaga SL,99.50\n008,acme,1200.00\n"
ROWS = [
    {"invoice": "007", "payee": "Málaga SL", "amount": "99.50"},
    {"invoice": "008", "payee": "acme", "amount": "1200.00"},
]
LINES = "\n".join(map(json.dumps, ROWS))


def read(content, id="pay-${invoice}", inputs=PAYMENT, **defaults):
    document = spec("[end: done]", inputs={name: {"schema": schema} for name, schema in inputs.items()})
    ir = compile_text(json.dumps(document), {}, Settings(), None).ir
    text = documents.decode(content, "f", "invalid_input") if isinstance(content, bytes) else content
    return read_batch(text, "f", ir, IdTemplate(id), defaults)


def refusal(*arguments, **options):
    with pytest.raises(InterlockError) as raised:
        read(*arguments, **options)
    return raised.value


def said(error):
    return "\n".join([error.message, *(f"{e.line}:{e.column} {e.message}; {e.hint}" for e in error.diagnostics)])


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace(",", ";").replace("99.50", "99,50").replace("1200.00", "1.200,00"),
        CLEAN.replace("1200.00", '"1,200.00"'),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",,\n"),
        "Payments, March\n\n" + CLEAN.replace("\n", "\n,,\n\n"),
        CLEAN.replace("invoice,payee,amount", "INVOICE,Payee, Amount ,Currency,Notes"),
        LINES,
        "# March\n" + LINES.replace("payee", "Payee").replace("\n", "\r\n\r\n"),
        json.dumps(ROWS, indent=2),
        LINES.replace('"99.50"', "99.50").replace('"1200.00"', "1200.00"),
        json.dumps(ROWS, indent=2).replace('"99.50"', "99.50"),
        CLEAN.replace("\n008", '\n\ufeff"Invoice","Payee","Amount"\n008'),
    ],
)
def test_each_way_of_saving_gives_the_same_runs(content):
    assert [(item.run, item.inputs) for item in read(content).items] == [("pay-007", ROWS[0]), ("pay-008", ROWS[1])]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (
            CLEAN.replace("1200.00", '"1,200"'),
            "3:10 amount is 1,200, which may be thousands or decimals; write 1200 or",
        ),
        (CLEAN.replace(",", ";").replace("1200.00", "1.200"), "write 1200 or 1.2000"),
        (CLEAN.replace("99.50", "99,50"), "2:1 the row has more cells than the header; if 99,50 is one number"),
        (CLEAN.replace("amount", "amount,notes").replace("99.50", "99,50,"), "if 99,50 is one number"),
        (CLEAN.replace("amount", "amount,").replace("99.50", "99,50"), "if 99,50 is one number"),
        (CLEAN.replace("acme", "acme, inc"), "3:1 the row has more cells than the header; quote text"),
        (CLEAN.replace("acme", ""), "3:5 payee is empty"),
        (CLEAN.replace(",1200.00", ""), "3:1 amount is empty"),
        (CLEAN.replace("Málaga", '"Málaga'), "2:1 the row is not valid CSV"),
        (CLEAN.replace("acme", "ac\0me"), "3:5 payee holds a NUL"),
        (CLEAN.replace("acme", "4.00638E+12"), "3:5 payee is 4.00638E+12; a spreadsheet"),
        (CLEAN.replace("008", "007"), "3:1 line 2 has the id pay-007 too"),
        (CLEAN.replace("008", "26/8"), "3:1 the id 'pay-26/8' holds '/'"),
        (CLEAN.replace("008", "8" * 61), "is longer than 64 characters"),
        (CLEAN + "Total,all,1299.50\n", "4:1 the row holds the totals"),
        (CLEAN.replace("amount", "amuont"), "1:15 there is no column for the input amount; rename 'amuont' to amount"),
        (CLEAN.replace("amount", "amount,curency"), "1:22 the column 'curency' is not an input, but is spelt like one"),
        (CLEAN.replace("amount", "amount,Payee"), "two columns are both inputs.payee"),
        (CLEAN.partition("\n")[2], "no row is a header: name columns after the inputs (invoice, payee"),
        (" \n", "f is empty"),
        (CLEAN + "payee,invoice,amount\nb,009,5\n", "4:1 the row is a second header"),
        (CLEAN + "invoice,payee,amount,currency\n009,b,5,USD\n", "4:1 the row is a second header"),
        (LINES.replace('"007"', "7"), '1:2 invoice: the value is not of type "string"'),
        (LINES.replace('"1200.00"', '"1200",50'), "2:1 the row is not one JSON object"),
        (LINES + "\n7", "3:1 the row must be one JSON object"),
        (LINES.replace('"payee": "acme", ', ""), "2:1 the input payee is missing"),
        (LINES.replace('"payee": "acme"', '"payee": "acme", "Payee": "b"'), "payee is given twice"),
        (json.dumps([ROWS[0], ROWS[1] | {"amount": "x"}], indent=2), "7:1 amount: "),
    ],
)
def test_a_wrong_or_ambiguous_file_is_refused_with_the_place_and_the_cause(content, words):
    assert words in said(refusal(content))


def test_every_bad_cell_is_reported_on_the_line_where_its_row_starts():
    error = refusal('invoice,payee,amount,currency\n1,"two\nlines",x,\n\n2,b,5,\n3,,y,GBP\n')
    assert [(e.line, e.path) for e in error.diagnostics] == [
        (2, "amount"),
        (6, "amount"),
        (6, "payee"),
        (6, "currency"),
    ]
    assert error.message == "2 of the 3 rows in f cannot run, so nothing was started"


def test_the_list_of_problems_and_the_number_of_rows_are_limited():
    error = refusal("invoice,payee,amount\n" + "1,a,x\n" * 30)
    assert (len(error.diagnostics), "the first 20 of 30 problems" in error.message) == (20, True)
    assert refusal("invoice,payee,amount\n" + "1,a,x\n" * (MAX_ROWS + 1)).code == "too_large"


def test_a_header_with_no_rows_is_an_empty_batch():
    assert read("invoice,payee,amount\n").items == []


def test_defaults_fill_missing_columns_and_empty_cells():
    batch = read("invoice,currency,who\n1,usd,x\n2,,y\n", payee="", amount="5", currency="EUR")
    assert [item.inputs for item in batch.items] == [
        {"invoice": "1", "payee": "", "amount": "5", "currency": "USD"},
        {"invoice": "2", "payee": "", "amount": "5", "currency": "EUR"},
    ]
    assert batch.ignored == ["who"]
    assert "--input: trial has no input 'curency'; did you mean" in said(refusal(CLEAN, curency="USD"))
    assert "--input: currency: " in said(refusal(CLEAN, currency="GBP"))


@pytest.mark.parametrize(
    "content",
    [
        '{"n": 1, "lines": [{"price": 12345678901234567.890, "weight": 1.50}, {"price": 7}]}',
        'n;lines\n1;[{"price": 12345678901234567.890, "weight": 1.50}, {"price": 7}]',
    ],
)
def test_a_json_number_keeps_its_digits_where_the_schema_has_a_decimal(content):
    line = {"type": "object", "properties": {"price": {"$ref": "#/$defs/money"}, "weight": {"type": "number"}}}
    inputs = {
        "n": {"type": "integer"},
        "lines": {"type": "array", "items": line, "$defs": {"money": PAYMENT["amount"]}},
    }
    [item] = read(content, "r${n}", inputs).items
    assert item.inputs == {"n": 1, "lines": [{"price": "12345678901234567.890", "weight": 1.5}, {"price": "7"}]}


def test_columns_fill_the_fields_of_an_object():
    fields = {
        "no": {"type": "integer"},
        "due": {"type": "string", "format": "date"},
        "po": {"type": ["string", "null"]},
    }
    options = {"id": "b${bill.no}", "inputs": {"bill": {"type": "object", "properties": fields, "required": [*fields]}}}
    batch = read("Bill.No,bill.po\n07,\n8,p\n", bill={"due": "2026-01-31"}, **options)
    assert [(item.run, item.inputs["bill"]) for item in batch.items] == [
        ("b7", {"no": 7, "due": "2026-01-31", "po": None}),
        ("b8", {"no": 8, "due": "2026-01-31", "po": "p"}),
    ]
    assert "rename 'due' to bill.due" in said(refusal("bill.no,due,bill.po\n1,2026-01-31,p\n", **options))
    assert "write it like 2026-01-31" in said(refusal("bill.no,bill.due,bill.po\n1,01/02/2026,p\n", **options))


@pytest.mark.parametrize(
    ("template", "run"),
    [
        ("${Invoice}-${currency}", "007-EUR"),
        ("o${order_no}", "o0042"),
        ('${payee.replace(" ", "_").lowerAscii()}', "big_co"),
    ],
)
def test_an_id_reads_inputs_defaults_and_other_columns(template, run):
    assert read("invoice,payee,amount,Order No\n007,Big Co,1, 0042\n", template).items[0].run == run


@pytest.mark.parametrize(
    ("template", "words"),
    [
        (None, "--each needs an id for each row"),
        ("pay-", "the shell removes ${...} unless it is in single quotes"),
        ("", "the shell removes"),
        ("pay-{invoice}", "write ${invoice}"),
        ("pay-$invoice", "write ${invoice}"),
        ("pay-${invoice", "never closed"),
        ("pay-${invoice +}", "is not a valid template"),
        ("pay:${invoice}", "holds ':'"),
        ("pay-${invoce}", "reads invoce, which is neither an input nor a column; did you mean 'invoice'?"),
        ("${invoice}-${now()}", "calls now()"),
        ("pay-${ref}", "3:17 the id needs ${ref}, which is empty"),
    ],
)
def test_a_template_that_gives_no_good_ids_is_refused(template, words):
    content = "invoice,payee,amount,ref\n007,a,1,r\n008,acme,1200.0,\n"
    assert words in said(refusal(content, template))
