"""Compares what a dry run did with what its scenario expects. This module does no I/O."""

import json
from collections.abc import Iterator
from itertools import chain, groupby, repeat

from interlock.contracts.durations import instant_text
from interlock.contracts.errors import path_text
from interlock.contracts.ir import IR, Loop
from interlock.contracts.json_schema import schemas
from interlock.contracts.scenarios import Expect, instant
from interlock.contracts.step_ref import StepRef
from interlock.contracts.values import Json, canonical_digest
from interlock.services.authoring.dry_run.coverage import written_paths
from interlock.services.authoring.dry_run.runner import DryRun
from interlock.services.authoring.dry_run.scripted import names_of
from interlock.services.check.analysis import Analysis


class StepOrder:
    """A sort key that puts step names in the spec's order, since parallel steps finish in any order."""

    def __init__(self, ir: IR, analysis: Analysis) -> None:
        # A step ranks after those inside it, as a `parallel` is verified after its branches.
        written = {path: index for index, path in enumerate(written_paths(analysis))}
        last_inside = {path[:end]: index for path, index in written.items() for end in range(len(path) + 1)}
        in_order = sorted(written, key=lambda path: (last_inside[path], -len(path)))
        rank = {path_text(path): index for index, path in enumerate(in_order)}
        self._rank = {step.id: rank.get(step.path, 0) for step in ir.steps.values()}
        self._rank |= {node.id: rank[node.path] for node in ir.nodes if isinstance(node, Loop)}

    def __call__(self, name: str) -> list[float]:
        step = StepRef.parse(name)
        # An agent's numbered call is a parent that has no rank.
        outer = [part for each in step.parents for part in (self._rank.get(each.id), each.position) if part is not None]
        # Infinity sorts a `for_each` step after the steps of its items, since the `for_each` is verified last.
        return [*outer, self._rank[step.id], float("inf")]


def observed(dry_run: DryRun, order: StepOrder) -> dict[str, Json]:
    """Returns what the run did, in the form of a scenario's `expect` section."""
    run = dry_run.run
    verified = [step.id for step in run.steps if step.status == "verified" and not StepRef.parse(step.id).is_undo]
    effects = []
    for undoes, consecutive in groupby(dry_run.script.sent, lambda sent: StepRef.parse(sent.step).is_undo):
        effects += sorted(consecutive, key=lambda sent: [] if undoes else order(sent.step))
    seen: dict[str, Json] = {"status": run.status, "path": sorted(verified, key=order)}
    seen["effects"] = [{"step": sent.step, "key": sent.key, "args": sent.args} for sent in effects]
    if run.tasks:
        seen["tasks"] = sorted((task.step for task in run.tasks), key=order)
    if run.labels:
        seen["labels"] = run.labels
    if run.error:
        seen["error"] = run.error.code
    return seen | ({"output": run.output} if run.status == "succeeded" else {})


def differences(expect: Expect, dry_run: DryRun, order: StepOrder) -> Iterator[str]:
    """Yields a message for each mistake in the scenario, and for each expectation that the run did not meet."""
    yield from dry_run.problems
    world = dry_run.script.world
    for step, (first, *_) in world.people.items():
        if first.by and dry_run.script.is_unused("people", step):
            yield f"{' and '.join(first.by)} should decide {step}, which opened no task"
    seen, run = observed(dry_run, order), dry_run.run
    status = expect.status or ("waiting" if expect.tasks else "failed" if expect.error else "succeeded")
    if status != run.status:
        reasons = [run.error.message] if run.error else [f"a person at {task.step}" for task in run.tasks]
        why = "; ".join([*reasons, *run.waiting_for])
        yield f"status: expected {status}, got {run.status}" + (f" ({why})" if why else "")
    for key in ("error", "output", "path", "tasks"):
        if key in expect.model_fields_set:
            expected, got = getattr(expect, key), seen.get(key, [] if key == "tasks" else None)
            actual = _as_named(got or [], expected or []) if key in ("path", "tasks") else got
            yield from _compare(key, expected, actual)
    for name, label in (expect.labels or {}).items():
        yield from _compare(f"label {name}", label, run.labels.get(name))
    if expect.now is not None:
        yield from _compare("now", instant_text(instant(expect.now)), instant_text(dry_run.now))
    if expect.effects is not None:
        wanted = [each.step for each in expect.effects]
        applied = _as_named([each["step"] for each in seen["effects"]], wanted)
        yield from _compare("effects", wanted, applied)
        for each, actual in zip(expect.effects, seen["effects"], strict=True) if wanted == applied else ():
            for key in sorted(each.model_fields_set - {"step"}):
                expected = getattr(each, key)
                if key == "args":  # A scenario need not repeat the tool's defaults.
                    expected = schemas.with_defaults(dry_run.script.argument_schemas[actual["step"]], expected)
                yield from _compare(f"{key} of {each.step}", expected, actual[key])


def _as_named(steps: list[str], expected: list[str]) -> list[str]:
    """Returns the steps' names, shortening `loop[0].pay` to `pay` wherever the scenario uses the short form."""
    named = []
    for step, wanted in zip(steps, chain(expected, repeat(None)), strict=False):
        short = names_of(step)[-1]
        named.append(short if wanted != step and short in expected else step)
    return named


def _compare(what: str, expected: Json, actual: Json) -> Iterator[str]:
    if canonical_digest(expected) != canonical_digest(actual):
        wanted, got = (json.dumps(each, ensure_ascii=False) for each in (expected, actual))
        yield f"{what}: expected {wanted}, got {got}"
