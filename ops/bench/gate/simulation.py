"""Runs the real stages with a simulated model that makes seeded mistakes."""

import json
import random
import re
from typing import NamedTuple

from interlock.contracts.capabilities import Capability
from interlock.contracts.prompts import Prompt, Reply
from interlock.contracts.tools import Context
from ops.bench.gate.arms import MODEL, Case, build_project, gate_off, read_spec, run_arm
from ops.bench.gate.shares import Comparison

STEPS = 5
FAULT_RATE = 0.1


class Mix(NamedTuple):
    """The percentage of the model's mistakes that are of each kind."""

    malformed: int
    breaking: int
    unsure: int
    plausible: int


MIXES = {
    "All detectable": Mix(40, 40, 20, 0),
    "Mostly detectable": Mix(40, 30, 20, 10),
    "Even": Mix(25, 25, 25, 25),
    "Mostly plausible": Mix(10, 10, 10, 70),
    "All plausible": Mix(0, 0, 0, 100),
}


class FaultyModel:
    """A simulated model. A mistake depends only on the seed, run, step and attempt, so both arms meet the same."""

    def __init__(self, capability: Capability, mix: Mix, seed: int) -> None:
        self.capability, self._mix, self._seed = capability, mix, seed

    async def prepare(self) -> None:
        pass

    async def consult(self, prompt: Prompt, context: Context) -> Reply:
        generator = random.Random(f"{self._seed}/{context.run}/{context.step}/{len(prompt.messages)}")
        fault = generator.choices(Mix._fields, self._mix)[0] if generator.random() < FAULT_RATE else None
        given = re.search(r'"last": (-?\d+)', prompt.messages[0].text)
        # If its input is not a number, the model continues with a wrong number.
        right = int(given[1]) + 1 if given else 0
        value = {None: right, "malformed": "about that", "breaking": -1000}.get(fault, right + 1000)
        answer = {"value": value, "confidence": 0.4 if fault == "unsure" else 0.9}
        text = json.dumps(answer if "confidence" in prompt.instructions else {"value": value})
        return Reply(text, input_tokens=prompt.estimated_tokens, output_tokens=len(text) // 3)


async def simulate(name: str, runs: int, seed: int) -> Comparison:
    project = build_project()
    model = FaultyModel(project.models[MODEL].capability, MIXES[name], seed)
    spec = read_spec("chain.yaml")
    bare = gate_off(spec, "min_confidence")
    # This schema accepts any value, but still makes the step ask for JSON.
    bare["steps"] = [step | {"schema": {}} if "agent" in step else step for step in bare["steps"]]
    # The inputs are far enough from 0 that no two mistakes cancel out.
    cases = [Case({"start": start}, {"result": start + STEPS}) for start in range(10_000, 10_000 + runs)]
    return Comparison(name, await run_arm(project, model, bare, cases), await run_arm(project, model, spec, cases))
