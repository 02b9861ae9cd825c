"""Tests that lists are paged and filtered, and read no more runs than they show."""

from tests.support.engine import until

STEPS = """
- switch:
    - {when: n % 3 == 0, then: [{id: said, ask: {role: finance, question: Well?}}]}
    - {when: n % 3 == 1, then: [{fail: unlucky}]}
  default: []
- end: 1
"""


async def test_paging_and_filters_find_every_run_once_without_scanning(engine, monkeypatch):
    for n in range(36):
        await engine.run(STEPS, {"n": n}, id=f"r{n}")
    await engine.close()
    client, boss = await engine.client(), await engine.client("boss")
    monkeypatch.setattr(engine.journal.storage, "scan", None)

    async def every(**wanted):
        found = []
        while page := await client.runs(limit=5, before=found[-1] if found else None, **wanted):
            found += [run.run for run in page]
        return found

    assert await every() == [f"r{n}" for n in reversed(range(36))]
    for status, remainder in [("waiting", 0), ("failed", 1), ("succeeded", 2)]:
        assert await every(status=status) == [f"r{n}" for n in reversed(range(remainder, 36, 3))]
    assert await every(workflow="other") == []
    assert [task.run for task in await boss.tasks()] == await every(status="waiting")
    assert len(await boss.tasks(limit=3)) == 3
    monkeypatch.undo()

    await boss.answer("r0.1", 1)
    await client.cancel("r1", rollback=True)

    async def settled():
        return not {"r0", "r1"} & {
            *await engine.journal.tables.scan("needy"),
            *await engine.journal.tables.scan("failed"),
        }

    await until(settled)
    assert [run.run for run in await client.runs(status="cancelled")] == ["r1"]
