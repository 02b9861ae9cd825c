import asyncio

from msgspec.structs import replace

from interlock.contracts.events import Compiled, Parsed, Rejected, Submitted
from interlock.journal.store import Journal, OpenedRecord
from interlock.services.check.stage import Check
from interlock.services.parse import stage as parse_stage


async def test_a_slow_catalog_is_read_once_for_many_runs_and_again_before_any_refusal(engine):
    engine.tools.read("look")(lambda: 1)
    await engine.run('- {id: a, call: look}\n- end: "${a}"', id="r")
    first, *rest = (await (await engine.client()).journal("r")).messages()
    parsed = next(event for message in rest for event in message.envelope.events if isinstance(event, Parsed))
    assert isinstance(first.event, Submitted)
    message = OpenedRecord(first.record, replace(first.envelope, events=(first.event, parsed)))
    offered, reads, now = {}, 0, 0.0
    journal = Journal(engine.journal.storage, lambda: now)

    async def catalog():
        nonlocal reads, now
        reads, now = reads + 1, now + 5
        await asyncio.sleep(0)
        return dict(offered)

    check = Check(journal, engine.project().settings, catalog)

    async def verdicts(count):
        return {type(each.events[0]) for each in await asyncio.gather(*(check(message, False) for _ in range(count)))}

    assert (await verdicts(1), reads) == ({Rejected}, 1)
    offered |= engine.project().catalog
    assert (await verdicts(50), reads) == ({Compiled}, 2)
    offered, now = {}, now + 1
    assert (await verdicts(1), reads) == ({Rejected}, 3)


async def test_a_spec_that_many_runs_bring_at_once_is_parsed_once(engine, monkeypatch):
    parsed, parse = [], parse_stage.parse
    monkeypatch.setattr(parse_stage, "parse", lambda text: parsed.append(text) or parse(text))
    await engine.client()
    runs = await asyncio.gather(*(engine.run("- end: 1") for _ in range(20)))
    assert ([run.output for run in runs], len(parsed)) == ([1] * 20, 1)
