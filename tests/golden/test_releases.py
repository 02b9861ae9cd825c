"""Every version must open, list, audit, replay and finish the journals that `record.py` made with each release.

These tests use only the client and the commands, so that no change to the internals is a reason to edit them.
"""

import json
import tarfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from interlock.contracts.errors import InterlockError
from tests.golden import released_tags
from tests.golden.deployment import BACKENDS, SPECS, deployed, has_ended, outline, until

ARCHIVES = [
    folder / f"{name}.tar.xz" for folder in sorted(Path(__file__).parent.glob("releases/*")) for name in BACKENDS
]
every_archive = pytest.fixture(
    scope="module", params=ARCHIVES, ids=lambda file: f"{file.parent.name}-{file.name.partition('.')[0]}"
)


@contextmanager
def restored(archive, folder):
    with tarfile.open(archive) as tar:
        tar.extractall(folder, filter="data")
    with deployed(folder, archive.name.partition(".")[0]) as deployment:
        deployment.recorded = json.loads((folder / "runs.json").read_text())
        deployment.earlier = deployment.mutations()
        yield deployment


@every_archive
def idle(request, tmp_path_factory):
    """A journal with no worker, so that it stays as the release left it."""
    with restored(request.param, tmp_path_factory.mktemp("idle")) as deployment:
        deployment.serve_gateway()
        del deployment.recorded["retained"]  # The gateway erases it.
        yield deployment


@every_archive
def live(request, tmp_path_factory):
    """A journal with today's workers. Each test that shares it has runs and keys of its own."""
    with restored(request.param, tmp_path_factory.mktemp("live")) as deployment:
        deployment.shell.start("serve", "all")
        yield deployment


def new_mutations(deployment, order):
    """What today's version has had the provider do under the keys of one order."""
    return [each for each in deployment.mutations()[len(deployment.earlier) :] if order in each["key"].split(":")]


async def require_sound(deployment, run):
    async with deployment.client() as client:
        assert (await client.audit(run)).problems == ()
    replayed = deployment.shell.json("replay", run)
    assert replayed["ok"]
    assert replayed["decisions"] > 0


async def test_it_holds_every_kind_of_event_and_ledger_entry(idle):
    async with idle.client() as client:
        exports = [(await client.journal(run)).encode() for run in idle.recorded]
    lines = [json.loads(line) for export in exports for line in export.splitlines()]
    envelopes = [(line["kind"], line["envelope"]) for line in lines if "envelope" in line]

    def tags(kind):
        return {event["type"] for found, each in envelopes if found == kind for event in each.get("events", ())}

    assert tags("record") >= released_tags.EVENTS
    assert tags("ledger") >= released_tags.LEDGER_ENTRIES
    assert {"sealed", "blob"} <= {field for _, envelope in envelopes for field in envelope}


async def test_its_runs_are_listed_and_shown_as_the_release_showed_them(idle):
    async with idle.client() as client:
        listed = [(each.run, each.status) for each in await client.runs(limit=1000) if each.run != "retained"]
        assert listed == [(run, shown["status"]) for run, shown in idle.recorded.items()]
        assert {run: outline(await client.show(run)) for run in idle.recorded} == idle.recorded
        # An expired task may be left out.
        tasks = {task.id for task in await client.acting_as("admin").tasks()} | {"expiring.1"}
        assert tasks == {task[0] for shown in idle.recorded.values() for task in shown["tasks"]}
        assert [call.reply and call.reply.text for call in await client.prompts("deferred")] == ["an order"] * 2


async def test_its_ended_runs_pass_an_audit_with_the_stored_key(idle):
    ended = [run for run, shown in idle.recorded.items() if shown["status"] not in ("running", "waiting")]
    key = (idle.folder / "key.pem").read_text()
    async with idle.client() as client:
        problems = {run: (await client.audit(run, key)).problems for run in ended}
    assert problems == dict.fromkeys(ended, ())
    assert {"paid", "failed", "rolled-back", "erased", "rejected"} <= problems.keys()


def test_its_runs_replay(idle):
    replays = {run: idle.shell.json("replay", run, status=None) for run in idle.recorded}
    assert replays.pop("erased")["error"]["code"] == "not_found"
    assert {run: each.get("problem") or each.get("error") for run, each in replays.items() if not each["ok"]} == {}
    assert [run for run, each in replays.items() if not each["decisions"]] == ["queued"]


async def nothing(client, view):
    pass


async def approve(client, view):
    [task] = view.tasks
    await client.acting_as("counsel" if "legal" in task.roles else "lead").approve(task.id, task.hash, detach=True)


async def approve_each(client, view):
    for task in view.tasks:
        await client.acting_as("lead").approve(task.id, task.hash, detach=True)


async def answer(client, view):
    await client.acting_as("lead").answer(view.tasks[0].id, 42, detach=True)


async def signal(client, view):
    await client.signal(view.run, "delivered", "on time", detach=True)


async def resume(client, view):
    await client.resume(view.run, detach=True)


async def find_applied(client, view):
    await client.acting_as("admin").resolve(view.tasks[0].id, receipt="found", detach=True)


async def find_not_applied(client, view):
    await client.acting_as("admin").resolve(view.tasks[0].id, not_applied=True, detach=True)


def paid(run, amount):
    """The output and the mutations of a run that pays once."""
    return f"receipt for pay:{run}", [{"key": f"pay:{run}", "amount": amount}]


# Per run: the one act that it needs, its output, and what the provider does after the upgrade.
FINISHES = {
    "approval": (approve, *paid("approval", 1000)),
    "second-approval": (approve, *paid("second-approval", 5000)),
    "encrypted": (approve, *paid("encrypted", 1000)),
    "review": (approve, *paid("review", 100)),
    "escalated": (approve, *paid("escalated", 100)),
    "question": (answer, *paid("question", 42)),
    "signal": (signal, "receipt for pay:signal, on time", []),
    "timer": (nothing, *paid("timer", 100)),
    "backoff": (nothing, *paid("backoff", 100)),
    "unknown-applied": (find_applied, "found", []),
    "unknown-lost": (find_not_applied, "receipt for wire:unknown-lost", [{"key": "wire:unknown-lost"}]),
    "fan-out": (
        approve_each,
        [f"receipt for pay:fan-out:{amount}" for amount in (1, 1000, 2000, 3000)],
        [{"key": f"pay:fan-out:{amount}", "amount": amount} for amount in (2000, 3000)],
    ),
    "mid-turn": (nothing, "an order", [{"key": "pay:mid-turn", "amount": 100}]),
    "mid-read": (nothing, *paid("mid-read", 100)),
    "mid-effect": (nothing, "receipt for pay:mid-effect", []),
    "queued": (nothing, *paid("queued", 100)),
    "set-aside": (resume, *paid("set-aside", 100)),
    "failed": (resume, *paid("failed", 100)),
    "decimal-approval": (
        approve,
        "receipt for refund:decimal-approval",
        [{"key": "refund:decimal-approval", "amount": "120.50"}],
    ),
}


@pytest.mark.parametrize("run", FINISHES)
async def test_a_parked_run_finishes(live, run):
    act, output, mutations = FINISHES[run]
    async with live.client() as client:
        await act(client, await client.show(run))
        view = await until(client, run, lambda view: has_ended(view) or (act is not nothing and view.tasks))
    assert (view.status, view.output) == ("succeeded", output), view
    assert sorted(new_mutations(live, run), key=str) == mutations
    await require_sound(live, run)


async def test_an_agent_repeats_only_the_turn_that_had_no_answer(live):
    async with live.client() as client:
        await until(client, "mid-turn", has_ended)
    assert [request["messages"][-1]["role"] for request in live.model.requests] == ["tool"]


async def test_a_parked_run_is_rolled_back(live):
    async with live.client() as client:
        await client.cancel("to-roll-back", rollback=True, detach=True)
        view = await until(client, "to-roll-back", has_ended)
    assert (view.status, view.error, view.effects[0].state) == ("cancelled", None, "undone")
    assert new_mutations(live, "to-roll-back") == [{"key": "undo:pay:to-roll-back"}]
    await require_sound(live, "to-roll-back")


async def test_a_timer_that_is_not_due_does_not_fire(live):
    async with live.client() as client:
        await until(client, "timer", has_ended)
        assert (await client.show("dormant")).status == "waiting"
        await client.cancel("dormant", detach=True)
        assert (await until(client, "dormant", has_ended)).status == "cancelled"
    assert new_mutations(live, "dormant") == []
    await require_sound(live, "dormant")


async def test_an_approval_expires(live):
    async with live.client() as client:
        assert (await until(client, "expiring", has_ended)).error.code == "approval_denied"
    assert new_mutations(live, "expiring") == []
    await require_sound(live, "expiring")


async def test_a_run_is_erased_once_its_retention_is_over(live):
    async with live.client() as client:
        view = await until(client, "retained", lambda view: view.erased)
    assert (view.status, view.output) == ("succeeded", None)
    assert live.shell.json("audit", "retained", "--key", "key.pem")["ok"]


async def test_an_approval_that_left_a_default_out_is_asked_again_at_most_once(live):
    async with live.client() as client:
        await approve(client, await client.show("default-approval"))
        if (view := await until(client, "default-approval")).tasks:
            assert new_mutations(live, "default-approval") == []
            await approve(client, view)
        assert (await until(client, "default-approval")).status == "succeeded"
    assert new_mutations(live, "default-approval") == [{"key": "ship:default-approval", "speed": "slow"}]
    await require_sound(live, "default-approval")


async def test_a_parked_run_writes_a_number_in_a_key_as_the_release_did(live):
    async with live.client() as client:
        await signal(client, await client.show("number-signal"))
        assert (await until(client, "number-signal")).output == "Invoice 566712523.0"
    assert new_mutations(live, "566712523.0") == [{"key": "book:566712523.0"}]
    await require_sound(live, "number-signal")


async def submit_again(deployment, spec, inputs, workflow=None):
    async with deployment.client() as client:
        view = await client.run(spec, inputs, workflow=workflow, detach=True)
        return await until(client, view.run)


@pytest.mark.parametrize(
    ("workflow", "inputs", "key"),
    [
        ("pay", {"order": "paid"}, "pay:paid"),
        ("pay", {"order": "refused-once"}, "pay:refused-once"),
        ("pay", {"order": "withdrawn"}, "pay:withdrawn"),
        ("secret", {"order": "sealed"}, "pay:sealed"),
        ("wiring", {"order": "resolved"}, "wire:resolved"),
        ("shipping", {"order": "default"}, "ship:default"),
        ("numbered", {"number": 566712522}, "book:566712522.0"),
        ("claim", {"order": "decimal", "amount": "120.50"}, "refund:decimal"),
    ],
)
async def test_an_applied_key_is_reused(live, workflow, inputs, key):
    view = await submit_again(live, SPECS[workflow], inputs)
    assert (view.status, [(each.key, each.state) for each in view.effects]) == ("succeeded", [(key, "reused")]), view
    assert view.effects[0].receipt == ("found by a person" if workflow == "wiring" else f"receipt for {key}")
    assert new_mutations(live, key.partition(":")[2]) == []


@pytest.mark.parametrize(("order", "amount"), [("paid", 7), ("erased", 100), ("rolled-back", 100)])
async def test_a_key_that_cannot_be_reused_is_not_applied_again(live, order, amount):
    view = await submit_again(live, SPECS["pay"], {"order": order, "amount": amount})
    assert view.error.code == "effect_conflict"
    assert new_mutations(live, order) == []


async def test_a_key_is_not_applied_again_when_a_number_in_its_arguments_is_written_another_way(live):
    view = await submit_again(live, SPECS["notice"], {"number": 566712522})
    [effect] = view.effects
    assert effect.key == "notify:566712522.0"
    assert effect.state == "reused" or view.error.code == "effect_conflict"
    assert new_mutations(live, "566712522.0") == []


async def test_a_published_workflow_runs_by_name(live):
    assert (await submit_again(live, None, {"order": "published"}, "pay")).effects[0].state == "reused"
    assert (await submit_again(live, None, {"order": "new"}, "pay")).status == "succeeded"
    assert new_mutations(live, "published") + new_mutations(live, "new") == [{"key": "pay:new", "amount": 100}]


@pytest.mark.parametrize(
    ("run", "workflow", "inputs"),
    [
        ("paid", "priced", {"order": "paid"}),
        ("sealed", "secret", {"order": "sealed"}),
        ("number", "numbered", {"number": 566712522}),
    ],
)
async def test_the_same_submission_is_still_the_same_run(live, run, workflow, inputs):
    async with live.client() as client:
        assert outline(await client.run(SPECS[workflow], inputs, id=run, detach=True)) == live.recorded[run]
        with pytest.raises(InterlockError) as refusal:
            await client.run(SPECS["pay"], {"order": "another"}, id=run, detach=True)
    assert refusal.value.code == "conflict"


def test_every_run_that_had_not_ended_is_finished_here(idle):
    unfinished = {run for run, shown in idle.recorded.items() if shown["status"] in ("running", "waiting")}
    assert unfinished - FINISHES.keys() == {"to-roll-back", "dormant", "expiring", "default-approval", "number-signal"}
