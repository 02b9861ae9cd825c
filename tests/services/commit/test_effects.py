"""The effect protocol through the real stages. Mutations are counted at the provider."""

import asyncio
import threading

import pytest

from interlock.contracts.errors import InterlockError
from tests.support.bank import Bank
from tests.support.engine import ALLOW_ALL, until


def paying(options="", amount=100):
    return f"""
    - {{id: paid, effect: pay, with: {{to: a, amount: {amount}}}, key: k, rollback: tool, timeout: 1m, {options}}}
    - end: "${{paid.amount}}"
    """


def effect_is(state):
    return lambda run: [effect.state for effect in run.effects] == [state]


async def keep_skipping(engine, run, condition, seconds=40, principal="bot"):
    client = await engine.client(principal)

    async def moved():
        shown = await client.show(run)
        if condition(shown):
            return shown
        if (
            await engine.journal.storage.next_due() not in (None, 0)
            and await engine.journal.storage.next_due() > engine.now()
        ):
            engine.skip(seconds)
        return None

    return await until(moved)


async def test_a_lost_reply_is_reconciled_and_not_sent_again(engine):
    bank = Bank(engine.tools)
    bank.script = ["lose reply"]
    assert (await engine.run(paying())).output == 100
    assert (bank.calls, bank.moves) == (1, ["pay a"])


async def test_no_trace_counts_only_after_the_deadline_and_the_settling_time(engine):
    bank = Bank(engine.tools, settles_within="10m")
    bank.script = ["lose request"]
    started_at = engine.now()
    await engine.run(paying(), id="r", detach=True)
    await keep_skipping(engine, "r", lambda run: bank.calls == 2)
    assert engine.now() - started_at > 11 * 60
    assert ((await engine.ends("r")).output, bank.moves) == (100, ["pay a"])


@pytest.mark.parametrize(("honoured_for", "calls"), [("1h", 2), ("90s", 1)])
async def test_it_is_resent_only_while_the_provider_still_honours_the_key(engine, honoured_for, calls):
    bank = Bank(engine.tools, reconcile=False, idempotent_for=honoured_for, settles_within="1s")
    bank.script = ["lose reply"]
    await engine.run(paying(), id="r", detach=True)
    run = await keep_skipping(engine, "r", lambda run: run.status != "running")
    assert (run.status, bank.calls, bank.moves) == ("succeeded" if calls == 2 else "waiting", calls, ["pay a"])


async def test_without_settles_within_no_trace_proves_nothing(engine):
    bank = Bank(engine.tools)
    bank.script = ["lose request"]
    await engine.run(paying(), id="r", detach=True)
    run = await keep_skipping(engine, "r", lambda run: run.status != "running")
    assert ([task.kind for task in run.tasks], bank.calls) == (["reconcile"], 1)


async def test_an_unknown_effect_is_not_caught_and_holds_up_a_cancel(engine):
    bank = Bank(engine.tools, reconcile=False)
    bank.script = ["lose reply"]
    steps = """
    - try:
        - {id: paid, effect: pay, with: {to: a, amount: 1}, key: k, rollback: tool}
      catch:
        - then: [{end: caught}]
    - end: paid
    """
    await engine.run(steps, id="r", detach=True)
    await keep_skipping(engine, "r", lambda run: run.status == "waiting")
    client = await engine.client()
    [task] = (await client.cancel("r", rollback=True)).tasks
    run = await client.resolve(task.id, receipt={"to": "a", "amount": 1})
    assert (run.status, bank.moves) == ("cancelled", ["pay a", "undo a"])


async def test_the_same_key_with_other_arguments_conflicts(engine):
    bank = Bank(engine.tools)
    await engine.run(paying())
    assert (await engine.run(paying(amount=101))).error.code == "effect_conflict"
    assert bank.calls == 1


async def test_a_second_run_waits_for_the_first_runs_call_and_reuses_it(engine):
    bank = Bank(engine.tools)
    bank.script = ["hang"]
    await engine.run(paying(), id="first", detach=True)
    await until(lambda: bank.calls)
    await engine.run(paying(), id="second", detach=True)
    await engine.reaches("second", effect_is("pending"))
    bank.release.set()
    assert [(await engine.ends(run)).effects[0].state for run in ("first", "second")] == ["applied", "reused"]
    assert bank.calls == 1


async def test_a_refusal_frees_the_key_and_resume_tries_again(engine):
    bank = Bank(engine.tools)
    bank.script = ["busy", "refuse"]
    run = await engine.run(paying("retry: {backoff: 1ms}"))
    assert (run.error.code, run.effects[0].state, bank.calls, bank.moves) == ("tool_error", "not_applied", 2, [])
    client = await engine.client()
    assert ((await client.resume(run.run)).output, bank.moves) == (100, ["pay a"])
    assert (await client.audit(run.run)).status == "succeeded"


async def test_a_cancel_during_backoff_ends_the_run_with_no_further_attempt(engine):
    bank = Bank(engine.tools)
    bank.script = ["busy"]
    await engine.run(paying("retry: {backoff: 60s}"), id="r", detach=True)
    await engine.reaches("r", lambda run: run.steps and run.steps[0].status == "retrying")
    assert (await (await engine.client()).cancel("r")).status == "cancelled"
    engine.skip(3600)
    await engine.run("- end: 1")
    assert bank.calls == 1


async def test_a_cancel_during_the_call_waits_for_its_receipt(engine):
    bank = Bank(engine.tools)
    bank.script = ["hang"]
    await engine.run(paying(), id="r", detach=True)
    await until(lambda: bank.calls)
    assert (await (await engine.client()).cancel("r", detach=True)).status == "running"
    bank.release.set()
    run = await engine.ends("r")
    assert (run.status, run.effects[0].state) == ("cancelled", "applied")


async def test_a_receipt_that_comes_after_the_timeout_is_kept(engine):
    release, sent = threading.Event(), []

    @engine.tools.effect("slow")
    def slow() -> str:
        release.wait(60)
        sent.append(1)
        return "receipt"

    run = await engine.run('- {id: s, effect: slow, key: k, rollback: none, timeout: 100ms}\n- end: "${s}"')
    assert [task.kind for task in run.tasks] == ["reconcile"]
    release.set()
    assert ((await engine.ends(run.run)).output, sent) == ("receipt", [1])


@pytest.mark.parametrize(
    ("options", "sections", "code"),
    [
        ("checks: {small: preview.total < 100}", {}, "verification_failed"),
        ("", {"capabilities": [{"name": "pay", "scope": "args.amount < 100"}]}, "policy_denied"),
    ],
)
async def test_checks_and_scopes_come_before_the_mutation(engine, options, sections, code):
    bank = Bank(engine.tools)
    assert ((await engine.run(paying(options), **sections)).error.code, bank.calls) == (code, 0)


@pytest.mark.parametrize("when", ["preview.total > 50", "preview.missing > 50"])
async def test_a_rule_on_the_preview_denies_and_so_does_one_that_fails(engine, when):
    bank = Bank(engine.tools)
    engine.settings["policy"] = [ALLOW_ALL, {"name": "cap", "deny": "pay", "when": when}]
    assert ((await engine.run(paying())).error.code, bank.calls) == ("policy_denied", 0)


async def test_a_failed_confirm_escalates_and_never_applies_again(engine):
    bank = Bank(engine.tools)
    [task] = (await engine.run(paying("confirm: {more: self.amount > args.amount}"))).tasks
    client = await engine.client()
    with pytest.raises(InterlockError, match="takes no answer"):
        await client.answer(task.id, {"amount": 101})
    assert (await client.reject(task.id)).error.code == "approval_denied"
    [again] = (await client.resume(task.run)).tasks
    assert ((await client.approve(again.id)).output, bank.calls) == (100, 1)


@pytest.mark.parametrize("change", ["policy", "role"])
async def test_policy_and_the_approvers_role_are_checked_again_after_the_wait(engine, change):
    bank = Bank(engine.tools)
    [task] = (await engine.run(paying("approval: {role: finance}"))).tasks
    await engine.close()
    await (await engine.client("boss")).approve(task.id, task.hash, detach=True)
    await engine.close()
    engine.settings |= {"policy": []} if change == "policy" else {"principals": {"bot": {"roles": ["worker"]}}}
    run = await (await engine.client()).wait(task.run)
    assert (run.status, bank.calls) == ("failed" if change == "policy" else "waiting", 0)


async def test_the_specs_approval_adds_to_the_operators(engine):
    bank = Bank(engine.tools)
    engine.settings["policy"] = [ALLOW_ALL, {"name": "ops", "require_approval": "pay", "approvers": "operator"}]
    run = await engine.run(paying("approval: {role: finance}"))
    for principal in ("admin", "boss"):
        assert bank.calls == 0
        run = await (await engine.client(principal)).approve(run.tasks[0].id, run.tasks[0].hash)
    assert (run.status, bank.calls) == ("succeeded", 1)


async def test_an_approval_expires_and_a_decided_one_leaves_a_harmless_timer(engine):
    bank = Bank(engine.tools)
    steps, boss = paying("approval: {role: finance, expires: 1h}"), await engine.client("boss")
    late, prompt = [(await engine.run(steps)).tasks[0] for _ in range(2)]
    assert (await boss.approve(prompt.id, prompt.hash)).status == "succeeded"
    engine.skip(3601)
    with pytest.raises(InterlockError, match="no longer open"):
        await boss.approve(late.id, late.hash)
    assert (await engine.ends(late.run)).error.code == "approval_denied"
    report = await boss.audit(prompt.run)
    assert (report.status, report.unattested, bank.calls) == ("succeeded", 0, 1)


async def test_of_two_rival_decisions_one_is_refused(engine):
    bank = Bank(engine.tools)
    [task] = (await engine.run(paying("approval: {role: finance}"))).tasks
    boss, deputy = await engine.client("boss"), await engine.client("deputy")
    outcomes = await asyncio.gather(boss.approve(task.id, task.hash), deputy.reject(task.id), return_exceptions=True)
    [refused] = [each for each in outcomes if isinstance(each, InterlockError)]
    assert (refused.code, bank.calls) == ("conflict", int(refused is outcomes[1]))


async def test_data_that_goes_stale_during_an_approval_is_not_acted_on(engine):
    bank = Bank(engine.tools)
    declared = {"quote": {"fresh": {"as_of": "quote.at", "max_age": "1h"}}}
    steps = paying("approval: {role: finance}", '"${quote.price}"')
    [task] = (await engine.run(steps, {"quote": {"at": engine.now(), "price": 5}}, declared=declared)).tasks
    engine.skip(3601)
    run = await (await engine.client("boss")).approve(task.id, task.hash)
    assert (run.error.code, bank.calls) == ("invalid_input", 0)


async def test_undo_is_refused_after_reuse_and_reuse_after_undo_conflicts(engine):
    bank, client = Bank(engine.tools), await engine.client()
    steps = """
    - {id: paid, effect: pay, with: {to: "${to}", amount: 1}, key: "${to}", rollback: tool}
    - wait: {signal: never}
    - end: done
    """
    for run, to in [("shared", "a"), ("reuser", "a"), ("alone", "b")]:
        await engine.run(steps, {"to": to}, id=run)
    [task] = (await client.cancel("shared", rollback=True)).tasks
    assert task.error.code == "effect_conflict"
    assert (await client.cancel("alone", rollback=True)).effects[0].state == "undone"
    assert (await engine.run(steps, {"to": "b"})).error.code == "effect_conflict"
    assert bank.moves == ["pay a", "pay b", "undo b"]
