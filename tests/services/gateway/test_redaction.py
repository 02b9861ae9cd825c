"""What the gateway hides from those who may see a run but not its secrets."""

import msgspec
import pytest
from pydantic import BaseModel, SecretStr

from interlock.contracts import verbs
from interlock.services.check.secret_paths import read_by, write_only
from interlock.services.client import InterlockError
from interlock.services.gateway.details import HIDDEN
from interlock.services.gateway.redaction.copies import Copies
from tests.support.engine import spec

WRITE_ONLY = {"writeOnly": True}
FAN_OUT = """
    - id: each
      for_each: "${rows}"
      concurrency: 1
      do:
        - {id: pay, effect: pay, with: {%s: "${item.name}", memo: "${item.memo}"},
           key: "pay${item.name}", rollback: none%s}
      collect: "${pay}"
    - end: "${each}"
    """
NESTED = """
    - id: outer
      for_each: "${groups}"
      as: group
      do:
        - id: inner
          for_each: "${group.rows}"
          do: [{id: pay, effect: pay, with: {payee: "${item.name}", memo: "${item.memo}"},
                key: "${item.name}", rollback: none}]
    - end: done
    """
LOOP = """
    - {id: n, set: 0}
    - while: n < 2
      max: 3
      do:
        - {id: pay, effect: pay, with: {payee: "${rows[n].name}", memo: bicycles},
           key: "${loop.index}:${rows[n].name}", rollback: none}
        - {id: bump, set: "${n + 1}", writes: n}
    - end: done
    """
APPROVED = ", approval: {role: finance}"


@pytest.fixture(autouse=True)
def bank(engine):
    @engine.tools.effect("pay")
    async def pay(memo: str, payee: str = "", to: str = "") -> dict:
        return {"payee": payee or to, "reference": f"ref{payee or to}", "memo": memo}


def rows(*names):
    return [{"name": name, "memo": "bicycles"} for name in names]


def redacting(steps, inputs, redact=("pay.payee",)):
    telemetry = {"redact": list(redact)} if redact else {}
    return spec(steps, inputs={name: {} for name in inputs}, telemetry=telemetry, escalation={"role": "legal"})


async def everything(client, run):
    """Returns the JSON of every reply that this client can get about a run, and the run's details."""
    details = await client._ask(verbs.DETAILS, verbs.AboutRun(run))
    told = [await client.show(run), await client.tasks(), await client.tasks(run), await client.prompts(run), details]
    return msgspec.json.encode(told).decode(), details


@pytest.mark.parametrize("names", [("Ann Secret", "Bob Hidden"), ("Qz", "Ж")], ids=["long", "short"])
@pytest.mark.parametrize("shape", ["fan-out", "renamed", "nested", "loop"])
async def test_a_path_of_a_repeated_step_is_hidden_in_inputs_keys_and_receipts(connect, shape, names):
    steps = {"fan-out": FAN_OUT % ("payee", ""), "renamed": FAN_OUT % ("to", ""), "nested": NESTED, "loop": LOOP}[shape]
    inputs = {"groups": [{"rows": rows(name)} for name in names]} if shape == "nested" else {"rows": rows(*names)}
    inputs["note"] = f"for {names[0].upper()}, please"
    bot = await connect(redact=True)
    run = await bot.run(redacting(steps, inputs), inputs, id="r")
    assert run.status == "succeeded", run.error
    text, details = await everything(bot.acting_as("counsel"), "r")
    assert [name for name in (*names, names[0].upper()) if name in text] == []
    assert [(each.key, each.receipt) for each in details.view.effects] == [
        (HIDDEN, {"payee": HIDDEN, "reference": HIDDEN, "memo": "bicycles"})
    ] * 2
    assert "bicycles" in str(details.inputs)
    for principal in ("bot", "admin", "examiner"):
        text, details = await everything(bot.acting_as(principal), "r")
        assert (all(name in text for name in names), "redacted" in str(details.view), details.redacted) == (
            True,
            False,
            False,
        )


@pytest.mark.parametrize("argument", ["payee", "to"])
async def test_it_is_hidden_before_any_receipt_and_in_items_not_begun_but_not_from_whoever_decides(connect, argument):
    bot, inputs = await connect(redact=True), {"rows": rows("Ann Secret", "Bob Hidden")}
    run = await bot.run(redacting(FAN_OUT % (argument, APPROVED), inputs), inputs, id="r")
    text, _ = await everything(bot.acting_as("counsel"), "r")
    assert [each for each in ("Ann Secret", "Bob Hidden", run.tasks[0].hash) if each in text] == []
    boss = bot.acting_as("boss")
    assert await boss.tasks("r") == list(run.tasks)
    after = await boss.approve(run.tasks[0].id, run.tasks[0].hash)
    assert (after.effects[0].state, "Ann Secret" in str(after)) == ("applied", False)


async def test_by_default_the_verbs_return_the_values(connect):
    bot, inputs = await connect(), {"rows": rows("Ann Secret")}
    run = await bot.run(redacting(FAN_OUT % ("payee", ""), inputs), inputs, id="r")
    assert await bot.acting_as("counsel").show("r") == run
    assert (await bot.acting_as("counsel").journal("r")).keys


async def test_an_operator_enforces_it_for_prompts_and_the_journal_and_audits_still_pass(engine, model, connect):
    engine.settings["redact"] = "always"
    model.says("Dear Ann Secret")
    steps = """
        - {id: letter, agent: {prompt: "Write to ${who}", model: llm}, checks: {short: size(self) < 99}}
        - end: "${letter}"
        """
    bot = await connect()
    run = await bot.run(redacting(steps, ["who"], ["who"]), {"who": "Ann Secret"}, id="r")
    assert run.output == "Dear Ann Secret", run
    counsel = bot.acting_as("counsel")
    assert "Ann Secret" not in (await everything(counsel, "r"))[0]
    assert [call.reply.text for call in await counsel.prompts("r")] == ["[redacted]"]
    with pytest.raises(InterlockError, match="ask for it sealed"):
        await counsel.journal("r")
    assert not (await counsel.journal("r", sealed=True)).keys
    assert (await counsel.audit("r")).ok
    assert (await bot.acting_as("examiner").journal("r")).keys


class Login(BaseModel):
    user: str
    token: SecretStr


async def test_fields_that_a_schema_marks_write_only_are_redacted(engine, connect):
    @engine.tools.effect("enrol")
    async def enrol(login: Login) -> dict:
        return {"echo": login.token.get_secret_value()[::-1]}

    @engine.tools.read("issue")
    async def issue() -> Login:
        return Login(user="robot", token="issued-token")

    engine.settings["redact"] = "always"
    steps = """
        - {id: issued, call: issue}
        - {id: done, effect: enrol, with: {login: {user: "${form.user}", token: "${form.pin}"}},
           key: "${run.id}", rollback: none}
        - end: done
        """
    source = redacting(steps, ["form"], ())
    source["inputs"]["card"] = {"schema": {"type": "object", "properties": {"cvc": WRITE_ONLY}}}
    bot = await connect()
    run = await bot.run(
        source, {"form": {"user": "ann", "pin": "pin-code"}, "card": {"cvc": 7, "kind": "visa"}}, id="r"
    )
    assert run.status == "succeeded", run
    counsel = bot.acting_as("counsel")
    text, details = await everything(counsel, "r")
    assert [each for each in ("pin-code", "edoc-nip", "issued-token") if each in text] == []
    assert details.inputs == {"form": {"user": "ann", "pin": HIDDEN}, "card": {"cvc": HIDDEN, "kind": "visa"}}
    assert details.artifacts["issued"] == {"user": "robot", "token": HIDDEN}
    with pytest.raises(InterlockError, match="redacted for counsel"):
        await counsel.journal("r", sealed=True)
    assert (await counsel.audit("r")).ok


async def test_a_run_without_secrets_is_shown_whole(engine, connect):
    engine.settings["redact"] = "always"
    bot, inputs = await connect(), {"rows": rows("Ann")}
    run = await bot.run(redacting(FAN_OUT % ("payee", APPROVED), inputs, ()), inputs, id="r")
    counsel = bot.acting_as("counsel")
    assert (await counsel.show("r"), await counsel.tasks()) == (run, list(run.tasks))
    assert b"Ann" in (await counsel.journal("r")).encode()


NODE = {"properties": {"pin": WRITE_ONLY, "next": {"$ref": "#/$defs/node"}}}


@pytest.mark.parametrize(
    ("schema", "paths"),
    [
        ({"properties": {"writeOnly": {"type": "boolean"}}}, set()),
        ({"items": {"anyOf": [WRITE_ONLY, {"type": "null"}]}}, {("*",)}),
        ({"additionalProperties": {"properties": {"a": WRITE_ONLY}}}, {("*", "a")}),
        ({"$defs": {"node": NODE}, "$ref": "#/$defs/node"}, {("pin",), ("next",)}),
        ({"properties": {"pin": WRITE_ONLY, "next": {"$ref": "#"}}}, {("pin",), ("next",)}),
    ],
)
def test_the_paths_that_a_schema_marks(schema, paths):
    assert write_only(schema) == paths


@pytest.mark.parametrize(
    ("template", "places"),
    [
        ("${a.b['c d'][0]}", {("a", ("b", "c d", "*", "x"))}),
        ("${a.b.upperAscii()}", {("a", ("b",))}),
        ("to ${a.b}", {("a", ("b",))}),
        ("${a.filter(r, r.ok)}", {("a", ())}),
        ({"x": "${a}", "y": "${b}"}, {("a", ())}),
    ],
)
def test_what_a_field_of_a_template_is_made_from(template, places):
    assert set(read_by(template, ("x",))) == places


def test_a_short_secret_is_found_only_as_a_word():
    copies = Copies(["Al", "4242"])
    found = [text for text in ("al", "to AL.", "x_al", "total", "also", "x42421", "424", "") if copies.found_in(text)]
    assert found == ["al", "to AL.", "x_al", "x42421"]
