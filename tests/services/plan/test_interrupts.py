"""`try` with `interrupt`."""

import asyncio

import pytest

from interlock.contracts import events as e
from interlock.contracts.errors import InterlockError
from interlock.journal import export, routing
from interlock.journal.store import Origin
from tests.support.gated_bank import GatedBank, pay

APPROVED = pay("ann", options="approval: {role: finance}")
REPORT = '[{codes: [interrupted], then: [{end: ["${error.signal}", "${error.applied}", "${error.step}"]}]}]'


@pytest.fixture
def bank(engine):
    return GatedBank(engine)


def block(*steps, interrupt="{signal: stop}", catch=REPORT, after="- end: finished"):
    return f"- try: [{', '.join(steps)}]\n  interrupt: {interrupt}\n  catch: {catch}\n{after}"


async def send(engine, run, name, value=None, **options):
    return await (await engine.client()).signal(run.run, name, value, **options)


async def test_a_signal_closes_the_approval_and_nothing_is_paid(engine, bank):
    catch = '[{then: [{end: ["${error.code}", "${error.reason}", "${error.value}"]}]}]'
    run = await engine.run(block(APPROVED, catch=catch))
    ended = await send(engine, run, "stop", {"why": "duplicate"})
    assert (ended.output, ended.tasks, bank.seen) == (["interrupted", "signal", {"why": "duplicate"}], (), [])
    assert [effect.state for effect in ended.effects] == ["not_applied"]


@pytest.mark.parametrize("cause", ["signal", "timeout"])
async def test_an_approval_is_refused_once_the_interrupt_has_come_though_no_planner_has_seen_it(engine, bank, cause):
    run = await engine.run(block(APPROVED, interrupt="{signal: stop, after: 2d}"))
    await engine.close()
    await send(engine, run, "stop", detach=True) if cause == "signal" else engine.skip(3 * 86_400)
    with pytest.raises(InterlockError, match="its step was interrupted"):
        await (await engine.client("boss")).approve(run.tasks[0].id, run.tasks[0].hash, detach=True)
    ended = await (await engine.client()).resume(run.run)
    assert (ended.output, bank.seen) == (["stop" if cause == "signal" else None, [], "ann"], [])


async def test_a_signal_that_follows_the_approval_before_anything_is_sent_still_stops_the_payment(engine, bank):
    run = await engine.run(block(APPROVED))
    await engine.close()
    await (await engine.client("boss")).approve(run.tasks[0].id, run.tasks[0].hash, detach=True)
    assert ((await send(engine, run, "stop")).output, bank.seen) == (["stop", [], "ann"], [])


async def test_racing_an_approval_gives_an_output_that_agrees_with_the_bank(engine, bank):
    steps = block(pay("send", "${run.id}", "approval: {role: finance}"))
    runs = [await engine.run(steps) for _ in range(12)]
    boss = await engine.client("boss")

    async def race(run, delay_s):
        async def stop():
            await asyncio.sleep(delay_s)
            await send(engine, run, "stop")

        outcomes = await asyncio.gather(
            stop(), boss.approve(run.tasks[0].id, run.tasks[0].hash), return_exceptions=True
        )
        assert all(each.code == "conflict" for each in outcomes if isinstance(each, Exception))
        return (await engine.ends(run.run)).output

    outputs = [await race(run, index * 0.002) for index, run in enumerate(runs)]
    assert [run.run for run, output in zip(runs, outputs, strict=True) if output == "finished"] == bank.seen
    assert all(output in ("finished", ["stop", [], "send"]) for output in outputs)


@pytest.mark.parametrize(
    ("rest", "output"),
    [([], "too late"), (["{id: note, set: 1}"], "too late"), ([pay("bob")], ["stop", ["ann"], "bob"])],
)
async def test_an_effect_in_flight_is_settled_first_and_a_signal_that_stopped_nothing_is_kept(
    engine, bank, rest, output
):
    bank.gate.clear()
    steps = block(pay("ann"), *rest, after='- {id: late, wait: {signal: stop}}\n- end: "${late}"')
    run = await engine.run(steps, detach=True)
    await bank.entered.wait()
    await send(engine, run, "stop", "too late", detach=True)
    await engine.settles()
    bank.gate.set()
    assert ((await engine.ends(run.run)).output, bank.seen) == (output, ["ann"])


async def test_a_signal_sent_before_the_block_interrupts_it(engine, bank):
    run = await engine.run("- wait: {signal: go}\n" + block(pay("ann")))
    await send(engine, run, "stop")
    assert ((await send(engine, run, "go")).output, bank.seen) == (["stop", [], "ann"], [])


@pytest.mark.parametrize(("order", "output"), [(["done", "stop"], "finished"), (["stop", "done"], ["stop", [], "w"])])
async def test_of_two_signals_that_the_planner_sees_together_the_first_wins(engine, order, output):
    run = await engine.run(block("{id: w, wait: {signal: done}}"))
    await engine.close()
    await send(engine, run, order[0], detach=True)
    assert (await send(engine, run, order[1])).output == output


@pytest.mark.parametrize(("wait", "output"), [("1h", "finished"), ("3h", [None, [], "w"])])
async def test_of_two_timers_that_both_passed_while_nothing_ran_the_earlier_wins(engine, wait, output):
    run = await engine.run(block(f"{{id: w, wait: {{for: {wait}}}}}", interrupt="{after: 2h}"))
    await engine.close()
    engine.skip(86_400)
    assert (await (await engine.client()).resume(run.run)).output == output


async def test_an_interrupt_reaches_every_branch_item_and_call_and_no_inner_catch_takes_it(engine, bank):
    engine.define(
        "inner",
        """
        - try: [{id: q, ask: {role: finance, question: Well}}]
          catch: [{then: [{id: swallowed, set: 1}]}]
        - end: done
    """,
    )
    each = f"{{id: each, for_each: [a, b, c], do: [{pay('send', '${item}')}, {{id: sub, workflow: inner}}]}}"
    catch = '[{then: [{id: before, set: "${error.applied}"}, {undo: [send]}, {end: "${before}"}]}]'
    run = await engine.run(block(f"{{parallel: {{x: [{each}], y: [{{wait: {{for: 9d}}}}]}}}}", catch=catch))
    assert len(run.tasks) == 3
    ended = await send(engine, run, "stop")
    assert (ended.output, ended.tasks, bank.seen) == (["send"], (), ["a", "b", "c", "-c", "-b", "-a"])
    assert not any("swallowed" in step.id for step in ended.steps)


async def test_each_pass_through_a_block_has_its_own_time_limit(engine):
    run = await engine.run("""
        - {id: misses, set: 0}
        - while: loop.index < 2
          max: 2
          do:
            - try: [{wait: {signal: go}}]
              interrupt: {after: 1h}
              catch: [{then: [{id: miss, writes: misses, set: "${misses + 1}"}]}]
        - end: ${misses}
    """)
    engine.skip(3601)
    await engine.reaches(run.run, lambda shown: "while-1[1]" in "".join(shown.waiting_for))
    assert (await send(engine, run, "go")).output == 1


async def test_one_signal_interrupts_one_item(engine):
    run = await engine.run("""
        - id: each
          for_each: [a, b]
          do:
            - try: [{id: got, wait: {signal: go}}]
              interrupt: {signal: stop}
              catch: [{then: [{id: none, writes: got, set: stopped}]}]
          collect: ${got}
        - end: ${each}
    """)
    await send(engine, run, "stop")
    assert sorted((await send(engine, run, "go", "went")).output) == ["stopped", "went"]


async def test_an_uncaught_interrupt_fails_the_run_and_resume_starts_the_block_s_watch_again(engine, bank):
    run = await engine.run(f"- try: [{APPROVED}]\n  interrupt: {{signal: stop}}\n- end: paid")
    failed = await send(engine, run, "stop")
    assert (failed.error.code, failed.error.reason, failed.error.step) == ("interrupted", "signal", "ann")
    [task] = (await (await engine.client()).resume(run.run)).tasks
    assert ((await (await engine.client("boss")).approve(task.id, task.hash)).output, bank.seen) == ("paid", ["ann"])


async def test_an_effect_that_an_inner_catch_has_undone_does_not_count_as_applied(engine, bank):
    inner = f"{{try: [{pay('ann')}, {pay('bob')}, {{wait: {{signal: go}}}}], interrupt: {{signal: back}}, "
    run = await engine.run(block(inner + "catch: [{then: [{undo: [ann, bob]}, {id: w, wait: {for: 1d}}]}]}"))
    await engine.close()
    await send(engine, run, "back")
    await engine.reaches(run.run, lambda shown: len(bank.seen) == 4)
    assert ((await send(engine, run, "stop")).output, bank.seen) == (["stop", [], "w"], ["ann", "bob", "-bob", "-ann"])


async def test_a_signal_about_one_item_reaches_only_that_item(engine):
    run = await engine.run("""
        - id: each
          for_each: [7, a/b, late]
          do:
            - try: [{id: got, wait: {signal: [go], about: "${item}"}}]
              interrupt: {signal: stop, about: "no ${item}"}
              catch: [{then: [{id: none, writes: got, set: "${error.signal}"}]}]
          collect: ${got}
        - wait: {signal: plain}
        - end: ${each}
    """)
    assert run.waiting_for[:2] == ("the signal go about 7 (each[0].got)", "the signal go about a/b (each[1].got)")
    for name, about, refusal in [("go", None, "must say"), ("plain", 7, "takes no `about`"), ("go", " ", "printable")]:
        with pytest.raises(InterlockError, match=refusal):
            await send(engine, run, name, about=about)
    assert (await send(engine, run, "go", about="Late")).kept_signals == ("go/Late",)
    await send(engine, run, "go", "for late", about=" late ")
    await send(engine, run, "stop", about="no a/b")
    await send(engine, run, "go", "for 7", about=7)
    went = [{"name": "go", "value": value} for value in ("for 7", "for late")]
    assert (await send(engine, run, "plain")).output == [went[0], "stop", went[1]]


async def test_a_block_does_not_start_if_its_interrupt_is_about_nothing(engine, bank):
    steps = block(pay("ann"), interrupt='{signal: stop, about: "${number}"}')
    run = await engine.run(steps, {"number": None})
    assert (run.error.code, run.error.path, bank.seen) == ("expression_error", "steps[0].interrupt.about", [])


async def test_a_secret_that_a_wait_is_about_is_hidden(engine):
    engine.settings["redact"] = "always"
    sections = {"declared": {"card": {"classification": "confidential"}}, "escalation": {"role": "finance"}}
    run = await engine.run('- wait: {signal: go, about: "${card}"}\n- end: 1', {"card": "4111"}, **sections)
    assert (await (await engine.client("boss")).show(run.run)).waiting_for == ("[redacted]",)


async def test_resume_arms_a_block_again_before_any_branch_in_it_moves(engine):
    reads = []

    @engine.tools.read("stock.count")
    def count() -> int:
        reads.append(1)
        return 1

    fork = "{parallel: {a: [{id: n, call: stock.count}]}}"
    run = await engine.run(f"- wait: {{signal: go}}\n- {{try: [{fork}], interrupt: {{signal: stop}}}}\n- end: done")
    for name in ("stop", "stop", "go"):
        await send(engine, run, name)
    client = await engine.client()
    assert ((await client.resume(run.run)).error.code, reads) == ("interrupted", [])
    assert ((await client.resume(run.run)).output, reads) == ("done", [1])


async def test_resume_replays_when_an_outer_block_ran_out_of_time_meanwhile(engine):
    inner = "{try: [{parallel: {a: [{id: w, wait: {signal: go}}]}}], interrupt: {signal: stop}}"
    catch = "[{codes: [tool_error], then: [{end: caught}]}]"
    run = await engine.run(block(inner, interrupt="{after: 1h}", catch=catch))
    assert (await send(engine, run, "stop")).error.reason == "signal"
    engine.skip(3601)
    assert (await (await engine.client()).resume(run.run)).error.reason == "timeout"
    await engine.require_replays()


async def test_after_resume_the_outer_of_two_interrupts_still_comes_first(engine):
    inner = "{try: [{wait: {signal: go}}], interrupt: {signal: skip}, catch: [{then: [{end: skipped}]}]}"
    run = await engine.run(f"- {{try: [{inner}], interrupt: {{signal: stop}}}}\n- end: done")
    for name in ("stop", "stop", "skip"):
        await send(engine, run, name)
    assert (await (await engine.client()).resume(run.run)).error.code == "interrupted"


class Overtaken:
    """A storage that awaits `request` just before it stores the record that holds `marker` for the `nth` time."""

    def __init__(self, storage, marker, nth, request):
        self._storage, self._marker, self._left, self._request = storage, marker, nth, request

    def __getattr__(self, name):
        return getattr(self._storage, name)

    async def append(self, address, data, expect=None):
        if self._marker in data:
            self._left -= 1
            if self._left == 0:
                await self._request()
        return await self._storage.append(address, data, expect)


async def store_request(engine, event):
    """Stores what a gateway in another process would."""
    await engine.journal.append("gateway", routing.PLAN, Origin("r"), [event])


async def test_a_signal_between_two_records_of_one_decision_stops_the_second_payment(engine, bank):
    stop = e.Signalled("bot", "stop", None, None)
    engine.wrap = lambda storage: Overtaken(storage, b'"apply"', 2, lambda: store_request(engine, stop))
    await engine.run(block(f"{{parallel: {{a: [{pay('ann')}], b: [{pay('bob')}]}}}}"), id="r")
    await engine.ends("r")
    events = [event for each in (await export.gather(engine.journal, "r")).messages() for event in each.envelope.events]
    assert [each.step for each in events if isinstance(each, e.Apply)] == ["ann"]
    assert "bob" not in bank.seen


@pytest.mark.parametrize(("limit", "expires", "marker"), [("1h", "9h", b"interrupt_fired"), ("9h", "1h", b'"expired"')])
async def test_an_answer_that_is_stored_while_the_planner_finds_the_time_up_still_counts(
    engine, limit, expires, marker
):
    answer = e.TaskDecided("boss", "r.1", "answered", value="yes")
    engine.wrap = lambda storage: Overtaken(storage, marker, 1, lambda: store_request(engine, answer))
    ask = f"{{id: q, ask: {{role: finance, question: Well, expires: {expires}}}}}"
    await engine.run(block(ask, interrupt=f"{{after: {limit}}}"), id="r")
    engine.skip(3601)
    assert (await engine.ends("r")).output == "finished"
