"""The notices of a task that the planner announces again."""

from interlock.contracts.views import Task
from interlock.services.client.embedded import Embedded
from tests.support.engine import PRINCIPALS, until

DAY_S = 86_400
STEPS = """
    - id: pay
      effect: bank.pay
      with: {cents: 900}
      key: k
      rollback: none
      approval:
        {role: finance, count: 2, title: "Pay ${args.cents}", remind: 2d, escalate: {after: 3d, role: cfo},
         amend: {cents: self <= args.cents}}
    - end: paid
"""


async def test_a_reminder_an_escalation_and_an_amendment_each_reach_those_who_may_still_decide(engine, monkeypatch):
    sent, publish = [], Embedded._publish

    async def noted(self, subject, view):
        if isinstance(view, Task):
            sent.append((subject.removeprefix("interlock.tasks."), view))
        await publish(self, subject, view)

    async def notices(count):
        await until(lambda: len(sent) >= count)
        found = sorted((name, task.title, task.reminders, task.escalated_to) for name, task in sent)
        sent.clear()
        return found

    @engine.tools.effect("bank.pay")
    def pay(cents: int) -> int:
        return cents

    monkeypatch.setattr(Embedded, "_publish", noted)
    engine.settings["principals"] = PRINCIPALS | {"chief": {"roles": ["cfo"]}}
    [task] = (await engine.run(STEPS)).tasks
    boss, chief = await engine.client("boss"), await engine.client("chief")
    assert await notices(2) == [("boss", "Pay 900", 0, ()), ("deputy", "Pay 900", 0, ())]
    await boss.approve(task.id, task.hash)
    engine.skip(2 * DAY_S + 1)
    assert await notices(1) == [("deputy", "Pay 900", 1, ())]
    assert await chief.runs() == await chief.tasks() == []

    engine.skip(DAY_S)
    assert await notices(2) == [("chief", "Pay 900", 1, ("cfo",)), ("deputy", "Pay 900", 1, ("cfo",))]
    # Enough later runs that the inbox must find this one through the index.
    for _ in range(10):
        await engine.run("[{id: go, wait: {signal: go}}, {end: 1}]")
    assert [(each.id, each.title) for each in await chief.tasks()] == [(task.id, "Pay 900")]

    await chief.amend(task.id, {"cents": 500})
    assert await notices(3) == [(name, "Pay 500", 0, ("cfo",)) for name in ("boss", "chief", "deputy")]
    assert [each.title for each in await chief.tasks()] == ["Pay 500"]
