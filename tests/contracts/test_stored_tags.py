"""A stored tag never changes, and a record with a tag from a later version waits for that version."""

import asyncio
import json
import re
from types import SimpleNamespace
from typing import get_args
from urllib.request import urlopen

import pytest
from msgspec import Struct

from interlock.contracts import envelopes, events, ledger_entries
from interlock.contracts.envelopes import Malformed, NewerFormat
from interlock.contracts.errors import InterlockError
from interlock.journal import routing, subjects
from interlock.journal.store import INLINE_BYTES, Origin
from interlock.services.client import Client
from tests.golden import released_tags
from tests.support.servers import wait_for

SPEC = """
version: 1
workflow: waiting
intent: {owner: tests, objective: Wait for a signal.}
inputs: {note: {classification: %s}}
steps: [{wait: {signal: go}}, {end: done}]
acceptance: {done: output == 'done'}
"""
FORMS = ("plain", "sealed", "offloaded", "sealed-offloaded")


class Later(Struct, tag_field="type", tag="from_a_later_version"):
    text: str


def envelope(stored):
    return json.dumps({"v": 1, "run": "r", "at": 0, "writer": "w", "events": stored}).encode()


def test_every_released_tag_can_still_be_read():
    assert sorted((released_tags.EVENTS | released_tags.LEDGER_ENTRIES) - envelopes.TAGS) == []


def test_every_concrete_class_is_in_the_union_under_a_tag_of_its_own():
    kinds, unvisited = set(), [events.Event]
    while unvisited:
        kinds.add(kind := unvisited.pop())
        unvisited += [each for each in kind.__subclasses__() if each.__module__.startswith("interlock.")]
    # A class that names no tag gets its class's name for one.
    tagged = {kind for kind in kinds if kind.__struct_config__.tag != kind.__name__}
    assert {kind for kind in kinds if not kind.__subclasses__()} - tagged == set()
    assert set(get_args(events.RunEvent)) == {kind for kind in tagged if not issubclass(kind, ledger_entries.Entry)}
    assert set(get_args(ledger_entries.LedgerEntry)) == {
        kind for kind in tagged if issubclass(kind, ledger_entries.Entry)
    }
    assert len(envelopes.TAGS) == len(tagged)


@pytest.mark.parametrize(
    "stored",
    [
        [{"type": "from_a_later_version"}],
        [{"type": "parked"}, {"type": "from_a_later_version", "amount": 1}],
        [{"type": "renewed", "at": "in a later form"}, {"type": "from_a_later_version"}],
    ],
)
def test_an_unknown_type_is_a_newer_format(stored):
    with pytest.raises(NewerFormat, match="from_a_later_version"):
        envelopes.decode(envelope(stored))
    with pytest.raises(NewerFormat, match="from_a_later_version"):
        envelopes.decode_events(json.dumps(stored).encode())


@pytest.mark.parametrize(
    "stored",
    [7, "text", {"type": "x"}, [7], [{}], [{"type": 7}], [{"type": "renewed"}], [{"type": "seen", "principal": 7}]],
)
def test_events_of_no_format_are_malformed(stored):
    with pytest.raises(Malformed):
        envelopes.decode(envelope(stored))
    with pytest.raises(Malformed):
        envelopes.decode_events(json.dumps(stored).encode())


@pytest.mark.parametrize("data", [b"", b"\x00\xff", b"{}", b'{"v": 1}', b'{"events": [{"type": "x"}]}', b"[" * 100_000])
def test_bytes_that_are_no_envelope_are_malformed(data):
    with pytest.raises(Malformed):
        envelopes.decode(data)


@pytest.fixture
async def served(shell, backend):
    """A worker in a process of its own, with a client and direct access to its journal."""
    (shell.folder / "interlock.yaml").write_text("workers: {lease: 1s}\n")
    url = shell.start("serve", "all", "--http", "0").ready["http"]

    def deliveries(ending):
        with urlopen(f"{url}/metrics") as response:
            pattern = rf'^interlock_messages_total{{.*ending="{ending}".*}} (\S+)'
            return sum(map(float, re.findall(pattern, response.read().decode(), re.MULTILINE)))

    async with Client(shell.folder, journal=shell.env.get("INTERLOCK_JOURNAL")) as client:
        journal = await client.project.open_journal()

        async def records(run):
            return await journal.read_fresh(journal.history(run))

        async def reach(run, status):
            async with asyncio.timeout(60):
                while (await client.show(run)).status != status:  # noqa: ASYNC110
                    await asyncio.sleep(0.02)

        async def park(run):
            spec = SPEC % ("confidential" if "sealed" in run else "internal")
            await client.run(spec, {"note": "text"}, id=run, detach=True)
            await reach(run, "waiting")

        yield SimpleNamespace(
            client=client, journal=journal, deliveries=deliveries, records=records, reach=reach, park=park
        )
        await journal.storage.close()


async def test_a_worker_leaves_an_unknown_type_waiting(served):
    journal, appended = served.journal, {}
    for form in FORMS:
        await served.park(form)
    for form in FORMS:
        key = envelopes.decode((await served.records(form))[0].data).key
        later = Later("x" * (INLINE_BYTES if "offloaded" in form else 1))
        appended[form] = record = await journal.append("gateway", routing.PLAN, Origin(form, key=key), [later])
        stored = json.loads(record.data)
        assert ("key" in stored, "blob" in stored) == ("sealed" in form, "offloaded" in form)
        with pytest.raises(NewerFormat):
            await journal.open(record)

    # Each is delivered again and again.
    wait_for(lambda: served.deliveries("postponed") >= 2 * len(FORMS), "the records to be delivered twice")
    for form in FORMS:
        with pytest.raises(InterlockError) as refusal:
            await served.client.signal(form, "go", detach=True)
        assert refusal.value.code == "newer_format"
        assert (await served.records(form))[-1] == appended[form]
    waiting, _ = await journal.queues.backlog(routing.PLAN)
    assert (waiting, served.deliveries("set_aside")) == (len(FORMS), 0)

    await served.park("other")
    await served.client.signal("other", "go", detach=True)
    await served.reach("other", "succeeded")


async def test_a_worker_sets_garbage_aside_and_the_run_goes_on(served):
    await served.park("run")
    address = subjects.run_address("run", served.journal.storage.shards, "gateway", routing.PLAN)
    sequence = await served.journal.storage.append(address, envelope([{"type": 7}]))
    wait_for(lambda: served.deliveries("set_aside") == 1, "the record to be set aside")
    [event] = envelopes.decode((await served.records("run"))[-1].data).events
    assert (type(event), event.record, event.blocks) == (events.SetAside, sequence, False)
    await served.client.signal("run", "go", detach=True)
    await served.reach("run", "succeeded")
    assert served.deliveries("postponed") == 0
