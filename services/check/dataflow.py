"""Dataflow analysis: walks a spec from top to bottom, and tracks each artifact's shape and taint."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from enum import IntEnum
from typing import assert_never

from interlock.contracts import spec as s
from interlock.contracts.capabilities import Catalog
from interlock.contracts.cel import expressions
from interlock.contracts.cel.syntax import NOW
from interlock.contracts.errors import FieldPath, path_text
from interlock.contracts.json_schema import formats
from interlock.contracts.types import from_schema, shapes
from interlock.contracts.types.shapes import ANY, STRING, Shape
from interlock.contracts.types.taint import LEVELS, Taint
from interlock.contracts.types.taint_sources import distrusted
from interlock.services.check import nesting
from interlock.services.check.analysis import Analysis, Call, Facts
from interlock.services.check.artifacts import Artifacts, Layer, either
from interlock.services.check.expression_reader import Reader, Unassigned
from interlock.services.check.linking import Linker, Unlinked
from interlock.services.check.step_types import StepTypes, signal_payload
from interlock.services.check.structure import Structure

_RUN = shapes.record(dict.fromkeys(("id", "principal", "started_at"), STRING))
_NOW = Shape(formats=frozenset({formats.DATE_TIME, formats.NATIVE}), taint=Taint(clock=True))
# Once a loop has changed an artifact's shape more than this many times, the shape may be growing for ever. It is then
# widened to allow any value, and keeps only its taint and formats.
_CHANGES_BEFORE_WIDENING = 6


_Path = tuple[str, Layer]
"""A description of one path through the spec, for error messages, and the artifacts that the path wrote."""


class Exit(IntEnum):
    """Whether execution can continue after a step."""

    NEVER = 0
    UNSURE = 1
    """The compiler cannot tell, so it reports neither an unreachable step nor a missing `end`."""
    MAY = 2


def analyse(structure: Structure, spec: s.Spec, catalog: Catalog, linker: Linker) -> Analysis:
    return _Flow(Analysis(structure, spec, catalog), linker, {}).run()


class _Flow:
    def __init__(self, analysis: Analysis, linker: Linker, called: dict[FieldPath, Analysis]) -> None:
        """`called` holds the latest analysis at each call's site, which a loop's next walk may be able to use again."""
        self.analysis, self.spec, self.linker, self.called = analysis, analysis.spec, linker, called
        steps = [step for step, _ in nesting.walk(self.spec.steps)]
        names = {*self.spec.inputs, *s.RESERVED_NAMES, *analysis.structure.maybe_defined}
        names.update(name for step in steps for name in nesting.artifacts(step))
        names.update(step.as_ for step in steps if isinstance(step, s.ForEachStep))
        self.artifacts = Artifacts()
        self.reader = Reader(names, self.artifacts.get, analysis.placed(()))
        self.values = StepTypes(self.reader, analysis.catalog)
        self.loops: tuple[FieldPath, ...] = ()
        self.outside_item: Layer | None = None
        self.fed_back: dict[FieldPath, dict[str, Shape]] = {}
        self.changes: Counter[tuple[FieldPath, str]] = Counter()
        self.ends: dict[FieldPath, tuple[Shape, dict[str, Shape | Unassigned | None]]] = {}
        self.visited: list[Facts] = []
        self.unreachable: dict[FieldPath, None] = {}
        self.acceptance_names: set[str] = set()
        for source in self.spec.acceptance.values():
            with suppress(expressions.ExpressionError):
                self.acceptance_names |= expressions.names_in(source) - {"output", "loop", "error"}

    def run(self) -> Analysis:
        self._header()
        self.analysis.lacks_end = self._block(self.spec.steps, nesting.STEPS) is Exit.MAY
        self.analysis.unreachable = list(self.unreachable)
        self._acceptance()
        return self.analysis

    def _header(self) -> None:
        spec, reader, analysis = self.spec, self.reader, self.analysis
        reader.readings = analysis.header
        for index, grant in enumerate(spec.capabilities):
            if grant.scope is not None:
                tool = analysis.catalog.get(grant.name)
                args = from_schema.shape_of(tool.arguments) if tool else ANY
                reader.condition(grant.scope, ("capabilities", index, "scope"), {"args": args})
        for name, given in spec.inputs.items():
            shape = from_schema.shape_of(given.schema_)
            if analysis.call and name in analysis.call.args:
                shape = shapes.narrowed(analysis.call.args[name], shape)
            shape = distrusted(shape, given.untrusted, name)
            analysis.inputs[name] = shape.tainted(Taint(level=LEVELS.index(given.classification)))
        unknown = dict.fromkeys(analysis.structure.maybe_defined, ANY)
        for name, shape in (unknown | analysis.inputs | {"run": _RUN, NOW: _NOW}).items():
            self.artifacts.set(name, shape)
        for name, given in spec.inputs.items():
            if given.fresh:
                path = ("inputs", name, "fresh", "as_of")
                reader.expression(given.fresh.as_of, path, {"self": analysis.inputs[name]})
        self.values.task = reader.template(spec.intent.task, ("intent", "task"), {}).all_taint
        for label, source in spec.telemetry.trace.items():
            reader.expression(source, ("telemetry", "trace", label), {})

    def _acceptance(self) -> None:
        output = shapes.join(shape for shape, _ in self.ends.values()) if self.ends else ANY
        output = self.analysis.output = shapes.narrowed(output, from_schema.shape_of(self.spec.output))
        seen: Layer = {}
        for name in self.acceptance_names:
            options = [(f"the end at {path_text(path)}", found[name]) for path, (_, found) in self.ends.items()]
            if any(option for _, option in options):
                seen[name] = either(options)
        self.reader.readings = self.analysis.acceptance
        with self.artifacts.branch(seen):
            for name, source in self.spec.acceptance.items():
                self.reader.condition(source, ("acceptance", name), {"output": output})

    def _block(self, block: nesting.Block, path: FieldPath) -> Exit:
        leaves, first = Exit.MAY, len(self.visited)
        reported = False
        for step, here in nesting.placed(block, path):
            if leaves is Exit.NEVER and not reported:
                self.unreachable[here], reported = None, True
            leaves = min(leaves, self._step(step, here))
        if leaves is Exit.NEVER and self.loops:
            for facts in self.visited[first:]:
                facts.final_in.update(self.loops)
        return leaves

    def _step(self, step: s.Step, path: FieldPath) -> Exit:
        facts = self.analysis.facts[path] = Facts(step, path, self.loops)
        self.visited.append(facts)
        self.reader.readings = facts.readings
        if path in self.analysis.structure.broken:
            return Exit.UNSURE
        match step:
            case s.IfStep() | s.SwitchStep():
                return self._branch(step, path)
            case s.WhileStep():
                return self._while(facts, step)
            case s.TryStep():
                if about := step.interrupt and step.interrupt.about:
                    facts.shapes["about"] = self.reader.template(about, (*path, "interrupt", "about"), {})
                return self._try(step, path)
            case s.EndStep():
                facts.shapes["end"] = self.reader.template(step.end, (*path, "end"), {})
                seen = {name: self.artifacts.get(name) for name in self.acceptance_names}
                self.ends[path] = facts.shapes["end"], seen
                return Exit.NEVER
            case s.FailStep():
                self.reader.template(step.fail, (*path, "fail"), {})
                return Exit.NEVER
            case s.ForEachStep():
                self._write(facts, self._for_each(facts, step))
            case s.ParallelStep():
                return self._parallel(step, path)
            case s.WorkflowStep():
                self._write(facts, self._call(facts, step))
            case s.ValueStep():
                value = self.values.produced(facts, step, self._loops_around())
                if isinstance(step, s.AgentStep):
                    self._proposable(facts, step, value.all_taint)
                self._write(facts, value)
            case s.UndoStep():
                pass
            case _:
                assert_never(step)
        return Exit.MAY

    def _loops_around(self) -> dict[FieldPath, bool]:
        """Returns the loops around the current step, as `Call.loops` holds them."""
        analysis = self.analysis
        own = {analysis.placed(loop): isinstance(analysis.facts[loop].step, s.WhileStep) for loop in self.loops}
        return analysis.call.loops | own if analysis.call else own

    def _call(self, facts: Facts, step: s.WorkflowStep) -> Shape:
        """Analyses the called workflow with the shapes of this call's arguments, and returns its output's shape."""
        analysis, path = self.analysis, facts.path
        args = {name: self.reader.template(each, (*path, "with", name), {}) for name, each in step.with_.items()}
        facts.shapes |= {f"with.{name}": shape for name, shape in args.items()}
        site = analysis.placed((*path, "workflow"))
        callee = self.linker.link(step.workflow, site, [each.spec.workflow for each in analysis.lineage()])
        if isinstance(callee, Unlinked):
            facts.unlinked = callee
            return ANY
        call, found = Call(analysis, facts, callee, args, self._loops_around()), self.called.get(site)
        if not (found and found.call and found.call.args == args):
            structure = self.linker.noted.get(site, callee.structure)
            assert structure.spec
            found = _Flow(Analysis(structure, structure.spec, analysis.catalog, call), self.linker, self.called).run()
        facts.callee = self.called[site] = found
        found.call = call
        return found.output

    def _parallel(self, step: s.ParallelStep, path: FieldPath) -> Exit:
        """Walks each branch from the same start. What any of them writes can be read afterwards."""
        exits, written = [], Layer()
        for block in nesting.blocks(step, path):
            with self.artifacts.branch() as layer:
                exits.append(self._block(*block))
            written |= layer
        for name, shape in written.items():
            self.artifacts.set(name, shape)
        return min(exits)

    def _proposable(self, agent: Facts, step: s.AgentStep, taint: Taint) -> None:
        """Analyses an agent's effects, and writes their lists of receipts, which the agent's own checks can read."""
        receipts: dict[str, list[Shape]] = {}
        for index, effect in enumerate(step.agent.effects):
            facts = Facts(effect, (*agent.path, "agent", "effects", index), self.loops, final_in=agent.final_in)
            agent.proposable.append(facts)
            self.reader.readings = facts.readings
            facts.artifact = self.values.gated(facts, self.values.proposed(facts, effect, taint))
            if effect.writes:
                receipts.setdefault(effect.writes, []).append(facts.artifact)
        self.reader.readings = agent.readings
        for name, found in receipts.items():
            self._assign(agent, name, shapes.list_of(shapes.join(found)))

    def _write(self, facts: Facts, value: Shape) -> None:
        facts.artifact = self.values.gated(facts, value)
        if name := nesting.artifact(facts.step):
            self._assign(facts, name, facts.artifact)

    def _assign(self, facts: Facts, name: str, shape: Shape) -> None:
        if self.outside_item is not None and name not in self.outside_item:
            self.outside_item[name] = self.artifacts.get(name) or Unassigned("")
        if isinstance((self.outside_item or {}).get(name), Shape) and name not in self.analysis.structure.maybe_defined:
            facts.overwrites_outer = name
        self.artifacts.write(name, shape)

    def _paths(self, blocks: list[tuple[nesting.Block, FieldPath]], start: Layer, going_on: list[_Path]) -> Exit:
        """Walks alternative blocks, each from the layer `start`, and merges the writes of the blocks that can continue.

        `going_on` holds other paths that reach the same point. Their writes are merged too.
        """
        exits = []
        for block, path in blocks:
            with self.artifacts.branch(start) as layer:
                exits.append(self._block(block, path))
            layer.pop("error", None)
            if exits[-1] is not Exit.NEVER:
                going_on = [*going_on, (_words(path, block), layer)]
        self.artifacts.merge(going_on)
        return max(exits, default=Exit.NEVER)

    def _branch(self, step: s.IfStep | s.SwitchStep, path: FieldPath) -> Exit:
        blocks = nesting.blocks(step, path)
        for index, (source, here) in enumerate(nesting.conditions(step, path)):
            tree = self.reader.condition(source, here, {}).tree
            if tree and tree.kind == "constant" and isinstance(tree.value, bool):
                never = blocks[index + 1 :] if tree.value else blocks[index : index + 1]
                self.unreachable.update({(*inner, 0): None for block, inner in never if block})
        return self._paths(blocks, {}, [])

    def _try(self, step: s.TryStep, path: FieldPath) -> Exit:
        body, *catches = nesting.blocks(step, path)
        first_write, first_step = len(self.artifacts.log), len(self.visited)
        with self.artifacts.branch() as finished:
            leaves = self._block(*body)
        # Any step in the body may fail, so a catch may see any of the body's writes, or none.
        start: Layer = {}
        for name, shape in self.artifacts.log[first_write:]:
            before = start.get(name) or self.artifacts.get(name)
            start[name] = either([(f"{path_text(body[1])}, if it fails before writing it", before), ("", shape)])
        inside = [each for facts in self.visited[first_step:] for _, each in facts.with_called()]
        handled = [*(each.artifact for each in inside), *(use.args for each in inside for use in each.usages)]
        handled += [reading.shape for each in (self.analysis.facts[path], *inside) for reading in each.all_readings]
        # `error.message` may quote any value that the body handled, and `error.path` may quote any key in one. Both
        # fields therefore get the taint of all those values.
        quoted = shapes.taint_of(handled)
        error = dict.fromkeys(("code", "step", "stage"), STRING)
        error |= {"reason": shapes.of("string", "null")} if nesting.reads_reason(step) else {}
        if step.interrupt:
            value = signal_payload(step.interrupt.signals) if step.interrupt.signal else shapes.of("null")
            varies = Taint(varies=frozenset(self._loops_around()))
            error |= {"signal": shapes.of("string", "null"), "value": value.tainted(varies)}
            error |= {"applied": shapes.list_of(STRING)}
        start["error"] = shapes.record(error | {"message": STRING.tainted(quoted), "path": ANY.tainted(quoted)})
        going_on = [] if leaves is Exit.NEVER else [(path_text(body[1]), finished)]
        return max(leaves, self._paths(catches, start, going_on))

    def _while(self, facts: Facts, step: s.WhileStep) -> Exit:
        """Walks the loop's body repeatedly, until the shapes that one iteration passes to the next stop changing."""
        path, outer = facts.path, self.loops
        each_iteration = Taint(varies=frozenset({self.analysis.placed(path)}))
        index = shapes.record({"index": shapes.of("int", taint=each_iteration)})
        # `fed_back` holds the shapes that one iteration passes to the next. They are kept for when an outer loop walks
        # this loop again, since nested loops would otherwise take exponential time.
        fed_back = self.fed_back.setdefault(path, {})
        changed = True
        while changed:
            start = {name: either([("", self.artifacts.get(name)), ("", shape)]) for name, shape in fed_back.items()}
            with self.artifacts.branch(start | {"loop": index}) as layer:
                facts.readings.clear()
                self.reader.readings = facts.readings
                tree = self.reader.condition(step.while_, (*path, "while"), {}).tree
                self.loops = (*outer, path)
                leaves = self._block(step.do, (*path, "do"))
                self.loops = outer
            del layer["loop"]
            changed = False
            for name, shape in layer.items() if leaves is not Exit.NEVER else ():
                if isinstance(shape, Shape) and isinstance(self.artifacts.get(name), Shape):
                    grown = shapes.join([fed_back.get(name, shapes.NOTHING), shape]).tainted(each_iteration)
                    if grown != fed_back.get(name):
                        self.changes[path, name] += 1
                    if self.changes[path, name] > _CHANGES_BEFORE_WIDENING:
                        grown = replace(grown.widened(), kinds=ANY.kinds)
                    changed, fed_back[name] = changed or grown != fed_back.get(name), grown
        constant = tree.value if tree and tree.kind == "constant" else None
        if constant is False and step.do:
            self.unreachable[(*path, "do", 0)] = None
        skipped: list[_Path] = [] if constant is True else [(f"{path_text(path)}, if its body never runs", {})]
        self.artifacts.merge([*skipped, *([] if leaves is Exit.NEVER else [("", layer)])])
        return Exit.UNSURE if constant is True and (step.on_max == "stop" or leaves is Exit.NEVER) else Exit.MAY

    def _for_each(self, facts: Facts, step: s.ForEachStep) -> Shape:
        path, outer, outside = facts.path, self.loops, self.outside_item
        items = facts.shapes["for_each"] = self.reader.template(step.for_each, (*path, "for_each"), {})
        each_item = Taint(varies=frozenset({self.analysis.placed(path)}))
        item = (items.element() if "list" in items.kinds else ANY).tainted(each_item)
        index = shapes.record({"index": shapes.of("int", taint=each_item)})
        first_write = len(self.artifacts.log)
        self.loops, self.outside_item = (*outer, path), {step.as_: Unassigned("")}
        with self.artifacts.branch({step.as_: item if item.kinds else ANY.tainted(item.taint), "loop": index}):
            self._block(step.do, (*path, "do"))
            self.reader.readings = facts.collect_readings
            collected = self.reader.template(step.collect, (*path, "collect"), {})
        self.loops, self.outside_item, self.reader.readings = outer, outside, facts.readings
        del self.artifacts.log[first_write:]
        return shapes.list_of(collected)


def _words(path: FieldPath, block: nesting.Block) -> str:
    return f"the {path[-1]} branch at {path_text(path[:-1])}" + ("" if block else ", which is empty")
