"""The gate benchmark's simulation, statistics and split. No data or model is needed."""

import asyncio
from xml.etree import ElementTree

import pytest

from interlock.contracts.prompts import Reply
from ops.bench.gate import emails, real, run
from ops.bench.gate.arms import MODEL, build_project, gate_off, read_spec, run_arm
from ops.bench.gate.catalog import catalog_tools
from ops.bench.gate.replies import StoredModel
from ops.bench.gate.shares import wilson
from ops.bench.gate.simulation import simulate

ROW = {
    "email_id": "e-1",
    "email_body": "Nobody can buy my teapot P00T0T",
    "product_id": "P00T0T",
    "listing_price": "5.0",
    "listing_status_details": "Awaiting a photo",
    "seller_intent": "listed",
    "action": "share listing status",
}


class MistakenModel:
    ANSWERS = (("product", '"P00T0T"'), ("topic", '"advice"'), ("asked", "0"), ("comparison", '"different"'))

    def __init__(self, capability):
        self.capability, self.prompts = capability, []

    async def prepare(self):
        pass

    async def consult(self, prompt, context):
        self.prompts.append(prompt)
        return Reply(dict(self.ANSWERS).get(context.step, '"no action"'), input_tokens=prompt.estimated_tokens)


@pytest.mark.parametrize(
    ("count", "total", "interval"),
    [(0, 10, (0, 0.2775)), (10, 10, (0.7225, 1)), (50, 100, (0.4038, 0.5962)), (81, 263, (0.2553, 0.3662))],
)
def test_wilson_intervals(count: int, total: int, interval: tuple[float, float]) -> None:
    assert wilson(count, total) == pytest.approx(interval, abs=1e-4)


def test_no_detectable_fault_is_delivered() -> None:
    result = asyncio.run(simulate("All detectable", 30, seed=1))
    assert result.off.count("wrong") > 0 == result.on.count("wrong")
    assert result.on.count("right") > result.off.count("right")
    assert result.on.count("person") > 0 == result.off.count("person")
    assert result.on.tokens.repair > 0 == result.off.tokens.repair
    assert 0 < result.on.tokens.reinjection < result.on.tokens.total


def test_every_plausible_fault_is_delivered() -> None:
    result = asyncio.run(simulate("All plausible", 30, seed=1))
    assert result.on.grades == result.off.grades
    assert result.on.count("wrong") > 0


def test_no_product_is_on_both_sides_of_the_split() -> None:
    development, test = emails.split([{"product_id": f"p{index % 70}"} for index in range(200)])
    assert len(development) >= emails.DEVELOPMENT_ROWS
    assert len(test) == emails.TEST_ROWS
    assert not {row["product_id"] for row in development} & {row["product_id"] for row in test}


async def test_both_arms_get_the_same_first_answers(tmp_path) -> None:
    project = build_project()
    project.tools = catalog_tools([ROW])
    model = MistakenModel(project.models[MODEL].capability)
    stored, spec, cases = StoredModel(model, tmp_path), read_spec(real.SPEC), [real.case_of(ROW)]
    assert (await run_arm(project, stored, gate_off(spec), cases)).grades == ("wrong",)
    model.prompts.clear()
    assert (await run_arm(project, stored, spec, cases)).grades == ("person",)
    assert [len(prompt.messages) for prompt in model.prompts if "Objective" in prompt.instructions] == [3, 5]


def test_the_command_prints_tables_and_draws_a_chart(tmp_path, capsys) -> None:
    assert run.main(["--runs", "2", "--chart", str(tmp_path / "gate.svg")]) == 0
    assert "| All plausible | on |" in capsys.readouterr().out
    assert "A simulation" in "".join(ElementTree.parse(tmp_path / "gate.svg").getroot().itertext())
