"""Reads an Agent Workflow Specification, whatever the spelling of its keys, and tracks which fields are unread."""

import heapq
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from interlock.contracts.errors import ErrorCode, FieldPath, InterlockError, did_you_mean, path_text
from interlock.contracts.values import Json


def refusal(path: FieldPath, message: str, code: ErrorCode = "invalid_spec") -> InterlockError:
    return InterlockError(code, f"{path_text(path) or 'the file'} {message}", path=path_text(path) or None)


def folded(word: Json) -> str:
    """Normalizes a word, so that its camelCase, snake_case, kebab-case and spaced spellings are equal."""
    return re.sub(r"[\s_-]", "", str(word)).lower()


def shown(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False)


def as_text(value: Json) -> str:
    return value.strip() if isinstance(value, str) else shown(value)


def as_list(value: Json) -> list[Json]:
    return [] if value is None else value if isinstance(value, list) else [value]


def as_name(value: Json, path: FieldPath) -> str:
    if type(value) not in (str, int) or not str(value).strip():
        raise refusal(path, "is missing" if value is None else f"must be a name, not {shown(value):.80}")
    return str(value).strip()


def is_set(flag: Json) -> bool:
    """Whether a flag is on. The source's flags ask for approval, so any value but a clear "no" counts as "yes"."""
    return bool(flag) and folded(flag).strip() not in ("", "false", "no", "none", "never", "0")


class Record:
    """An object in the source. Reading a field removes it, so that the unread fields can be reported."""

    def __init__(self, value: Json, path: FieldPath) -> None:
        if not isinstance(value, dict):
            raise refusal(path, f"must be an object, not {shown(value):.80}")
        self.path = path
        self.unread: dict[str, Json] = dict(value)

    def take(self, *spellings: str) -> Json:
        wanted = {folded(spelling) for spelling in spellings}
        found = {key: self.unread.pop(key) for key in list(self.unread) if folded(key) in wanted}
        values = [value for value in found.values() if value is not None]
        if any(value != values[0] for value in values):
            raise refusal(self.path, f"has {' and '.join(map(repr, found))}, which disagree; keep one")
        return values[0] if values else None

    def name(self, *spellings: str) -> str:
        return as_name(self.take(*spellings), (*self.path, spellings[0]))

    def section(self, key: str, shorthand: str | None = None) -> "Record":
        value = self.take(key)
        value = {shorthand: value} if shorthand and isinstance(value, str) else value
        return Record({} if value is None else value, (*self.path, key))

    def entries(self, *spellings: str, named_by: str, shorthand: str) -> list["Record"]:
        """Reads a collection, given as a list of objects, a list of names, or an object keyed by name."""
        value, path = self.take(*spellings), (*self.path, spellings[0])
        if isinstance(value, dict) and not isinstance(value.get(named_by), str):
            return [
                Record((each if isinstance(each, dict) else {shorthand: each}) | {named_by: key}, (*path, key))
                if not isinstance(each, dict) or each.get(named_by, key) == key
                else Record(each | {"listedAs": key}, (*path, key))
                for key, each in value.items()
            ]
        return [
            Record({named_by: each} if isinstance(each, str) else each, (*path, index))
            for index, each in enumerate(as_list(value))
        ]

    def leftovers(self) -> Iterator[str]:
        """Yields a message for each field that was never read."""
        for key, value in self.unread.items():
            yield f"the source's {path_text((*self.path, key))} has no equivalent and was left out: {shown(value)}"


@dataclass(frozen=True)
class Stage:
    """One stage of the source workflow, which becomes a step."""

    id: str
    depends_on: tuple[str, ...]
    output: str | None
    fields: Record
    output_fields: Record
    capability: Json
    effect: Json
    key: Json

    @property
    def is_read(self) -> bool:
        return self.key is None if self.effect is None else folded(self.effect) in ("none", "preview")


def by_name(records: list[Record], *spellings: str) -> dict[str, Record]:
    found: dict[str, Record] = {}
    for record in records:
        if (name := record.name(*spellings)) in found:
            raise refusal((*record.path, spellings[0]), f"repeats {name!r}, from {path_text(found[name].path)}")
        found[name] = record
    return found


def ordered_stages(document: Record) -> list[Stage]:
    """Returns the stages, each after its dependencies, and otherwise in the source's order."""
    records = by_name(document.entries("stages", named_by="id", shorthand="capability"), "id")
    if not records:
        raise refusal(("stages",), "is missing or empty; is this an Agent Workflow Specification?")
    stages = {name: _stage(name, record, records) for name, record in records.items()}
    sorter = TopologicalSorter({name: stage.depends_on for name, stage in stages.items()})
    try:
        sorter.prepare()
    except CycleError as error:
        cycle = " -> ".join(reversed(error.args[1]))
        raise refusal(("stages",), f"depend on each other in a cycle: {cycle}", "invalid_graph") from None
    position = {name: index for index, name in enumerate(stages)}
    ready: list[tuple[int, str]] = []
    ordered: list[Stage] = []
    while sorter.is_active():
        for name in sorter.get_ready():
            heapq.heappush(ready, (position[name], name))
        ordered.append(stages[heapq.heappop(ready)[1]])
        sorter.done(ordered[-1].id)
    return ordered


def _stage(name: str, record: Record, known: dict[str, Record]) -> Stage:
    path = (*record.path, "dependsOn")
    depends_on = [as_name(other, path) for other in as_list(record.take("dependsOn"))]
    for other in depends_on:
        if other not in known:
            hint = did_you_mean(other, known) or "name a stage's id"
            raise refusal(path, f"names {other!r}, which is not a stage; {hint}", "invalid_graph")
    given, path = record.take("output"), (*record.path, "output")
    if not isinstance(given, dict):
        given = {"name": given} if given is None or isinstance(given, str) else {"value": given}
    fields = Record(given, path)
    output = fields.take("name", "artifact", "id")
    output = as_name(output, path) if output else None
    capability, effect, key = record.take("capability"), record.take("effect"), record.take("idempotencyKey")
    return Stage(name, tuple(dict.fromkeys(depends_on)), output, record, fields, capability, effect, key)
