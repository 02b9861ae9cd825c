"""Who may settle, reuse and undo a key. `bot` and `rival` share a role, and neither may see the other's runs."""

import pytest

from interlock.contracts import entries
from interlock.contracts import events as e
from interlock.contracts.errors import InterlockError
from interlock.contracts.values import canonical_digest
from interlock.journal.ledger import History
from interlock.services.commit.protocol import Knowledge, Order, next_move
from tests.services.commit.test_effects import keep_skipping
from tests.support.bank import Bank
from tests.support.workshop import ALLOW_ALL, PRINCIPALS, spec, until

PAY = "{id: paid, effect: pay, with: {to: a, amount: 100}, key: k, rollback: tool}"
PAYING = f'[{PAY}, end: "${{paid}}"]'
PAYING_THEN_FAILING = f"[{PAY}, {{if: paid.amount > 0, then: [fail: later]}}, end: done]"
RECEIPT = {"to": "a", "amount": 100}
FINANCE = {"escalation": {"role": "finance"}}


@pytest.fixture(autouse=True)
def rival(shop):
    shop.settings["principals"] = PRINCIPALS | {"rival": {"roles": ["worker"]}, "nightly": {"roles": ["worker"]}}


def stopped(run):
    return run.status != "running"


async def unknown_and_blocked(shop, lost, **traits):
    bank = Bank(shop.tools, **({"reconcile": False} | traits))
    bank.script = [lost]
    by_hand = PAYING.replace("rollback: tool", "rollback: tool, on_error: {effect_unknown: escalate}")
    await shop.run(by_hand, id="mine", detach=True, **FINANCE)
    [task] = (await keep_skipping(shop, "mine", stopped)).tasks
    rival = await shop.client("rival")
    await rival.run(spec(PAYING), id="theirs", detach=True)
    blocked = await until_theirs(shop, stopped)
    assert (blocked.status, blocked.tasks, blocked.effects[0].state) == ("waiting", (), "pending")
    assert blocked.waiting_for == ("the outcome of mine/paid, which has sent the same key (paid)",)
    return bank, task


async def until_theirs(shop, condition):
    return await keep_skipping(shop, "theirs", condition, principal="rival")


@pytest.mark.parametrize(
    "traits", [{}, {"reconcile": True, "settles_within": "1s"}, {"idempotent_for": "1d", "settles_within": "1s"}]
)
async def test_another_run_neither_looks_up_resends_nor_resolves_an_unknown_attempt(shop, traits):
    bank, task = await unknown_and_blocked(shop, "lose request", **traits)
    for verdict in ({"not_applied": True}, {"receipt": RECEIPT}):
        with pytest.raises(InterlockError, match="rival has no role"):
            await (await shop.client("rival")).resolve(task.id, **verdict)
    assert (bank.calls, (await (await shop.client()).show("mine")).status) == (1, "waiting")

    assert (await (await shop.client("boss")).resolve(task.id, not_applied=True, detach=True)).run == "mine"
    theirs = await until_theirs(shop, lambda run: run.status == "succeeded")
    assert (theirs.output, (await shop.ends("mine")).output, bank.moves) == (RECEIPT, RECEIPT, ["pay a"])


async def test_a_blocked_run_stores_nothing_while_it_waits_and_resume_looks_at_once(shop):
    bank, task = await unknown_and_blocked(shop, "lose reply")
    rival = await shop.client("rival")
    records, later = len((await rival.journal("theirs")).records), shop.now() + 600
    await until_theirs(shop, lambda _: shop.now() > later)
    assert len((await rival.journal("theirs")).records) == records
    assert (await rival.resume("theirs")).status == "waiting"

    await (await shop.client("admin")).resolve(task.id, receipt=RECEIPT)
    run = await rival.resume("theirs")
    assert (run.status, run.effects[0].state, bank.moves) == ("succeeded", "reused", ["pay a"])
    assert (await rival.audit("theirs")).ok


def test_repeated_deliveries_of_a_blocked_command_set_one_timer():
    history = History()
    history.add(entries.Started("mine/pay/2", {}, canonical_digest({}), None, "", 0, 5))
    order = Order("theirs", e.Prepare("pay", 1, e.Mutation("pay", "k", {}, "rival", 1)), 5)
    assert {next_move(history, order, Knowledge(), now).until for now in (600, 601.5, 607, 614)} == {615}


async def test_a_blocked_run_that_is_cancelled_reuses_nothing(shop):
    bank, task = await unknown_and_blocked(shop, "lose reply")
    run = await (await shop.client("rival")).cancel("theirs")
    assert (run.status, run.effects[0].state) == ("cancelled", "not_applied")
    await (await shop.client("boss")).resolve(task.id, receipt=RECEIPT)
    await shop.run("- wait: {for: 50s}\n- end: 1", id="later", detach=True)
    await keep_skipping(shop, "later", stopped)
    report = await (await shop.client("rival")).audit("theirs")
    assert (report.unattested, bank.moves) == (0, ["pay a"])
    assert not any(b'"reused"' in each.data for each in await ledger_of(shop, "mine"))


async def ledger_of(shop, run):
    [records] = (await (await shop.client("admin")).journal(run)).ledgers.values()
    return records


@pytest.mark.parametrize("applied", [True, False])
@pytest.mark.parametrize("by_operator", [True, False])
def test_a_stored_task_that_names_anothers_attempt_closes_it_only_for_an_operator(applied, by_operator):
    history, mutation = History(), e.Mutation("pay", "k", {}, "rival", 1)
    history.add(entries.Started("mine/pay/2", {}, canonical_digest({}), None, "", 0, 5))
    command = e.Resolve("pay", 2, mutation, ("mine/pay/2",), "someone", applied, RECEIPT)
    move = next_move(history, Order("theirs", command, 5, by_operator=by_operator), Knowledge(), 100)
    assert isinstance(move, (entries.Applied if applied else entries.NotApplied) if by_operator else e.Failed)


async def test_reuse_across_principals_works_until_policy_confines_it(shop):
    bank = Bank(shop.tools)
    confined = "key_owner != principal && principal != 'nightly'"
    shop.settings["policy"] = [ALLOW_ALL, {"name": "own-keys", "deny": "pay", "when": confined}]
    await shop.run(PAYING)
    refused = await (await shop.client("rival")).run(spec(PAYING))
    assert (refused.error.code, refused.effects[0].receipt) == ("policy_denied", None)
    for principal in ("nightly", "bot"):
        run = await (await shop.client(principal)).run(spec(PAYING))
        assert (run.effects[0].state, run.output) == ("reused", RECEIPT)
    assert bank.calls == 1


async def test_an_encrypted_receipt_goes_only_to_those_who_may_see_its_run(shop):
    bank = Bank(shop.tools)
    shop.settings["encrypt"] = "all"
    await shop.run(PAYING_THEN_FAILING, id="mine", **FINANCE)
    rival = await shop.client("rival")
    refused = await rival.run(spec(PAYING))
    assert (refused.error.code, refused.effects[0].receipt, bank.calls) == ("effect_conflict", None, 1)
    exported = await rival.journal(refused.run)
    said = [message.event for records in exported.ledgers.values() for message in exported.messages(records)]
    assert [each.receipt for each in said if isinstance(each, entries.Applied)] == [None]
    assert (await (await shop.client()).cancel("mine", rollback=True)).effects[0].state == "undone"


async def test_a_holder_of_the_runs_escalation_role_reuses_its_encrypted_receipt(shop):
    bank = Bank(shop.tools)
    shop.settings["encrypt"] = "all"
    await shop.run(PAYING, **FINANCE)
    assert ((await (await shop.client("boss")).run(spec(PAYING))).output, bank.calls) == (RECEIPT, 1)


@pytest.mark.parametrize("first", ["nothing", "refused", "given up"])
async def test_only_an_operator_overrules_a_reuse_and_the_ledger_names_them(shop, first):
    bank = Bank(shop.tools)
    await shop.run(PAYING_THEN_FAILING, id="mine")
    await (await shop.client("rival")).run(spec(PAYING))
    bot, admin = await shop.client(), await shop.client("admin")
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
    assert [each.overruled_by for each in said if isinstance(each, entries.Undone)] == ["admin"]
    assert (await admin.audit("mine")).ok


async def test_a_rollback_that_was_given_up_can_be_asked_for_again(shop):
    bank = Bank(shop.tools)
    second = PAY.replace("paid", "more").replace("to: a", "to: b").replace("key: k", "key: l")
    await shop.run(f"[{second}, " + PAYING_THEN_FAILING[1:], id="r")
    bank.script, bot = ["refuse"], await shop.client()
    [task] = (await bot.cancel("r", rollback=True)).tasks
    assert [effect.state for effect in (await bot.reject(task.id)).effects] == ["undone", "applied", "not_applied"]
    run = await bot.cancel("r", rollback=True)
    assert (run.error, bank.moves) == (None, ["pay b", "pay a", "undo b", "undo a"])


async def test_policy_keeps_keys_apart_by_role(shop):
    bank = Bank(shop.tools)
    rule = {"name": "payroll-keys", "deny": "*", "when": "key.startsWith('k') && !('finance' in roles)"}
    shop.settings["policy"] = [ALLOW_ALL, rule]
    shop.tools.read("ping")(lambda: 1)
    squatter = await (await shop.client("rival")).run(spec(PAYING.replace("amount: 100", "amount: 1")))
    assert (squatter.error.code, bank.calls) == ("policy_denied", 0)
    assert (await (await shop.client("boss")).run(spec(PAYING))).output == RECEIPT
    assert (await (await shop.client("rival")).run(spec(PAYING))).error.code == "policy_denied"
    assert (await shop.run('[{id: n, call: ping}, end: "${n}"]')).output == 1


async def test_an_open_attempt_and_its_undo_keep_the_prefix_that_it_started_with(shop):
    bank = Bank(shop.tools, key_prefix="old:", settles_within="1s")
    bank.script = ["lose request"]
    await shop.run(PAYING_THEN_FAILING, id="r", detach=True)
    await until(lambda: bank.calls)
    await shop.close()
    # The request lands late, and the prefix changes before it is looked up again.
    bank.log.append(("pay", "a", 100, "old:k"))
    shop.tools.tools["pay"].key_prefix = "new:"
    await shop.run("- end: 1")
    assert (await keep_skipping(shop, "r", stopped)).effects[0].state == "applied"
    await (await shop.client()).cancel("r", rollback=True)
    assert [key for *_, key in bank.log] == ["old:k", "undo:old:k"]
