"""The gate, and each action that an error can be met with."""

import asyncio

import pytest

from interlock.contracts import ToolError, TransientError
from interlock.contracts.errors import InterlockError
from tests.support.engine import ALLOW_ALL


@pytest.fixture
def replies(engine):
    """What `get` does, call by call. The last entry repeats."""
    script = []

    @engine.tools.read("get")
    async def get(n: int = 0):
        reply = script.pop(0) if len(script) > 1 else script[0]
        if isinstance(reply, BaseException):
            raise reply
        return await asyncio.Event().wait() if reply == "hang" else reply

    return script


def getting(options):
    return f'- {{id: got, call: get, {options}}}\n- end: "${{got}}"'


async def test_a_transient_error_is_retried_within_its_budget(engine, replies):
    replies += [TransientError(), "hang", 7]
    run = await engine.run(getting("retry: {attempts: 3, backoff: 1ms}, timeout: 500ms"))
    assert (run.output, run.steps[0].attempts) == (7, 3)
    replies[:] = [TransientError()]
    run = await engine.run(getting("retry: {attempts: 2, backoff: 1ms}"))
    assert (run.error.code, run.steps[0].attempts) == ("transient_tool_error", 2)


async def test_retry_after_is_honoured_across_a_restart(engine, replies):
    replies += [TransientError(retry_after="1h"), 7]
    await engine.run(getting("retry: {backoff: 1ms}"), id="r", detach=True)
    await engine.reaches("r", lambda run: run.waiting_for and "to retry" in run.waiting_for[0])
    await engine.close()
    engine.skip(3500)
    await engine.run("- end: 1")
    assert (await (await engine.client()).resume("r", detach=True)).steps[0].attempts == 1
    engine.skip(101)
    assert (await engine.ends("r")).output == 7


@pytest.mark.parametrize(
    ("reply", "options", "code"),
    [
        (ToolError("no"), "", "tool_error"),
        (TransientError(), "retry: {attempts: 1},", "transient_tool_error"),
        (1, 'with: {n: "${1 / (size(run.id) * 0)}"},', "expression_error"),
        ("text", "schema: {type: integer},", "verification_failed"),
        (-1, "checks: {positive: self > 0},", "verification_failed"),
    ],
)
async def test_stop_degrade_and_escalate(engine, replies, reply, options, code):
    replies.append(reply)
    assert (await engine.run(getting(options))).error.code == code
    assert (await engine.run(getting(f"{options} fallback: 5, on_error: {{{code}: degrade}}"))).output == 5
    [task] = (await engine.run(getting(options), on_error={code: "escalate"}, escalation={"role": "finance"})).tasks
    assert (task.kind, task.error.code, task.roles) == ("review", code, ("finance",))
    assert (await (await engine.client("boss")).answer(task.id, 6)).output == 6


async def test_a_denied_read_and_a_rejected_review_can_degrade(engine, replies):
    replies.append(1)
    engine.settings["policy"] = [ALLOW_ALL, {"name": "no", "deny": "get", "when": "args.n > 0"}]
    denied = getting('with: {n: "${0 + 1}"}, fallback: 5, on_error: {policy_denied: degrade}')
    assert (await engine.run(denied)).output == 5
    [task] = (
        await engine.run("""
        - {id: got, ask: {role: finance, question: How many}, fallback: 0, on_error: {approval_denied: degrade}}
        - end: "${got}"
    """)
    ).tasks
    assert (await (await engine.client("boss")).reject(task.id)).output == 0


async def test_a_fallback_and_an_answer_must_pass_the_gate(engine, replies):
    replies += [ToolError("no"), -1, 3]
    gate = "checks: {positive: self > 0}"
    assert (
        await engine.run(getting(f"{gate}, fallback: 0, on_error: {{tool_error: degrade}}"))
    ).error.code == "verification_failed"
    [task] = (await engine.run(getting(f"{gate}, on_error: {{verification_failed: escalate}}"))).tasks
    client = await engine.client()
    with pytest.raises(InterlockError, match="positive"):
        await client.answer(task.id, 0)
    # Approving cannot pass a value that failed a condition: it tries again.
    assert (task.candidate, (await client.approve(task.id)).output) == (-1, 3)


async def test_the_gate_goes_cheapest_first_and_a_failed_tier_stops_the_rest(engine, replies):
    scored = []

    @engine.tools.read("score")
    def score(value: int) -> float:
        scored.append(value)
        return value / 10

    steps = getting("""on_error: {verification_failed: escalate}, checks: {
        looks_right: {ask: {role: finance, question: "Is ${self} right?"}},
        good: {call: score, with: {value: "${self}"}, min: 0.5}, positive: self > 0}""")
    replies += [-1, 9, 2]
    tasks = [(await engine.run(steps)).tasks[0] for _ in range(3)]
    assert scored == [9, 2]
    assert ["positive" in tasks[0].message, tasks[1].message, "scored 0.2" in tasks[2].message] == [
        True,
        "Is 9 right?",
        True,
    ]
    boss = await engine.client("boss")
    assert (await boss.approve(tasks[1].id)).output == 9
    [human] = (await (await engine.client()).approve(tasks[2].id)).tasks
    assert (await boss.approve(human.id)).output == 2


async def test_output_defaults_and_acceptance(engine):
    output = {"type": "object", "properties": {"n": {"type": "integer"}, "note": {"type": "string", "default": "none"}}}
    steps, sections = '- end: {n: "${n}"}', {"output": output, "acceptance": {"same": "output.n == n && n > 0"}}
    assert (await engine.run(steps, {"n": 1}, **sections)).output == {"n": 1, "note": "none"}
    run = await engine.run(steps, {"n": 0}, **sections)
    assert (run.output, run.error.code, run.error.path) == (None, "verification_failed", "acceptance.same")


async def test_a_stale_result_stops_the_run(engine, replies):
    replies.append({"at": "2020-01-01T00:00:00Z"})
    assert (await engine.run(getting("fresh: {as_of: self.at, max_age: 1h}"))).error.code == "invalid_input"


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        ({"n": 2**53}, "result.n is an integer of 2^53 or more"),
        ({"n": [float("nan")]}, "result.n[0] is not a finite number"),
        ("ok\0bad", "holds a NUL"),
        (ValueError("half \ud800 pair"), "half \ufffd pair"),
        (SystemExit(3), "called exit(3)"),
    ],
)
async def test_what_cannot_be_stored_exactly_is_one_recorded_failure(engine, replies, reply, words):
    replies.append(reply)
    run = await engine.run(getting(""))
    assert (run.error.code, run.steps[0].attempts) == ("tool_error", 1)
    assert words in run.error.message


async def test_an_expression_in_a_users_text_stays_text(engine):
    assert (
        await engine.run('- {id: a, set: "<${text}>"}\n- end: "${a}"', {"text": "${run.id}"})
    ).output == "<${run.id}>"
