"""Works out the shape and the taint of the artifact that each kind of step produces."""

from functools import cache
from typing import assert_never

from interlock.contracts import spec as s
from interlock.contracts.capabilities import Catalog
from interlock.contracts.errors import FieldPath
from interlock.contracts.types import from_schema, shapes
from interlock.contracts.types.shapes import ANY, Shape
from interlock.contracts.types.taint import LEVELS, UNTAINTED, Taint
from interlock.contracts.types.taint_sources import distrusted
from interlock.contracts.values import Json
from interlock.services.check.analysis import CapabilityUse, Facts
from interlock.services.check.expression_reader import Locals, Reader

_INTERNAL = LEVELS.index("internal")
_Simple = s.SetStep | s.CallStep | s.AgentStep | s.EffectStep | s.AskStep | s.WaitStep


def signal_payload(names: list[str]) -> Shape:
    return ANY.tainted(Taint((f"the signal {' or '.join(names)}",)))


class StepTypes:
    """Analyses the expressions of a step that produces a value, and records its uses of capabilities."""

    def __init__(self, reader: Reader, catalog: Catalog) -> None:
        self._reader = reader
        self._catalog = catalog
        self.task = UNTAINTED
        """The taint of the run's task, which every model is shown."""
        self._tool_shape = cache(lambda name, part: from_schema.shape_of(getattr(catalog[name], part)))

    def produced(self, facts: Facts, step: _Simple, loops: dict[FieldPath, bool]) -> Shape:
        """Returns the shape of the step's value, before the step's checks are applied.

        `loops` says which of the enclosing loops are `while` loops. A read may return a new value in each iteration.
        """
        path, read = facts.path, self._reader.template
        fresh_each_time = Taint(level=_INTERNAL, varies=frozenset(loops))
        match step:
            case s.SetStep():
                facts.shapes["set"] = read(step.set, (*path, "set"), {})
                return facts.shapes["set"]
            case s.CallStep():
                usage = self._use(facts, step.call, "call", path, step.with_, {})
                return self.result(usage).tainted(Taint(varies=frozenset(filter(loops.get, loops))))
            case s.AgentStep():
                return self._agent(facts, step).tainted(fresh_each_time)
            case s.EffectStep():
                usage = self._use(facts, step.effect, "effect", path, step.with_, {})
                facts.shapes["key"] = read(step.key, (*path, "key"), {}, is_key=True)
                if not step.with_:
                    # With no arguments, the key alone says what is asked for.
                    usage.seen = Taint(facts.shapes["key"].all_taint.untrusted)
                return self.result(usage).tainted(Taint(varies=facts.shapes["key"].all_taint.varies))
            case s.AskStep():
                shown = [self._question(step.ask, (*path, "ask"), {}), read(step.with_, (*path, "with"), {})]
                return ANY.tainted(shapes.taint_of(shown).passed_on().trusted() | fresh_each_time)
            case s.WaitStep():
                return self._wait(facts, step.wait, fresh_each_time)
        assert_never(step)

    def _question(self, ask: s.Question, path: FieldPath, local: Locals) -> Shape:
        return self._reader.template({"question": ask.question, "title": ask.title}, path, local)

    def _wait(self, facts: Facts, wait: s.Wait, taint: Taint) -> Shape:
        for key, template in (("for", wait.for_), ("until", wait.until)):
            if isinstance(template, str):
                facts.shapes["wait"] = self._reader.template(template, (*facts.path, "wait", key), {})
        if wait.about:
            facts.shapes["about"] = self._reader.template(wait.about, (*facts.path, "wait", "about"), {})
        payload = signal_payload(wait.signals).tainted(taint)
        if isinstance(wait.signal, list):
            return shapes.record({"name": shapes.STRING.tainted(taint), "value": payload})
        return payload if wait.signal else shapes.of("null")

    def _use(self, facts: Facts, name: str, key: str, path: FieldPath, template: Json, local: Locals) -> CapabilityUse:
        args = self._reader.template(template, (*path, "with"), local)
        kind = "effect" if key == "effect" else "read"
        facts.usages.append(CapabilityUse(name, (*path, key), (*path, "with"), template, args, kind))
        return facts.usages[-1]

    def _agent(self, facts: Facts, step: s.AgentStep) -> Shape:
        """An agent's answer, and the arguments of its tools, are tainted by everything that the model sees."""
        path, args_path, read = (*facts.path, "agent"), (*facts.path, "with"), self._reader.template
        args = read(step.with_, args_path, {})
        seen = self.task | args.all_taint | read(step.agent.prompt, (*path, "prompt"), {}).all_taint
        for index, template in enumerate(step.agent.attach):
            facts.shapes[f"attach.{index}"] = file = read(template, (*path, "attach", index), {})
            seen |= file.all_taint
        tools = [
            CapabilityUse(name, (*path, "tools", index), path, {}, ANY, is_chosen=True)
            for index, name in enumerate(step.agent.tools)
        ]
        effects = [CapabilityUse(each.effect, path, path, {}, ANY) for each in step.agent.effects]
        seen = shapes.taint_of(map(self.result, [*tools, *effects]), seen)
        for tool in tools:
            tool.seen = seen
        model = CapabilityUse(step.agent.model, (*path, "model"), args_path, step.with_, args, "model", seen)
        facts.usages += [model, *tools]
        return (shapes.STRING if step.schema_ is None else ANY).tainted(seen.passed_on())

    def proposed(self, facts: Facts, step: s.AgentEffect, taint: Taint) -> Shape:
        """Returns the shape of the receipt of an agent's effect. `taint` is that of the arguments, as of its answer."""
        args = (self._tool_shape(step.effect, "arguments") if step.effect in self._catalog else ANY).tainted(taint)
        usage = CapabilityUse(step.effect, (*facts.path, "effect"), facts.path, {}, args, "effect", is_chosen=True)
        facts.usages.append(usage)
        facts.shapes["key"] = self._reader.template(step.key, (*facts.path, "key"), {"args": args}, is_key=True)
        return self.result(usage)

    def result(self, usage: CapabilityUse, part: str = "result") -> Shape:
        """Returns the shape of a tool's result or preview.

        The shape inherits the taint of the call's arguments. If the tool is authoritative, the inherited taint is
        marked as trusted.
        """
        taint = usage.args.all_taint.passed_on() | Taint(level=_INTERNAL)
        if (tool := self._catalog.get(usage.capability)) is None:
            return ANY.tainted(taint.trusted())
        shape = distrusted(self._tool_shape(tool.name, part), part == "result" and tool.untrusted, tool.name)
        return shape.tainted(taint.trusted() if tool.authoritative else taint)

    def gated(self, facts: Facts, value: Shape) -> Shape:
        """Analyses the step's schema, fallback and checks. Returns the shape of the artifact that passes them."""
        step, path, reader = facts.step, facts.path, self._reader
        assert isinstance(step, s.ValueStep)
        schema = from_schema.shape_of(step.schema_)
        value = shapes.narrowed(value, schema)
        if "fallback" in step.model_fields_set:
            fallback = facts.shapes["fallback"] = reader.template(step.fallback, (*path, "fallback"), {})
            # If there is a schema, the fallback must fit it just as the value does, and so adds only taint and formats.
            if step.schema_ is not None or isinstance(step, s.CallStep):
                value = shapes.with_formats_of(value, fallback).tainted(fallback.all_taint)
            else:
                value = shapes.join([value, fallback])
        subject: Locals = {"self": value}
        if step.fresh:
            reader.expression(step.fresh.as_of, (*path, "fresh", "as_of"), subject)
        for name, template in step.labels.items():
            facts.shapes[f"labels.{name}"] = reader.template(template, (*path, "labels", name), subject)
        if isinstance(step, s.EffectStep):
            subject = self._effect_options(facts, step, value)
        for name, check in step.checks.items():
            here = (*path, "checks", name)
            if isinstance(check, s.EvaluatorCheck):
                self._use(facts, check.call, "call", here, check.with_, subject)
            elif isinstance(check, s.JudgeCheck):
                rubric = reader.template(check.judge, (*here, "judge"), subject)
                seen = shapes.taint_of([*subject.values(), rubric], self.task)
                facts.usages.append(CapabilityUse(check.model, (*here, "model"), here, {}, ANY, "model", seen))
            elif isinstance(check, s.HumanCheck):
                self._question(check.ask, (*here, "ask"), subject)
            else:
                self._gate_condition(facts, check, here, subject)
        return value.map_taint(lambda taint: taint.through(step.id or "")) if value.all_taint.untrusted else value

    def _effect_options(self, facts: Facts, step: s.EffectStep, receipt: Shape) -> Locals:
        usage = facts.usages[0]
        args, preview = usage.args, self.result(usage, "preview")
        if tool := self._catalog.get(usage.capability):
            args = shapes.as_argument(args, self._tool_shape(tool.name, "arguments"))
            if tool.preview is None or tool.preview == tool.arguments:
                preview = shapes.with_formats_of(preview, args)
        subject = {"args": args, "preview": preview}
        if step.approval:
            shown = {"show": step.approval.show, "title": step.approval.title}
            self._reader.template(shown, (*facts.path, "approval"), subject)
            for name, bound in step.approval.amend.items():
                new = {"self": args.get(name) or ANY}
                self._reader.condition(bound, (*facts.path, "approval", "amend", name), subject | new)
            if step.approval.when is not None:
                self._reader.condition(step.approval.when, (*facts.path, "approval", "when"), subject)
        for name, condition in step.confirm.items():
            self._gate_condition(facts, condition, (*facts.path, "confirm", name), {"args": args, "self": receipt})
        return subject

    def _gate_condition(self, facts: Facts, source: str, path: FieldPath, local: Locals) -> None:
        self._reader.readings = facts.gate_readings
        self._reader.condition(source, path, local)
        self._reader.readings = facts.readings
