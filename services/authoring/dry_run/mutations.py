"""Makes up complete worlds for a spec, and makes small changes to them. This module does no I/O.

A world is a scenario as plain data, without its name and expectations.
"""

from collections.abc import Iterator
from copy import deepcopy
from datetime import MAXYEAR, MINYEAR, datetime, timedelta
from decimal import Decimal
from functools import reduce
from operator import getitem
from typing import NamedTuple

from interlock.contracts import ir as i
from interlock.contracts.capabilities import Catalog
from interlock.contracts.cel import syntax
from interlock.contracts.errors import FieldPath
from interlock.contracts.json_schema import formats
from interlock.contracts.step_ref import StepRef
from interlock.contracts.values import Json
from interlock.services.authoring.dry_run.comparisons import ComparisonResult, as_decimal, is_number
from interlock.services.authoring.dry_run.samples import Samples, echoing, receipt_for, schema_at
from interlock.services.check.analysis import Analysis

Data = dict[str, Json]
_MAX_LIST = 200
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
        self._paths = _paths_read(analysis)
        self._schemas: dict[FieldPath, Json] = {}
        self._blank: Data = {"inputs": {}, "tools": {}, "people": {}, "signals": {}}
        for name, given in ir.inputs.items():
            self._blank["inputs"][name] = self._sample(("inputs", name), given.schema, name)
        for step in ir.steps.values():
            self._script(step)

    def _sample(self, root: FieldPath, schema: Json, artifact: str | None) -> Json:
        """Makes up a value for a schema.

        Where the schema gives no type, the value gets the fields that the spec reads.
        """
        self._schemas[root] = schema
        holder = {"": self._samples.of(schema, str(root[1]).partition(".")[0])}
        for path, guess in self._paths.get(artifact or "", {}).items():
            parent, key = holder, ""
            for depth, part in enumerate(path):
                if not isinstance(parent.get(key), dict):
                    if schema_at(schema, path[:depth]).keys() & _TYPE_KEYWORDS:
                        break
                    parent[key] = {}
                parent, key = parent[key], part
            else:
                if not schema_at(schema, path).keys() & _TYPE_KEYWORDS and not isinstance(parent.get(key), dict):
                    parent[key] = guess
        return holder[""]

    def _script(self, step: i.AnyStep) -> None:
        tools, people = self._blank["tools"], self._blank["people"]
        for check in (each for each in step.assessors if isinstance(each, i.Evaluator | i.Judge)):
            tools[f"{step.id}/{check.name}"] = [{"returns": check.minimum}]
        if isinstance(step, i.Effect) or any(isinstance(each, i.Reviewer) for each in step.assessors):
            people[step.id] = ["approve"]
        if isinstance(step, i.Call | i.Agent):
            tools[step.id] = [{"returns": self._sample(("tools", step.id, "returns"), step.schema, step.writes)}]
        elif isinstance(step, i.Effect):
            tool = self._catalog[step.use.capability]
            echoes = {key: f"${{args.{key}}}" for key in step.use.args if key.isidentifier()}
            receipt = self._sample(("tools", step.id, "returns"), step.schema, step.writes)
            reply = {"returns": echoing(receipt, echoes)}
            if tool.preview != tool.arguments:
                self._schemas["tools", step.id, "preview"] = tool.preview
                reply["preview"] = receipt_for(tool.preview, echoes, self._samples, "preview")
            tools[step.id] = [reply]
        elif isinstance(step, i.Ask):
            people[step.id] = [{"answer": self._sample(("people", step.id, "answer"), step.schema, step.writes)}]
        elif isinstance(step, i.Wait) and step.signal:
            self._blank["signals"][step.signal] = [self._sample(("signals", step.signal), step.schema, step.writes)]

    def completed(self, world: Data) -> Data:
        """Returns the world with a made-up value for each input or reply that the world leaves out.

        A reply that is given for a capability is copied to each step that uses the capability.
        """
        given = dict(world.get("tools", {}))
        for step in self._ir.steps.values():
            if isinstance(step, i.Call | i.Effect) and step.use.capability in given:
                given.setdefault(step.id, deepcopy(given[step.use.capability]))
        world = world | {"tools": given}
        return deepcopy(world | {section: blank | world.get(section, {}) for section, blank in self._blank.items()})

    def editables(self, world: Data, used: set[tuple[str, str]]) -> list[EditableValue]:
        """Returns every value in the world's inputs, and in the replies that the run used."""
        roots: list[tuple[FieldPath, FieldPath]] = [(("inputs", name), ("inputs", name)) for name in world["inputs"]]
        for section, name in sorted(used):
            for index, entry in enumerate(world[section][name]):
                if section == "signals":
                    roots.append(((section, name, index), (section, name)))
                elif isinstance(entry, dict):
                    keys = entry.keys() & {"returns", "preview", "answer"}
                    owner = name if name in self._catalog else StepRef.parse(name).id
                    roots += [((section, name, index, key), (section, owner, key)) for key in sorted(keys)]
        return [
            EditableValue((*path, *inner), value, schema_at(self._schemas.get(kind), inner))
            for path, kind in roots
            for inner, value in _parts(at(world, path))
        ]

    def failure_variants(self, world: Data, used: set[tuple[str, str]]) -> Iterator[Data]:
        """Yields worlds in which a tool fails, a person rejects or a signal never comes, to reach `catch` blocks."""
        for section, name in sorted(used):
            if section == "tools":
                for code in ("tool_error", "transient_tool_error"):
                    yield changed(world, (section, name), [{**world[section][name][0], "error": code}])
            else:
                yield changed(world, (section, name), ["reject"] if section == "people" else [])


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


def choice_variants(world: Data, editables: list[EditableValue]) -> Iterator[Data]:
    """Yields worlds with one change each: a flipped flag, another enum value, a missing field or an empty list."""
    for path, value, schema in editables:
        others = [not value] if isinstance(value, bool) else [each for each in schema.get("enum", ()) if each != value]
        if isinstance(value, dict):
            optional = [
                key for key in value if key in schema.get("properties", ()) and key not in schema.get("required", ())
            ]
            others = [{key: each for key, each in value.items() if key != dropped} for dropped in optional]
        elif isinstance(value, list) and value:
            others = [[]]
        yield from (changed(world, path, other) for other in others)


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
        return formats.write(editable.compared + (by if by == round(by, 2) else round(by, 6)))
    length = len(editable.value) + int(by)
    return (editable.value * _MAX_LIST)[:length] if editable.value and 0 <= length <= _MAX_LIST else None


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
        return 2 * (size in values) + named, size == result.left

    if is_number(result.left) and is_number(result.right):
        fitting = [editable for editable in editables if is_number(editable.compared) or is_measured(editable)]
    else:
        fitting = [editable for editable in editables if not isinstance(editable.value, dict) and evidence(editable)[0]]
    return sorted(fitting, key=evidence, reverse=True)


def replacements(result: ComparisonResult, editable: EditableValue) -> list[Json]:
    """Returns new values that might reverse the outcome of a comparison whose operands are not numbers."""
    left, right, operator = result.left, result.right, result.comparison.operator
    if names := formats.declared_by(editable.schema):
        sides = (*right[:1], left) if isinstance(right, list) else (right, left)
        if near := [each for side in sides for each in _around(side, names) if each != editable.value]:
            return near
    if result.holds != (operator == "!=") and operator not in ("<", "<=", ">", ">="):
        return [[] if isinstance(editable.value, list) else "other", *editable.schema.get("enum", ())]
    if operator == "in":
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


def _paths_read(analysis: Analysis) -> dict[str, dict[tuple[str, ...], Json]]:
    """Returns the field paths that expressions read from each artifact, each with a sample of the likely type."""
    found: dict[str, dict[tuple[str, ...], Json]] = {}

    def visit(node: syntax.Node, guess: Json) -> None:
        parts, root = [], node
        while root.kind in ("select", "has"):
            parts.append(root.name)
            root = root.children[0]
        if root.kind == "ident":
            paths = found.setdefault(root.name, {})
            if guess != "text" or tuple(reversed(parts)) not in paths:
                paths[tuple(reversed(parts))] = guess if node.kind != "has" else "text"
            return
        constant = next((child.value for child in root.children if child.kind == "constant"), None)
        operator = root.name.strip("_")
        for index, child in enumerate(root.children):
            if root.kind == "loop" or (root.name == "@in" and index):
                visit(child, [] if index <= 1 else False)
            elif operator in ("&&", "||", "!") or (operator == "?_:" and index == 0):
                visit(child, False)
            elif is_number(constant) or isinstance(constant, bool):
                visit(child, constant if operator != "[_]" else ["text"])
            else:
                visit(child, 1 if operator in ("<", "<=", ">", ">=", "-", "*", "/", "%") else "text")

    for _, reading in analysis.readings():
        if reading.tree:
            visit(
                reading.tree, False if reading.is_condition else ["text"] if reading.path[-1] == "for_each" else "text"
            )
    return found
