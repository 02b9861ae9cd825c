"""Moving data keys to a new master key, on both journals."""

import asyncio
import subprocess

import pytest

from interlock.contracts.errors import Unavailable
from interlock.journal.backends.jetstream.storage import JetStreamStorage
from interlock.journal.backends.sqlite.storage import SqliteStorage
from interlock.journal.data_keys import DataKeys
from interlock.journal.key_rotation import rotate
from tests.faults.payment_project import SETTINGS, PaymentProject
from tests.support.bank import Bank

OLD, NEW = "o" * 32, "n" * 32


@pytest.fixture(params=["sqlite", "jetstream"])
async def store(request, tmp_path):
    if request.param == "sqlite":
        storage = await SqliteStorage.open(str(tmp_path / "journal.db"))
    else:
        storage = await JetStreamStorage.open(request.getfixturevalue("nats").url)
    yield storage
    await storage.close()


async def make_keys(store, master, count):
    keys = DataKeys(store, master)
    names = await asyncio.gather(*(keys.create() for _ in range(count)))
    return {name: await keys.get(name) for name in names}, [await store.get_secret(name) for name in names]


def lingering(folder, values):
    """The values of which a part is still in a file. Another process reads, since closing a file drops its locks."""
    stored = subprocess.run(["cat", *folder.rglob("*")], capture_output=True).stdout
    return [value for value in values if value[-24:] in stored]


async def rotated(store, fallback=OLD, dry_run=False):
    return dict(await rotate(DataKeys(store, NEW, fallback), store, dry_run, lambda: None))


@pytest.mark.parametrize("old", [OLD, None], ids=["from a key", "from none"])
async def test_every_key_moves_and_no_old_copy_is_left_on_disk(store, tmp_path, old):
    keys, copies = await make_keys(store, old, 120)
    await DataKeys(store).destroy(erased := keys.popitem()[0])
    assert await rotated(store, old, dry_run=True) == {"old": 119}
    assert len(lingering(tmp_path, copies)) == 119
    assert await rotated(store, old) == {"old": 119}
    assert lingering(tmp_path, copies) == []
    assert {name: await DataKeys(store, NEW).get(name) for name in (*keys, erased)} == keys | {erased: None}
    with pytest.raises(Unavailable, match="has not been given"):
        await DataKeys(store, old).get(next(iter(keys)))
    assert await rotated(store, None) == {"current": 119}


async def test_keys_that_no_given_key_opens_are_left_as_they_are(store):
    keys, copies = await make_keys(store, OLD, 2)
    assert await rotated(store, "x" * 32) == {"unreadable": 2}
    assert [await store.get_secret(name) for name in keys] == copies


async def test_erasures_that_race_two_rotations_always_win(store, tmp_path):
    keys, copies = await make_keys(store, OLD, 30)

    async def erase(name, after_s):
        await asyncio.sleep(after_s)
        await DataKeys(store).destroy(name)

    erased = list(keys)[::2]
    erasures = (erase(name, 0.003 * n) for n, name in enumerate(erased))
    await asyncio.gather(rotated(store), rotated(store), *erasures)
    assert {name: await DataKeys(store, NEW).get(name) for name in keys} == keys | dict.fromkeys(erased)
    assert (await store.count_secrets(), lingering(tmp_path, copies)) == (15, [])


async def test_a_key_erased_between_its_reading_and_its_writing_stays_erased(store):
    [name], [copy] = await make_keys(store, OLD, 1)
    await store.destroy_secret(name)
    assert (await store.replace_secret(name, copy, b"new"), await store.get_secret(name)) == (False, None)


async def test_the_old_copy_that_a_killed_rotation_leaves_is_removed_by_the_next(store, tmp_path):
    keys, copies = await make_keys(store, OLD, 1)
    [(name, key)] = keys.items()
    await store.put_secret(name, DataKeys(store, NEW)._wrapped(name, key))
    assert lingering(tmp_path, copies) == copies
    assert await rotated(store) == {"current": 1}
    assert (lingering(tmp_path, copies), await DataKeys(store, NEW).get(name)) == ([], key)


@pytest.mark.parametrize("old", [OLD, None])
def test_workers_one_step_apart_share_a_throttles_count(old):
    steps = [(old, None), (old, NEW), (NEW, old), (NEW, None)]
    names = [set(DataKeys(None, *step).fingerprints("vendor")) for step in steps]
    assert all(names[n] & names[n + 1] for n in range(3))
    assert (len(names[0]), len(names[3]), names[0] & names[3]) == (1, 1, set())


def test_the_command_moves_a_waiting_runs_key_while_a_worker_runs(shell, backend):
    payments, shell.env = PaymentProject(shell), shell.env | {"OLD": OLD, "NEW": NEW}

    def use(keys):
        (shell.folder / "interlock.yaml").write_text(f"{SETTINGS}encrypt: all\n{keys}\n")

    use("")
    assert "there is no master key" in shell("rotate-master-key", status=2).err
    use("master_key_env: OLD\nfallback_master_key_env: NEW")
    assert "there is no journal" in shell("rotate-master-key", status=2, env={"INTERLOCK_JOURNAL": "typo.db"}).err
    shell.start("serve", "all")
    [task] = shell.json(*payments.command("large"), status=3)["tasks"]
    use("master_key_env: NEW")
    assert "1 open with no key given here" in shell("rotate-master-key", status=1).out
    use("master_key_env: NEW\nfallback_master_key_env: OLD")
    assert "1 would move" in shell("rotate-master-key", "--dry-run").out
    assert shell.json("rotate-master-key")["moved"] == 1
    use("master_key_env: NEW")
    assert shell.json("rotate-master-key", "--dry-run")["current"] == 1
    assert shell.json("approve", task["id"], "--hash", task["hash"], "--as", "boss")["status"] == "succeeded"
    assert (payments.paid(), shell.json("audit", "large")["ok"]) == (["large"], True)


async def test_a_rate_that_was_used_up_before_the_switch_stays_used_up(engine):
    bank = Bank(engine.tools)
    steps = '- {id: paid, effect: pay, with: {to: a, amount: 1}, key: "${key}", rollback: none}\n- end: done'
    engine.settings["throttle"] = [{"capability": "pay", "rate": "1/h", "previews": False}]
    await engine.client()
    engine.journal.data_keys = DataKeys(engine.journal.storage, OLD, NEW)
    assert (await engine.run(steps, {"key": "first"})).status == "succeeded"
    engine.journal.data_keys = DataKeys(engine.journal.storage, NEW)
    await engine.run(steps, {"key": "second"}, id="second", detach=True)
    await engine.reaches("second", lambda shown: any("throttle" in each for each in shown.waiting_for))
    assert bank.calls == 1
