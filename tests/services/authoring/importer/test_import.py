import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from interlock.contracts import documents
from interlock.contracts.cel import templates
from interlock.contracts.errors import InterlockError, path_text
from interlock.services.authoring.importer.convert import draft

SAMPLE = Path(__file__).with_name("test_import_invoice.json")
PAY = {"id": "pay", "capability": "bank.pay", "effect": "irreversible", "idempotencyKey": "pay:{invoice.id}"}
MATCH = {"id": "match", "capability": "orders.match", "effect": "none"}


def source(*stages, **sections):
    return {
        "workflowId": "trial",
        "intent": {"owner": "payables", "objective": "Pay once."},
        "inputs": [{"name": "invoice"}],
        "capabilities": ["bank.pay", "orders.match"],
        "stages": list(stages),
        "acceptance": [{"id": "known", "kind": "invariant", "expected": "invoice.id != ''"}],
    } | sections


def todo(drafted, path):
    return " ".join(each.message for each in drafted.todo if path_text(each.path) == path)


def read(text):
    return documents.load(text, "invalid_spec").value


@pytest.fixture
def paid(engine):
    payments = []

    @engine.tools.read("orders.match")
    def match(invoice: str = "") -> dict[str, bool]:
        return {"agrees": True}

    @engine.tools.effect("bank.pay")
    def pay(amount: int = 0) -> dict[str, int]:
        payments.append(amount)
        return {"amount": amount}

    return payments


async def test_a_draft_runs_once_its_gaps_are_filled(engine, paid):
    text, client = draft(json.loads(SAMPLE.read_text())).text(), await engine.client()
    safeguards = {
        "scope: TODO": "scope: args.amount <= 5000",
        "role: null": "role: finance",
        "paid_in_full: TODO": "paid_in_full: payment.amount == invoice.total",
    }
    text = text.replace("with: {}", 'with: {invoice: "${invoice.id}"}', 1)
    text = text.replace("with: {}", 'with: {amount: "${invoice.total}"}', 1)
    for gap, filling in safeguards.items():
        text = text.replace(gap, filling)
    for gap, filling in safeguards.items():
        assert not (await client.check(read(text.replace(filling, gap)))).ok, gap
    assert (await client.check(read(text))).ok
    run = await client.run(read(text), {"invoice": {"id": "i-1", "total": 900, "iban": "XX00"}})
    assert (run.status, run.effects[0].key, paid) == ("waiting", "pay:i-1", [])
    run = await client.acting_as("boss").approve(run.tasks[0].id, run.tasks[0].hash)
    assert (run.status, run.output, paid) == ("succeeded", {"payment": {"amount": 900}}, [900])


@pytest.mark.parametrize(("agrees", "status"), [(True, "succeeded"), (False, "failed")])
@pytest.mark.parametrize(
    "document",
    [
        source(MATCH | {"approvalPolicy": "always"}),
        source(MATCH, acceptance=[{"id": "fair", "kind": "human", "target": "match", "expected": "${x} is fair"}]),
    ],
)
async def test_an_approved_read_and_a_human_criterion_need_a_yes(engine, paid, document, agrees, status):
    client = await engine.client()
    run = await client.run(
        read(draft(document).text().replace("role: null", "role: finance")), {"invoice": {"id": "i"}}
    )
    assert run.status == "waiting"
    boss, task = client.acting_as("boss"), run.tasks[0].id
    with pytest.raises(InterlockError, match="agreed"):
        await boss.answer(task, False)
    assert (await (boss.answer(task, True) if agrees else boss.reject(task))).status == status


def test_literal_placeholders_stay_text():
    criterion = {"id": "fair", "kind": "human", "expected": "${price} and ${"}
    spec = draft(source(MATCH, acceptance=[criterion], intent={"owner": "o", "objective": "Keep ${this}."})).spec
    assert templates.render(spec["steps"][1]["ask"]["question"], {}).endswith("? ${price} and ${")
    assert spec["intent"]["objective"] == "Keep ${this}."


def test_a_dollar_in_a_key_stays_text_and_the_key_still_varies():
    drafted = draft(source(PAY | {"idempotencyKey": "pay:${invoice.id}"}))
    assert templates.render(drafted.spec["steps"][0]["key"], {"invoice": {"id": "i-1"}}) == "pay:$i-1"
    assert "'$'" in todo(drafted, "steps[0].key")


def test_stages_are_sorted_and_renamed_throughout():
    key = "p:{look-up.due-date}:{the invoice.id}"
    stages = [
        PAY | {"id": "3 pay", "dependsOn": ["look-up", "look_up"], "idempotencyKey": key},
        MATCH | {"id": "look-up", "depends_on": "output"},
        MATCH | {"id": "look_up"},
        MATCH | {"id": "output", "capability": "orders:match"},
    ]
    drafted = draft(
        source(
            *stages,
            inputs={"the invoice": "object"},
            capabilities=["orders:match", "orders.match", "bank.pay"],
            telemetry={"redact": ["the invoice.iban"]},
        )
    )
    steps = drafted.spec["steps"]
    assert [(step["id"], step.get("after")) for step in steps[:-1]] == [
        ("look_up", None),
        ("output_", None),
        ("look_up_2", ["output_"]),
        ("n3_pay", ["look_up_2", "look_up"]),
    ]
    assert steps[1]["call"] == drafted.spec["capabilities"][0] == "orders.match_2"
    assert steps[3]["key"] == 'p:${look_up_2["due-date"]}:${the_invoice.id}'
    assert drafted.spec["telemetry"]["redact"] == ["the_invoice.iban"]


@pytest.mark.parametrize(
    ("document", "code", "said"),
    [
        (source(PAY | {"dependsOn": "match"}, MATCH | {"dependsOn": "pay"}), "invalid_graph", "pay -> match -> pay"),
        (source(PAY | {"dependsOn": ["pay"]}), "invalid_graph", "pay -> pay"),
        (source(MATCH, PAY | {"dependsOn": ["mach"]}), "invalid_graph", "did you mean 'match'?"),
        (source(PAY, PAY), "invalid_spec", "stages[1].id repeats 'pay'"),
        (source({"capability": "bank.pay"}), "invalid_spec", "stages[0].id is missing"),
        (source(PAY | {"idempotency_key": "other"}), "invalid_spec", "disagree"),
        (source(), "invalid_spec", "stages is missing or empty"),
        ([], "invalid_spec", "the file must be an object"),
    ],
)
def test_a_broken_source_is_refused(document, code, said):
    with pytest.raises(InterlockError) as refusal:
        draft(document)
    assert refusal.value.code == code and said in refusal.value.message


@pytest.mark.parametrize(
    ("stage", "grant", "role"),
    [
        ({"approvalPolicy": "treasury"}, {}, "treasury"),
        ({"approvalPolicy": {"role": "treasury", "above": 100}}, {}, "treasury"),
        ({"approvalPolicy": "none"}, {"approvalRequired": True}, None),
        ({}, {"approval_required": "Yes"}, None),
        ({}, {"approvalPolicy": "treasury"}, "treasury"),
        ({"approvalPolicy": "legal"}, {"approvalPolicy": "treasury"}, None),
    ],
)
def test_an_approval_is_never_lost(stage, grant, role):
    drafted = draft(source(PAY | stage, capabilities=[{"name": "bank.pay"} | grant]))
    assert drafted.spec["steps"][0]["approval"] == {"role": role}


@pytest.mark.parametrize(
    ("document", "path"),
    [
        (source(PAY | {"idempotencyKey": None}), "steps[0].key"),
        (source(PAY | {"idempotencyKey": "pay:{hash(invoice)}"}), "steps[0].key"),
        (source(PAY | {"idempotencyKey": "pay:{invoice.id"}), "steps[0].key"),
        (source(PAY | {"idempotencyKey": "pay:{bill.id}"}), "steps[0].key"),
        (source(PAY | {"effect": "sometimes"}), "steps[0].rollback"),
        (source(PAY | {"effect": "preview"}), "steps[0].call"),
        (source(PAY | {"maxAttempts": 0}), "steps[0].retry"),
        (source(PAY | {"timeoutSeconds": "soon"}), "steps[0].timeout"),
        (source(PAY, capabilities=[]), "steps[0].effect"),
        (source(PAY, acceptance=[]), "acceptance"),
        (source(PAY, acceptance=[{"id": "a", "kind": "evaluation", "target": "pay", "expected": 0.9}]), "acceptance.a"),
        (source(PAY, acceptance=[{"id": "a", "kind": "invariant", "expected": "1 == 1"}]), "acceptance.a"),
        (source(PAY, acceptance=[{"id": "a", "kind": "test", "target": "pay", "expected": "true"}]), "acceptance.a"),
        (source(PAY, telemetry={"redact": ["iban"]}), "telemetry.redact[0]"),
        (source(PAY, telemetry={"maxCost": {"amount": 2, "currency": "EUR"}}), "telemetry.budget.usd"),
    ],
)
async def test_a_safeguard_that_cannot_be_translated_is_listed_and_fails_check(engine, paid, document, path):
    client, drafted = await engine.client(), draft(document)
    assert (await client.check(draft(source(PAY)).spec)).ok
    assert todo(drafted, path)
    assert not (await client.check(drafted.spec)).ok


def objects_in(value):
    if isinstance(value, dict):
        yield value
    for child in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from objects_in(child)


def test_an_unknown_field_is_listed_wherever_it_is():
    document = json.loads(SAMPLE.read_text())
    places = list(objects_in(document))
    for number, place in enumerate(places):
        place["extra"] = f"mark-{number}!"
    drafted = draft(document)
    for number in range(len(places)):
        assert any(f"mark-{number}!" in each.message for each in drafted.todo)
        assert f"mark-{number}!" in drafted.text()


def test_failure_policy_keeps_what_the_language_allows():
    policy = [
        {"error": "ToolError", "action": "Escalate"},
        {"error": "policy-denied", "action": "retry"},
        {"error": "moonPhase", "action": "stop"},
    ]
    drafted = draft(source(PAY, failurePolicy=policy))
    assert drafted.spec["on_error"] == {"tool_error": "escalate"}
    assert "retry" in todo(drafted, "on_error.policy_denied") and "moonPhase" in todo(drafted, "on_error")


TEXT = st.text(st.characters(min_codepoint=1, codec="utf-8"), max_size=12) | st.sampled_from(
    ["no", "1e3", "a: b", "x #y", "<<", "{invoice.id}", "invoice", "match.agrees", "a\n- b", "human", "> 1", "TODO"]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 10**12) | st.floats(-9, 1e20) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=5,
)


@settings(max_examples=300)
@given(st.data())
def test_any_source_gives_a_typed_error_or_text_that_reads_back_as_the_draft(data):
    document = json.loads(SAMPLE.read_text())
    fields = [(place, key) for place in objects_in(document) for key in place]
    for index in data.draw(st.lists(st.integers(0, len(fields) - 1), min_size=1, max_size=3)):
        place, key = fields[index]
        place[key] = data.draw(VALUES)
    try:
        drafted = draft(document)
    except InterlockError as error:
        assert error.code in ("invalid_spec", "invalid_graph")
    else:
        assert read(drafted.text()) == drafted.spec


def test_the_command_needs_no_project_and_never_overwrites(shell):
    (shell.folder / "wide.json").write_text(SAMPLE.read_text(), encoding="utf-16")
    printed, answer = shell("import", "wide.json"), shell.json("import", "-", stdin=SAMPLE.read_text())
    assert answer["ok"] and answer["text"] == printed.out and answer["spec"] == read(printed.out)
    assert {"path": "steps[1].approval.role", "message": "name the role that approves this"} in answer["todo"]
    assert "steps[1].approval.role: name the role" in printed.err
    assert shell("import", SAMPLE, "--output", "draft.yaml").out == ""
    assert (shell.folder / "draft.yaml").read_text() == printed.out
    (shell.folder / "draft.yaml").write_text("mine")
    assert "already exists" in shell("import", SAMPLE, "--output", "draft.yaml", status=2).err
    assert (shell.folder / "draft.yaml").read_text() == "mine"


@pytest.mark.parametrize(
    "criterion",
    [
        {"target": "match.agrees", "expected": False},
        {"expected": "match.agrees != true && invoice.match == 'match'"},
        {"expected": "invoice.id != 'i'"},
    ],
)
@pytest.mark.parametrize("stages", [(MATCH, PAY), (PAY, MATCH), (MATCH, PAY | {"dependsOn": "match"})])
async def test_a_criterion_that_fails_stops_the_payment(engine, paid, stages, criterion):
    drafted = draft(source(*stages, acceptance=[{"id": "sound", "kind": "invariant"} | criterion]))
    run = await (await engine.client()).run(drafted.spec, {"invoice": {"id": "i", "match": "match"}})
    assert (run.error.code, paid) == ("verification_failed", [])


@pytest.mark.parametrize("target", ["match", "pay", "invoice", None])
async def test_a_person_is_asked_before_the_payment(engine, paid, target):
    drafted = draft(source(PAY, MATCH, acceptance=[{"id": "fair", "kind": "human", "target": target}]))
    client = await engine.client()
    run = await client.run(read(drafted.text().replace("role: null", "role: finance")), {"invoice": {"id": "i"}})
    assert (run.status, paid) == ("waiting", [])
    assert ((await client.acting_as("boss").answer(run.tasks[0].id, True)).status, paid) == ("succeeded", [0])


async def test_a_criterion_on_a_receipt_stops_the_next_effect(engine, paid):
    second = PAY | {"id": "again", "idempotencyKey": "again:{invoice.id}"}
    drafted = draft(source(PAY, second, acceptance=[{"id": "some", "target": "pay.amount", "expected": "> 0"}]))
    assert drafted.spec["steps"][0]["confirm"] == {"some": "self.amount > 0"}
    run = await (await engine.client()).run(drafted.spec, {"invoice": {"id": "i"}})
    assert (run.status != "succeeded", paid) == (True, [0])


def test_a_criterion_in_words_leaves_a_gap_before_the_effect():
    drafted = draft(source(PAY, MATCH, acceptance=[{"id": "fair", "target": "match", "expected": "It is fair"}]))
    assert drafted.spec["steps"][0]["checks"] == {"fair": "TODO"}
    assert todo(drafted, "steps[0].checks.fair")


def test_a_reversible_stage_and_a_key_for_each_run_are_to_be_confirmed():
    drafted = draft(source(PAY | {"effect": "reversible", "idempotencyKey": "pay:{run.id}"}))
    assert "undoes nothing by itself" in todo(drafted, "steps[0].rollback")
    assert "a second run repeats" in todo(drafted, "steps[0].key")


@pytest.mark.parametrize(
    ("scope", "check", "keeps_a_scope"),
    [
        ("args.amount <= invoice.total", "args.amount <= invoice.total", False),
        (["account:{invoice.account}"], "TODO", False),
        ({"account": "$.inputs.invoice.account"}, "TODO", False),
        (["payments:create", "account:invoice.account"], "TODO", True),
        (["invoice:write"], None, True),
    ],
)
def test_a_scope_that_names_an_input_becomes_a_check(scope, check, keeps_a_scope):
    spec = draft(source(PAY, capabilities=[{"name": "bank.pay", "scope": scope}])).spec
    assert spec["steps"][0]["checks"].get("in_scope") == check
    assert spec["capabilities"] == [{"name": "bank.pay", "scope": "TODO"} if keeps_a_scope else "bank.pay"]
