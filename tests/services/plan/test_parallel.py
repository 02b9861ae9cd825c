"""`parallel`: branches that run together."""

import pytest

from tests.support.gated_bank import GatedBank, pay

ASK = "ask: {role: finance, question: Well}"


@pytest.fixture
def bank(engine):
    return GatedBank(engine)


async def answer(engine, run, step, value):
    shown = await engine.reaches(run, lambda shown: step in [task.step for task in shown.tasks])
    [task] = [task for task in shown.tasks if task.step == step]
    return await (await engine.client("boss")).answer(task.id, value)


async def test_branches_wait_for_people_together_and_their_artifacts_are_read_afterwards(engine, bank):
    run = await engine.run(f"""
        - {{id: base, set: 1}}
        - parallel:
            legal: [{{id: terms, {ASK}}}, {pay("lawyer")}]
            finance: [{{id: limit, {ASK}}}, {{id: more, writes: base, set: "${{base + 1}}"}}]
            nothing: []
        - end: ["${{terms}}", "${{limit}}", "${{lawyer}}", "${{base}}"]
    """)
    assert [task.step for task in run.tasks] == ["terms", "limit"]
    await answer(engine, run.run, "terms", "net 30")
    await engine.reaches(run.run, lambda shown: shown.status == "waiting" and bank.seen)
    await engine.close()
    await answer(engine, run.run, "limit", 5)
    assert ((await engine.ends(run.run)).output, bank.seen) == (["net 30", 5, "lawyer", 2], ["lawyer"])


async def test_after_an_error_the_other_branches_finish_and_the_catch_can_undo_them(engine, bank):
    run = await engine.run(f"""
        - try:
            - parallel:
                bad: [{pay("nobody")}]
                slow: [{{id: wait_for_me, {ASK}}}, {pay("ann")}]
          catch: [{{then: [{{undo: [ann]}}, {{end: "${{error.step}}"}}]}}]
        - end: fine
    """)
    assert [(step.id, "no such account" in step.error.message) for step in run.steps if step.error] == [
        ("nobody", True)
    ]
    await answer(engine, run.run, "wait_for_me", 1)
    assert ((await engine.ends(run.run)).output, bank.seen) == ("nobody", ["ann", "-ann"])


async def test_resume_runs_only_the_branch_that_failed(engine, bank):
    answers = iter([0, 1])

    @engine.tools.read("stock.count")
    def count() -> int:
        return next(answers)

    run = await engine.run(f"""
        - parallel:
            one: [{pay("ann")}]
            two: [{{id: n, call: stock.count, checks: {{some: self > 0}}}}]
        - end: ["${{ann}}", "${{n}}"]
    """)
    assert run.error.code == "verification_failed"
    assert ((await (await engine.client()).resume(run.run)).output, bank.seen) == (["ann", 1], ["ann"])


async def test_branches_in_loops_read_the_loop_and_an_undo_reaches_every_iteration(engine, bank):
    run = await engine.run(f"""
        - while: loop.index < 2
          max: 2
          do:
            - parallel:
                a: [{pay("first", "a${loop.index}")}]
                b: [{{parallel: {{c: [{{id: seen, set: "${{loop.index}}", labels: {{round: "${{self}}"}}}}]}}}}]
        - parallel: {{back: [{{undo: [first]}}]}}
        - end: done
    """)
    assert (bank.seen, run.labels) == (["a0", "a1", "-a1", "-a0"], {"round": 1})
    assert {"while-1[1].first", "while-1[1].seen"} <= {step.id for step in run.steps}


async def test_an_item_whose_branches_wait_gives_up_its_slot_and_takes_one_before_it_goes_on(engine, bank):
    run = await engine.run(f"""
        - id: each
          for_each: [ann, bob]
          do: [{{parallel: {{only: [{{id: ok, {ASK}}}, {pay("send", "${item}")}]}}}}]
          collect: ${{send}}
        - end: ${{each}}
    """)
    assert [task.step for task in run.tasks] == ["each[0].ok", "each[1].ok"]
    bank.gate.clear()
    boss = await engine.client("boss")
    await boss.answer(run.tasks[1].id, 1, detach=True)
    await bank.entered.wait()
    await boss.answer(run.tasks[0].id, 1, detach=True)
    await engine.settles()
    assert [effect.step for effect in (await boss.show(run.run)).effects] == ["each[1].send"]
    bank.gate.set()
    assert ((await engine.ends(run.run)).output, bank.seen) == (["ann", "bob"], ["bob", "ann"])


async def test_a_cancel_closes_every_branch_and_rolls_back(engine, bank):
    run = await engine.run(f"""
        - parallel:
            a: [{pay("ann")}, {{wait: {{signal: go}}}}]
            b: [{{id: ok, {ASK}}}]
        - end: done
    """)
    run = await (await engine.client()).cancel(run.run, rollback=True)
    assert (run.status, run.tasks, bank.seen) == ("cancelled", (), ["ann", "-ann"])
