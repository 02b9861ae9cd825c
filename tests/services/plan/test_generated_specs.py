"""Whatever compiles never reads an unwritten artifact, and ends or waits.

Specs are drawn with no regard for the rules. Those that compile are run through the real stages, and their output is
compared with that of a plain interpreter, which knows nothing of the IR and raises NameError on an unwritten read.
"""

import asyncio
import random
from itertools import count

from interlock.contracts import ToolError
from tests.support.engine import spec

NAMES = ("a", "b", "c")


class SpecGenerator:
    def __init__(self, seed):
        self.random, self.ids, self.effects = random.Random(seed), count(), []

    def read(self):
        return self.random.choice(("n", "n", "n", *NAMES))

    def block(self, depth, in_item=False):
        return [self.step(depth, in_item) for _ in range(self.random.randint(0 if depth else 2, 3))]

    def step(self, depth, in_item):
        pick, name = self.random.choice, f"s{next(self.ids)}"
        value, inner = f"${{({self.read()} + {self.read()} + 1) % 7}}", lambda item=in_item: self.block(depth + 1, item)
        written = {"id": name, "writes": pick(NAMES)}
        kinds = ["set", "set", "call", "call", "effect", "wait", "exit"]
        match pick(kinds + ["if", "if", "switch", "while", "for_each", "try", "try"] * (depth < 3)):
            case "set":
                return written | {"set": value}
            case "call":
                return written | {"call": "risky", "with": {"n": value}}
            case "effect":
                return written | {
                    "effect": "note",
                    "with": {"n": value},
                    "key": f"{name}:${{run.id}}",
                    "rollback": "none",
                }
            case "wait":
                return {"wait": pick([{"for": "1ms"}] * 4 + [{"signal": "never"}] * (not in_item))}
            case "exit":
                return {"if": f"{self.read()} == 2", "then": [pick([{"end": value}, {"fail": "stop"}])]}
            case "if":
                return {"if": f"{self.read()} % 2 == 0", "then": inner(), "else": inner()}
            case "switch":
                return {
                    "switch": [{"when": f"{self.read()} < {k}", "then": inner()} for k in (2, 4)],
                    "default": inner(),
                }
            case "while":
                return {
                    "while": f"{self.read()} > loop.index",
                    "max": 2,
                    "on_max": pick(["stop", "continue"]),
                    "do": inner(),
                }
            case "for_each":
                return {"id": name, "for_each": [1, 2], "do": inner(True), "collect": f"${{{self.read()}}}"}
        return {"try": inner(), "catch": [{"then": inner()}]}


class Stop(Exception):
    def __init__(self, outcome, catchable=False, conflict=False):
        self.outcome, self.catchable, self.conflict = outcome, catchable, conflict


def interpret(block, values):
    """The expressions drawn above are Python too."""

    def compute(source, **extra):
        return eval(source.removeprefix("${").removesuffix("}").replace("loop.index", "index"), {}, values | extra)

    for step in block:
        if "writes" in step:
            value = compute(step.get("set") or step["with"]["n"])
            if "call" in step and value == 3:
                raise Stop("failed", catchable=True)
            if "effect" in step and values["applied"].setdefault(step["key"], value) != value:
                raise Stop("failed", catchable=True, conflict=True)
            values[step["writes"]] = value
        elif "end" in step or "fail" in step:
            raise Stop(compute(step["end"]) if "end" in step else "failed")
        elif "signal" in step.get("wait", ()):
            raise Stop("waiting")
        elif "if" in step:
            interpret(step["then"] if compute(step["if"]) else step.get("else", []), values)
        elif "switch" in step:
            interpret(next((case["then"] for case in step["switch"] if compute(case["when"])), step["default"]), values)
        elif "while" in step:
            for index in count():
                if not compute(step["while"], index=index) or (index == step["max"] and step["on_max"] == "continue"):
                    break
                if index == step["max"]:
                    raise Stop("failed", catchable=True)
                interpret(step["do"], values)
        elif "for_each" in step:
            interpret([*step["do"], {"writes": "collected", "set": step["collect"]}], dict(values))
        elif "try" in step:
            try:
                interpret(step["try"], values)
            except Stop as stop:
                if not stop.catchable:
                    raise
                interpret(step["catch"][0]["then"], values)


async def test_a_spec_that_compiles_does_what_reading_it_top_to_bottom_says(engine):
    @engine.tools.read("risky")
    async def risky(n: int) -> int:
        if n == 3:
            raise ToolError("three")
        return n

    @engine.tools.effect("note")
    async def note(n: int) -> int:
        return n

    client, codes, accepted = await engine.client(), set(), {}
    for seed in range(1500):
        drawing = SpecGenerator(seed)
        prelude = [{"id": name, "writes": name, "set": "${1}"} for name in NAMES if drawing.random.random() < 0.7]
        steps = [*prelude, *drawing.block(0), {"end": f"${{{drawing.read()}}}"}]
        whole = spec("[]", inputs={"n": {"schema": {"type": "integer"}}}, capabilities=["risky", "note"]) | {
            "steps": steps
        }
        report = await client.check(whole)
        codes |= {each.code for each in report.diagnostics if each.severity == "error"}
        accepted |= {seed: whole} if report.ok else {}
        if len(accepted) == 200:
            break
    assert (len(accepted), "invalid_graph" in codes) == (200, True)

    async def agrees(seed, n):
        try:
            interpret(accepted[seed]["steps"], {"n": n, "applied": {}})
        except Stop as stop:
            run = await client.run(accepted[seed], {"n": n})
            codes = ("tool_error", "budget_exceeded", "workflow_failed", *["effect_conflict"] * stop.conflict)
            assert not run.error or run.error.code in codes, (seed, n, run.error)
            assert (run.output if run.status == "succeeded" else run.status) == stop.outcome, (seed, n)
            return run.status
        raise AssertionError(f"seed {seed} compiled, and a path through it does not end")

    statuses = set()
    for seed in accepted:
        statuses.update(await asyncio.gather(*(agrees(seed, n) for n in (1, 2, 4))))
    assert statuses == {"succeeded", "failed", "waiting"}
