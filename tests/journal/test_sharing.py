"""A large value that a fan-out's items share is stored once, and every reader gets it back."""

import asyncio
import json

import msgspec
import pytest

from interlock.contracts import envelopes
from interlock.contracts import events as e
from interlock.contracts.envelopes import Malformed, NewerFormat
from interlock.contracts.errors import InterlockError
from interlock.journal import encryption, routing, sharing
from interlock.journal.audit import audit
from interlock.journal.backends.sqlite.storage import SqliteStorage
from interlock.journal.export import Export
from interlock.journal.store import INLINE_BYTES, Journal, Origin
from interlock.services.authoring.replay.decisions import Replay
from interlock.services.client import Client
from tests.support.conversions import Conversions
from tests.support.engine import spec

SECRET = "patient-7731"
READING = """
- id: all
  for_each: "${x.rows}"
  max: 1000
  concurrency: 10
  collect: "${paid}"
  do:
    - {id: found, set: "${x.by[item.id]}", checks: {within: self <= x.limit}}
    - if: item.id in x.ids
      then:
        - {id: seen, call: look, with: {n: "${x.rows[loop.index].n}"}, checks: {within: self < size(x.rows)}}
    - id: paid
      effect: pay
      with: {n: "${found}"}
      key: "${run.id}-${x.ids[loop.index]}"
      rollback: none
      checks: {within: args.n <= x.limit}
      confirm: {same: "self == x.by[item.id]"}
- end: "${sum(all)}"
"""
PASSING = """
- id: all
  for_each: "${x.rows}"
  max: 1000
  concurrency: 10
  collect: "${paid}"
  do:
    - {id: seen, call: look, with: {n: "${item.n}", whole: "${x}"}}
    - id: paid
      effect: pay
      with: {n: "${seen}", whole: {all: "${x}", own: "${item}"}}
      key: "${run.id}-${item.id}"
      rollback: none
- end: "${sum(all)}"
"""
TOOLS = """
from interlock.contracts import Toolbox
tools = Toolbox()

@tools.read("look")
async def look(n: int, whole: dict | None = None) -> int:
    return n if whole is None else whole.pop("rows")[n]["n"]

@tools.effect("pay")
async def pay(n: int, whole: dict | None = None) -> int:
    return n if whole is None else whole["all"].pop("rows")[n]["n"]
"""
either_way = pytest.mark.parametrize("encrypt", ["classified", "all"], ids=["plain", "encrypted"])


def table(size):
    rows = [{"n": n, "id": f"k{n:04}", "text": SECRET * 8} for n in range(size)]
    return {"limit": size, "rows": rows, "ids": [row["id"] for row in rows], "by": {r["id"]: r["n"] for r in rows}}


def inputs(steps, size):
    # Small fields beside the rows would be copied with the arguments, and would blur the count of bytes.
    return {"x": table(size) if steps is READING else {"rows": table(size)["rows"]}}


def stored_bytes(export):
    records = [*export.records, *(record for ledger in export.ledgers.values() for record in ledger)]
    return sum(len(record.data) for record in records) + sum(map(len, export.blobs.values()))


def shared_blobs(export):
    records = [*export.records, *(record for ledger in export.ledgers.values() for record in ledger)]
    return {each.blob for record in records for each in envelopes.decode(record.data).shared}


@pytest.fixture
def fan_out(engine):
    declared = {}
    exec(TOOLS, declared)
    engine.tools = declared["tools"]

    async def run(steps, size, id="r"):
        done = await engine.run(steps, inputs(steps, size), id=id)
        assert (done.error, done.output) == (None, sum(range(size)))
        return await (await engine.client()).journal(id)

    return run


@either_way
@pytest.mark.parametrize("fuse", [True, False], ids=["fused", "queued"])
@pytest.mark.parametrize("steps", [READING, PASSING], ids=["reading", "passing"])
async def test_storage_grows_in_proportion_to_the_rows(engine, fan_out, steps, fuse, encrypt):
    engine.settings |= {"encrypt": encrypt, "workers": {"fuse": fuse}}
    small, large = await fan_out(steps, 20, "a"), await fan_out(steps, 40, "b")
    assert stored_bytes(large) < 2.05 * stored_bytes(small)
    assert len(shared_blobs(large)) == 1


async def test_conversions_do_not_grow_with_the_rows(fan_out, monkeypatch):
    conversions = Conversions(monkeypatch)
    await fan_out(READING, 20, "a")
    few = len(conversions.sizes)
    await fan_out(READING, 40, "b")
    assert 0 < len(conversions.sizes) - few <= few < 20


async def test_a_models_checks_share_what_they_read(engine, model):
    steps = """
    - {id: all, for_each: "${x.rows}", max: 20, collect: "${one}", do: [
        {id: one, agent: {model: llm, prompt: Go}, schema: {type: integer}, checks: {within: self <= x.limit}}]}
    - end: "${sum(all)}"
    """
    model.says(1)
    run = await engine.run(steps, {"x": table(20)})
    assert (run.error, run.output) == (None, 20)
    export = await (await engine.client()).journal(run.run)
    sharers = {type(m.event) for m in export.messages() if envelopes.decode(m.record.data).shared}
    assert sharers == {e.CallModel, e.Replied}


@either_way
@pytest.mark.parametrize("steps", [READING, PASSING], ids=["reading", "passing"])
async def test_an_export_replays_and_its_audit_covers_the_shared_value(engine, fan_out, steps, encrypt):
    engine.settings["encrypt"] = encrypt
    text = (await fan_out(steps, 20)).encode().decode()
    client = await engine.client()
    replay = Replay(Export.decode(text))
    assert (replay.problem, replay.state.halted.output) == (None, sum(range(20)))
    for export in (Export.decode(text), await client.journal("r", sealed=True)):
        require_covered(export, await client.key())


def require_covered(export, pem):
    [blob] = shared_blobs(export)
    assert audit(export, [pem]).problems == ()
    export.blobs[blob] += b" "
    assert audit(export, [pem]).problems == (f"the stored value {blob} was changed",)
    del export.blobs[blob]
    assert audit(export, [pem]).problems == (f"the stored value {blob} was removed",)


@pytest.mark.parametrize("steps", [READING, PASSING], ids=["reading", "passing"])
async def test_erasure_makes_a_shared_value_unreadable_and_keeps_the_audit(engine, fan_out, steps):
    engine.settings["encrypt"] = "all"
    await fan_out(steps, 20)
    assert SECRET.encode() not in b"".join(file.read_bytes() for file in engine.folder.glob("journal.db*"))
    admin = await engine.client("admin")
    await admin.erase("r")
    export = await admin.journal("r")
    with pytest.raises(encryption.KeyGone):
        await engine.journal.open(next(each for each in export.records if envelopes.decode(each.data).shared))
    for started, *_ in export.ledgers.values():
        assert (await engine.journal.open(started)).event.args == {}
        assert [message.event.args for message in export.messages([started])] == [{}]
    assert len(export.ledgers) == 20
    require_covered(export, await admin.key())


@either_way
async def test_stages_in_separate_processes_share_one_blob(shell, nats, encrypt):
    (shell.folder / "tools.py").write_text(TOOLS)
    settings = {"tools": [{"python": "tools.py"}], "policy": [{"name": "all", "allow": "*"}], "encrypt": encrypt}
    (shell.folder / "interlock.yaml").write_text(json.dumps(settings))
    shell.env["INTERLOCK_JOURNAL"] = nats.url
    shell.start("serve", "gateway", "parse", "check", "plan")
    shell.start("serve", "execute", "commit")
    shell.start("serve", "verify")
    async with Client(shell.folder, journal=nats.url) as client:
        for steps in (READING, PASSING):
            run = await client.run(spec(steps, inputs={"x": {}}), inputs(steps, 20))
            assert (run.error, run.output) == (None, sum(range(20)))
            export = await client.journal(run.run)
            assert Replay(export).problem is None
            require_covered(export, await client.key())


@pytest.fixture
async def journal(tmp_path):
    journal = Journal(await SqliteStorage.open(str(tmp_path / "journal.db")))
    yield journal
    await journal.storage.close()


@pytest.fixture(params=["plain", "encrypted"])
async def origin(request, journal):
    return Origin("r", key=await journal.data_keys.create() if request.param == "encrypted" else None)


def invoke(args=None, reads=None, step="all[0].one"):
    return e.Invoke(step, 1, "look", "bot", 1, args or {}, reads or {})


async def append(journal, origin, *events):
    return await journal.append("plan", routing.reader(events[-1]), origin, events)


async def test_a_cold_reader_fetches_a_value_once_and_every_record_gets_one_object(journal, origin, monkeypatch):
    x, fetched, get_blob = table(50), [], journal.storage.get_blob
    records = [await append(journal, origin, invoke({"n": n}, {"item": n, "x": x})) for n in range(10)]
    monkeypatch.setattr(journal.storage, "get_blob", lambda blob: fetched.append(blob) or get_blob(blob))
    reader = Journal(journal.storage)
    events = [each.event for each in await asyncio.gather(*map(reader.open, records))]
    assert events == [invoke({"n": n}, {"item": n, "x": x}) for n in range(10)]
    assert (len(fetched), len({id(each.reads["x"]) for each in events})) == (1, 1)


async def test_an_artifact_is_not_encoded_again_for_each_record(journal, origin, monkeypatch):
    x, reader, sizes, encode = table(50), Journal(journal.storage), [], msgspec.json.encode
    read = (await reader.open(await append(journal, origin, invoke(reads={"x": x})))).event
    monkeypatch.setattr(msgspec.json, "encode", lambda value: sizes.append(len(encode(value))) or encode(value))
    await append(journal, origin, invoke(reads={"x": x}))
    await append(reader, origin, read)
    assert 0 < max(sizes) < 1000


@pytest.mark.parametrize(
    "args",
    [
        {"text": "x" * 3000},
        {"a": {}, "b": [None, {"c": "x" * 3000, "blob": "sha256:0", "shared": []}], "d": "x" * 3000},
        {f"key{n}": n for n in range(1000)},
        {"rows": [f"{n}" * 3000 for n in range(10)]},
        {"deep": [[[[[[["x" * 3000]]]]]]]},
    ],
)
async def test_arguments_of_any_shape_come_back_as_they_were(journal, origin, args):
    record = await append(journal, origin, invoke(args))
    assert (len(record.data) < 1000, len(envelopes.blobs_of(record.data))) == (True, 1)
    assert msgspec.json.encode((await Journal(journal.storage).open(record)).event) == msgspec.json.encode(invoke(args))


async def test_a_record_may_share_a_value_and_be_offloaded_too(journal, origin):
    event = e.Propose("all[0].one", 1, "x" * INLINE_BYTES, {"x": table(50)})
    record = await append(journal, origin, event)
    assert (len(envelopes.blobs_of(record.data)), (await Journal(journal.storage).open(record)).event) == (2, event)


async def test_only_a_record_that_shares_has_the_newer_format(journal, origin):
    x = table(50)
    events = [invoke(reads={"x": x}), invoke(reads={"x": 1}), invoke({"x": x}, {"x": x}, step="once")]
    stored = [json.loads((await append(journal, origin, event)).data) for event in events]
    assert [(each["v"], "shared" in each) for each in stored] == [(2, True), (1, False), (1, False)]
    with pytest.raises(NewerFormat):
        envelopes.decode(json.dumps(stored[0] | {"v": 3}).encode())


async def test_a_small_record_is_not_searched(journal, origin, monkeypatch):
    monkeypatch.delattr(sharing, "large_values")
    event = invoke({"n": 1}, {"x": {"limit": 1}})
    assert (await journal.open(await append(journal, origin, event))).event == event


@pytest.mark.parametrize("place", [[], [0], [9, "reads", 0], ["a", "reads"], [0, "step"], [0, "reads", 9], [0, 0]])
async def test_a_place_that_does_not_exist_is_malformed(journal, origin, place):
    record = await append(journal, origin, invoke(reads={"x": table(50)}))
    stored = json.loads(record.data)
    stored["shared"][0]["places"] = [place]
    with pytest.raises(Malformed):
        await journal.open(record._replace(data=json.dumps(stored).encode()))


async def test_an_encrypted_record_does_not_open_without_its_list_of_shared_values(journal):
    origin = Origin("r", key=await journal.data_keys.create())
    record = await append(journal, origin, invoke(reads={"x": table(50)}))
    with pytest.raises(Malformed, match="cannot be decrypted"):
        await journal.open(record._replace(data=json.dumps(json.loads(record.data) | {"shared": []}).encode()))


@pytest.mark.parametrize("found", [None, b"{}"])
async def test_a_missing_or_changed_value_is_a_damaged_journal(journal, origin, found, monkeypatch):
    record = await append(journal, origin, invoke(reads={"x": table(50)}))
    monkeypatch.setattr(journal.storage, "get_blob", lambda blob: asyncio.sleep(0, found))
    with pytest.raises(InterlockError, match="missing or has been changed"):
        await journal.open(record)


async def test_a_long_encrypted_runs_attestation_is_read_from_its_blob_with_or_without_the_key(journal):
    origin = Origin("r", key=await journal.data_keys.create())
    event = e.Attested(1, {"payload": "x" * INLINE_BYTES})
    record = await journal.append("commit", routing.reader(event), origin, [event])
    assert (await journal.open(record)).event == event
    await journal.data_keys.destroy(origin.key)
    assert (await journal.open(record)).event == event


async def test_no_other_event_of_an_encrypted_run_is_read_from_a_clear_blob(journal):
    record = await append(journal, Origin("r"), e.Propose("one", 1, "x" * INLINE_BYTES))
    stored = json.loads(record.data) | {"key": await journal.data_keys.create()}
    with pytest.raises(Malformed, match="cannot be decrypted"):
        await journal.open(record._replace(data=json.dumps(stored).encode()))
