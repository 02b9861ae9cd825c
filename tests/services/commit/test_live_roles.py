"""Edits of the settings' principals, while the stages run. Payments are counted at the provider."""

import json

import pytest

from interlock.contracts.errors import InterlockError
from interlock.services.adapters.python.adapter import PythonAdapter
from interlock.services.adapters.throttling import buckets
from interlock.services.project import Project
from tests.support.bank import Bank
from tests.support.engine import PRINCIPALS, spec, until

PAY = "{id: paid, effect: pay, with: {to: a, amount: 9}, key: k, rollback: tool, approval: {role: finance, count: 2}}"
STEPS = f"[{PAY}, end: 1]"
DAVE = {"Dave@Example.com": {"roles": ["finance"]}}


@pytest.fixture
def bank(engine):
    def project():
        write(engine, {})
        loaded = Project.load(engine.folder)
        loaded.tools = {name: PythonAdapter(tool) for name, tool in engine.tools.tools.items()}
        return loaded

    engine.project = project
    return Bank(engine.tools)


def write(engine, principals):
    settings = engine.settings | {"principals": PRINCIPALS | principals}
    (engine.folder / "interlock.yaml").write_text(json.dumps(settings))


async def approve(engine, person, run):
    return await (await engine.client(person)).approve(run.tasks[0].id, run.tasks[0].hash)


async def test_a_new_person_counts_once_however_spelt_and_a_removed_role_voids_an_approval(engine, bank):
    run = await engine.run(STEPS)
    with pytest.raises(InterlockError, match="dave@example"):
        await approve(engine, "dave@example.com", run)
    write(engine, DAVE)
    for spelling in ("DAVE@example.com", "dave@EXAMPLE.com"):
        assert (await approve(engine, spelling, run)).tasks[0].approved_by == ("dave@example.com",)
    write(engine, {})
    again = await approve(engine, "boss", run)
    assert (again.status, again.tasks[0].approved_by, bank.calls) == ("waiting", ("boss",), 0)
    assert ((await approve(engine, "deputy", again)).status, bank.moves) == ("succeeded", ["pay a"])


async def test_policy_follows_a_submitters_roles_and_no_spelling_approves_their_own_run(engine, bank):
    dave = await engine.client("Dave@example.com")
    assert (await dave.run(spec(STEPS))).error.code == "policy_denied"
    write(engine, DAVE)
    run = await dave.run(spec(STEPS))
    with pytest.raises(InterlockError, match="cannot approve its effects"):
        await approve(engine, "dave@Example.com", run)
    await approve(engine, "boss", run)
    write(engine, {})
    assert ((await approve(engine, "deputy", run)).error.code, bank.calls) == ("policy_denied", 0)


async def test_a_role_that_is_removed_while_a_payment_waits_for_a_throttle_stops_it(engine, bank):
    async def has_a_waiting_call():
        rows = (await engine.journal.tables.scan("throttles")).values()
        return any(buckets.decode(row).waiting for row in rows)

    @engine.tools.effect("wire")
    async def wire(to: str, amount: int) -> dict:
        """It has no preview function, so it waits for its permit only after it has been cleared."""
        sent.append(to)
        await bank.release.wait()
        return {}

    sent, steps = [], STEPS.replace("effect: pay", "effect: wire").replace("rollback: tool", "rollback: none")
    engine.settings["throttle"] = [{"capability": "wire", "concurrency": 1}]
    run = await approve(engine, "boss", await engine.run(steps))
    await engine.run("[{id: x, effect: wire, with: {to: b, amount: 1}, key: b, rollback: none}, end: 1]", detach=True)
    await until(lambda: sent)
    await (await engine.client("deputy")).approve(run.tasks[0].id, run.tasks[0].hash, detach=True)
    await until(has_a_waiting_call)
    write(engine, {"boss": {}})
    bank.release.set()
    await engine.reaches(run.run, lambda shown: shown.status != "running")
    assert sent == ["b"]


@pytest.mark.parametrize("text", ["", "principals: [", "principals: {a.b: {}}", None])
async def test_a_broken_or_missing_file_leaves_the_principals_as_they_were(engine, bank, caplog, text):
    admin, file = await engine.client("admin"), engine.folder / "interlock.yaml"
    file.unlink() if text is None else file.write_text(text)
    assert [person.name for person in await admin.people()] == sorted(PRINCIPALS)
    assert caplog.text.count("the principals stay as they were") == 1
    file.write_text("principals: {admin: {roles: operator}}\nmisspelt: elsewhere")
    assert [person.name for person in await admin.people()] == ["admin"]
