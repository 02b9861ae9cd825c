"""What a run's page hides from those who may see the run but not its secrets. Pure.

A step that reads any part of a secret has all of its values hidden, since tools and models can move one anywhere.
What a `redact` path was copied from is upstream of it, and is found by looking for the same text.
"""

import re
from collections.abc import Iterable, Iterator

from interlock.contracts import expressions, templates
from interlock.contracts import ir as i
from interlock.contracts.shapes import path_parts
from interlock.contracts.values import Json

_SECRET = ("confidential", "restricted")
_SHORTEST_COPY = 4


class Hidden:
    """Stands in for a value. No run can hold one, so none can pass itself off as redacted."""


HIDDEN = Hidden()


class Redaction:
    """With no IR there is no telling what is secret, so everything is."""

    def __init__(self, ir: i.IR | None, held: Iterable[tuple[str, Json]], *, sees_secrets: bool) -> None:
        """`held` is the run's inputs, artifacts and output, by name."""
        self._everything = ir is None and not sees_secrets
        self._paths: dict[str, list[list[str]]] = {}
        self._whole: set[str] = set()
        self._readers: set[str] = set()
        self._ir = None if sees_secrets else ir
        if self._ir:
            self._trace(self._ir)
        found: list[Json] = []
        for name, value in held:
            for parts in self._paths.get(name, ()):
                _masked(value, parts, found)
        texts = {text for text in _texts(found) if len(text) >= _SHORTEST_COPY}
        self._copies = re.compile("|".join(map(re.escape, texts))) if texts else None

    @property
    def active(self) -> bool:
        return self._everything or bool(self._whole or self._paths)

    def _trace(self, ir: i.IR) -> None:
        self._whole = {name for name, given in ir.inputs.items() if given.classification in _SECRET}
        for path in ir.telemetry.redact:
            root, *parts = path_parts(path)
            self._paths.setdefault(root, []).append(parts)
        if not self.active:
            return
        # A caught error's message can quote anything.
        self._whole.add("error")
        flows = list(_flows(ir))
        while spread := [flow for flow in flows if flow[0] not in self._readers and self._any_secret(flow[1])]:
            for step, _, writes in spread:
                self._readers.add(step)
                self._whole |= writes

    def _any_secret(self, names: set[str] | frozenset[str]) -> bool:
        return self._everything or any(name in self._whole or name in self._paths for name in names)

    def artifact(self, name: str, value: Json) -> Json:
        if self._everything or name in self._whole:
            return HIDDEN
        for parts in self._paths.get(name, ()):
            value = _masked(value, parts, [])
        return self._without_copies(value)

    def _without_copies(self, value: Json) -> Json:
        if self._copies is None or value is None or isinstance(value, bool | Hidden):
            return value
        if isinstance(value, list):
            return [self._without_copies(item) for item in value]
        if isinstance(value, dict) and not any(map(self._copies.search, value)):
            return {key: self._without_copies(item) for key, item in value.items()}
        return HIDDEN if isinstance(value, dict) or self._copies.search(str(value)) else value

    def receipt(self, step: str, value: Json) -> Json:
        if self._ir is None:
            return HIDDEN if self._everything else value
        if i.step_id(step) in self._readers:
            return HIDDEN
        return self.artifact(self._ir.step(step).writes or "", value)

    def output(self, value: Json, ended_by: list[str]) -> Json:
        return HIDDEN if self._readers.intersection(ended_by) else self.artifact("output", value)

    def label(self, name: str, value: Json) -> Json:
        source = self._ir.telemetry.trace.get(name, "") if self._ir else ""
        reads = _names_in_text(source) if "${" in source else expressions.names_in(source) if source else set()
        return HIDDEN if self._any_secret(reads) else self._without_copies(value)

    def key(self, step: str, key: str) -> Json:
        return HIDDEN if self._everything or i.step_id(step) in self._readers else self._without_copies(key)

    def prose(self, text: Json) -> Json:
        """An error's message or a person's reason, which can quote any value of the run."""
        return HIDDEN if self.active else text


def _flows(ir: i.IR) -> Iterator[tuple[str, set[str], set[str]]]:
    """Each step, the names that can reach it, and the names that it can pass them to."""
    collected = {node.id: node.reads for node in ir.nodes if isinstance(node, i.Collect)}
    briefing = _names_in_text(ir.intent.task or "")
    for step in ir.steps.values():
        reads, writes = set(step.reads), {step.writes} if step.writes else set()
        if isinstance(step, i.Agent):
            reads |= briefing
        if isinstance(step, i.ForEach):
            yield f"{step.id}-collect", set(collected[f"{step.id}-collect"]), writes
            writes = writes | {step.item}
        yield step.id, reads, writes


def _names_in_text(text: str) -> set[str]:
    holes = (part for part in templates.split(text) if isinstance(part, templates.Hole))
    return {name for hole in holes for name in expressions.names_in(hole.source)}


def _masked(value: Json, parts: list[str], found: list[Json]) -> Json:
    """Adds what it hides to `found`."""
    if parts and isinstance(value, list):
        rest = parts[1:] if parts[0] == "*" or parts[0].isdecimal() else parts
        return [_masked(item, rest, found) for item in value]
    if parts and isinstance(value, dict):
        return {key: _masked(item, parts[1:], found) if parts[0] in (key, "*") else item for key, item in value.items()}
    found.append(value)
    return HIDDEN


def _texts(value: Json) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif type(value) in (str, int, float):
        yield str(value)
