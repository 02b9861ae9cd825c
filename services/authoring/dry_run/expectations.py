"""What a dry run did, in a scenario's terms, and how that differs from what was expected. Pure."""

import json
import re
from collections.abc import Iterator
from itertools import chain, groupby, repeat

from interlock.contracts.errors import path_text
from interlock.contracts.ir import IR, Loop
from interlock.contracts.json_schema import schemas
from interlock.contracts.scenarios import Expect
from interlock.contracts.step_ref import StepRef
from interlock.contracts.values import Json, canonical_digest
from interlock.services.authoring.dry_run.runner import DryRun
from interlock.services.authoring.dry_run.scripted import names_of
from interlock.services.check.analysis import Analysis


class StepOrder:
    """Steps that run at the same time finish in any order, so names are put in the order that the spec reads."""

    def __init__(self, ir: IR, analysis: Analysis) -> None:
        rank = {path_text(path): index for index, path in enumerate(analysis.facts)}
        loops = [node for node in ir.nodes if isinstance(node, Loop)]
        self._rank = {step.id: rank.get(step.path, 0) for step in ir.steps.values()} | {
            n.id: rank[n.path] for n in loops
        }

    def __call__(self, name: str) -> list[float]:
        parts = re.findall(r"\[(\d+)\]|([^.\[]+)", StepRef.parse(name).original.name)
        # A fan-out is verified after its items.
        return [*(int(index) if index else self._rank[step] for index, step in parts), float("inf")]


def observed(rehearsal: DryRun, order: StepOrder) -> dict[str, Json]:
    """As a scenario's `expect`."""
    run = rehearsal.run
    verified = [step.id for step in run.steps if step.status == "verified" and not StepRef.parse(step.id).is_undo]
    effects = []
    for undoes, stretch in groupby(rehearsal.script.sent, lambda sent: StepRef.parse(sent.step).is_undo):
        effects += sorted(stretch, key=lambda sent: [] if undoes else order(sent.step))
    seen: dict[str, Json] = {"status": run.status, "path": sorted(verified, key=order)}
    seen["effects"] = [{"step": sent.step, "key": sent.key, "args": sent.args} for sent in effects]
    if run.tasks:
        seen["tasks"] = sorted((task.step for task in run.tasks), key=order)
    if run.error:
        seen["error"] = run.error.code
    return seen | ({"output": run.output} if run.status == "succeeded" else {})


def differences(expect: Expect, rehearsal: DryRun, order: StepOrder) -> Iterator[str]:
    yield from rehearsal.trouble
    world = rehearsal.script.world
    for step, (first, *_) in world.people.items():
        if first.by and ("people", step) not in rehearsal.script.used and not world.inherits(step):
            yield f"{' and '.join(first.by)} should decide {step}, which opened no task"
    seen, run = observed(rehearsal, order), rehearsal.run
    status = expect.status or ("waiting" if expect.tasks else "failed" if expect.error else "succeeded")
    if status != run.status:
        reasons = [run.error.message] if run.error else [f"a person at {task.step}" for task in run.tasks]
        why = "; ".join([*reasons, *run.waiting_for])
        yield f"status: expected {status}, got {run.status}" + (f" ({why})" if why else "")
    for key in ("error", "output", "path", "tasks"):
        if key in expect.model_fields_set:
            expected, got = getattr(expect, key), seen.get(key, [] if key == "tasks" else None)
            yield from _compare(
                key, expected, _as_named(got or [], expected or []) if key in ("path", "tasks") else got
            )
    if expect.effects is not None:
        wanted = [each.step for each in expect.effects]
        applied = _as_named([each["step"] for each in seen["effects"]], wanted)
        yield from _compare("effects", wanted, applied)
        for each, actual in zip(expect.effects, seen["effects"], strict=True) if wanted == applied else ():
            for key in sorted(each.model_fields_set - {"step"}):
                expected = getattr(each, key)
                if key == "args":  # A scenario need not repeat the tool's defaults.
                    expected = schemas.with_defaults(rehearsal.script.argument_schemas[actual["step"]], expected)
                yield from _compare(f"{key} of {each.step}", expected, actual[key])


def _as_named(steps: list[str], expected: list[str]) -> list[str]:
    """The steps' names, with a step inside a loop called by its id wherever the scenario does so."""
    named = []
    for step, wanted in zip(steps, chain(expected, repeat(None)), strict=False):
        short = names_of(step)[-1]
        named.append(short if wanted != step and short in expected else step)
    return named


def _compare(what: str, expected: Json, actual: Json) -> Iterator[str]:
    if canonical_digest(expected) != canonical_digest(actual):
        wanted, got = (json.dumps(each, ensure_ascii=False) for each in (expected, actual))
        yield f"{what}: expected {wanted}, got {got}"
