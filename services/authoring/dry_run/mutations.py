"""Whole made-up worlds for a spec, and small changes to them. Pure.

A world is a scenario as plain data, without its name and expectations.
"""

from collections.abc import Iterator
from copy import deepcopy
from datetime import MAXYEAR, MINYEAR, datetime, timedelta
from decimal import Decimal
from typing import NamedTuple

from interlock.contracts import ir as i
from interlock.contracts.capabilities import Catalog
from interlock.contracts.cel import syntax
from interlock.contracts.errors import FieldPath
from interlock.contracts.json_schema import formats
from interlock.contracts.step_ref import StepRef
from interlock.contracts.values import Json
from interlock.services.authoring.dry_run.comparisons import ComparisonResult, as_decimal, is_number
from interlock.services.authoring.dry_run.samples import Samples, receipt_for, schema_at
from interlock.services.check.analysis import Analysis

Data = dict[str, Json]
_MAX_LIST = 200


class Leaf(NamedTuple):
    path: FieldPath
    value: Json
    schema: dict[str, Json]

    @property
    def compared(self) -> Json:
        """Its value as a comparison sees it: a Decimal, if its schema says that it is one."""
        return as_decimal(self.value, formats.declared_by(self.schema))


class Worlds:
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
        """Where the schema is silent, the fields that the spec reads are added."""
        self._schemas[root] = schema
        holder = {"": self._samples.of(schema, str(root[1]).partition(".")[0])}
        for path, guess in self._paths.get(artifact or "", {}).items():
            parent, key = holder, ""
            for depth, part in enumerate(path):
                if not isinstance(parent.get(key), dict):
                    if schema_at(schema, path[:depth]).keys() & {"type", "enum", "const"}:
                        break
                    parent[key] = {}
                parent, key = parent[key], part
            else:
                if not schema_at(schema, path).keys() & {"type", "enum", "const"} and not isinstance(
                    parent.get(key), dict
                ):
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
            tool, echoes = (
                self._catalog[step.use.capability],
                {key: f"${{args.{key}}}" for key in step.use.args if key.isidentifier()},
            )
            receipt = self._sample(("tools", step.id, "returns"), step.schema, step.writes)
            reply = {
                "returns": receipt | {k: v for k, v in echoes.items() if k in receipt}
                if isinstance(receipt, dict)
                else receipt
            }
            if tool.preview != tool.arguments:
                self._schemas["tools", step.id, "preview"] = tool.preview
                reply["preview"] = receipt_for(tool.preview, echoes, self._samples, "preview")
            tools[step.id] = [reply]
        elif isinstance(step, i.Ask):
            people[step.id] = [{"answer": self._sample(("people", step.id, "answer"), step.schema, step.writes)}]
        elif isinstance(step, i.Wait) and step.signal:
            self._blank["signals"][step.signal] = [self._sample(("signals", step.signal), step.schema, step.writes)]

    def completed(self, world: Data) -> Data:
        """With a reply from everything that it does not mention. Replies by capability become each step's own."""
        given = dict(world.get("tools", {}))
        for step in self._ir.steps.values():
            if isinstance(step, i.Call | i.Effect) and step.use.capability in given:
                given.setdefault(step.id, deepcopy(given[step.use.capability]))
        world = world | {"tools": given}
        return deepcopy(world | {section: blank | world.get(section, {}) for section, blank in self._blank.items()})

    def leaves(self, world: Data, used: set[tuple[str, str]]) -> list[Leaf]:
        """Every part of the inputs, and of the replies that the run used."""
        roots: list[tuple[FieldPath, FieldPath]] = [(("inputs", name), ("inputs", name)) for name in world["inputs"]]
        for section, name in sorted(used):
            for index, turn in enumerate(world[section][name]):
                if section == "signals":
                    roots.append(((section, name, index), (section, name)))
                elif isinstance(turn, dict):
                    keys = turn.keys() & {"returns", "preview", "answer"}
                    owner = name if name in self._catalog else StepRef.parse(name).id
                    roots += [((section, name, index, key), (section, owner, key)) for key in sorted(keys)]
        return [
            Leaf((*path, *inner), value, schema_at(self._schemas.get(kind), inner))
            for path, kind in roots
            for inner, value in _parts(at(world, path))
        ]

    def mishaps(self, world: Data, used: set[tuple[str, str]]) -> Iterator[Data]:
        """Tools that fail, people who refuse and signals that never come, for the catches."""
        for section, name in sorted(used):
            options: dict[str, list[Json]] = {
                "tools": [
                    [{**world[section][name][0], "error": code}] for code in ("tool_error", "transient_tool_error")
                ]
                if section == "tools"
                else [],
                "people": [["reject"]],
                "signals": [[]],
            }
            yield from (changed(world, (section, name), option) for option in options[section])


def at(value: Json, path: FieldPath) -> Json:
    for key in path:
        value = value[key]
    return value


def changed(world: Data, path: FieldPath, value: Json) -> Data:
    copy = deepcopy(world)
    at(copy, path[:-1])[path[-1]] = value
    return copy


def _parts(value: Json, path: FieldPath = ()) -> Iterator[tuple[FieldPath, Json]]:
    yield path, value
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value[:3]):
            yield from _parts(child, (*path, key))


def switches(world: Data, leaves: list[Leaf]) -> Iterator[Data]:
    """Each flag flipped, each other choice taken, each optional field left out, and each list emptied."""
    for path, value, schema in leaves:
        others = [not value] if isinstance(value, bool) else [each for each in schema.get("enum", ()) if each != value]
        if isinstance(value, dict):
            optional = [
                key for key in value if key in schema.get("properties", ()) and key not in schema.get("required", ())
            ]
            others = [{key: each for key, each in value.items() if key != dropped} for dropped in optional]
        elif isinstance(value, list) and value:
            others = [[]]
        yield from (changed(world, path, other) for other in others)


def shifted(leaf: Leaf, by: Decimal) -> Json:
    """A number moved, or a list or a text made that much longer. None if it cannot be."""
    if is_number(leaf.value):
        moved = Decimal(str(leaf.value)) + by
        return (int(moved) if isinstance(leaf.value, int) else float(round(moved, 6))) if abs(moved) < 2**52 else None
    if isinstance(leaf.compared, Decimal):
        return formats.write(leaf.compared + (by if by == round(by, 2) else round(by, 6)))
    length = len(leaf.value) + int(by)
    return (leaf.value * _MAX_LIST)[:length] if leaf.value and 0 <= length <= _MAX_LIST else None


def suspects(sighting: ComparisonResult, leaves: list[Leaf]) -> list[Leaf]:
    """The leaves that might decide a comparison, likeliest first: those with its values, or named in it."""
    text, values = sighting.comparison.text, (sighting.left, sighting.right)

    def evidence(leaf: Leaf) -> tuple[int, bool]:
        size = len(leaf.value) if isinstance(leaf.value, list | str) and "size" in text else leaf.compared
        named = any(isinstance(part, str) and part in text for part in leaf.path[-1:] + leaf.path[1:2])
        return 2 * (size in values) + named, size == sighting.left

    if is_number(sighting.left) and is_number(sighting.right):
        fitting = [
            leaf
            for leaf in leaves
            if is_number(leaf.compared) or (isinstance(leaf.value, list | str) and "size" in text)
        ]
    else:
        fitting = [leaf for leaf in leaves if not isinstance(leaf.value, dict) and evidence(leaf)[0]]
    return sorted(fitting, key=evidence, reverse=True)


def replacements(sighting: ComparisonResult, leaf: Leaf) -> list[Json]:
    """Values for the leaf that might turn round a comparison that is not between numbers."""
    left, right, operator = sighting.left, sighting.right, sighting.comparison.operator
    if names := formats.declared_by(leaf.schema):
        sides = (*right[:1], left) if isinstance(right, list) else (right, left)
        if near := [each for side in sides for each in _around(side, names) if each != leaf.value]:
            return near
    if sighting.holds != (operator == "!=") and operator not in ("<", "<=", ">", ">="):
        return [[] if isinstance(leaf.value, list) else "other", *leaf.schema.get("enum", ())]
    if operator == "in":
        return [[*leaf.value, left]] if isinstance(leaf.value, list) else list(right)[:1]
    return [each for each in (right, left) if each != leaf.value and not isinstance(each, Decimal)]


def _around(value: Json, names: frozenset[str]) -> list[str]:
    """Typed text in that format: at the value, just above it and just below it."""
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
    """Per artifact, the dotted paths that expressions read, each with a value of the kind that its use suggests."""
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
