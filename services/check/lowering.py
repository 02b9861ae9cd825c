"""Lowers a spec to the IR's flat graph. The spec must already have passed every check."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, assert_never

from msgspec import UNSET

from interlock.contracts import ir as i
from interlock.contracts import spec as s
from interlock.contracts.errors import FieldPath, path_text
from interlock.contracts.step_ref import called_id, generated_id
from interlock.services.check import lowering_models, lowering_options, nesting, ordering
from interlock.services.check.analysis import Analysis, Facts, names_read


@dataclass(frozen=True)
class _Enclosing:
    """What encloses a block.

    `handler` catches the block's errors, and `caught` is the handler whose `catch` contains the block. Both are indexes
    into the IR's `handlers`. `loops` is the number of loops around the block.
    """

    handler: int | None = None
    caught: int | None = None
    loops: int = 0


@dataclass
class _Graph:
    """The parts of the IR that a spec and the workflows that it calls all add to."""

    nodes: list[i.AnyNode] = field(default_factory=list)
    steps: dict[str, i.AnyStep] = field(default_factory=dict)
    handlers: list[i.Handler] = field(default_factory=list)


def lower(analysis: Analysis) -> i.IR:
    return _Lowering(analysis, _Graph()).run()


def _ids(analysis: Analysis) -> dict[FieldPath, str]:
    """Returns the id in the IR of each of a spec's steps, in the order in which they are written."""
    counts: Counter[str] = Counter()
    ids = {}
    for path, facts in analysis.facts.items():
        counts[kind := nesting.kind(facts.step)] += 1
        ids[path] = analysis.full_id(facts.step.id or generated_id(kind, counts[kind]))
        ids |= {each.path: called_id(ids[path], each.name) for each in facts.proposable}
    return ids


def _written_order(analysis: Analysis) -> Iterator[str]:
    for path, name in _ids(analysis).items():
        yield name
        if (facts := analysis.facts.get(path)) and facts.callee:
            yield from _written_order(facts.callee)


class _Lowering:
    """Lowers each block from its last step to its first, so that a node's successor exists before the node is made."""

    def __init__(self, analysis: Analysis, graph: _Graph) -> None:
        self.analysis, self.spec, self.graph = analysis, analysis.spec, graph
        self.nodes, self.steps, self.handlers = graph.nodes, graph.steps, graph.handlers
        self.ids = _ids(analysis)

    def run(self) -> i.IR:
        spec, budget = self.spec, self.spec.telemetry.budget
        entry = self.body()
        overtime = None
        if budget.time is not None:
            name, reason = generated_id("time", "budget"), f"the run has used its time budget of {budget.time:g}s"
            overtime = self._overrun(name, "telemetry.budget.time", reason, None, i.NOWHERE, _Enclosing())
        telemetry = spec.telemetry
        retention = min(filter(None, (each.spec.telemetry.retention for each in self.analysis.family())), default=None)
        order = {name: index for index, name in enumerate(_written_order(self.analysis))}
        return i.IR(
            version=i.IR_VERSION,
            workflow=spec.workflow,
            intent=lowering_options.intent(self.analysis),
            inputs=lowering_options.inputs(spec),
            steps=dict(sorted(self.steps.items(), key=lambda item: order.get(item[0], len(order)))),
            nodes=tuple(self.nodes),
            handlers=tuple(self.handlers),
            entry=entry,
            overtime=overtime,
            escalation=self._assignee(None),
            telemetry=i.Telemetry(
                budget.usd, budget.tokens, budget.time, tuple(telemetry.redact), retention, telemetry.trace
            ),
        )

    def body(self) -> int:
        """Lowers the spec's steps, and returns the index of the first node."""
        return self._block(self.spec.steps, nesting.STEPS, i.NOWHERE, _Enclosing())

    def _path(self, path: FieldPath) -> str:
        return path_text(self.analysis.placed(path))

    def _add(self, node: i.AnyNode) -> int:
        self.nodes.append(node)
        return len(self.nodes) - 1

    def _group(self, steps: list[i.AnyStep], following: int, within: _Enclosing) -> int:
        self.steps.update({step.id: step for step in steps})
        ids = tuple(step.id for step in steps)
        return self._add(i.Group(steps=ids, next=following, handler=within.handler, caught=within.caught))

    def _block(self, block: nesting.Block, path: FieldPath, following: int, within: _Enclosing) -> int:
        for group in reversed(list(nesting.groups(block, path))):
            facts = [self.analysis.facts[here] for _, here in group]
            if nesting.is_concurrent(facts[0].step):
                following = self._concurrent(facts, following, within)
            else:
                following = self._barrier(facts[0], following, within)
        return following

    def _concurrent(self, group: list[Facts], following: int, within: _Enclosing) -> int:
        order = ordering.predecessors(group)
        unlocks: dict[str, list[str]] = {step: [] for step in order}
        for step, before in order.items():
            for other in before:
                unlocks[other].append(step)
        steps: list[i.AnyStep] = []
        for facts in group:
            after, then = (tuple(map(self.analysis.full_id, each[facts.step.id or ""])) for each in (order, unlocks))
            steps.append(self._value_step(facts, within, after=after, unlocks=then))
        return self._group(steps, following, within)

    def _barrier(self, facts: Facts, following: int, within: _Enclosing) -> int:
        """Lowers a step that cannot run concurrently with its neighbours. Returns the index of the step's node."""
        step, path = facts.step, facts.path
        control: dict[str, Any] = self._identity(facts) | {"handler": within.handler, "caught": within.caught}
        match step:
            case s.IfStep() | s.SwitchStep():
                *arms, otherwise = (self._block(*block, following, within) for block in nesting.blocks(step, path))
                sources = (source for source, _ in nesting.conditions(step, path))
                return self._add(i.Branch(arms=tuple(zip(sources, arms, strict=True)), otherwise=otherwise, **control))
            case s.WhileStep():
                return self._while(facts, step, control, following, within)
            case s.TryStep():
                return self._try(step, path, following, within)
            case s.UndoStep():
                targets = lowering_options.undo_targets(self.analysis, step)
                return self._add(i.Undo(targets=targets, next=following, **control))
            case s.ParallelStep():
                return self._group([self._parallel(facts, step, within)], following, within)
            case s.EndStep():
                gate_reads = names_read(self.analysis.acceptance)
                identity: dict[str, Any] = self._identity(facts) | {"reads": tuple(sorted({*facts.reads, *gate_reads}))}
                end = i.End(
                    value=step.end,
                    schema=self.spec.output,
                    asserts_formats=self.spec.output is not None,
                    checks=self.spec.acceptance,
                    gate_reads=gate_reads,
                    **identity,
                )
                return self._group([end], i.NOWHERE, within)
            case s.FailStep():
                return self._group([i.Fail(reason=step.fail, **self._identity(facts))], i.NOWHERE, within)
            case s.ValueStep():
                node = self._group([self._value_step(facts, within)], following, within)
                return self._group(lists, node, within) if (lists := self._empty_lists(facts)) else node
        assert_never(step)

    def _while(
        self, facts: Facts, step: s.WhileStep, control: dict[str, Any], following: int, within: _Enclosing
    ) -> int:
        here = self._add(i.Group(steps=(), next=i.NOWHERE))  # A placeholder for the body to point back to.
        inside = replace(within, loops=within.loops + 1)
        body = self._block(step.do, (*facts.path, "do"), here, inside)
        at_max = following
        if step.on_max == "stop":
            reason = f"{facts.name} is still looping after its max of {step.max}"
            at_max = self._overrun(generated_id(control["id"], "max"), control["path"], reason, step, body, inside)
        self.nodes[here] = i.Loop(
            condition=step.while_, max=step.max, body=body, at_max=at_max, next=following, **control
        )
        return here

    def _try(self, step: s.TryStep, path: FieldPath, following: int, within: _Enclosing) -> int:
        index = len(self.handlers)
        self.handlers.append(i.Handler((), None, 0))
        body, *catches = nesting.blocks(step, path)
        targets = (self._block(*block, following, replace(within, caught=index)) for block in catches)
        codes = (tuple(catch.codes or ()) for catch in step.catch)
        arms = tuple(zip(codes, targets, strict=True))
        interrupt = lowering_options.interrupt(step.interrupt, self.analysis.facts[path].reads)
        self.handlers[index] = i.Handler(
            arms, within.handler, within.loops, self._path(path), nesting.reads_reason(step), interrupt
        )
        return self._block(*body, following, replace(within, handler=index))

    def _overrun(
        self, name: str, path: str, reason: str, loop: s.WhileStep | None, following: int, within: _Enclosing
    ) -> int:
        on_error = self._on_error(loop.on_error if loop else {}, degrades=False)
        audience = self._assignee(loop.escalation if loop else None)
        step = i.Overrun(id=name, path=path, reason=reason, on_error=on_error, escalation=audience)
        return self._group([step], following, within)

    def _value_step(self, facts: Facts, within: _Enclosing, **order: Any) -> i.AnyStep:
        step = facts.step
        assert isinstance(step, s.ValueStep)
        options = self._options(facts, step) | order
        match step:
            case s.SetStep():
                return i.Set(value=step.set, **options)
            case s.CallStep():
                return i.Call(use=self.analysis.use(facts.usages[0]), **options)
            case s.AgentStep():
                effects = [self._proposable(each, options["id"], within) for each in facts.proposable]
                return lowering_models.agent(self.analysis, facts, step, options, effects)
            case s.EffectStep():
                assert step.rollback is not None
                use, approval = self.analysis.use(facts.usages[0]), lowering_options.approval(self.analysis, step)
                return i.Effect(
                    use=use,
                    key=step.key or "",
                    rollback=step.rollback,
                    approval=approval,
                    confirm=step.confirm,
                    **options,
                )
            case s.AskStep():
                audience = lowering_models.asked(step.ask, step.timeout or options["escalation"].expires_s)
                return i.Ask(audience=audience, question=step.ask.question, show=step.with_ or None, **options)
            case s.WaitStep():
                return lowering_options.wait(step.wait, options)
            case s.ForEachStep():
                return self._for_each(facts, step, options, within)
            case s.WorkflowStep():
                return self._workflow(facts, step, options)
        assert_never(step)

    def _proposable(self, facts: Facts, agent: str, within: _Enclosing) -> tuple[str, int]:
        """Lowers one of an agent's effects. Returns its id, and the node at which each call's thread starts."""
        step = self._value_step(facts, within, chosen_by=agent, reads=(*facts.reads, "args"))
        return step.id, self._group([step], self._join(facts), _Enclosing(caught=within.caught))

    def _empty_lists(self, agent: Facts) -> list[i.AnyStep]:
        """Returns the steps that start the lists to which an agent's effects add their receipts."""
        named = {name: each for each in agent.proposable if (name := nesting.artifact(each.step))}
        return [
            i.Set(
                id=generated_id(self.ids[agent.path], name),
                path=self._path((*each.path, "writes")),
                writes=name,
                value=[],
            )
            for name, each in named.items()
        ]

    def _join(self, facts: Facts) -> int:
        """Adds the node at which a thread that collects nothing ends."""
        name, path = generated_id(self.ids[facts.path], "join"), self._path((*facts.path, "join"))
        return self._add(i.Collect(id=name, path=path, value=None))

    def _for_each(self, facts: Facts, step: s.ForEachStep, options: dict[str, Any], within: _Enclosing) -> i.ForEach:
        collect = i.Collect(
            id=generated_id(options["id"], "collect"),
            path=self._path((*facts.path, "collect")),
            reads=names_read(facts.collect_readings),
            value=step.collect,
            caught=within.caught,
        )
        body = self._block(step.do, (*facts.path, "do"), self._add(collect), _Enclosing(caught=within.caught))
        return i.ForEach(
            items=step.for_each, item=step.as_, max=step.max, concurrency=step.concurrency, body=body, **options
        )

    def _parallel(self, facts: Facts, step: s.ParallelStep, within: _Enclosing) -> i.Parallel:
        join, inside = self._join(facts), _Enclosing(caught=within.caught)
        starts = (self._block(*block, join, inside) for block in nesting.blocks(step, facts.path))
        return i.Parallel(branches=dict(zip(step.parallel, starts, strict=True)), **self._identity(facts))

    def _workflow(self, facts: Facts, step: s.WorkflowStep, options: dict[str, Any]) -> i.Workflow:
        callee = facts.callee
        assert callee and callee.call
        readings = {
            name: [each for each in facts.readings if nesting.is_inside(each.path, (*facts.path, "with", name))]
            for name in step.with_
        }
        return i.Workflow(
            workflow=step.workflow,
            revision=callee.call.callee.revision,
            args=step.with_,
            arg_reads={name: names_read(found) for name, found in readings.items()},
            inputs=lowering_options.inputs(callee.spec),
            intent=lowering_options.intent(callee),
            body=_Lowering(callee, self.graph).body(),
            redact=tuple(callee.spec.telemetry.redact),
            **options,
        )

    def _identity(self, facts: Facts) -> dict[str, Any]:
        path = facts.path
        return {"id": self.ids[path], "path": self._path(path), "clause": facts.step.clause, "reads": facts.reads}

    def _options(self, facts: Facts, step: s.ValueStep) -> dict[str, Any]:
        schema = step.schema_
        if schema is None and isinstance(step, s.CallStep | s.EffectStep):
            schema = self.analysis.catalog[facts.usages[0].capability].result
        has_fallback, escalation = "fallback" in facts.shapes, self._assignee(step.escalation)
        return self._identity(facts) | {
            "writes": nesting.artifact(step),
            "gate_reads": names_read(facts.gate_readings),
            "schema": schema,
            "asserts_formats": step.schema_ is not None,
            "checks": {name: check for name, check in step.checks.items() if isinstance(check, str)},
            "assessors": lowering_models.assessors(self.analysis, facts, step, escalation),
            "repairs": lowering_models.repairs(step),
            "fresh": lowering_options.fresh(step.fresh),
            "timeout_s": step.timeout,
            "attempts": step.retry.attempts,
            "backoff_s": step.retry.backoff,
            "on_error": self._on_error(step.on_error, has_fallback),
            "escalation": escalation,
            "fallback": step.fallback if has_fallback else UNSET,
            "labels": step.labels,
        }

    def _on_error(self, own: dict[str, str], degrades: bool) -> dict[str, str]:
        """Merges a step's `on_error` over the spec's. A spec-wide `degrade` applies only to steps with a fallback."""
        return {code: action for code, action in self.spec.on_error.items() if degrades or action != "degrade"} | own

    def _assignee(self, own: s.Escalation | None) -> i.Assignee:
        """Fills in what a step's `escalation` leaves out from its spec's, and then from those of its callers."""
        given = [own or s.Escalation(), *(each.spec.escalation for each in reversed(self.analysis.lineage()))]
        role = next((each.role for each in given if each.role), None)
        return i.Assignee(role, next((each.expires for each in given if each.expires), None))
