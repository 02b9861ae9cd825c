"""Lowers a spec to the IR's flat graph. The spec must already have passed every check."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, assert_never

from msgspec import UNSET

from interlock.contracts import ir as i
from interlock.contracts import spec as s
from interlock.contracts.cel import notes
from interlock.contracts.errors import FieldPath, path_text
from interlock.contracts.step_ref import generated_id
from interlock.services.check import lowering_models, nesting, ordering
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


def lower(analysis: Analysis) -> i.IR:
    return _Lowering(analysis).run()


class _Lowering:
    """Lowers each block from its last step to its first, so that a node's successor exists before the node is made."""

    def __init__(self, analysis: Analysis) -> None:
        self.analysis, self.spec = analysis, analysis.spec
        self.nodes: list[i.AnyNode] = []
        self.steps: dict[str, i.AnyStep] = {}
        self.handlers: list[i.Handler] = []
        counts: Counter[str] = Counter()
        self.ids: dict[FieldPath, str] = {}
        for path, facts in analysis.facts.items():
            kind = nesting.kind(facts.step)
            counts[kind] += 1
            self.ids[path] = facts.step.id or generated_id(kind, counts[kind])

    def run(self) -> i.IR:
        spec, budget = self.spec, self.spec.telemetry.budget
        entry = self._block(spec.steps, nesting.STEPS, i.NOWHERE, _Enclosing())
        overtime = None
        if budget.time is not None:
            name, reason = generated_id("time", "budget"), f"the run has used its time budget of {budget.time:g}s"
            overtime = self._overrun(name, "telemetry.budget.time", reason, None, i.NOWHERE, _Enclosing())
        inputs = {
            name: i.Input(given.schema_, given.source, given.classification, _fresh(given.fresh))
            for name, given in spec.inputs.items()
        }
        intent, telemetry = spec.intent, spec.telemetry
        constraints = tuple(intent.constraints)
        untrusted = lowering_models.untrusted_in(self.analysis.header, ("intent", "task"))
        order = {name: index for index, name in enumerate(self.ids.values())}
        return i.IR(
            version=i.IR_VERSION,
            workflow=spec.workflow,
            intent=i.Intent(intent.owner, intent.objective, intent.success, constraints, intent.task, untrusted),
            inputs=inputs,
            steps=dict(sorted(self.steps.items(), key=lambda item: order.get(item[0], len(order)))),
            nodes=tuple(self.nodes),
            handlers=tuple(self.handlers),
            entry=entry,
            overtime=overtime,
            escalation=self._assignee(None),
            telemetry=i.Telemetry(
                budget.usd, budget.tokens, budget.time, tuple(telemetry.redact), telemetry.retention, telemetry.trace
            ),
        )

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
            name = self.ids[facts.path]
            steps.append(self._value_step(facts, within, after=tuple(order[name]), unlocks=tuple(unlocks[name])))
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
                return self._add(i.Undo(targets=tuple(step.undo), next=following, **control))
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
                return self._group([self._value_step(facts, within)], following, within)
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
        self.handlers[index] = i.Handler(
            arms, within.handler, within.loops, path_text(path), nesting.reads_reason(step)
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
                return lowering_models.agent(self.analysis, facts, step, options)
            case s.EffectStep():
                assert step.key is not None and step.rollback is not None
                use, approval = self.analysis.use(facts.usages[0]), _approval(self.analysis, step)
                return i.Effect(
                    use=use, key=step.key, rollback=step.rollback, approval=approval, confirm=step.confirm, **options
                )
            case s.AskStep():
                audience = lowering_models.asked(step.ask, step.timeout or options["escalation"].expires_s)
                return i.Ask(audience=audience, question=step.ask.question, show=step.with_ or None, **options)
            case s.WaitStep():
                return _wait(step.wait, options)
            case s.ForEachStep():
                return self._for_each(facts, step, options, within)
        assert_never(step)

    def _for_each(self, facts: Facts, step: s.ForEachStep, options: dict[str, Any], within: _Enclosing) -> i.ForEach:
        collect = i.Collect(
            id=generated_id(step.id, "collect"),
            path=path_text((*facts.path, "collect")),
            reads=names_read(facts.collect_readings),
            value=step.collect,
            caught=within.caught,
        )
        body = self._block(step.do, (*facts.path, "do"), self._add(collect), _Enclosing(caught=within.caught))
        return i.ForEach(
            items=step.for_each, item=step.as_, max=step.max, concurrency=step.concurrency, body=body, **options
        )

    def _identity(self, facts: Facts) -> dict[str, Any]:
        path = facts.path
        return {"id": self.ids[path], "path": path_text(path), "clause": facts.step.clause, "reads": facts.reads}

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
            "fresh": _fresh(step.fresh),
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
        default, own = self.spec.escalation, own or s.Escalation()
        return i.Assignee(own.role or default.role, own.expires or default.expires)


def _fresh(fresh: s.Fresh | None) -> i.Fresh | None:
    return i.Fresh(fresh.as_of, fresh.max_age) if fresh else None


def _wait(wait: s.Wait, options: dict[str, Any]) -> i.Wait:
    if isinstance(wait.signal, list):
        return i.Wait(first_of=tuple(dict.fromkeys(wait.signal)), **options)
    if isinstance(wait.for_, str):
        return i.Wait(length=wait.for_, **options)
    return i.Wait(for_s=wait.for_, until=wait.until, signal=wait.signal, **options)


def _approval(analysis: Analysis, step: s.EffectStep) -> i.Approval | None:
    if (approval := step.approval) is None:
        return None
    reason = f"the spec: {notes.written(approval.when)}" if approval.when else "the spec"
    escalate = approval.escalate.lowered if approval.escalate else None
    terms = approval.expires, approval.count, approval.separate, approval.remind, escalate
    requirement = i.Requirement((approval.role,), (reason,), *terms) if approval.role else None
    arguments = analysis.catalog[step.effect].arguments if approval.amend else None
    return i.Approval(requirement, approval.when, approval.show, approval.title, approval.amend, arguments)
