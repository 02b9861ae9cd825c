"""People, signals, pauses, the time budget, and published revisions."""

import pytest

from interlock.contracts.errors import InterlockError
from tests.support.engine import spec


async def test_a_person_supplies_a_value_that_fits_its_schema(engine):
    [task] = (
        await engine.run("""
        - {id: n, ask: {role: finance, question: "How many ${'cats'}?"}, with: {hint: 3}, schema: {type: integer}}
        - end: "${n + 1}"
    """)
    ).tasks
    assert (task.kind, task.message, task.show, task.schema) == (
        "question",
        "How many cats?",
        {"hint": 3},
        {"type": "integer"},
    )
    boss = await engine.client("boss")
    for attempt, code in [
        (lambda: boss.answer(task.id, "three"), "invalid_input"),
        (lambda: boss.approve(task.id), "invalid_request"),
        (lambda: boss.acting_as("bot").answer(task.id, 3), "forbidden"),
        (lambda: boss.acting_as("stranger").show(task.run), "forbidden"),
    ]:
        with pytest.raises(InterlockError) as refusal:
            await attempt()
        assert refusal.value.code == code
    assert (await boss.tasks(), await boss.acting_as("stranger").tasks()) == ([task], [])
    assert (await boss.answer(task.id, 3)).output == 4


async def test_signals_are_kept_in_order_and_a_resend_counts_once(engine):
    run = await engine.run("""
        - {id: first, wait: {signal: go}}
        - {id: second, wait: {signal: early}, schema: {type: integer}}
        - {id: third, wait: {signal: early}, schema: {type: integer}}
        - end: ["${first}", "${second}", "${third}"]
    """)
    client = await engine.client()
    assert (run.status, run.waiting_for) == ("waiting", ("the signal go (first)",))
    for name, value, words in [("og", 1, "never waits"), ("early", "text", "integer")]:
        with pytest.raises(InterlockError, match=words):
            await client.signal(run.run, name, value)
    for value, signal_id in [(1, "a"), (1, "a"), (2, "b")]:
        assert (await client.signal(run.run, "early", value, id=signal_id)).status == "waiting"
    assert (await client.signal(run.run, "go", "now")).output == ["now", 1, 2]


async def test_a_pause_outlives_a_restart(engine):
    run = await engine.run("- wait: {for: 2d}\n- end: awake")
    await engine.close()
    engine.skip(86_400)
    assert (await (await engine.client()).resume(run.run)).status == "waiting"
    engine.skip(86_401)
    assert (await engine.ends(run.run)).output == "awake"


async def test_a_signal_that_does_not_come_in_time_can_be_caught(engine):
    run = await engine.run("- {try: [{wait: {signal: go}, timeout: 1h}, {end: came}], catch: [{then: [{end: late}]}]}")
    engine.skip(3601)
    assert (await engine.ends(run.run)).output == "late"


async def test_the_time_budget_stops_or_escalates(engine):
    steps, telemetry = "- wait: {signal: go}\n- end: done", {"budget": {"time": "1h"}}
    stopped = await engine.run(steps, telemetry=telemetry)
    escalated = await engine.run(steps, telemetry=telemetry, on_error={"budget_exceeded": "escalate"})
    engine.skip(3601)
    assert (await engine.ends(stopped.run)).error.code == "budget_exceeded"
    [task] = (await engine.reaches(escalated.run, lambda run: run.tasks)).tasks
    client = await engine.client()
    await client.approve(task.id)
    await client.resume(stopped.run)
    assert [(await client.signal(run.run, "go")).output for run in (stopped, escalated)] == ["done"] * 2


async def test_a_parked_run_finishes_on_the_revision_that_it_started_with(engine):
    client = await engine.client()
    first = await client.publish(spec("- wait: {signal: go}\n- end: one"))
    parked = await client.run(workflow="trial")
    second = await client.publish(spec("- end: two"))
    assert await client.publish(spec("- end: two")) == second != first
    await engine.close()
    client = await engine.client()
    assert (await client.signal(parked.run, "go")).output == "one"
    assert (await client.run(workflow="trial")).output == "two"
    assert (await client.run(workflow=first.reference)).status == "waiting"
    assert [run.status for run in await client.runs()] == ["waiting", "succeeded", "succeeded"]
    for publisher, steps, code in [("boss", "- end: mine", "forbidden"), ("bot", "- {id: a, set: 1}", "invalid_graph")]:
        with pytest.raises(InterlockError) as refusal:
            await client.acting_as(publisher).publish(spec(steps))
        assert refusal.value.code == code


async def test_a_message_that_a_stage_cannot_handle_is_set_aside_until_resume(engine, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("interlock.services.verify.gate._check_value", lambda *_: {}["a secret value"])
        run = await engine.run("- end: done")
    assert (run.status, run.error.code, run.error.stage) == ("waiting", "set_aside", "verify")
    assert "secret" not in run.error.message
    assert (await (await engine.client()).resume(run.run)).output == "done"


async def test_a_resumed_run_no_longer_shows_the_failure_that_it_will_retry(engine):
    @engine.tools.read("broken")
    def broken() -> int:
        raise ValueError("no")

    steps = """
    - {try: [{id: caught, call: broken}], catch: [{then: [{id: noted, set: 1}]}]}
    - {id: last, call: broken}
    - end: 1
    """
    assert (await engine.run(steps, id="r")).status == "failed"
    await engine.close()
    run = await (await engine.client()).resume("r", detach=True)
    shown = {step.id: (step.status, bool(step.error)) for step in run.steps}
    assert (run.status, run.error) == ("running", None)
    assert (shown["caught"], shown["last"]) == (("failed", True), ("running", False))
