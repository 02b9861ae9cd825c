"""Works out from a workflow's IR where its secrets come from and where they go.

Downstream, if a step reads any part of a secret, all of that step's values are hidden, because a tool or a model can
copy the secret anywhere. Upstream, only the fields that the secret is made from are hidden.

The names of a called workflow start with the calling step's id, as in `match.invoice`.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from interlock.contracts import ir as i
from interlock.contracts.capabilities import Catalog
from interlock.contracts.step_ref import called_id, generated_id
from interlock.contracts.types.shapes import path_parts
from interlock.contracts.values import Json
from interlock.services.check import secret_paths as paths
from interlock.services.check.secret_paths import Parts, Place

OUTPUT = "output"
_CLASSIFIED = ("confidential", "restricted")
# The most keys that a path may have, since a loop can lengthen a path without end. Cutting a path short is safe,
# because a shorter path hides more.
_MAX_DEPTH = 8


def written_by(step: i.Step) -> str:
    """Returns the name under which a step's result is kept, or an empty string if it has none."""
    name = OUTPUT if isinstance(step, i.End) else step.writes
    return name_in(step, name) if name else ""


def name_in(step: i.Step | i.Collect, name: str) -> str:
    """Returns the full name of what the step calls `name`."""
    own = step.chosen_by if isinstance(step, i.Effect) and step.chosen_by else step.id
    return name if name == "error" else called_id(own.rpartition(".")[0], name)


class SecretFlow:
    """The names, paths and steps of one workflow that hold or read a secret."""

    def __init__(self, ir: i.IR, catalog: Catalog) -> None:
        self._ir = ir
        self._collected = {node.id: node for node in ir.nodes if isinstance(node, i.Collect)}
        self._calls = {step.id: step for step in ir.steps.values() if isinstance(step, i.Workflow)}
        workflows: dict[str, i.IR | i.Workflow] = {"": ir, **self._calls}
        inputs = {called_id(call, name): each for call in workflows for name, each in workflows[call].inputs.items()}
        self.fully_secret = {name for name, given in inputs.items() if given.classification in _CLASSIFIED}
        """The names of the inputs and artifacts that are hidden entirely."""
        self.readers: set[str] = set()
        """The ids of the steps that read a secret, or a value derived from one."""
        self.secret_paths: dict[str, set[Parts]] = defaultdict(set)
        """For each input's or artifact's name, the paths in its value that the spec or a schema marks as secret."""
        for call, workflow in workflows.items():
            redacted = workflow.telemetry.redact if isinstance(workflow, i.IR) else workflow.redact
            self._add_secrets((called_id(call, root), tuple(parts)) for root, *parts in map(path_parts, redacted))
        self._add_secrets((name, parts) for name, given in inputs.items() for parts in paths.write_only(given.schema))
        for step in ir.steps.values():
            self._add_write_only(step, catalog)
        self.has_secrets = bool(self.fully_secret or self.readers or self.secret_paths)
        if self.has_secrets:
            self._spread()

    def _add_secrets(self, places: Iterable[Place]) -> None:
        for name, parts in places:
            self.secret_paths[name].add(parts)

    def _add_write_only(self, step: i.Step, catalog: Catalog) -> None:
        self._add_secrets((written_by(step), parts) for parts in paths.write_only(step.schema))
        together = self._together(step)
        for use in (use for each in together for use in _uses(each)):
            if (capability := catalog.get(use.capability)) is None:
                continue
            given, returned = paths.write_only(capability.arguments), paths.write_only(capability.result)
            self._add_secrets(
                self.sources((step, place) for parts in given for place in paths.read_by(use.args, parts))
            )
            is_artifact = isinstance(step, i.Call | i.Effect) and use is step.use and len(together) == 1
            if is_artifact:
                self._add_secrets((written_by(step), parts) for parts in returned)
            if given or paths.write_only(capability.preview) or (returned and not is_artifact):
                self.readers.add(step.id)
                self.fully_secret.add(written_by(step))

    def _together(self, step: i.Step) -> list[i.Step]:
        """Returns the steps that share all of this one's values: an agent and its effects do, through the model."""
        agent = self._ir.steps[step.chosen_by] if isinstance(step, i.Effect) and step.chosen_by else step
        effects = agent.effects if isinstance(agent, i.Agent) else ()
        return [agent, *(self._ir.steps[each.step] for each in effects)]

    def _spread(self) -> None:
        # A caught error's message can quote anything.
        self.fully_secret.add("error")
        flows = list(self._flows())
        while spread := [flow for flow in flows if flow[0] not in self.readers and self.any_secret(flow[1])]:
            for step, _, writes in spread:
                self.readers.add(step)
                self.fully_secret |= writes

    def any_secret(self, names: Iterable[str]) -> bool:
        return any(name in self.fully_secret or name in self.secret_paths for name in names)

    def secret_labels(self) -> Iterator[tuple[i.Step, str, str]]:
        """Yields each step's label that may hold a secret: the step, the label's name, and the name that it reads."""
        labelled = [step for step in self._ir.steps.values() if step.labels] if self.has_secrets else []
        marked = ((None, (name, parts)) for name, found in self.secret_paths.items() for parts in found)
        secret = self.sources(marked) if labelled else set()
        for step in labelled:
            for label, template in step.labels.items():
                for read, parts in paths.read_by(template):
                    name = written_by(step) if read == "self" else name_in(step, read)
                    is_marked = any(name == other and paths.overlap(parts, within) for other, within in secret)
                    if is_marked or name in self.fully_secret or (read == "self" and step.id in self.readers):
                        yield step, label, name
                        break

    def _flows(self) -> Iterator[tuple[str, set[str], set[str]]]:
        """Yields each step's id, the names that it reads, and the names that it writes."""
        for step in self._ir.steps.values():
            together = self._together(step)
            reads, writes = {name for each in together for name in each.reads}, {written_by(step)} - {"", OUTPUT}
            if isinstance(agent := together[0], i.Agent):
                # A secret path in the answer or in a receipt marks a value that the model has handled.
                reads |= {each.writes for each in together if each.writes and agent.effects}
                intent = self._calls.get(agent.id.rpartition(".")[0], self._ir).intent
                reads |= {name for name, _ in paths.read_by(intent.task)}
            if isinstance(step, i.ForEach):
                collect = self._collected[generated_id(step.id, "collect")]
                yield collect.id, _names_in(step, collect.reads), writes
                writes = writes | {name_in(step, step.item)}
            reads = _names_in(step, reads)
            if isinstance(step, i.Workflow):
                for name, read in step.arg_reads.items():
                    yield generated_id(step.id, name), _names_in(step, read), {called_id(step.id, name)}
                reads.add(called_id(step.id, OUTPUT))
            yield step.id, reads, writes

    def sources(self, read: Iterable[tuple[i.Step | None, Place]]) -> set[Place]:
        """Returns the given places, and all the places that their values are made from.

        Each item of `read` pairs a place with the step that reads that place.
        """
        waiting = [
            (step.path, (name_in(step, name), parts)) if step else ("", (name, parts)) for step, (name, parts) in read
        ]
        followed: set[tuple[str, Place]] = set()
        while waiting:
            where, (name, parts) = waiting.pop()
            if (entry := (where, (name, parts[:_MAX_DEPTH]))) not in followed:
                followed.add(entry)
                waiting += self._made_from(where, *entry[1])
        return {place for _, place in followed}

    def _made_from(self, where: str, name: str, parts: Parts) -> Iterator[tuple[str, Place]]:
        """Yields the places that one place is directly made from, each with the spec path of the step that reads it.

        `name` and `parts` are the place, and `where` is the spec path of the step that reads it. If `name` is a
        fan-out's item, `where` decides which fan-out is meant.
        """
        steps = self._ir.steps.values()
        fans = [each for each in steps if isinstance(each, i.ForEach) and name_in(each, each.item) == name]
        around = (each for each in fans if where.startswith(f"{each.path}."))
        if fan := max(around, key=lambda each: len(each.path), default=None):
            yield from _read_at(fan, fan.items, ("*", *parts))
            return
        caller, _, own_name = name.rpartition(".")
        if call := self._calls.get(caller):
            yield from _read_at(call, call.args.get(own_name), parts)
        for step in (each for each in steps if written_by(each) == name):
            yield from _read_at(step, step.fallback, parts)
            match step:
                case i.Set() | i.End():
                    yield from _read_at(step, step.value, parts)
                case i.ForEach():
                    collect = self._collected[generated_id(step.id, "collect")]
                    yield from _read_at(collect, collect.value, paths.within_item(parts))
                case i.Workflow():
                    yield step.path, (called_id(step.id, OUTPUT), parts)
                # A field of a tool's result is assumed to be a copy of the argument that has the same name.
                case i.Call() | i.Effect() if parts:
                    yield from _read_at(step, step.use.args, parts)


def _names_in(step: i.Step, names: Iterable[str]) -> set[str]:
    return {name_in(step, name) for name in names}


def _read_at(reader: i.Step | i.Collect, template: Json, parts: Parts) -> Iterator[tuple[str, Place]]:
    return ((reader.path, (name_in(reader, name), inner)) for name, inner in paths.read_by(template, parts))


def _uses(step: i.Step) -> Iterator[i.Use]:
    if isinstance(step, i.Call | i.Effect):
        yield step.use
    if isinstance(step, i.Agent):
        yield from (tool.use for tool in step.tools)
    yield from (each.use for each in step.assessors if isinstance(each, i.Evaluator))
