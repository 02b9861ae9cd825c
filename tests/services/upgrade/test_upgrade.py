"""`upgrade` moves a run only to a revision that would have had the same history, and loses nothing on the way."""

import pytest

from interlock.contracts import events as e
from interlock.contracts.errors import InterlockError
from interlock.journal import attestation
from interlock.services.authoring.replay.decisions import Replay
from interlock.services.authoring.replay.revision import divergences
from tests.support.engine import ALLOW_ALL, spec
from tests.support.providers import Says

FLOW = """
- {id: total, set: "${price * 2}", labels: {total: "${self}"}}
- if: total > 100
  then: [{id: fee, effect: pay, with: {to: tax, amount: 1}, key: "fee-${run.id}", rollback: tool}]
- id: paid
  effect: pay
  with: {to: ann, amount: "${total}"}
  key: "pay-${run.id}"
  rollback: tool
  approval: {role: finance, count: 2}
- {id: settled, wait: {signal: settled}, timeout: 3d}
- end: old
"""
FIXED = FLOW.replace("- end: old", "- {id: note, set: new}\n- if: total > 0\n  then: [{end: '${note}'}]\n- end: none")
INPUTS = {"price": {"schema": {"type": "integer"}}}


async def publish(engine, steps, **sections):
    return await (await engine.client()).publish(spec(steps, **{"inputs": INPUTS} | sections))


async def start(engine, steps=FLOW, price=100, run="r", **sections):
    await publish(engine, steps, **sections)
    return await (await engine.client()).run(workflow="trial", inputs={"price": price}, id=run)


async def upgrade(engine, steps, who="bot", run="r", **sections):
    await publish(engine, steps, **sections)
    return await (await engine.client(who)).upgrade(run, "trial")


async def approve(engine, run, *people):
    [task] = run.tasks
    for who in people:
        run = await (await engine.client(who)).approve(task.id, task.hash)
    return run


async def refusal(attempt):
    with pytest.raises(InterlockError) as raised:
        await attempt
    return f"{raised.value.code}: {raised.value.message}"


async def test_a_parked_run_keeps_its_task_approval_signal_and_labels(either):
    before = await approve(either, await start(either), "boss")
    bot = await either.client()
    await bot.signal("r", "settled")
    published = await publish(either, FIXED)
    assert (await bot.upgrade("r", "trial", dry_run=True)).revision == before.revision

    run = await bot.upgrade("r", published.reference)
    assert (run.revision, run.tasks, run.kept_signals) == (published.revision, before.tasks, ("settled",))
    assert (run.tasks[0].approved_by, run.labels) == (("boss",), {"total": 200})
    records = len((await bot.journal("r")).records)
    assert await bot.upgrade("r", "trial") == run
    assert len((await bot.journal("r")).records) == records

    await either.close()
    run = await approve(either, run, "deputy")
    assert (run.output, either.bank.moves) == ("new", ["pay tax", "pay ann"])
    bot = await either.client()
    export = await bot.journal("r")
    claim = attestation.claim_in(await bot.attestation("r"))
    assert (await bot.audit(export)).ok
    assert len({claim.ir, *claim.earlier_irs} & set(claim.blobs)) == 2
    assert [each.revision for each in await bot.runs()] == [published.revision]
    assert await divergences(Replay(export), either.project(), export.blobs[published.revision].decode()) == []
    export.blobs[claim.earlier_irs[0]] += b" "
    assert not (await bot.audit(export)).ok


async def test_a_failed_run_goes_on_with_the_fix(either):
    broken = FLOW.replace("to: ann", "to: closed").replace("  approval: {role: finance, count: 2}\n", "")
    assert (await start(either, broken)).error.code == "tool_error"
    fix = broken.replace("- id: paid", "- {id: payee, set: bea}\n- id: paid").replace("to: closed", "to: '${payee}'")
    assert (await upgrade(either, fix)).waiting_for == ("the signal settled (settled)",)
    assert (await (await either.client()).signal("r", "settled")).status == "succeeded"
    assert either.bank.moves == ["pay tax", "pay bea"]
    assert (await (await either.client()).audit("r")).ok


DIFFERENT = [
    ("price * 2", "price * 3", "total would have given 300, not 200"),
    ("total > 100", "total > 500", "it would not have sent fee, which this run did"),
    ("amount: 1}", "amount: 2}", 'fee would have sent pay {"amount": 2, "to": "tax"} under the key fee-r, not'),
    ("fee-${", "charge-${", "under the key charge-r, not"),
    ("id: fee,", "id: charge,", "it would have taken charge, which this run did not"),
    ("id: fee,", "id: fee, approval: {role: finance},", "fee would have waited for an approval from finance"),
    ("id: fee,", "id: fee, checks: {big: preview.total > 5},", "fee would have failed with verification_failed"),
    ("id: fee,", "id: fee, confirm: {big: self.amount > 5},", "the confirmation big failed"),
    ("- id: paid", "- {id: extra, set: 1}\n- id: paid", "it would have taken extra, which this run did not"),
    ("count: 2", "count: 1", "would not have waited for the approval that r.1 asked of finance"),
    ("count: 2", "count: 2, when: total > 900", "would not have waited for the approval"),
    ("role: finance", "role: operator", "would not have waited for the approval"),
    ("  approval: {role: finance, count: 2}\n", "", "would not have waited for the approval"),
]


async def test_the_first_difference_is_named_and_nothing_changes(engine, bank):
    before = await start(engine)
    for old, new, said in DIFFERENT:
        message = await refusal(upgrade(engine, FLOW.replace(old, new)))
        assert (
            message.startswith("conflict: trial would not have had the same history as the run r") and said in message
        )
    assert (await (await engine.client()).show("r"), bank.moves) == (before, ["pay tax"])
    # What counts is this run's own way through the spec.
    same = FLOW.replace("total > 100", "total > 150").replace("price * 2", "price + price")
    assert (await upgrade(engine, same)).tasks == before.tasks


async def test_a_new_hash_needs_new_approvals(engine, bank):
    [old] = (await approve(engine, await start(engine), "boss")).tasks
    run = await upgrade(engine, FLOW.replace("to: ann", "to: bea"))
    assert (run.tasks[0].id, run.tasks[0].args["to"], run.tasks[0].approved_by) == ("r.2", "bea", ())
    assert "no longer open" in await refusal((await engine.client("deputy")).approve(old.id, old.hash))
    assert (await approve(engine, run, "deputy")).tasks
    await approve(engine, run, "boss")
    assert bank.moves == ["pay tax", "pay bea"]


async def test_half_a_quorum_outlives_a_task_that_is_replaced(engine, bank):
    await approve(engine, await start(engine), "boss")
    reviewed = FLOW.replace("  approval:", "  checks: {looked: {ask: {role: operator, question: Fine}}}\n  approval:")
    run = await approve(engine, await upgrade(engine, reviewed), "admin")
    assert run.tasks[0].approved_by == ("boss",)
    await approve(engine, run, "deputy")
    assert bank.moves == ["pay tax", "pay ann"]


async def test_an_effect_that_is_kept_meets_its_new_approval_and_confirmation(engine, bank):
    await start(engine, FLOW.replace("count: 2", "count: 1"))
    stricter = FLOW.replace("  approval:", "  confirm: {twice: self.amount == price * 2}\n  approval:")
    run = await approve(engine, await upgrade(engine, stricter), "boss")
    assert (run.tasks[0].approved_by, bank.moves) == (("boss",), ["pay tax"])
    assert (await approve(engine, run, "deputy")).waiting_for == ("the signal settled (settled)",)


async def test_a_rejection_cannot_be_upgraded_away(engine, bank):
    [task] = (await start(engine)).tasks
    await (await engine.client("boss")).reject(task.id)
    bare = FLOW.replace("  approval: {role: finance, count: 2}\n", "")
    for steps in (bare, bare.replace("id: paid", "id: sent")):
        assert "would not have waited for the approval" in await refusal(upgrade(engine, steps, "admin"))
    assert bank.moves == ["pay tax"]


async def test_an_effect_in_doubt_must_stay_what_it_is(engine, bank):
    bank.script = ["lose reply"]
    steps = "- {id: paid, effect: pay, with: {to: ann, amount: 1}, key: k, rollback: none, timeout: 50ms,"
    steps += " on_error: {effect_unknown: escalate}}\n- end: old"
    [task] = (await start(engine, steps)).tasks
    assert "under the key other, not" in await refusal(upgrade(engine, steps.replace("key: k", "key: other")))
    assert "would not have come to paid" in await refusal(upgrade(engine, steps.replace("id: paid", "id: again")))
    assert (await upgrade(engine, steps.replace("end: old", "end: new"))).tasks == (task,)
    run = await (await engine.client()).resolve(task.id, receipt={"to": "ann", "amount": 1})
    assert (run.output, bank.moves) == ("new", ["pay ann"])


@pytest.mark.parametrize(
    "steps",
    [
        "- {id: nap, wait: {for: LENGTH}}\n- end: OUTPUT",
        """
        - try: [{id: nap, wait: {signal: go}}]
          interrupt: {after: LENGTH}
          catch: [{then: [{end: OUTPUT}]}]
        - end: woken
        """,
    ],
)
async def test_a_timer_counts_from_its_own_start(engine, steps):
    def revised(length, output):
        return steps.replace("LENGTH", length).replace("OUTPUT", output)

    await start(engine, revised("10d", "first"))
    for length, output in (("10d", "second"), ("9d", "third"), ("7d", "fourth")):
        engine.skip(2 * 86400)
        assert (await upgrade(engine, revised(length, output))).status == "waiting"
    engine.skip(86400 + 60)
    assert (await engine.ends("r")).output == "fourth"


async def test_a_request_lapses_if_the_run_moves_first(engine, monkeypatch):
    steps = "- {id: nap, wait: {for: 1d}}\n- {id: go, wait: {signal: go}}\n- end: old"
    await start(engine, steps)
    append = engine.journal.append

    async def late(sender, queue, origin, events, *rest, **options):
        if isinstance(events[0], e.UpgradeRequested) and not engine.skipped_s:
            engine.skip(2 * 86400)
            await engine.reaches("r", lambda run: run.waiting_for == ("the signal go (go)",))
        return await append(sender, queue, origin, events, *rest, **options)

    monkeypatch.setattr(engine.journal, "append", late)
    await upgrade(engine, steps.replace("old", "new"))
    assert (await (await engine.client()).signal("r", "go")).output == "new"
    events = Replay(await (await engine.client()).journal("r")).events
    assert [type(each) for each in events if isinstance(each, e.UpgradeRequested | e.Upgraded)] == [
        e.UpgradeRequested,
        e.UpgradeRequested,
        e.Upgraded,
    ]


async def test_a_task_that_a_stored_upgrade_will_replace_takes_no_decision(engine, bank):
    [task] = (await start(engine)).tasks
    await publish(engine, FLOW.replace("to: ann", "to: bea"))
    await engine.close()
    bot = await engine.client()
    bot._host_detached = False
    await bot.upgrade("r", "trial", detach=True)
    assert "is being upgraded" in await refusal(bot.acting_as("boss").approve(task.id, task.hash, detach=True))
    run = await bot.cancel("r", rollback=True)
    assert (run.status, bank.moves) == ("cancelled", ["pay tax", "undo tax"])


async def test_a_failed_step_may_be_removed_and_come_back(engine):
    @engine.tools.read("divide")
    def divide(by: int) -> int:
        return 6 // by

    first = "- {id: share, call: divide, with: {by: 0}, on_error: {tool_error: escalate}}\n- end: '${share}'"
    [task] = (await start(engine, first)).tasks
    assert (await upgrade(engine, "- fail: later")).error.code == "workflow_failed"
    assert "an upgrade removed its step" in await refusal((await engine.client()).approve(task.id))
    run = await upgrade(engine, first.replace("by: 0", "by: 2"))
    assert (run.output, [step.id for step in run.steps]) == (3, ["share"])


async def test_only_the_submitter_or_an_operator_may_upgrade_and_only_within_the_submitter_s_rights(engine, bank):
    engine.tools.read("secret")(lambda: 1)
    engine.settings["policy"] = [ALLOW_ALL | {"allow": ["pay"]}, {"name": "ops", "allow": ["*"], "roles": ["operator"]}]
    await start(engine, escalation={"role": "finance"})
    assert (await refusal(upgrade(engine, FIXED, "boss"))).startswith("forbidden: boss may not upgrade")
    reads = FLOW.replace("- end: old", "- {id: peek, call: secret}\n- end: '${peek}'")
    assert (await refusal(upgrade(engine, reads, "admin"))).startswith("policy_denied")
    await publish(engine, FIXED, workflow="other")
    assert "cannot become other" in await refusal((await engine.client()).upgrade("r", "other"))
    assert (await upgrade(engine, FIXED, "admin")).principal == "bot"


async def test_an_upgrade_does_not_make_a_run_published(engine, bank):
    engine.settings["policy"] = [ALLOW_ALL | {"when": "published"}]
    steps = """
    - {id: go, wait: {signal: go}}
    - {id: paid, effect: pay, with: {to: ann, amount: 1}, key: k, rollback: none}
    - end: old
    """
    await engine.run(steps, {"price": 1}, id="r")
    await upgrade(engine, steps.replace("old", "new"))
    assert ((await (await engine.client()).signal("r", "go")).error.code, bank.moves) == ("policy_denied", [])


async def test_a_call_s_inputs_stay_untrusted(engine, bank):
    steps = "- {id: go, wait: {signal: go}}\n- end: old"
    await publish(engine, steps)
    gateway = (await engine.client())._opened[0].gateway
    body = {"kind": "workflow", "name": "trial", "args": {"price": 5}}
    run = (await gateway.handle(gateway.caller("bot"), "call", body)).run
    await (await engine.client()).wait(run)
    pays = "- {id: paid, effect: pay, with: {to: ann, amount: '${price}'}, key: k, rollback: none}\n- end: new"
    assert (await refusal(upgrade(engine, steps.replace("- end: old", pays), run=run))).startswith("unsafe_effect")
    await upgrade(engine, steps.replace("old", "new"), run=run)
    assert (await (await engine.client()).signal(run, "go")).output == "new"


async def test_a_revision_may_classify_more_only_if_the_run_is_encrypted(engine, bank):
    secret = {"telemetry": {"redact": ["price"]}}
    steps = FLOW.replace(', labels: {total: "${self}"}', "")
    await start(engine, FLOW, run="clear")
    assert "stored in the clear" in await refusal(upgrade(engine, steps, run="clear", **secret))
    await engine.close()
    engine.settings["encrypt"] = "all"
    await start(engine, FLOW, price=4711)
    await upgrade(engine, steps, **secret)
    boss = await engine.client("boss")
    boss.redact = True
    assert (await boss.show("r")).labels == {"total": "[redacted]"}
    admin = await engine.client("admin")
    assert await admin.runs(labels={"total": 9422}) == []
    assert b"upgrade_requested" not in b"".join(each.data for each in (await admin.journal("r")).records)
    await admin.cancel("r")
    assert (await admin.erase("r")).erased and (await admin.audit("r")).ok


async def test_a_run_that_is_not_at_rest_is_refused(engine, bank):
    await start(engine, "- end: old", run="done")
    assert "has succeeded" in await refusal(upgrade(engine, "- end: new", run="done"))
    await start(engine, price="free", run="rejected")
    assert "never started" in await refusal(upgrade(engine, FLOW, run="rejected"))
    bank.script = ["hang"]
    await (await engine.client()).run(workflow="trial", inputs={"price": 100}, id="r", detach=True)
    await engine.reaches("r", lambda _: bank.calls)
    assert "is still running" in await refusal(upgrade(engine, FIXED))
    bank.release.set()


async def test_an_agent_keeps_its_conversation_and_the_effect_that_it_proposed(engine, bank, model):
    model.says(Says(calls=[("pay", {"to": "ann", "amount": 5})]), "paid")
    steps = """
    - id: fix
      agent: {model: llm, prompt: Pay Ann., effects: [{effect: pay, rollback: none, approval: {role: finance}}]}
    - end: old
    """
    sections = {"capabilities": ["llm", "pay"]}
    before = await start(engine, steps, **sections)
    assert "its `prompt` has changed" in await refusal(upgrade(engine, steps.replace("Ann", "Bea"), **sections))
    run = await upgrade(engine, steps.replace("end: old", "{id: more, set: 1}\n    - end: '${fix}'"), **sections)
    assert run.tasks == before.tasks
    assert ((await approve(engine, run, "boss")).output, bank.moves) == ("paid", ["pay ann"])


async def test_an_error_that_was_caught_is_part_of_the_history(engine, bank):
    steps = """
    - try: [{id: first, effect: pay, with: {to: closed, amount: 1}, key: a, rollback: none}]
      catch: [{codes: [tool_error], then: [{id: go, wait: {signal: go}}, {end: "${error.code}"}]}]
    - end: paid
    """
    await start(engine, steps)
    assert "first has run, and its `call` has changed" in await refusal(upgrade(engine, steps.replace("closed", "ann")))
    assert "not have caught" in await refusal(upgrade(engine, steps.replace("tool_error", "effect_conflict")))
    nested = f"- try:{steps}  \n  catch: [{{then: [{{end: outer}}]}}]".replace("error.code", "error.step")
    await upgrade(engine, nested)
    assert ((await (await engine.client()).signal("r", "go")).output, bank.moves) == ("first", [])


async def test_an_item_that_failed_while_another_waited_takes_the_fix_on_resume(engine, bank):
    steps = """
- id: each
  for_each: [1, 0]
  as: n
  concurrency: 2
  do:
    - {id: share, set: "${price / n}"}
    - {id: paid, effect: pay, with: {to: "p${n}", amount: "${share}"}, key: "k${n}", rollback: tool,
       approval: {role: finance, when: n == 1}}
- end: 1
"""
    await start(engine, steps)
    run = await approve(engine, await upgrade(engine, steps.replace("price / n", "n == 0 ? 1 : price / n")), "boss")
    assert (run.error.code, bank.moves) == ("expression_error", ["pay p1"])
    assert ((await (await engine.client()).resume("r")).status, bank.moves) == ("succeeded", ["pay p1", "pay p0"])


async def test_a_fix_to_a_called_workflow_reaches_only_the_items_that_failed(engine, bank):
    pays = (
        "- {id: paid, effect: pay, with: {to: '${to}', amount: 1}, key: '${to}', rollback: none}\n- end: '${paid.to}'"
    )
    steps = """
    - id: all
      for_each: [ann, closed, cy]
      as: payee
      concurrency: 1
      do: [{id: one, workflow: payer, with: {to: "${payee}"}}]
      collect: "${one}"
    - end: "${all}"
    """
    engine.define("payer", pays, inputs={"to": {}})
    assert (await start(engine, steps, capabilities=["pay"])).status == "failed"
    await engine.close()
    engine.define("payer", pays.replace("to: '${to}'", """to: '${to == "closed" ? "bea" : to}'"""), inputs={"to": {}})
    run = await upgrade(engine, steps.replace("payee", "who"), capabilities=["pay"])
    assert (run.output, bank.moves) == (["ann", "bea", "cy"], ["pay ann", "pay bea", "pay cy"])


async def test_a_new_input_and_a_new_fresh_apply_from_then_on(engine, bank):
    steps = """
    - {id: quote, set: 5}
    - {id: go, wait: {signal: go}}
    - {id: paid, effect: pay, with: {to: ann, amount: "${quote}"}, key: k, rollback: none}
    - end: done
    """
    await start(engine, steps)
    engine.skip(7200)
    fresh = steps.replace("set: 5", "set: 5, fresh: {as_of: run.started_at, max_age: 1h}")
    await upgrade(engine, fresh)
    assert "quote went stale" in (await (await engine.client()).signal("r", "go")).error.message
    inputs = INPUTS | {"payee": {"schema": {"type": "string", "default": "bea"}}}
    await upgrade(engine, steps.replace("ann", "'${payee}'"), inputs=inputs)
    assert bank.moves == ["pay bea"]


async def test_a_run_that_spent_its_time_budget_goes_on_without_one(engine):
    steps = "- {id: go, wait: {signal: go}}\n- end: done"
    await start(engine, steps, telemetry={"budget": {"time": "1h"}})
    engine.skip(7200)
    assert (await engine.ends("r")).error.code == "budget_exceeded"
    await upgrade(engine, steps)
    assert (await (await engine.client()).signal("r", "go")).output == "done"
