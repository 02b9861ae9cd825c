"""Where a workflow's secrets come from and where they go, read from its IR. Pure.

Downstream, a step that reads any part of a secret has all of its values hidden, since tools and models can move one
anywhere. Upstream, only the fields that the secret is made from are.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from interlock.contracts import ir as i
from interlock.contracts.capabilities import Catalog
from interlock.contracts.types.shapes import path_parts
from interlock.contracts.values import Json
from interlock.services.gateway.redaction import paths
from interlock.services.gateway.redaction.paths import Parts, Place

OUTPUT = "output"
_CLASSIFIED = ("confidential", "restricted")
# A loop can lengthen a path without end. A path that is cut short only hides more.
_DEEPEST = 8


def written_by(step: i.Step) -> str:
    return OUTPUT if isinstance(step, i.End) else step.writes or ""


class SecretFlow:
    def __init__(self, ir: i.IR, catalog: Catalog) -> None:
        self._ir = ir
        self._collected = {node.id: node for node in ir.nodes if isinstance(node, i.Collect)}
        self.whole = {name for name, given in ir.inputs.items() if given.classification in _CLASSIFIED}
        """The inputs and artifacts that are hidden altogether."""
        self.readers: set[str] = set()
        """The steps that a secret reaches."""
        self.marked: dict[str, set[Parts]] = defaultdict(set)
        """By input or artifact, the paths that the spec or a schema says are secret."""
        for root, *parts in map(path_parts, ir.telemetry.redact):
            self.marked[root].add(tuple(parts))
        self._mark((name, parts) for name, given in ir.inputs.items() for parts in paths.write_only(given.schema))
        for step in ir.steps.values():
            self._mark_write_only(step, catalog)
        self.has_secrets = bool(self.whole or self.readers or self.marked)
        if self.has_secrets:
            self._spread()

    def _mark(self, places: Iterable[Place]) -> None:
        for name, parts in places:
            self.marked[name].add(parts)

    def _mark_write_only(self, step: i.Step, catalog: Catalog) -> None:
        self._mark((written_by(step), parts) for parts in paths.write_only(step.schema))
        for use in _uses(step):
            if (capability := catalog.get(use.capability)) is None:
                continue
            given, returned = paths.write_only(capability.arguments), paths.write_only(capability.result)
            self._mark(self.sources((step, place) for parts in given for place in paths.read_by(use.args, parts)))
            is_artifact = isinstance(step, i.Call | i.Effect) and use is step.use
            if is_artifact:
                self._mark((written_by(step), parts) for parts in returned)
            if given or paths.write_only(capability.preview) or (returned and not is_artifact):
                self.readers.add(step.id)
                self.whole.add(written_by(step))

    def _spread(self) -> None:
        # A caught error's message can quote anything.
        self.whole.add("error")
        flows = list(self._flows())
        while spread := [flow for flow in flows if flow[0] not in self.readers and self.any_secret(flow[1])]:
            for step, _, writes in spread:
                self.readers.add(step)
                self.whole |= writes

    def any_secret(self, names: Iterable[str]) -> bool:
        return any(name in self.whole or name in self.marked for name in names)

    def _flows(self) -> Iterator[tuple[str, set[str], set[str]]]:
        """Each step, the names that can reach it, and the names that it can pass them to."""
        briefing = {name for name, _ in paths.read_by(self._ir.intent.task)}
        for step in self._ir.steps.values():
            reads, writes = set(step.reads), {step.writes} if step.writes else set()
            if isinstance(step, i.Agent):
                reads |= briefing
            if isinstance(step, i.ForEach):
                yield f"{step.id}-collect", set(self._collected[f"{step.id}-collect"].reads), writes
                writes = writes | {step.item}
            yield step.id, reads, writes

    def sources(self, read: Iterable[tuple[i.Step | None, Place]]) -> set[Place]:
        """These places, each as that step reads it, and all that they are made from."""
        waiting = [(step.path if step else "", place) for step, place in read]
        followed: set[tuple[str, Place]] = set()
        while waiting:
            where, (name, parts) = waiting.pop()
            if (entry := (where, (name, parts[:_DEEPEST]))) not in followed:
                followed.add(entry)
                waiting += self._made_from(where, *entry[1])
        return {place for _, place in followed}

    def _made_from(self, where: str, name: str, parts: Parts) -> Iterator[tuple[str, Place]]:
        """`where` is the reader's place in the spec, which says whose item a name is."""
        steps = self._ir.steps.values()
        fans = [s for s in steps if isinstance(s, i.ForEach) and s.item == name and where.startswith(f"{s.path}.")]
        if fan := max(fans, key=lambda each: len(each.path), default=None):
            yield from _read_at(fan.path, fan.items, ("*", *parts))
            return
        for step in (each for each in steps if written_by(each) == name):
            yield from _read_at(step.path, step.fallback, parts)
            match step:
                case i.Set() | i.End():
                    yield from _read_at(step.path, step.value, parts)
                case i.ForEach():
                    collect = self._collected[f"{step.id}-collect"]
                    yield from _read_at(collect.path, collect.value, paths.within_item(parts))
                # A field of a tool's result is taken to repeat the argument of that name.
                case i.Call() | i.Effect() if parts:
                    yield from _read_at(step.path, step.use.args, parts)


def _read_at(where: str, template: Json, parts: Parts) -> Iterator[tuple[str, Place]]:
    return ((where, place) for place in paths.read_by(template, parts))


def _uses(step: i.Step) -> Iterator[i.Use]:
    if isinstance(step, i.Call | i.Effect):
        yield step.use
    if isinstance(step, i.Agent):
        yield from (tool.use for tool in step.tools)
    yield from (each.use for each in step.assessors if isinstance(each, i.Evaluator))
