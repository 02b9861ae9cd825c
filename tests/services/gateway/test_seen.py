"""Whoever is handed a run's values is journaled as having seen it."""

import pytest

from interlock.contracts.events import Seen
from tests.support.bank import Bank
from tests.support.engine import spec

PAY = """
    - {id: paid, effect: pay, with: {to: "${to}", amount: 5}, key: k, rollback: none%s}
    - end: done
    """


async def seen_by(client, run):
    export = await client.journal(run)
    return [event.principal for each in export.messages() for event in each.envelope.events if isinstance(event, Seen)]


@pytest.mark.parametrize(
    "ask",
    [
        lambda client: client.journal("r", sealed=True),
        lambda client: client.audit("r"),
        lambda client: client.tasks(),
        lambda client: client.tasks("r"),
    ],
    ids=["sealed", "audit", "tasks", "tasks of the run"],
)
async def test_an_auditor_who_gets_an_unencrypted_runs_values_is_journaled_once(engine, connect, ask):
    Bank(engine.tools)
    bot = await connect()
    await bot.run(spec(PAY % ", approval: {role: finance}", inputs={"to": {}}), {"to": "ann"}, id="r")
    await bot.acting_as("examiner").runs()
    assert await bot.acting_as("boss").tasks()
    assert await seen_by(bot, "r") == []
    for _ in range(2):
        await ask(bot.acting_as("examiner"))
    assert await seen_by(bot, "r") == ["examiner"]


async def test_a_sealed_export_of_an_encrypted_run_shows_nothing_and_is_not_journaled(engine, connect):
    Bank(engine.tools)
    bot = await connect()
    await bot.run(spec(PAY % "", inputs={"to": {"classification": "restricted"}}), {"to": "ann lee"}, id="r")
    assert b"ann lee" not in (await bot.acting_as("examiner").journal("r", sealed=True)).encode()
    assert await seen_by(bot, "r") == []


async def test_an_export_whose_ledger_shows_another_runs_values_is_journaled_in_that_run(engine, connect):
    Bank(engine.tools)
    bot, source = await connect(), spec(PAY % "", inputs={"to": {}})
    await bot.run(source, {"to": "ann lee"}, id="first")
    rival = bot.acting_as("rival")
    assert (await rival.run(source, {"to": "bob"}, id="second")).error.code == "effect_conflict"
    assert await seen_by(bot, "first") == []
    assert b"ann lee" in (await rival.journal("second")).encode()
    assert await seen_by(bot, "first") == ["rival"]
