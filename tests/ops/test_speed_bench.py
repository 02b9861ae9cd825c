"""The benchmark measures runs that happened, and its table is right. Nothing here is timed."""

import asyncio

import pytest

from ops.bench.speed import growth, ours, workload
from ops.bench.speed.__main__ import table
from ops.bench.speed.workload import Figures


@pytest.mark.parametrize("effects", [False, True])
async def test_each_step_is_gated_and_the_run_attested(tmp_path, effects):
    async with ours.deployed("embedded", tmp_path) as client:
        assert await (await ours.runner(client, effects=effects))("r") == workload.ORDER | {"n": 10}
        assert (await client.audit("r")).ok
        assert [effect.state for effect in (await client.show("r")).effects] == ["applied"] * 10 * effects
        events = [event for message in (await client.journal("r")).messages() for event in message.envelope.events]
        assert sum(getattr(event, "checks", ()) == ("advanced",) for event in events) == 11


async def test_a_wrong_result_stops_it():
    with pytest.raises(RuntimeError, match="wrong result"):
        await workload.timed(lambda run: asyncio.sleep(0, workload.ORDER | {"n": 9}))


def test_ratios_are_of_medians_against_restates_rate_and_the_best_peers_time():
    trials = {
        "Temporal": [Figures(100, 10)] * 3,
        "Restate": [Figures(400, 40), Figures(500, 20), Figures(9000, 30)],
        "Interlock, embedded": [Figures(1000, 5), Figures(1, 6), Figures(2000, 4)],
    }
    assert table(trials).splitlines()[2] == "| Interlock, embedded | 1,000 | 1 to 2,000 | 2.00 | 5.0 | 0.50 |"


async def test_a_runs_records_take_under_15_kb(tmp_path, capsys):
    await growth.storage("embedded", tmp_path, 2)
    assert 10 < float(capsys.readouterr().out.split()[2]) < 15
