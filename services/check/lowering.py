"""Lowers a spec that has passed every check to the IR's flat graph."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

from msgspec import UNSET

from interlock.contracts import ir as i
from interlock.contracts import spec as s
from interlock.contracts.cel import notes
from interlock.contracts.errors import FieldPath, path_text
from interlock.services.check import lowering_models, nesting, ordering
from interlock.services.check.analysis import Analysis, Facts, names_read


@dataclass(frozen=True)
class _Around:
    """What encloses a block."""

    handler: int | None = None
    caught: int | None = None
    loops: int = 0


def lower(analysis: Analysis) -> i.IR:
    return _Lowering(analysis).run()


class _Lowering:
    """Works from the bottom of each block up, so that a node's successor is known when it is made."""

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
            self.ids[path] = facts.step.id or f"{kind}-{counts[kind]}"

    def run(self) -> i.IR:
        spec, budget = self.spec, self.spec.telemetry.budget
        entry = self._block(spec.steps, nesting.STEPS, i.NOWHERE, _Around())
        overtime = None
        if budget.time is not None:
            reason = f"the run has used its time budget of {budget.time:g}s"
            overtime = self._overrun("time-budget", "telemetry.budget.time", reason, None, i.NOWHERE, _Around())
        inputs = {
            name: i.Input(given.schema_, given.source, given.classification, _fresh(given.fresh))
            for name, given in spec.inputs.items()
        }
        intent, telemetry = spec.intent, spec.telemetry
        order = {name: index for index, name in enumerate(self.ids.values())}
        return i.IR(
            version=i.IR_VERSION,
            workflow=spec.workflow,
            intent=i.Intent(
                intent.owner,
                intent.objective,
                intent.success,
                tuple(intent.constraints),
                intent.task,
                lowering_models.untrusted_in(self.analysis.header, ("intent", "task")),
            ),
            inputs=inputs,
            steps=dict(sorted(self.steps.items(), key=lambda item: order.get(item[0], len(order)))),
            nodes=tuple(self.nodes),
            handlers=tuple(self.handlers),
            entry=entry,
            overtime=overtime,
            escalation=self._audience(None),
            telemetry=i.Telemetry(
                budget.usd, budget.tokens, budget.time, tuple(telemetry.redact), telemetry.retention, telemetry.trace
            ),
        )

    def _add(self, node: i.AnyNode) -> int:
        self.nodes.append(node)
        return len(self.nodes) - 1

    def _group(self, steps: list[i.AnyStep], following: int, around: _Around) -> int:
        self.steps.update({step.id: step for step in steps})
        ids = tuple(step.id for step in steps)
        return self._add(i.Group(steps=ids, next=following, handler=around.handler, caught=around.caught))

    def _block(self, block: nesting.Block, path: FieldPath, following: int, around: _Around) -> int:
        for group in reversed(list(nesting.groups(block, path))):
            facts = [self.analysis.facts[here] for _, here in group]
            if nesting.runs_alongside(facts[0].step):
                following = self._alongside(facts, following, around)
            else:
                following = self._barrier(facts[0], following, around)
        return following

    def _alongside(self, group: list[Facts], following: int, around: _Around) -> int:
        order = ordering.predecessors(group)
        unlocks: dict[str, list[str]] = {step: [] for step in order}
        for step, before in order.items():
            for other in before:
                unlocks[other].append(step)
        steps: list[i.AnyStep] = []
        for facts in group:
            name = self.ids[facts.path]
            options: dict[str, Any] = self._options(facts) | {
                "after": tuple(order[name]),
                "unlocks": tuple(unlocks[name]),
            }
            if isinstance(facts.step, s.SetStep):
                steps.append(i.Set(value=facts.step.set, **options))
            elif isinstance(facts.step, s.AgentStep):
                steps.append(lowering_models.agent(self.analysis, facts, facts.step, options))
            else:
                steps.append(i.Call(use=self.analysis.use(facts.usages[0]), **options))
        return self._group(steps, following, around)

    def _barrier(self, facts: Facts, following: int, around: _Around) -> int:
        step, path = facts.step, facts.path
        control: dict[str, Any] = self._identity(facts) | {"handler": around.handler, "caught": around.caught}
        match step:
            case s.IfStep() | s.SwitchStep():
                *arms, otherwise = (self._block(*block, following, around) for block in nesting.blocks(step, path))
                sources = (source for source, _ in nesting.conditions(step, path))
                return self._add(i.Branch(arms=tuple(zip(sources, arms, strict=True)), otherwise=otherwise, **control))
            case s.WhileStep():
                return self._while(facts, step, control, following, around)
            case s.TryStep():
                return self._try(step, path, following, around)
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
                return self._group([end], i.NOWHERE, around)
            case s.FailStep():
                return self._group([i.Fail(reason=step.fail, **self._identity(facts))], i.NOWHERE, around)
        return self._group([self._lone_step(facts, around)], following, around)

    def _while(self, facts: Facts, step: s.WhileStep, control: dict[str, Any], following: int, around: _Around) -> int:
        here = self._add(i.Group(steps=(), next=i.NOWHERE))  # Holds the place that the body leads back to.
        inside = replace(around, loops=around.loops + 1)
        body = self._block(step.do, (*facts.path, "do"), here, inside)
        at_max = following
        if step.on_max == "stop":
            reason = f"{facts.name} is still looping after its max of {step.max}"
            at_max = self._overrun(f"{control['id']}-max", control["path"], reason, step, body, inside)
        self.nodes[here] = i.Loop(
            condition=step.while_, max=step.max, body=body, at_max=at_max, next=following, **control
        )
        return here

    def _try(self, step: s.TryStep, path: FieldPath, following: int, around: _Around) -> int:
        index = len(self.handlers)
        self.handlers.append(i.Handler((), None, 0))
        body, *catches = nesting.blocks(step, path)
        targets = (self._block(*block, following, replace(around, caught=index)) for block in catches)
        codes = (tuple(catch.codes or ()) for catch in step.catch)
        self.handlers[index] = i.Handler(
            tuple(zip(codes, targets, strict=True)), around.handler, around.loops, path_text(path)
        )
        return self._block(*body, following, replace(around, handler=index))

    def _overrun(
        self, name: str, path: str, reason: str, loop: s.WhileStep | None, following: int, around: _Around
    ) -> int:
        on_error = self._on_error(loop.on_error if loop else {}, degrades=False)
        audience = self._audience(loop.escalation if loop else None)
        step = i.Overrun(id=name, path=path, reason=reason, on_error=on_error, escalation=audience)
        return self._group([step], following, around)

    def _lone_step(self, facts: Facts, around: _Around) -> i.AnyStep:
        step, options = facts.step, self._options(facts)
        match step:
            case s.EffectStep():
                assert step.key is not None and step.rollback is not None
                use, approval = self.analysis.use(facts.usages[0]), _approval(step)
                return i.Effect(
                    use=use, key=step.key, rollback=step.rollback, approval=approval, confirm=step.confirm, **options
                )
            case s.AskStep():
                expires = step.ask.expires or step.timeout or options["escalation"].expires_s
                audience = i.Assignee(step.ask.role, expires)
                return i.Ask(audience=audience, question=step.ask.question, show=step.with_ or None, **options)
            case s.WaitStep():
                return i.Wait(for_s=step.wait.for_, signal=step.wait.signal, **options)
        assert isinstance(step, s.ForEachStep)
        collect = i.Collect(
            id=f"{step.id}-collect",
            path=path_text((*facts.path, "collect")),
            reads=names_read(facts.collect_readings),
            value=step.collect,
            caught=around.caught,
        )
        body = self._block(step.do, (*facts.path, "do"), self._add(collect), _Around(caught=around.caught))
        return i.ForEach(
            items=step.for_each, item=step.as_, max=step.max, concurrency=step.concurrency, body=body, **options
        )

    def _identity(self, facts: Facts) -> dict[str, Any]:
        return {
            "id": self.ids[facts.path],
            "path": path_text(facts.path),
            "clause": facts.step.clause,
            "reads": facts.reads,
        }

    def _options(self, facts: Facts) -> dict[str, Any]:
        step = facts.step
        assert isinstance(step, s.ValueStep)
        schema = step.schema_
        if schema is None and isinstance(step, s.CallStep | s.EffectStep):
            schema = self.analysis.catalog[facts.usages[0].capability].result
        has_fallback, escalation = "fallback" in facts.shapes, self._audience(step.escalation)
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
        }

    def _on_error(self, own: dict[str, str], degrades: bool) -> dict[str, str]:
        """The spec's `degrade` is a default only for steps that have a fallback."""
        return {code: action for code, action in self.spec.on_error.items() if degrades or action != "degrade"} | own

    def _audience(self, own: s.Escalation | None) -> i.Assignee:
        default, own = self.spec.escalation, own or s.Escalation()
        return i.Assignee(own.role or default.role, own.expires or default.expires)


def _fresh(fresh: s.Fresh | None) -> i.Fresh | None:
    return i.Fresh(fresh.as_of, fresh.max_age) if fresh else None


def _approval(step: s.EffectStep) -> i.Approval | None:
    if (approval := step.approval) is None:
        return None
    reason = f"the spec: {notes.written(approval.when)}" if approval.when else "the spec"
    requirement = i.Requirement((approval.role,), (reason,), approval.expires, approval.count, approval.separate)
    return i.Approval(requirement, approval.when, approval.show)
