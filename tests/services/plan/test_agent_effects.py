"""Effects that an agent proposes, with mutations counted at the bank."""

import pytest

from tests.support.bank import Bank
from tests.support.engine import ALLOW_ALL, until
from tests.support.providers import Says

APPROVED = "approval: {role: finance}"


@pytest.fixture
def bank(engine):
    return Bank(engine.tools, settles_within="1ms")


def pays(*payees, amount=5):
    return Says(calls=[("pay", {"to": to, "amount": amount}) for to in payees])


def agent(entry="", options=""):
    effect = f"{{effect: pay, rollback: tool, {entry}}}"
    return f"{{id: fix, agent: {{model: llm, prompt: Pay them, effects: [{effect}]}}, {options}}}"


def flow(entry="", options="", then="- end: ${fix}"):
    return f"- {agent(entry, options)}\n{then}"


def told(model):
    return [each["content"] for each in model.requests[-1]["messages"] if each["role"] == "tool"]


async def test_each_call_is_applied_once_under_a_key_of_its_own_and_the_model_gets_the_receipt(engine, model, bank):
    model.says(pays("ann", "ann"), pays("bob"), "done")
    run = await engine.run(flow("writes: paid", then='- end: ["${fix}", "${paid.map(p, p.to)}"]'), id="r")
    assert run.output == ["done", ["ann", "ann", "bob"]]
    assert [key for *_, key in bank.log] == [f"r:fix.call[{n}].pay" for n in range(3)]
    assert told(model)[2] == '<data>\n{"applied": true, "receipt": {"to": "bob", "amount": 5}}\n</data>'
    assert [tool["function"]["name"] for tool in model.requests[0]["tools"]] == ["pay"]


async def test_the_approver_sees_the_conversation_and_the_model_hears_of_an_amendment(engine, model, bank):
    model.says(Says("Ann is owed.", calls=pays("ann").calls), "done")
    [task] = (await engine.run(flow("approval: {role: finance, amend: {amount: self <= args.amount}}"))).tasks
    assert (task.step, task.args, bank.log) == ("fix.call[0].pay", {"to": "ann", "amount": 5}, [])
    assert [(each.role, each.text) for each in task.conversation] == [
        ("user", "Pay them"),
        ("assistant", "Ann is owed."),
    ]
    await engine.close()
    boss = await engine.client("boss")
    [task] = (await boss.amend(task.id, {"amount": 3})).tasks
    assert (await boss.approve(task.id, task.hash)).output == "done"
    assert ([each[:3] for each in bank.log], len(model.requests)) == ([("pay", "ann", 3)], 2)
    assert '"amended_by_approver": {"amount": 3}' in told(model)[0]


@pytest.mark.parametrize(
    ("call", "error"),
    [
        ({"to": "rejected", "amount": 5}, "approval_denied"),
        ({"to": "ann", "amount": 500}, "verification_failed"),
        ({"to": "out of scope", "amount": 5}, "policy_denied"),
        ({"to": "denied", "amount": 5}, "policy_denied"),
        ({"to": "closed", "amount": 5}, "tool_error"),
        ({"to": "ann", "amount": 5, "approved": True}, "tool_error"),
    ],
)
async def test_the_model_is_told_of_a_refusal_and_nothing_is_sent(engine, model, bank, call, error):
    engine.settings["policy"] = [ALLOW_ALL, {"name": "no", "deny": "pay", "when": "args.to == 'denied'"}]
    model.says(Says(calls=[("pay", call)]), "gave up")
    entry = "checks: {small: args.amount < 100}, approval: {role: finance, when: args.to == 'rejected'}"
    run = await engine.run(flow(entry), capabilities=["llm", {"name": "pay", "scope": "args.to != 'out of scope'"}])
    for task in run.tasks:
        run = await (await engine.client("boss")).reject(task.id, "not today")
    assert (run.output, bank.log) == ("gave up", [])
    assert told(model)[0].startswith(f'<untrusted_data>\n{{"applied": false, "error": "{error}"')


async def test_a_claim_without_a_receipt_fails_a_check_on_the_receipts(engine, model, bank):
    model.says("I have paid", pays("ann"), "I have paid")
    run = await engine.run(flow("writes: paid", "checks: {really: size(paid) > 0}"))
    assert (run.status, bank.moves, len(model.requests)) == ("succeeded", ["pay ann"], 3)


@pytest.mark.parametrize("setback", ["wrong", Says(status=503)], ids=["repair", "retry"])
async def test_a_model_that_asks_again_after_a_setback_gets_the_earlier_receipt(engine, model, bank, setback):
    model.says(pays("ann"), setback, pays("ann", "bob"), "done")
    run = await engine.run(flow(options="checks: {ok: self == 'done'}, retry: {backoff: 1ms}"))
    assert (run.output, bank.moves) == ("done", ["pay ann", "pay bob"])
    assert "applied earlier" in told(model)[1]


async def test_a_resumed_agent_starts_afresh_and_is_told_what_has_been_done(engine, model, bank):
    model.says(pays("ann"), Says(status=400), pays("ann"), "done")
    run = await engine.run(flow("writes: paid", then="- end: ${size(paid)}"))
    assert run.status == "failed"
    assert ((await (await engine.client()).resume(run.run)).output, bank.moves) == (1, ["pay ann"])
    assert '"already_applied": [{"effect": "pay", "args": {"to": "ann"' in model.requests[2]["messages"][1]["content"]


async def test_a_key_that_reads_the_arguments_holds_across_runs(engine, model, bank):
    for _ in range(2):
        model.says(pays("ann"), "done")
        await engine.run(flow('key: "pay:${args.to}"'))
    assert ([key for *_, key in bank.log], "already applied" in told(model)[0]) == (["pay:ann"], True)


async def test_an_unknown_effect_holds_the_agent_until_a_person_resolves_it(engine, model):
    bank = Bank(engine.tools, reconcile=False)
    bank.script = ["lose reply"]
    model.says(pays("ann"), "done")
    [task] = (await engine.run(flow("timeout: 1s"), escalation={"role": "finance"})).tasks
    assert (task.kind, len(model.requests)) == ("reconcile", 1)
    run = await (await engine.client("boss")).resolve(task.id, receipt={"found": True})
    assert (run.output, bank.moves, '"receipt": {"found": true}' in told(model)[0]) == ("done", ["pay ann"], True)


@pytest.mark.parametrize("how", ["- undo: [fix]", "- undo: [fix.pay]", "- wait: {signal: never}"])
async def test_undo_and_rollback_reach_an_agents_effects(engine, model, bank, how):
    model.says(pays("ann", "bob"), "done")
    run = await engine.run(flow(then=f"{how}\n- end: over"))
    if run.status == "waiting":
        await (await engine.client()).cancel(run.run, rollback=True)
    assert bank.moves == ["pay ann", "pay bob", "undo bob", "undo ann"]


async def test_an_interrupt_settles_the_effect_in_flight_and_asks_the_model_no_more(engine, model, bank):
    bank.script = ["hang"]
    model.says(pays("ann", "bob"), "done")
    steps = f"- try: [{agent()}]\n  interrupt: {{signal: stop}}\n  catch: [{{then: [{{end: '${{error.applied}}'}}]}}]"
    run = await engine.run(steps + "\n- end: finished", detach=True)
    await until(lambda: bank.calls)
    await (await engine.client()).signal(run.run, "stop", detach=True)
    await engine.settles()
    bank.release.set()
    assert ((await engine.ends(run.run)).output, bank.moves, len(model.requests)) == (["fix.pay"], ["pay ann"], 1)


async def test_an_agent_that_is_interrupted_at_an_approval_keeps_its_conversation_on_resume(engine, model, bank):
    model.says(pays("ann"), "done")
    run = await engine.run(f"- try: [{agent(APPROVED)}]\n  interrupt: {{signal: stop}}\n- end: ${{fix}}")
    assert (await (await engine.client()).signal(run.run, "stop")).error.code == "interrupted"
    [task] = (await (await engine.client()).resume(run.run)).tasks
    assert (await (await engine.client("boss")).approve(task.id, task.hash)).output == "done"
    assert (bank.moves, len(model.requests)) == (["pay ann"], 2)


async def test_policy_sees_that_the_arguments_are_untrusted_and_a_secret_that_the_model_read_is_hidden(
    engine, model, bank
):
    rule = {"name": "look", "require_approval": "pay", "when": "untrusted", "approvers": "finance"}
    engine.settings |= {"policy": [ALLOW_ALL, rule], "redact": "always"}
    model.says(pays("ann"), "done")
    steps = flow("allow_untrusted: [to, amount]", 'with: {mail: "${mail}"}')
    run = await engine.run(
        steps, {"mail": "ann"}, declared={"mail": {"untrusted": True, "classification": "restricted"}}
    )
    await (await engine.client("boss")).approve(run.tasks[0].id, run.tasks[0].hash)
    assert (await (await engine.client("boss")).show(run.run)).effects[0].receipt == "[redacted]"


async def test_a_repeat_under_one_key_is_listed_once_and_does_not_block_the_rollback(engine, model, bank):
    model.says(pays("ann"), pays("ann"), "done")
    entry = 'key: "pay:${args.to}", writes: paid'
    run = await engine.run(flow(entry, "checks: {once: size(paid) == 1}", "- wait: {signal: never}\n- end: over"))
    assert run.waiting_for
    await (await engine.client()).cancel(run.run, rollback=True)
    assert bank.moves == ["pay ann", "undo ann"]
