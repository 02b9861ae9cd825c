"""Order, branches, loops, fan-out, try and undo, through the real stages."""

import asyncio

import pytest

from interlock.contracts import ToolError
from tests.support.bank import Bank
from tests.support.engine import until


async def test_independent_steps_run_at_the_same_time_and_after_orders_them(engine):
    both, order = asyncio.Barrier(2), []

    @engine.tools.read("meet")
    async def meet(name: str) -> str:
        await both.wait()
        order.append(name)
        return name

    @engine.tools.read("note")
    async def note(name: str) -> str:
        order.append(name)
        return name

    run = await engine.run("""
        - {id: last, call: note, with: {name: last}, after: [a, b]}
        - {id: a, call: meet, with: {name: a}}
        - {id: b, call: meet, with: {name: b}}
        - end: "${a + b}"
    """)
    assert (run.output, order[-1]) == ("ab", "last")


async def test_a_read_sees_the_latest_write_above_it_even_beside_a_slow_step(engine):
    @engine.tools.read("echo")
    async def echo(value: int) -> int:
        return value

    run = await engine.run("""
        - {id: x, call: echo, with: {value: 1}}
        - {id: slow, call: echo, with: {value: "${x}"}}
        - {id: before, set: "${x + slow}"}
        - {id: again, writes: x, set: 10}
        - end: ["${before}", "${x}"]
    """)
    assert run.output == [2, 10]


@pytest.mark.parametrize(("n", "size"), [(500, "large"), (50, "medium"), (5, "small")])
async def test_the_first_matching_case_wins(engine, n, size):
    steps = """
    - switch:
        - {when: n > 100, then: [{id: a, writes: size, set: large}]}
        - {when: n > 10, then: [{id: b, writes: size, set: medium}]}
      default: [{id: c, writes: size, set: small}]
    - end: "${size}"
    """
    assert (await engine.run(steps, {"n": n})).output == size


def counting(goal, options=""):
    return f"""
    - {{id: seen, set: []}}
    - {{while: size(seen) < {goal}, max: 3,
       do: [{{id: more, writes: seen, set: "${{seen + [loop.index]}}"}}], {options}}}
    - end: "${{seen}}"
    """


async def test_a_loop_revises_an_artifact_up_to_its_max(engine):
    assert (await engine.run(counting(0))).output == []
    assert (await engine.run(counting(3))).output == [0, 1, 2]
    assert (await engine.run(counting(4))).error.code == "budget_exceeded"
    assert (await engine.run(counting(4, "on_max: continue"))).output == [0, 1, 2]
    [task] = (await engine.run(counting(5, "on_error: {budget_exceeded: escalate}"))).tasks
    assert (await (await engine.client()).approve(task.id)).output == [0, 1, 2, 3, 4]


async def test_fan_out_keeps_input_order_and_its_concurrency(engine):
    inside, most, full = set(), [], asyncio.Event()

    @engine.tools.read("square")
    async def square(n: int) -> int:
        inside.add(n)
        most.append(len(inside))
        if len(inside) == 3:
            full.set()
        await full.wait()
        await asyncio.sleep(0.01 * (n % 3))
        inside.remove(n)
        return n * n

    steps = """
    - {id: all, for_each: "${ns}", as: n, concurrency: 3, collect: ["${loop.index}", "${one}"],
       do: [{id: one, call: square, with: {n: "${n}"}}]}
    - end: "${all}"
    """
    run = await engine.run(steps, {"ns": list(range(9, 0, -1))})
    assert (run.output, max(most)) == ([[index, (9 - index) ** 2] for index in range(9)], 3)
    assert "all[8].one" in [step.id for step in run.steps]
    assert (await engine.run(steps, {"ns": []})).output == []


async def test_nested_loops_see_their_own_items(engine):
    run = await engine.run("""
        - id: rows
          for_each: [1, 2]
          as: row
          concurrency: 2
          do: [{id: cells, for_each: [10, 20], as: cell, do: [], collect: "${row * cell}"}]
          collect: "${cells}"
        - end: "${rows}"
    """)
    assert run.output == [[10, 20], [20, 40]]


PAYOUTS = """
- id: payouts
  for_each: "${people}"
  as: person
  max: 4
  do:
    - {id: sent, effect: pay, with: {to: "${person}", amount: 1}, key: "${run.id}:${person}", rollback: tool,
       approval: {role: finance, when: person == 'vip'}}
  collect: "${sent.to}"
- end: "${payouts}"
"""


async def test_a_waiting_item_frees_its_slot(engine):
    bank = Bank(engine.tools)
    [task] = (await engine.run(PAYOUTS, {"people": ["vip", "a", "b"]})).tasks
    assert (task.step, bank.moves) == ("payouts[0].sent", ["pay a", "pay b"])
    assert (await (await engine.client("boss")).approve(task.id, task.hash)).output == ["vip", "a", "b"]


async def test_after_an_error_no_more_items_start_and_resume_repeats_none(engine):
    bank = Bank(engine.tools)
    bank.script = ["pay", "refuse"]
    run = await engine.run(PAYOUTS, {"people": ["a", "b", "c"]})
    assert (run.error.step, bank.moves) == ("payouts[1].sent", ["pay a"])
    assert (await (await engine.client()).resume(run.run)).output == ["a", "b", "c"]
    assert bank.moves == ["pay a", "pay b", "pay c"]


async def test_a_list_past_max_starts_nothing(engine):
    bank = Bank(engine.tools)
    assert ((await engine.run(PAYOUTS, {"people": list("abcde")})).error.code, bank.calls) == ("budget_exceeded", 0)


async def test_cancel_with_rollback_undoes_newest_first_even_after_a_failure(engine):
    bank = Bank(engine.tools)
    run = await engine.run(PAYOUTS, {"people": ["a", "b", "closed"]})
    for _ in range(2):
        assert (await (await engine.client()).cancel(run.run, rollback=True)).status == "cancelled"
    assert bank.moves == ["pay a", "pay b", "undo b", "undo a"]


async def test_an_error_goes_to_the_nearest_catch_that_names_it(engine):
    @engine.tools.read("broken")
    def broken() -> int:
        raise ToolError("no such thing")

    run = await engine.run("""
        - try:
            - try: [{id: got, call: broken}]
              catch: [{codes: [policy_denied], then: [{end: wrong}]}]
          catch:
            - {codes: [expression_error], then: [{end: wrong}]}
            - {codes: [tool_error], then: [{end: "${error.code} ${error.step}: ${error.message}"}]}
        - end: fine
    """)
    assert run.output == "tool_error got: broken failed: no such thing"


async def test_fail_ends_the_run_even_inside_a_try(engine):
    error = (await engine.run('- {try: [{fail: "order ${1 + 1} is odd"}], catch: [{then: [{end: caught}]}]}')).error
    assert (error.code, error.message) == ("workflow_failed", "order 2 is odd")


BOOKING = """
- try:
    - {id: first, effect: pay, with: {to: a, amount: 1}, key: "a${run.id}", rollback: tool}
    - {id: second, effect: pay, with: {to: b, amount: 1}, key: "b${run.id}", rollback: tool}
    - {id: third, effect: pay, with: {to: closed, amount: 1}, key: "c${run.id}", rollback: tool}
  catch:
    - then: [{undo: [first, second, third]}, {undo: [first]}, {end: undone}]
- end: booked
"""


async def test_undo_rolls_back_what_was_applied_newest_first_and_once(engine):
    bank = Bank(engine.tools)
    run = await engine.run(BOOKING)
    assert (run.output, bank.moves) == ("undone", ["pay a", "pay b", "undo b", "undo a"])
    assert [effect.state for effect in run.effects] == ["undone", "undone", "not_applied"]


async def test_a_failed_undo_escalates(engine):
    bank = Bank(engine.tools)
    bank.script = ["pay", "pay", "pay", "refuse"]
    [task] = (await engine.run(BOOKING)).tasks
    assert (task.kind, bank.moves) == ("review", ["pay a", "pay b"])
    assert (await (await engine.client()).approve(task.id)).output == "undone"
    assert bank.moves[2:] == ["undo b", "undo a"]


async def test_a_loop_of_30000_events_survives_a_restart_and_audits(engine):
    calls = []

    @engine.tools.read("tick")
    async def tick(n: int) -> int:
        calls.append(n)
        return n + 1

    steps = """
    - {id: n, set: 0}
    - while: n < 1000
      max: 1000
      do:
        - {id: next, writes: n, call: tick, with: {n: "${n}"}}
        - {id: padding, for_each: [1, 2, 3, 4, 5, 6, 7], do: []}
    - end: "${n}"
    """
    await engine.run(steps, id="r", detach=True)
    await until(lambda: len(calls) > 500, 200)
    await engine.close()
    client = await engine.client()
    assert ((await client.wait("r")).output, calls) == (1000, list(range(1000)))
    export = await client.journal("r")
    assert sum(len(message.envelope.events) for message in export.messages()) > 30_000
    assert (await client.audit(export)).ok
