"""The effect pass allows what is safe, and its hints lead to nothing less safe."""

from tests.support.engine import spec

ASKING_AGAIN = """
- {id: paid, set: false}
- while: "!paid"
  max: 3
  do:
    - try:
        - {id: pay, effect: bank.pay, key: "pay:${invoice}", rollback: none, approval: {role: finance}}
        - {id: done, set: true, writes: paid}
      catch: [{codes: approval_denied, then: [{id: again, set: true}]}]
- end: paid
"""


async def test_a_while_that_asks_again_pays_an_invoice_once_over_two_runs(engine):
    payments = []

    @engine.tools.effect("bank.pay")
    def pay() -> str:
        payments.append(1)
        return "receipt"

    boss = await engine.client("boss")
    [warning] = (await boss.check(spec(ASKING_AGAIN, inputs={"invoice": {}}))).diagnostics
    assert (warning.severity, "${" in warning.hint) == ("warning", False)
    run = await engine.run(ASKING_AGAIN, {"invoice": "i-1"})
    run = await boss.reject(run.tasks[0].id)
    run = await boss.approve(run.tasks[0].id, run.tasks[0].hash)
    second = await engine.run(ASKING_AGAIN, {"invoice": "i-1"})
    assert (run.status, second.status, payments) == ("succeeded", "succeeded", [1])


async def test_an_effect_among_an_agents_tools_is_one_mistake(engine, model):
    @engine.tools.effect("ops.restart")
    def restart() -> str: ...

    engine.settings["policy"] += [{"name": "careful", "require_approval": "ops.*", "approvers": "finance"}]
    steps = "[{id: fix, agent: {model: llm, prompt: Fix it, tools: [ops.restart]}}, {end: done}]"
    [found] = (await (await engine.client()).check(spec(steps))).diagnostics
    assert (found.code, "approval: {role: ROLE}" in found.hint) == ("unsafe_effect", True)
