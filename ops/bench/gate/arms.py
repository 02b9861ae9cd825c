"""Runs cases through the pipeline, with the gate on or off."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from interlock.contracts.settings import Settings
from interlock.contracts.values import Json
from interlock.services.adapters.models.adapter import ModelAdapter
from interlock.services.client import Client
from interlock.services.project import Project
from ops.bench.gate.meter import MeteredModel
from ops.bench.gate.shares import Arm, Grade, grade

Spec = dict[str, Any]

MODEL = "model.default"
CONCURRENT_RUNS = 32


@dataclass(frozen=True)
class Case:
    """The inputs of one run, with the output that is expected."""

    inputs: Mapping[str, Json]
    expected: Json
    """Read only to grade a run that has ended."""


def read_spec(name: str) -> Spec:
    return yaml.safe_load(Path(__file__).with_name(name).read_text())


def gate_off(spec: Spec, *also: str) -> Spec:
    """Returns the spec with no checks or repairs on its agent steps, and without the options in `also`."""
    dropped = ("checks", *also)
    steps = [
        {key: value for key, value in step.items() if key not in dropped} | {"repairs": 0} if "agent" in step else step
        for step in spec["steps"]
    ]
    return spec | {"steps": steps}


def build_project(**model: Json) -> Project:
    settings = {
        "journal": ":memory:",
        "models": {MODEL: {"name": "openai:local", **model}},
        "principals": {"benchmark": {"roles": ["clerk"]}, "supervisor": {"roles": ["supervisor"]}},
        "policy": [{"name": "everything", "allow": ["*"], "roles": ["clerk"]}],
    }
    return Project(Settings.model_validate(settings), Path("interlock.yaml").absolute())


async def run_arm(project: Project, model: ModelAdapter, spec: Spec, cases: Sequence[Case]) -> Arm:
    """Runs every case on a new journal, and answers no task. A run's id is `case-` and the case's index."""
    meter = MeteredModel(model)
    project.models = {MODEL: meter}
    slots = asyncio.Semaphore(CONCURRENT_RUNS)
    async with Client(project, principal="benchmark") as client:
        workflow = (await client.publish(spec)).workflow

        async def run_case(index: int, case: Case) -> Grade:
            async with slots:
                return grade(await client.run(workflow=workflow, inputs=case.inputs, id=f"case-{index}"), case.expected)

        grades = await asyncio.gather(*(run_case(index, case) for index, case in enumerate(cases)))
    return Arm(tuple(grades), await meter.tokens())
