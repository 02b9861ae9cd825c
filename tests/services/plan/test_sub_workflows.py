"""`workflow` steps, which run another spec as part of the caller's run."""

import pytest

from interlock.contracts.errors import InterlockError
from tests.support.engine import spec
from tests.support.gated_bank import GatedBank, pay

TO = {"to": {"schema": {"type": "string"}}}
PAYS = f"- {pay('send', '${to}')}\n- end: {{paid: '${{send}}'}}"
BANK = ["bank.pay"]


@pytest.fixture
def bank(engine):
    return GatedBank(engine)


async def test_a_call_has_its_own_names_defaults_and_types(engine):
    amount = {"schema": {"type": "string", "format": "decimal"}}
    inputs = {"net": amount, "rate": {"schema": amount["schema"] | {"default": "0.19"}}}
    engine.define("tax", '- {id: x, set: "${round_decimal(net * rate, 2)}"}\n- end: ${net + x}', inputs=inputs)
    engine.define(
        "twice",
        """
        - {id: x, workflow: tax, with: {net: "${net}"}}
        - {id: y, workflow: tax, with: {net: "${x}", rate: "1"}}
        - end: ${y}
    """,
        inputs={"net": amount},
    )
    run = await engine.run("""
        - {id: x, set: mine}
        - {id: total, workflow: twice, with: {net: "100.00"}, labels: {total: "${self}"}}
        - end: ["${x}", "${total}", "${total > '1000'}"]
    """)
    assert (run.output, run.labels) == (["mine", "238.00", False], {"total": "238.00"})
    assert [step.id for step in run.steps] == ["x", "total", "total.x", "total.x.x", "total.y", "total.y.x"]


async def test_the_caller_can_undo_a_call_and_an_item_undoes_only_its_own(engine, bank):
    engine.define("payer", PAYS, inputs=TO)
    steps = """
        - id: each
          for_each: [ann, bob]
          do:
            - {id: sub, workflow: payer, with: {to: "${item}"}}
            - {if: "item == 'bob'", then: [{undo: [sub]}]}
        - {id: last, workflow: payer, with: {to: cy}}
        - undo: [last.send]
        - end: ${last}
    """
    run = await engine.run(steps, capabilities=BANK)
    assert (run.output, bank.seen) == ({"paid": "cy"}, ["ann", "bob", "-bob", "cy", "-cy"])
    assert [(each.step, each.state) for each in run.effects][:2] == [
        ("each[0].sub.send", "applied"),
        ("each[1].sub.send", "undone"),
    ]


@pytest.mark.parametrize(
    ("callee", "sections", "caught"),
    [
        ("- end: ${n}", {"acceptance": {"big": "output > 5"}}, ["verification_failed", "sub.end-1"]),
        ("- end: 1", {"inputs": {"n": {"schema": {"minimum": 5}}}}, ["invalid_input", "sub"]),
        ("- {id: x, set: '${n / 0}'}\n- end: 1", {}, ["expression_error", "sub.x"]),
    ],
)
async def test_an_error_in_a_call_goes_to_the_caller_s_catch(engine, callee, sections, caught):
    engine.define("inner", callee, **{"inputs": {"n": {}}} | sections)
    steps = """
        - try: [{id: sub, workflow: inner, with: {n: "${n}"}}]
          catch: [{then: [{end: ["${error.code}", "${error.step}"]}]}]
        - end: fine
    """
    assert (await engine.run(steps, {"n": 1})).output == caught


async def test_a_call_can_degrade_and_a_fail_inside_it_fails_the_run(engine):
    engine.define("inner", "- {if: n == 1, then: [{fail: no good}]}\n- end: ${1 / n}", inputs={"n": {}})
    steps = """
        - {id: sub, workflow: inner, with: {n: "${n}"}, on_error: {expression_error: degrade}, fallback: 7}
        - end: ${sub}
    """
    assert (await engine.run(steps, {"n": 0})).output == 7
    failure = (await engine.run(steps, {"n": 1})).error
    assert (failure.code, failure.message, failure.path) == (
        "workflow_failed",
        "no good",
        "steps[0].workflow.steps[0].then[0]",
    )


@pytest.mark.parametrize("to", ["ann", "bob", "cy"])
async def test_the_scopes_of_both_specs_apply(engine, bank, to):
    engine.define("payer", PAYS, inputs=TO, capabilities=[{"name": "bank.pay", "scope": "args.to != 'ann'"}])
    scope = [{"name": "bank.pay", "scope": "args.to != 'bob' && args.cents == 1"}]
    run = await engine.run(
        "- {id: s, workflow: payer, with: {to: '${to}'}}\n- end: ${s}", {"to": to}, capabilities=scope
    )
    assert (run.error and run.error.code, bank.seen) == ((None, ["cy"]) if to == "cy" else ("policy_denied", []))


async def test_a_run_keeps_the_text_that_it_was_submitted_with_and_its_audit_covers_that(engine):
    engine.define("inner", "- wait: {signal: go}\n- end: old")
    steps = "- {id: sub, workflow: inner}\n- end: ${sub}"
    first = await (client := await engine.client()).run(spec(steps), detach=True)
    engine.define("inner", "- end: new")
    assert (await engine.run(steps)).output == "new"
    assert (await client.signal(first.run, "go")).output == "old"
    assert (await (await engine.client("admin")).audit(first.run)).ok


async def test_a_published_workflow_can_be_called_and_a_folder_s_name_cannot_be_published(engine):
    engine.define("local", "- end: 1")
    engine.settings["journal"] = "journal.db"
    client = await engine.client()
    await client.publish(spec("- {id: sub, workflow: local}\n- end: ${sub + 1}", workflow="shared"))
    caller = "- {id: sub, workflow: shared}\n- end: ${sub + 1}"
    assert ((await client.check(spec(caller))).ok, (await engine.run(caller)).output) == (True, 3)
    with pytest.raises(InterlockError, match=r"flows/local\.json already defines local"):
        await client.publish(spec("- end: 2", workflow="local"))


async def test_policy_counts_a_spec_in_a_folder_as_published(engine, bank):
    engine.settings["policy"] = [{"name": "reviewed", "allow": "bank.pay", "when": "published"}]
    engine.define("payer", PAYS, inputs=TO)
    client = await engine.client()
    assert (await client.run(engine.folder / "flows/payer.json", {"to": "ann"})).status == "succeeded"
    wrapped = await engine.run("- {id: s, workflow: payer, with: {to: bob}}\n- end: ${s}", capabilities=BANK)
    assert (wrapped.error.code, bank.seen) == ("policy_denied", ["ann"])


async def test_a_callee_s_secret_is_hidden_in_the_caller_s_output_and_its_run_is_encrypted(engine):
    engine.settings["redact"] = "always"
    engine.define("inner", "- end: ${card}", inputs={"card": {"classification": "confidential"}})
    steps = """
        - {id: card, set: visa, labels: {brand: "${self}"}}
        - {id: sub, workflow: inner, with: {card: "${number}"}}
        - end: ${sub}
    """
    run = await engine.run(steps, {"number": "4111-1111"}, escalation={"role": "finance"})
    shown = await (await engine.client("boss")).show(run.run)
    assert (run.output, shown.output, shown.labels) == ("4111-1111", "[redacted]", {"brand": "visa"})
    assert (await (await engine.client("admin")).erase(run.run)).erased


async def test_only_the_input_that_is_stale_stops_an_effect_in_the_callee(engine, bank):
    steps = f"- wait: {{for: 2h}}\n- {pay('send', '${to}')}\n- end: 1"
    engine.define("payer", steps, inputs=TO | {"other": {}})
    runs = []
    for args in ("{to: ann, other: '${quote}'}", "{to: '${quote}', other: 1}"):
        caller = f"""
            - {{id: quote, set: bob, fresh: {{as_of: now(), max_age: 1h}}}}
            - {{id: sub, workflow: payer, with: {args}}}
            - end: ${{sub}}
        """
        runs.append(await engine.run(caller, capabilities=BANK))
    engine.skip(7201)
    errors = [(await engine.ends(run.run)).error for run in runs]
    assert ([error and error.code for error in errors], bank.seen) == ([None, "invalid_input"], ["ann"])


@pytest.mark.parametrize(
    "callee", [PAYS, f"- {{id: all, for_each: [ann], do: [{pay('send', '${item}')}]}}\n- end: done"]
)
async def test_an_undo_in_an_item_reaches_a_call_that_was_made_before_the_loop(engine, bank, callee):
    engine.define("payer", callee, inputs=TO)
    steps = """
        - {id: sub, workflow: payer, with: {to: ann}}
        - {id: each, for_each: [1, 2], do: [{undo: [sub]}]}
        - end: done
    """
    assert ((await engine.run(steps, capabilities=BANK)).output, bank.seen) == ("done", ["ann", "-ann"])
