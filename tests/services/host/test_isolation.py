"""One run's stuck threads or costly expressions leave the other runs alone."""

import asyncio
import threading

import pytest

from interlock.contracts.cel import limits
from interlock.contracts.errors import InterlockError
from interlock.contracts.events import PreviewVerified
from interlock.services.host.host import Host
from tests.support.engine import ALLOW_ALL, spec, until

BOMB = "[lists.range(1000000)].all(b, lists.range(9000).all(i, !(-1 in b) && {reads}))"
PAYS = "- {id: paid, effect: pay, with: {cents: 1}, key: '${run.id}', rollback: none%s}\n- end: ${paid}"


@pytest.fixture
def paid(engine):
    sent = []

    @engine.tools.effect("pay")
    def pay(cents: int) -> int:
        sent.append(cents)
        return cents

    @engine.tools.read("one", authoritative=True)
    async def one() -> int:
        sent.append("read")
        return 1

    return sent


async def test_stuck_calls_take_a_bounded_number_of_threads(engine, paid):
    engine.settings["workers"] = {"concurrency": 4}
    release, threads = threading.Event(), []

    @engine.tools.read("stuck", authoritative=True)
    def stuck() -> int:
        threads.append(threading.current_thread())
        release.wait(60)
        return 1

    steps = "- {id: got, call: stuck, timeout: 50ms, retry: {attempts: 1}}\n- end: ${got}"
    await engine.client()
    try:
        runs = await asyncio.gather(*(engine.run(steps) for _ in range(30)))
        assert {run.error.code for run in runs} == {"transient_tool_error"}
        assert 4 <= len(threads) < 8
        assert sum("earlier calls of stuck are still running" in run.error.message for run in runs) == 30 - len(threads)
        assert (await engine.run(PAYS % "")).status == "succeeded"
    finally:
        release.set()
    await until(lambda: not any(thread.is_alive() for thread in threads))
    assert (await engine.run(steps.replace("50ms", "60s"))).output == 1


async def test_an_effect_that_gets_no_thread_is_not_applied(engine, paid, monkeypatch):
    start = threading.Thread.start

    def refusing(thread):
        if thread.name.startswith("tool "):
            raise RuntimeError("can't start new thread")
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", refusing)
    run = await engine.run(PAYS % ", retry: {attempts: 1}")
    assert (run.error.code, [effect.state for effect in run.effects], paid) == (
        "transient_tool_error",
        ["not_applied"],
        [],
    )


@pytest.mark.parametrize("steps", ["- {id: got, call: one}\n- end: ${got}", PAYS % ""])
async def test_a_command_that_waited_in_its_queue_is_dropped_once_its_run_is_cancelled(engine, paid, steps):
    engine.settings["workers"] = {"fuse": False}
    client = await engine.client()
    transport = client._opened[0]

    async def serve(*parts):
        host = Host(client.project, engine.journal, transport._publish, parts=parts)
        await host.start()
        return host

    await transport.gateway.handle(transport.gateway.caller("bot"), "submit", {"spec": spec(steps), "id": "r"})
    host = await serve("parse", "check", "plan", "verify")

    async def has_queued(tag):
        return any(tag in record.data for record in await engine.journal.read_fresh(engine.journal.history("r")))

    if "effect" in steps:
        await until(lambda: has_queued(b'"prepare"'))
        await host.stop(5)
        host = await serve("commit", "verify")
        await until(lambda: has_queued(f'"{PreviewVerified.__struct_config__.tag}"'.encode()))
        await host.stop(5)
        host = await serve("plan")
    await until(lambda: has_queued(b'"apply"' if "effect" in steps else b'"invoke"'))
    await host.stop(5)
    assert (await client.cancel("r")).status == "cancelled"
    await engine.close()
    assert paid == []


@pytest.mark.parametrize(
    ("steps", "code"),
    [
        (f"- {{id: x, set: '${{{BOMB.format(reads='true')}}}'}}\n- end: ${{x}}", "expression_error"),
        (f"- {{if: '{BOMB.format(reads='n > 0')}', then: [{{end: 1}}]}}\n- end: 2", "expression_error"),
        (
            f"- {{id: x, call: one, checks: {{big: '{BOMB.format(reads='self > 0')}'}}}}\n- end: ${{x}}",
            "expression_error",
        ),
    ],
    ids=["set", "if", "check"],
)
async def test_a_costly_expression_fails_its_run(engine, paid, steps, code):
    run = await engine.run(steps, {"n": 1})
    assert (run.error.code, "could take over 3 seconds" in run.error.message) == (code, True)


async def test_a_costly_throttle_or_rule_refuses_the_call(engine, paid):
    bomb = BOMB.format(reads="args.cents > 0")
    engine.settings["throttle"] = [{"capability": "pay", "concurrency": 1, "per": bomb}]
    assert (await engine.run(PAYS % "")).error.code == "expression_error"
    await engine.close()
    engine.settings["policy"] = [ALLOW_ALL | {"when": bomb}]
    run = await engine.run(PAYS % "")
    assert (run.error.code, "could take over 3 seconds" in run.error.message, paid) == ("policy_denied", True, [])


async def test_a_costly_bound_refuses_the_amendment(engine, paid):
    run = await engine.run(PAYS % f", approval: {{role: finance, amend: {{cents: '{BOMB.format(reads='self > 0')}'}}}}")
    with pytest.raises(InterlockError, match="could take over 3 seconds"):
        await (await engine.client("boss")).amend(run.tasks[0].id, {"cents": 2})


async def test_a_loop_of_slow_expressions_lets_other_runs_and_its_own_cancel_through(engine, monkeypatch):
    monkeypatch.setattr(limits, "_REST_AFTER_S", 0.01)
    slow = "lists.range(50).all(i, !(-1 in lists.range(50000)))"
    steps = f"- {{while: 'n > 0', max: 100, do: [{{id: x, set: '${{{slow}}}'}}]}}\n- end: 1"
    await engine.run(steps, {"n": 1}, id="r", detach=True)
    await engine.reaches("r", lambda run: run.steps)
    await engine.settles()
    run = await (await engine.client()).cancel("r")
    assert (run.status, len(run.steps) < 50) == ("cancelled", True)
