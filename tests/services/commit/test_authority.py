"""Who may settle, reuse and undo a key. `bot` and `rival` share a role, and neither may see the other's runs."""

import pytest

from interlock.contracts import events as e
from interlock.contracts import ledger_entries
from interlock.contracts.errors import InterlockError
from interlock.contracts.values import canonical_digest
from interlock.journal.ledger import History
from interlock.services.commit.moves import EffectRequest, Observations
from interlock.services.commit.protocol import next_move
from tests.services.commit.test_effects import keep_skipping
from tests.support.bank import Bank
from tests.support.engine import ALLOW_ALL, PRINCIPALS, spec, until

PAY = "{id: paid, effect: pay, with: {to: a, amount: 100}, key: k, rollback: tool}"
PAYING = f'[{PAY}, end: "${{paid}}"]'
PAYING_THEN_FAILING = f"[{PAY}, {{if: paid.amount > 0, then: [fail: later]}}, end: done]"
RECEIPT = {"to": "a", "amount": 100}
FINANCE = {"escalation": {"role": "finance"}}


@pytest.fixture(autouse=True)
def rival(engine):
    engine.settings["principals"] = PRINCIPALS | {"rival": {"roles": ["worker"]}, "nightly": {"roles": ["worker"]}}


def stopped(run):
    return run.status != "running"


async def unknown_and_blocked(engine, lost, **traits):
    bank = Bank(engine.tools, **({"reconcile": False} | traits))
    bank.script = [lost]
    by_hand = PAYING.replace("rollback: tool", "rollback: tool, on_error: {effect_unknown: escalate}")
    await engine.run(by_hand, id="mine", detach=True, **FINANCE)
    [task] = (await keep_skipping(engine, "mine", stopped)).tasks
    rival = await engine.client("rival")
    await rival.run(spec(PAYING), id="theirs", detach=True)
    blocked = await until_theirs(engine, stopped)
    assert (blocked.status, blocked.tasks, blocked.effects[0].state) == ("waiting", (), "pending")
    assert blocked.waiting_for == ("the outcome of mine/paid, which has sent the same key (paid)",)
    return bank, task


async def until_theirs(engine, condition):
    return await keep_skipping(engine, "theirs", condition, principal="rival")


@pytest.mark.parametrize(
    "traits", [{}, {"reconcile": True, "settles_within": "1s"}, {"idempotent_for": "1d", "settles_within": "1s"}]
)
async def test_another_run_neither_looks_up_resends_nor_resolves_an_unknown_attempt(engine, traits):
    bank, task = await unknown_and_blocked(engine, "lose request", **traits)
    for verdict in ({"not_applied": True}, {"receipt": RECEIPT}):
        with pytest.raises(InterlockError, match="rival has no role"):
            await (await engine.client("rival")).resolve(task.id, **verdict)
    assert (bank.calls, (await (await engine.client()).show("mine")).status) == (1, "waiting")

    assert (await (await engine.client("boss")).resolve(task.id, not_applied=True, detach=True)).run == "mine"
    theirs = await until_theirs(engine, lambda run: run.status == "succeeded")
    assert (theirs.output, (await engine.ends("mine")).output, bank.moves) == (RECEIPT, RECEIPT, ["pay a"])


async def test_a_blocked_run_stores_nothing_while_it_waits_and_resume_looks_at_once(engine):
    bank, task = await unknown_and_blocked(engine, "lose reply")
    rival = await engine.client("rival")
    records, later = len((await rival.journal("theirs")).records), engine.now() + 600
    await until_theirs(engine, lambda _: engine.now() > later)
    assert len((await rival.journal("theirs")).records) == records
    assert (await rival.resume("theirs")).status == "waiting"

    await (await engine.client("admin")).resolve(task.id, receipt=RECEIPT)
    run = await rival.resume("theirs")
    assert (run.status, run.effects[0].state, bank.moves) == ("succeeded", "reused", ["pay a"])
    assert (await rival.audit("theirs")).ok


def test_repeated_deliveries_of_a_blocked_command_set_one_timer():
    history = History()
    history.add(ledger_entries.Started("mine/pay/2", {}, canonical_digest({}), None, "", 0, 5))
    order = EffectRequest("theirs", e.Prepare("pay", 1, e.Mutation("pay", "k", {}, "rival", 1)), 5)
    assert {next_move(history, order, Observations(), now).until for now in (600, 601.5, 607, 614)} == {615}


async def test_a_blocked_run_that_is_cancelled_reuses_nothing(engine):
    bank, task = await unknown_and_blocked(engine, "lose reply")
    run = await (await engine.client("rival")).cancel("theirs")
    assert (run.status, run.effects[0].state) == ("cancelled", "not_applied")
    await (await engine.client("boss")).resolve(task.id, receipt=RECEIPT)
    await engine.run("- wait: {for: 50s}\n- end: 1", id="later", detach=True)
    await keep_skipping(engine, "later", stopped)
    report = await (await engine.client("rival")).audit("theirs")
    assert (report.unattested, bank.moves) == (0, ["pay a"])
    assert not any(b'"reused"' in each.data for each in await ledger_of(engine, "mine"))


async def ledger_of(engine, run):
    [records] = (await (await engine.client("admin")).journal(run)).ledgers.values()
    return records


@pytest.mark.parametrize("applied", [True, False])
@pytest.mark.parametrize("by_operator", [True, False])
def test_a_stored_task_that_names_anothers_attempt_closes_it_only_for_an_operator(applied, by_operator):
    history, mutation = History(), e.Mutation("pay", "k", {}, "rival", 1)
    history.add(ledger_entries.Started("mine/pay/2", {}, canonical_digest({}), None, "", 0, 5))
    command = e.Resolve("pay", 2, mutation, ("mine/pay/2",), "someone", applied, RECEIPT)
    move = next_move(history, EffectRequest("theirs", command, 5, by_operator=by_operator), Observations(), 100)
    assert isinstance(
        move, (ledger_entries.Applied if applied else ledger_entries.FoundNotApplied) if by_operator else e.Failed
    )


async def test_reuse_across_principals_works_until_policy_confines_it(engine):
    bank = Bank(engine.tools)
    confined = "key_owner != principal && principal != 'nightly'"
    engine.settings["policy"] = [ALLOW_ALL, {"name": "own-keys", "deny": "pay", "when": confined}]
    await engine.run(PAYING)
    refused = await (await engine.client("rival")).run(spec(PAYING))
    assert (refused.error.code, refused.effects[0].receipt) == ("policy_denied", None)
    for principal in ("nightly", "bot"):
        run = await (await engine.client(principal)).run(spec(PAYING))
        assert (run.effects[0].state, run.output) == ("reused", RECEIPT)
    assert bank.calls == 1


async def test_an_encrypted_receipt_goes_only_to_those_who_may_see_its_run(engine):
    bank = Bank(engine.tools)
    engine.settings["encrypt"] = "all"
    await engine.run(PAYING_THEN_FAILING, id="mine", **FINANCE)
    rival = await engine.client("rival")
    refused = await rival.run(spec(PAYING))
    assert (refused.error.code, refused.effects[0].receipt, bank.calls) == ("effect_conflict", None, 1)
    exported = await rival.journal(refused.run)
    said = [message.event for records in exported.ledgers.values() for message in exported.messages(records)]
    assert [each.receipt for each in said if isinstance(each, ledger_entries.Applied)] == [None]
    assert (await (await engine.client()).cancel("mine", rollback=True)).effects[0].state == "undone"


async def test_a_holder_of_the_runs_escalation_role_reuses_its_encrypted_receipt(engine):
    bank = Bank(engine.tools)
    engine.settings["encrypt"] = "all"
    await engine.run(PAYING, **FINANCE)
    assert ((await (await engine.client("boss")).run(spec(PAYING))).output, bank.calls) == (RECEIPT, 1)


@pytest.mark.parametrize("first", ["nothing", "refused", "given up"])
async def test_only_an_operator_overrules_a_reuse_and_the_ledger_names_them(engine, first):
    bank = Bank(engine.tools)
    await engine.run(PAYING_THEN_FAILING, id="mine")
    await (await engine.client("rival")).run(spec(PAYING))
    bot, admin = await engine.client(), await engine.client("admin")
    if first != "nothing":
        [task] = (await bot.cancel("mine", rollback=True)).tasks
        assert "unless an operator overrules" in task.message
    if first == "given up":
        assert (await bot.reject(task.id)).status == "cancelled"
    with pytest.raises(InterlockError, match="bot may not overrule a reuse"):
        await bot.cancel("mine", rollback=True, overrule_reuse=True)
    with pytest.raises(InterlockError, match="ask for a rollback too"):
        await admin.cancel("mine", overrule_reuse=True)
    assert bank.moves == ["pay a"]

    for _ in range(2):
        run = await admin.cancel("mine", rollback=True, overrule_reuse=True)
        assert (run.status, run.error, run.effects[0].state) == ("cancelled", None, "undone")
    assert bank.moves == ["pay a", "undo a"]
    exported = await admin.journal("mine")
    said = [message.event for records in exported.ledgers.values() for message in exported.messages(records)]
    assert [each.overruled_by for each in said if isinstance(each, ledger_entries.Undone)] == ["admin"]
    assert (await admin.audit("mine")).ok


async def test_a_rollback_that_was_given_up_can_be_asked_for_again(engine):
    bank = Bank(engine.tools)
    second = PAY.replace("paid", "more").replace("to: a", "to: b").replace("key: k", "key: l")
    await engine.run(f"[{second}, " + PAYING_THEN_FAILING[1:], id="r")
    bank.script, bot = ["refuse"], await engine.client()
    [task] = (await bot.cancel("r", rollback=True)).tasks
    assert [effect.state for effect in (await bot.reject(task.id)).effects] == ["undone", "applied", "not_applied"]
    run = await bot.cancel("r", rollback=True)
    assert (run.error, bank.moves) == (None, ["pay b", "pay a", "undo b", "undo a"])


async def test_policy_keeps_keys_apart_by_role(engine):
    bank = Bank(engine.tools)
    rule = {"name": "payroll-keys", "deny": "*", "when": "key.startsWith('k') && !('finance' in roles)"}
    engine.settings["policy"] = [ALLOW_ALL, rule]
    engine.tools.read("ping")(lambda: 1)
    squatter = await (await engine.client("rival")).run(spec(PAYING.replace("amount: 100", "amount: 1")))
    assert (squatter.error.code, bank.calls) == ("policy_denied", 0)
    assert (await (await engine.client("boss")).run(spec(PAYING))).output == RECEIPT
    assert (await (await engine.client("rival")).run(spec(PAYING))).error.code == "policy_denied"
    assert (await engine.run('[{id: n, call: ping}, end: "${n}"]')).output == 1


async def test_an_open_attempt_and_its_undo_keep_the_prefix_that_it_started_with(engine):
    bank = Bank(engine.tools, key_prefix="old:", settles_within="1s")
    bank.script = ["lose request"]
    await engine.run(PAYING_THEN_FAILING, id="r", detach=True)
    await until(lambda: bank.calls)
    await engine.close()
    # The request lands late, and the prefix changes before it is looked up again.
    bank.log.append(("pay", "a", 100, "old:k"))
    engine.tools.tools["pay"].key_prefix = "new:"
    await engine.run("- end: 1")
    assert (await keep_skipping(engine, "r", stopped)).effects[0].state == "applied"
    await (await engine.client()).cancel("r", rollback=True)
    assert [key for *_, key in bank.log] == ["old:k", "undo:old:k"]
