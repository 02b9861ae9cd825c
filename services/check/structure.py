"""A document as a `Spec`. Parts with the wrong form are reported and stood in for, so the rest is still checked."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, field

from pydantic import ValidationError

from interlock.contracts import validation
from interlock.contracts.errors import FieldPath, did_you_mean
from interlock.contracts.positions import Finding
from interlock.contracts.spec import STEP_KINDS, Spec
from interlock.contracts.values import Json

MAX_STEPS = 20_000
_BLOCK_KEYS = ("steps", "then", "else", "default", "do", "try")
# Options that no other check depends on, so that a step is still checked when one of them is wrong.
_INERT = ("timeout", "retry", "max", "concurrency", "on_max", "fresh", "escalation", "clause", "after")
_STAND_INS: dict[str, Json] = {"version": 1, "workflow": "_", "intent": {"owner": "_", "objective": "_"}}


@dataclass
class Form:
    spec: Spec | None
    findings: list[Finding] = field(default_factory=list)
    broken: set[FieldPath] = field(default_factory=set)
    """The steps and sections that were stood in for. Nothing more is said about them."""
    vague: set[str] = field(default_factory=set)
    """Names that a broken part may have defined."""


def read_form(value: Json) -> Form:
    if not isinstance(value, dict):
        hint = "a spec starts with version, workflow, intent and steps; `interlock init` writes one"
        return Form(None, [Finding("invalid_spec", "the spec is empty or is not a mapping", (), hint)])
    if _count_steps(value.get("steps")) > MAX_STEPS:
        message = f"the spec has more than {MAX_STEPS:,} steps"
        return Form(None, [Finding("invalid_spec", message, ("steps",), "use for_each, or split the workflow")])
    try:
        return Form(Spec.model_validate(value))
    except ValidationError as error:
        form = Form(None, [_sharpen(each, value) for each in validation.findings(error, Spec, value, "invalid_spec")])
    repaired = deepcopy(value)
    for finding in sorted(form.findings, key=lambda each: -len(_step_around(each.path, value))):
        if not _drop_option(form, repaired, finding):
            _stand_in(form, repaired, value, finding.path)
    try:
        form.spec = Spec.model_validate(repaired)
    except ValidationError:
        form.spec = None
    return form


def _count_steps(block: Json) -> int:
    steps = [step for step in block if isinstance(step, dict)] if isinstance(block, list) else []
    inner = (step[key] for step in steps for key in (*_BLOCK_KEYS, "switch", "catch") if key in step)
    return len(steps) + sum(map(_count_steps, inner))


def _at(value: Json, path: FieldPath) -> Json:
    for key in path:
        value = value[key]
    return value


def _sharpen(finding: Finding, value: Json) -> Finding:
    """A step of no known kind usually has a misspelt one, and an unknown key of a wait is often the step's."""
    if finding.on_key and finding.path[-2:] == ("wait", "timeout"):
        wait = _at(value, finding.path[:-1])
        advice = f"to limit the wait for a signal, put `timeout: {wait['timeout']}` on the step, beside `wait`"
        if "signal" not in wait:
            advice = f"to pause, write `wait: {{for: {wait['timeout']}}}`; {advice}"
        return Finding(finding.code, finding.message, finding.path, advice, on_key=True)
    if finding.path and finding.path == _step_around(finding.path, value):
        step = _at(value, finding.path)
        if isinstance(step, dict) and not step.keys() & STEP_KINDS.keys():
            for key in step:
                if key != "id" and (hint := did_you_mean(key, STEP_KINDS)):
                    return Finding(finding.code, f"unknown step kind {key!r}", (*finding.path, key), hint, on_key=True)
    return finding


def _step_around(path: FieldPath, value: Json) -> FieldPath:
    found: FieldPath = ()
    for end in range(2, len(path) + 1) if path[:1] == ("steps",) else ():
        between = path[len(found) : end - 2]
        in_block = not between or (len(between) == 2 and between[0] in ("switch", "catch"))
        if in_block and path[end - 2] in _BLOCK_KEYS and isinstance(path[end - 1], int):
            found = path[:end]
    return found


def _names_in(value: Json) -> Iterator[str]:
    if isinstance(value, dict):
        yield from (value[key] for key in ("id", "writes", "name") if isinstance(value.get(key), str))
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _names_in(child)


def _drop_option(form: Form, repaired: Json, finding: Finding) -> bool:
    path = _step_around(finding.path, repaired)
    if not path or path == finding.path or path in form.broken:
        return False
    step, key = _at(repaired, path), finding.path[len(path)]
    misspelt = finding.on_key and any(finding.hint == did_you_mean(name, [name]) for name in _INERT)
    if key not in _INERT and not (misspelt and finding.path == (*path, key)):
        return False
    step.pop(key, None)
    if "while" in step:
        step.setdefault("max", 1)
    return True


def _stand_in(form: Form, repaired: dict[str, Json], original: Json, path: FieldPath) -> None:
    if step := _step_around(path, original):
        form.broken.add(step)
        form.vague.update(_names_in(_at(original, step)))
        _at(repaired, step[:-1])[step[-1]] = {"wait": {"for": "0s"}}
        return
    section = str(path[0]) if path else ""
    if section == "inputs" and len(path) > 1:
        form.vague.add(str(path[1]))
        repaired["inputs"].pop(path[1], None)
        return
    # A misspelt section is as good as a broken one.
    misspelt = (did_you_mean(section, Spec.model_fields) or "").split("'")[1:2]
    form.broken.update((name,) for name in (section, *misspelt))
    repaired.pop(section, None)
    for name in _STAND_INS.keys() - repaired.keys():
        repaired[name] = _STAND_INS[name]
