"""Makes up complete worlds for a spec, and makes small changes to them. This module does no I/O.

A world is a scenario as plain data, without its name and expectations.
"""

import re
from collections.abc import Collection, Hashable, Iterator
from contextlib import suppress
from copy import deepcopy
from datetime import MAXYEAR, MINYEAR, datetime, timedelta
from decimal import ROUND_UP, Decimal
from functools import reduce
from operator import getitem
from typing import NamedTuple

from interlock.contracts import ir as i
from interlock.contracts.capabilities import Catalog
from interlock.contracts.errors import FieldPath
from interlock.contracts.json_schema import formats
from interlock.contracts.scenarios import SECTIONS
from interlock.contracts.signals import name_of
from interlock.contracts.step_ref import StepRef, called_id, own_id
from interlock.contracts.values import Json
from interlock.services.authoring.dry_run.comparisons import (
    DAY_SECONDS,
    TIMES,
    ComparisonResult,
    as_decimal,
    is_number,
    seconds_of,
)
from interlock.services.authoring.dry_run.coverage import causes
from interlock.services.authoring.dry_run.fields_read import MEANINGFUL_TEXTS, paths_read
from interlock.services.authoring.dry_run.interruptions import blocks_around, takes_time
from interlock.services.authoring.dry_run.patterns import matching
from interlock.services.authoring.dry_run.samples import Samples, echoing, receipt_for, schema_at
from interlock.services.check.analysis import Analysis

Data = dict[str, Json]
_MAX_LIST = 200
_EARLY_START = "2025-12-31T00:00:00Z"
_TYPE_KEYWORDS = {"type", "enum", "const"}


class EditableValue(NamedTuple):
    """A value inside a world that the search may change, with its path and schema."""

    path: FieldPath
    value: Json
    schema: dict[str, Json]

    @property
    def compared(self) -> Json:
        """The value as a comparison sees it, which is a Decimal if its schema has the decimal format."""
        return as_decimal(self.value, formats.declared_by(self.schema))


class WorldFactory:
    """Makes up the inputs, tool replies, decisions and signals that a spec needs in order to run."""

    def __init__(self, ir: i.IR, analysis: Analysis, catalog: Catalog) -> None:
        self._ir, self._catalog, self._samples = ir, catalog, Samples()
        self._paths = paths_read(analysis, self._samples)
        self._schemas: dict[FieldPath, Json] = {}
        self._blank: Data = {section: {} for section in ("inputs", *SECTIONS)}
        self._payloads: dict[str, Json] = {}
        """A made-up payload for each signal that a `wait` lists among several."""
        self._interrupt_payloads: dict[FieldPath, Json] = {}
        self._calls: dict[str, Json] = {}
        """Made-up arguments for each effect that an agent may propose, by the name under which it is offered."""
        self._catches_conflicts = any(
            "effect_conflict" in (codes or ()) for handler in ir.handlers for codes, _ in handler.catches
        )
        for name, given in ir.inputs.items():
            self._blank["inputs"][name] = self._sample(("inputs", name), given.schema, name)
        for step in ir.steps.values():
            self._script(step)

    def _sample(self, root: FieldPath, schema: Json, artifact: str | None) -> Json:
        """Makes up a value for a schema.

        Where the schema gives no type, the value gets the fields that the spec reads.
        """
        self._schemas[root] = schema
        holder = {"": self._samples.of(schema, own_id(str(root[1])))}
        for path, guess in self._paths.get(artifact or "", {}).items():
            parent, key = holder, ""
            for depth, part in enumerate(path):
                if not isinstance(parent.get(key), dict):
                    if schema_at(schema, path[:depth]).keys() & _TYPE_KEYWORDS:
                        break
                    parent[key] = {}
                parent, key = parent[key], part
            else:
                if _takes(schema_at(schema, path), guess) and not isinstance(parent.get(key), dict):
                    parent[key] = deepcopy(guess)
        return holder[""]

    def _script(self, step: i.AnyStep) -> None:
        tools, people = self._blank["tools"], self._blank["people"]
        artifact = step.writes and called_id(step.id.rpartition(".")[0], step.writes)
        for check in (each for each in step.assessors if isinstance(each, i.Evaluator | i.Judge)):
            tools[f"{step.id}/{check.name}"] = [{"returns": check.minimum}]
        if isinstance(step, i.Effect) or any(isinstance(each, i.Reviewer) for each in step.assessors):
            people[step.id] = ["approve"]
        for offered in (each.offered for each in (step.effects if isinstance(step, i.Agent) else ())):
            self._calls[offered.name] = self._sample(("calls", offered.name), offered.schema, None)
        if isinstance(step, i.Call | i.Agent):
            tools[step.id] = [{"returns": self._sample(("tools", step.id, "returns"), step.schema, artifact)}]
        elif isinstance(step, i.Effect):
            tool = self._catalog[step.use.capability]
            given = schema_at(tool.arguments, ()).get("required", ()) if step.chosen_by else step.use.args
            echoes = {key: f"${{args.{key}}}" for key in given if key.isidentifier()}
            receipt = self._sample(("tools", step.id, "returns"), step.schema, artifact)
            reply = {"returns": echoing(receipt, echoes)}
            if tool.preview != tool.arguments:
                self._schemas["tools", step.id, "preview"] = tool.preview
                reply["preview"] = receipt_for(tool.preview, echoes, self._samples, "preview")
            tools[step.id] = [reply]
        elif isinstance(step, i.Ask):
            people[step.id] = [{"answer": self._sample(("people", step.id, "answer"), step.schema, artifact)}]
        elif isinstance(step, i.Wait) and step.signal:
            self._blank["signals"][step.signal] = [self._sample(("signals", step.signal), step.schema, artifact)]
        elif isinstance(step, i.Wait) and step.first_of:
            for name in step.first_of:
                self._payloads[name] = self._payload(("signals", name), step.schema, artifact)
            if not self._blank["signals"].keys() & step.first_of:
                self._blank["signals"][step.first_of[0]] = [self._payloads[step.first_of[0]]]

    def _payload(self, root: FieldPath, schema: Json, artifact: str | None) -> Json:
        """Makes up a signal's payload, which the spec reads as the field `value` of an artifact."""
        whole = self._sample(root, schema, artifact)
        self._schemas[root] = schema_at(schema, ("value",))
        return whole.get("value") if isinstance(whole, dict) else None

    def completed(self, world: Data) -> Data:
        """Returns the world with a made-up value for each input or reply that the world leaves out.

        A reply that is given for a capability is copied to each step that uses the capability.
        """
        given = dict(world.get("tools", {}))
        for step in self._ir.steps.values():
            if isinstance(step, i.Call | i.Effect) and step.use.capability in given:
                given.setdefault(step.id, deepcopy(given[step.use.capability]))
        world = world | {"tools": given}
        filled = {section: blank | world.get(section, {}) for section, blank in self._blank.items()}
        filled["signals"] = world.get("signals", {}) | filled["signals"]
        return deepcopy(world | filled)

    def editables(self, world: Data, used: set[tuple[str, str]]) -> list[EditableValue]:
        """Returns every value in the world's inputs, and in the replies that the run used."""
        roots: list[tuple[FieldPath, FieldPath]] = [(("inputs", name), ("inputs", name)) for name in world["inputs"]]
        for section, name in sorted(used):
            for index, entry in enumerate(world[section][name]):
                if section == "signals":
                    roots.append(((section, name, index), (section, name_of(name))))
                elif isinstance(entry, dict):
                    keys = entry.keys() & {"returns", "preview", "answer", "value"}
                    owner = name if name in self._catalog else StepRef.parse(name).id
                    roots += [((section, name, index, key), (section, owner, key)) for key in sorted(keys)]
                    roots += [
                        ((section, name, index, "calls", number, "args"), ("calls", call["name"]))
                        for number, call in enumerate(entry.get("calls", ()))
                    ]
        return [
            EditableValue((*path, *inner), value, schema_at(self._schemas.get(kind), inner))
            for path, kind in roots
            for inner, value in _parts(at(world, path))
        ]

    def failure_variants(self, world: Data, used: set[tuple[str, str]]) -> Iterator[Data]:
        """Yields worlds in which a tool fails, a person refuses or a signal never comes, to reach `catch` blocks."""
        for section, name in sorted(used):
            if section == "tools":
                for code in ("tool_error", "transient_tool_error", *["effect_conflict"] * self._catches_conflicts):
                    yield changed(world, (section, name), [{**world[section][name][0], "error": code}])
            elif section == "people":
                yield changed(world, (section, name), ["reject"])
                if any(handler.gives_reason for handler in self._ir.handlers):
                    yield changed(world, (section, name), ["expire"])
            elif section == "signals":
                yield changed(world, (section, name), [])

    def call_variants(self, world: Data, reached: Collection[str]) -> Iterator[tuple[str, Data]]:
        """Yields worlds in which an agent proposes one of its effects before it answers, each after the effect's id."""
        for step in (step for step in self._ir.steps.values() if isinstance(step, i.Agent) and step.id in reached):
            for effect in step.effects:
                name, answer = effect.offered.name, world["tools"][step.id][-1]
                call = {"name": name, "args": self._calls[name]}
                yield effect.step, changed(world, ("tools", step.id), deepcopy([{"calls": [call]}, answer]))

    def signal_variants(self, world: Data, reached: Collection[str]) -> Iterator[Data]:
        """Yields worlds in which each of a wait's several signals comes first. `reached` holds the ids of steps."""
        for step in self._ir.steps.values():
            for name in step.first_of if isinstance(step, i.Wait) and step.id in reached else ():
                assert isinstance(step, i.Wait)
                others = {each: sent for each, sent in world["signals"].items() if name_of(each) not in step.first_of}
                yield changed(world, ("signals",), others | {name: [deepcopy(self._payloads[name])]})

    def interrupt_variants(self, world: Data, reached: Collection[str]) -> Iterator[tuple[Hashable, Data]]:
        """Yields worlds in which one interrupt comes at one of the `reached` steps, each after a key for that pair."""
        for step in (step for step in self._ir.steps.values() if step.id in reached and takes_time(step)):
            # A made-up due date is the default start, at which a wait until then would not wait.
            start = {"now": _EARLY_START} if isinstance(step, i.Wait) and step.until and "now" not in world else {}
            for interrupt in blocks_around(self._ir, step).values():
                for signal in causes(interrupt):
                    entry = self._interruption(step, signal) if signal else "timeout"
                    yield (step.id, signal), changed(world | start, ("interrupts", step.id), [entry])

    def _interruption(self, step: i.Step, signal: str) -> Data:
        calls = step.id.split(".")[:-1]
        errors = (called_id(".".join(calls[:depth]), "error") for depth in range(len(calls), -1, -1))
        error = next((name for name in errors if name in self._paths), None)
        root = ("interrupts", step.id, "value")
        if root not in self._interrupt_payloads:
            self._interrupt_payloads[root] = self._payload(root, None, error)
        value = self._interrupt_payloads[root]
        return {"signal": signal} | ({} if value is None else {"value": deepcopy(value)})


def _takes(schema: dict[str, Json], guess: Json) -> bool:
    """Whether a guess may replace a made-up value: if the schema gives no type, or just text that is converted."""
    is_any_text = schema.get("type") == "string" and schema.keys() <= {"type", "description", "title"}
    return not schema.keys() & _TYPE_KEYWORDS or (is_any_text and guess in MEANINGFUL_TEXTS)


def at(value: Json, path: FieldPath) -> Json:
    """Returns the part of a JSON value at a path."""
    return reduce(getitem, path, value)


def changed(world: Data, path: FieldPath, value: Json) -> Data:
    """Returns a copy of the world with the value at `path` replaced."""
    copy = deepcopy(world)
    at(copy, path[:-1])[path[-1]] = value
    return copy


def _parts(value: Json, path: FieldPath = ()) -> Iterator[tuple[FieldPath, Json]]:
    yield path, value
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value[:3]):
            yield from _parts(child, (*path, key))


def alternatives(editable: EditableValue) -> list[Json]:
    """Returns the value with one choice changed: a flipped flag, another enum value, a missing field or no items."""
    _, value, schema = editable
    if isinstance(value, dict):
        optional = [
            key for key in value if key in schema.get("properties", ()) and key not in schema.get("required", ())
        ]
        return [{key: each for key, each in value.items() if key != dropped} for dropped in optional]
    if isinstance(value, list) and value:
        return [[]]
    return [not value] if isinstance(value, bool) else [each for each in schema.get("enum", ()) if each != value]


def shifted(editable: EditableValue, by: Decimal) -> Json:
    """Returns the value increased by `by` if it is a number, or lengthened by `by` if it is a list or text.

    Returns None if the result would be out of range, or if the list or text is empty.
    """
    if is_number(editable.value):
        moved = Decimal(str(editable.value)) + by
        return (
            (int(moved) if isinstance(editable.value, int) else float(round(moved, 6))) if abs(moved) < 2**52 else None
        )
    if isinstance(editable.compared, Decimal):
        if abs(by) >= 2**52:
            return None
        return formats.write(editable.compared + (by if by == round(by, 2) else round(by, 6)))
    length = len(editable.value) + int(by)
    return (editable.value * _MAX_LIST)[:length] if editable.value and 0 <= length <= _MAX_LIST else None


def delayed(editable: EditableValue, seconds: Decimal) -> str | None:
    """Returns a time or a duration increased by `seconds`, or None if it would be out of range.

    A date moves by whole days, rounded away from zero.
    """
    found = formats.read(editable.value, TIMES)
    with suppress(OverflowError):
        if isinstance(found, timedelta):
            return formats.iso_duration(found + timedelta(seconds=round(seconds)))
        assert isinstance(found, datetime)
        if formats.fits(formats.DATE, editable.value):
            return (found + timedelta(int((seconds / DAY_SECONDS).to_integral_value(ROUND_UP)))).date().isoformat()
        return formats.write(found + timedelta(seconds=round(seconds)))
    return None


def likely_causes(result: ComparisonResult, editables: list[EditableValue]) -> list[EditableValue]:
    """Returns the values that might decide a comparison.

    Values that equal one of its operands, or whose names appear in its text, come first.
    """
    text, values = result.comparison.text, (result.left, result.right)

    def is_measured(editable: EditableValue) -> bool:
        return isinstance(editable.value, list | str) and "size" in text

    def evidence(editable: EditableValue) -> tuple[int, bool]:
        size = len(editable.value) if is_measured(editable) else editable.compared
        named = any(isinstance(part, str) and part in text for part in editable.path[-1:] + editable.path[1:2])
        # Many flags have the same value, so theirs says little.
        equal = size in values and isinstance(size, bool) == isinstance(result.left, bool)
        return (1 if isinstance(size, bool) else 2) * equal + named + 2 * is_read(editable), size == result.left

    def is_read(editable: EditableValue) -> bool:
        return bool(re.search(rf"(?<!\w){re.escape(str(editable.path[-1]))}$", result.comparison.left))

    if is_number(result.left) and is_number(result.right):
        fitting = [editable for editable in editables if is_number(editable.compared) or is_measured(editable)]
    elif result.seconds:
        fitting = [editable for editable in editables if seconds_of(editable.value) is not None]
    else:
        fitting = [editable for editable in editables if not isinstance(editable.value, dict) and evidence(editable)[0]]
    return sorted(fitting, key=evidence, reverse=True)


def replacements(result: ComparisonResult, editable: EditableValue) -> list[Json]:
    """Returns new values, in the editable's format, that might reverse a comparison whose operands are not numbers."""
    names, found = formats.declared_by(editable.schema), _guesses(result, editable)
    if not names or formats.PLAIN in names:
        return found
    return [each for each in found if not isinstance(each, str) or formats.read(each, names) is not None]


def _guesses(result: ComparisonResult, editable: EditableValue) -> list[Json]:
    left, right, operator = result.left, result.right, result.comparison.operator
    converted = frozenset({formats.DATE_TIME} if "timestamp(" in result.comparison.text else ())
    if names := formats.declared_by(editable.schema) or converted:
        sides = (*right[:1], left) if isinstance(right, list) else (right, left)
        if near := [each for side in sides for each in _around(side, names) if each != editable.value]:
            return near
    if isinstance(editable.value, bool) or "enum" in editable.schema:
        return sorted(alternatives(editable), key=lambda each: each not in (left, right))
    if result.holds != (operator == "!=") and operator not in ("<", "<=", ">", ">="):
        return [[] if isinstance(editable.value, list) else "other"]
    if operator == "matches":
        return matching(right)[:2]
    if operator == "contains" and editable.value == left:
        return [f"{left} {right}"]
    if operator == "in" and isinstance(right, list | dict):
        return [[*editable.value, left]] if isinstance(editable.value, list) else list(right)[:1]
    return [each for each in (right, left) if each != editable.value and not isinstance(each, Decimal)]


def _around(value: Json, names: frozenset[str]) -> list[str]:
    """Returns three texts for a decimal, time or duration: its own value, a slightly larger one and a smaller one."""
    found = formats.read(str(value), formats.comparable(names))
    step = timedelta(days=1) if formats.DATE in names else timedelta(seconds=1)
    if isinstance(found, Decimal):
        return [formats.write(found + sign) for sign in (0, 1, -1)]
    if isinstance(found, formats.TimeOfDay):
        return [formats.write(formats.TimeOfDay(found.since_midnight_utc + sign * step)) for sign in (0, 1, -1)]
    if isinstance(found, timedelta):
        return [formats.iso_duration(found + sign * step) for sign in (0, 1, -1)]
    if isinstance(found, datetime) and MINYEAR < found.year < MAXYEAR:
        return [formats.write(found + sign * step)[: 10 if formats.DATE in names else None] for sign in (0, 1, -1)]
    return []
