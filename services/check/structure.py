"""Validates a document's structure, and builds a `Spec`.

A malformed part is reported and replaced by a placeholder, so that the rest of the spec is still checked.
"""

from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace

from pydantic import ValidationError

from interlock.contracts import validation
from interlock.contracts.errors import FieldPath, closest, did_you_mean
from interlock.contracts.positions import Finding, value_at
from interlock.contracts.spec import STEP_KINDS, Spec
from interlock.contracts.values import Json

MAX_STEPS = 20_000
_BLOCK_KEYS = ("steps", "then", "else", "default", "do", "try")
# No other check depends on these options, so a step in which one of them is wrong can still be checked.
_INDEPENDENT_OPTIONS = ("timeout", "retry", "max", "concurrency", "on_max", "fresh", "escalation", "clause", "after")
_PLACEHOLDERS: dict[str, Json] = {"version": 1, "workflow": "_", "intent": {"owner": "_", "objective": "_"}}


@dataclass
class Structure:
    """A spec with its structural errors. `spec` is None if the document is invalid even with placeholders in it."""

    spec: Spec | None
    findings: list[Finding] = field(default_factory=list)
    broken: set[FieldPath] = field(default_factory=set)
    """The paths of the steps and sections that placeholders replaced. The passes report nothing more on them."""
    maybe_defined: set[str] = field(default_factory=set)
    """Names that a broken part may have defined."""


def read_structure(value: Json) -> Structure:
    if not isinstance(value, dict):
        hint = "a spec starts with version, workflow, intent and steps; `interlock init` writes one"
        return Structure(None, [Finding("invalid_spec", "the spec is empty or is not a mapping", (), hint)])
    if count_steps(value) > MAX_STEPS:
        message = f"the spec has more than {MAX_STEPS:,} steps"
        return Structure(None, [Finding("invalid_spec", message, ("steps",), "use for_each, or split the workflow")])
    try:
        return Structure(Spec.model_validate(value))
    except ValidationError as error:
        findings = validation.findings(error, Spec, value, "invalid_spec")
    structure = Structure(None, [_with_better_hint(each, value) for each in findings])
    repaired = deepcopy(value)
    for finding in sorted(structure.findings, key=lambda each: -len(_step_around(each.path, value))):
        if not _drop_option(structure, repaired, finding):
            _replace_with_placeholder(structure, repaired, value, finding.path)
    with suppress(ValidationError):
        structure.spec = Spec.model_validate(repaired)
    return structure


def count_steps(spec: dict[str, Json]) -> int:
    return sum(1 for _ in _written_steps(spec.get("steps")))


def called_in(spec: Json) -> list[str]:
    """Returns the names of the workflows that a spec calls directly. The spec need not be valid."""
    steps = _written_steps(spec.get("steps")) if isinstance(spec, dict) else ()
    return list(dict.fromkeys(step["workflow"] for step in steps if isinstance(step.get("workflow"), str)))


def _written_steps(block: Json) -> Iterator[dict[str, Json]]:
    """Yields every step, case and catch in a block that has not been validated."""
    for step in (each for each in block if isinstance(each, dict)) if isinstance(block, list) else ():
        yield step
        branches = step["parallel"].values() if isinstance(step.get("parallel"), dict) else ()
        for inner in (*(step[key] for key in (*_BLOCK_KEYS, "switch", "catch") if key in step), *branches):
            yield from _written_steps(inner)


def _with_better_hint(finding: Finding, value: Json) -> Finding:
    """Improves the findings for common mistakes: a misspelt step kind, `timeout` inside `wait`, unnamed branches."""
    if finding.on_key and finding.path[-2:] == ("wait", "timeout"):
        wait = value_at(value, finding.path[:-1])
        advice = f"to limit the wait for a signal, put `timeout: {wait['timeout']}` on the step, beside `wait`"
        if "signal" not in wait:
            advice = f"to pause, write `wait: {{for: {wait['timeout']}}}`; {advice}"
        return replace(finding, hint=advice, meant=None)
    if finding.path[-1:] == ("parallel",) and not finding.on_key and isinstance(value_at(value, finding.path), list):
        return replace(finding, hint="give each branch a name: `parallel: {legal: [STEPS], finance: [STEPS]}`")
    if finding.path and finding.path == _step_around(finding.path, value):
        step = value_at(value, finding.path)
        if isinstance(step, dict) and not step.keys() & STEP_KINDS.keys():
            for key in step:
                if key != "id" and (hint := did_you_mean(key, STEP_KINDS)):
                    return Finding(finding.code, f"unknown step kind {key!r}", (*finding.path, key), hint, on_key=True)
    return finding


def _step_around(path: FieldPath, value: Json) -> FieldPath:
    """Returns the path of the innermost step that contains `path`, or `()` if no step does."""
    found: FieldPath = ()
    for end in range(2, len(path) + 1) if path[:1] == ("steps",) else ():
        between = path[len(found) : end - 2]
        in_block = not between or (len(between) == 2 and between[0] in ("switch", "catch"))
        if ((in_block and path[end - 2] in _BLOCK_KEYS) or between == ("parallel",)) and isinstance(path[end - 1], int):
            found = path[:end]
    return found


def _names_in(value: Json) -> Iterator[str]:
    if isinstance(value, dict):
        yield from (value[key] for key in ("id", "writes", "name") if isinstance(value.get(key), str))
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _names_in(child)


def _drop_option(structure: Structure, repaired: Json, finding: Finding) -> bool:
    """Removes a faulty option from `repaired` if its step can be checked without it. Returns whether it did."""
    path = _step_around(finding.path, repaired)
    if not path or path == finding.path or path in structure.broken:
        return False
    step, key = value_at(repaired, path), finding.path[len(path)]
    misspelt = finding.on_key and finding.meant in _INDEPENDENT_OPTIONS
    if key not in _INDEPENDENT_OPTIONS and not (misspelt and finding.path == (*path, key)):
        return False
    step.pop(key, None)
    if "while" in step:
        step.setdefault("max", 1)
    return True


def _replace_with_placeholder(structure: Structure, repaired: dict[str, Json], original: Json, path: FieldPath) -> None:
    if step := _step_around(path, original):
        structure.broken.add(step)
        structure.maybe_defined.update(_names_in(value_at(original, step)))
        value_at(repaired, step[:-1])[step[-1]] = {"wait": {"for": "0s"}}
        return
    section = str(path[0]) if path else ""
    if section == "inputs" and len(path) > 1:
        structure.maybe_defined.add(str(path[1]))
        repaired["inputs"].pop(path[1], None)
        return
    # If the key is a misspelt section name, the intended section is marked as broken too, so that it is not also
    # reported as missing.
    structure.broken.update({(section,), (closest(section, Spec.model_fields) or section,)})
    repaired.pop(section, None)
    for name in _PLACEHOLDERS.keys() - repaired.keys():
        repaired[name] = _PLACEHOLDERS[name]
