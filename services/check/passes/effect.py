"""The effect pass checks that every effect has a sound key and a rollback, and gets no untrusted data by accident."""

from collections.abc import Iterator

from interlock.contracts import spec as s
from interlock.contracts.errors import ErrorCode, did_you_mean, path_text
from interlock.contracts.positions import Finding
from interlock.services.check import nesting
from interlock.services.check.analysis import Analysis, Facts
from interlock.services.check.expression_reader import Reading
from interlock.services.check.passes import shared_keys

CODE: ErrorCode = "unsafe_effect"


def findings(analysis: Analysis) -> Iterator[Finding]:
    for facts, usage in analysis.usages():
        tool = analysis.catalog.get(usage.capability)
        if tool is None or tool.kind == usage.kind:
            continue
        if tool.kind == "effect" and usage.is_chosen:
            message = f"{tool.name} is an effect, so it belongs under `effects`, not `tools`"
            hint = f"write effects: [{{effect: {tool.name}, rollback: none, approval: {{role: ROLE}}}}]"
            yield Finding(CODE, message, usage.path, hint)
        elif tool.kind == "effect":
            hint = "use it in an `effect` step, with a key and a rollback"
            yield Finding(CODE, f"{tool.name} is an effect, so {facts.name} cannot call it", usage.path, hint)
        elif tool.kind == "model":
            yield Finding("invalid_spec", f"{tool.name} is a model", usage.path, "use it in an `agent` step or a judge")
        elif usage.kind == "model":
            hint = "name one from `models` in interlock.yaml"
            yield Finding("invalid_spec", f"{tool.name} is not a model", usage.path, hint)
        else:
            hint = "list it under `tools`" if usage.is_chosen else "use `call`"
            yield Finding("invalid_spec", f"{tool.name} is a read, so it is not an effect", usage.path, hint)
    above: set[str] = set()
    for facts in analysis.with_proposable():
        if isinstance(step := facts.step, s.EffectStep):
            above.update(() if isinstance(step, s.AgentEffect) else [step.id])
            if (tool := analysis.catalog.get(step.effect)) and tool.kind != "effect":
                continue
            yield from _options(analysis, facts, step)
            if step.key or not isinstance(step, s.AgentEffect):
                yield from _key(analysis, facts, step)
            yield from _chosen_arguments(facts, step) if isinstance(step, s.AgentEffect) else _arguments(facts, step)
        elif isinstance(step, s.WorkflowStep) or facts.proposable:
            above.update(facts.effects(), [facts.name])
            yield from _clashes(facts)
        elif isinstance(step, s.UndoStep):
            yield from _undo(analysis, facts, step, above)
    yield from shared_keys.findings(analysis, CODE)


def _options(analysis: Analysis, facts: Facts, step: s.EffectStep) -> Iterator[Finding]:
    path, tool = facts.path, analysis.catalog.get(step.effect)
    if step.rollback is None:
        hint = "add `rollback: tool` to use the tool's own undo, or `rollback: none` if it is irreversible"
        yield Finding(CODE, f"{step.id} does not say how it is rolled back", (*path, "rollback"), hint)
    elif step.rollback == "tool" and tool and not tool.can_undo:
        hint = "give the tool a rollback function, or say `rollback: none`"
        yield Finding(CODE, f"{step.effect} has no undo", (*path, "rollback"), hint)
    degrading = [(*path, "on_error", code) for code, action in step.on_error.items() if action == "degrade"]
    for here in degrading or ([(*path, "fallback")] if "fallback" in facts.shapes else []):
        yield Finding(CODE, f"{step.id} cannot degrade: a fallback is not a receipt", here, "use try and catch")


def _key(analysis: Analysis, facts: Facts, step: s.EffectStep) -> Iterator[Finding]:
    path = (*facts.path, "key")
    if step.key is None:
        hint = 'add one that names what is changed, such as key: "refund:${order.id}"'
        yield Finding(CODE, f"{step.id} has no key, so a retry could apply it twice", path, hint)
        return
    readings = [reading for reading in facts.readings if reading.path == path]
    if any(reading.unwritten or reading.problems for reading in readings):
        return
    if timed := next((reading for reading in readings if reading.shape.all_taint.clock), None):
        message = f"the key of {step.id} depends on now(), so a repeat would get a new key and be applied again"
        yield Finding(
            CODE, message, path, "name what is changed; to name a day, pass it as an input", part=timed.part()
        )
        return
    taint = facts.shapes["key"].all_taint
    constant_in = [loop for at, loop in analysis.repeating(facts) if at not in taint.varies]
    for loop in reversed(constant_in):
        if isinstance(loop.step, s.ForEachStep):
            message = f"the key of {step.id} is the same for every item of {loop.name}, so only one would be applied"
            hint = f"name what each item changes, such as ${{{loop.step.as_}.id}}, or move the step out of the loop"
            if analysis.facts.get(loop.path) is not loop:
                hint = "build the key from an input, and have the call give that input a different value for each item"
            yield Finding(CODE, message, path, hint)
            return
    if not readings:
        message = f"the key of {step.id} is the same in every run, so it would be applied once, ever"
        yield Finding(CODE, message, path, 'name what is changed, such as key: "refund:${order.id}"', "warning")
    elif constant_in:
        message = f"the key of {step.id} is the same in every iteration of {constant_in[-1].name}, so it applies once"
        hint = "keep it if the iterations retry one change; if each changes something else, name that in the key"
        yield Finding(CODE, message, path, hint, "warning")
    if tainted := _first_untrusted(readings):
        message = f"the key of {step.id} holds untrusted data, so its sender decides what counts as a repeat"
        hint = "build it from an authoritative tool's result"
        yield Finding(CODE, message, path, hint, "warning", tainted.part(), label=_provenance(tainted))


def _first_untrusted(readings: list[Reading]) -> Reading | None:
    return next((reading for reading in readings if reading.shape.all_taint.untrusted), None)


def _provenance(reading: Reading) -> str:
    origin, *steps = reading.shape.all_taint.untrusted
    return f"comes from {origin}" + (f", through {', '.join(steps)}" if steps else "")


def _arguments(facts: Facts, step: s.EffectStep) -> Iterator[Finding]:
    for index, name in enumerate(step.allow_untrusted):
        if name not in step.with_:
            hint = did_you_mean(name, step.with_) or "name one of the keys of `with`"
            here = (*facts.path, "allow_untrusted", index)
            yield Finding("invalid_spec", f"{step.id} has no argument {name!r}", here, hint)
    for name in step.with_:
        path = (*facts.path, "with", name)
        tainted = _first_untrusted([reading for reading in facts.readings if reading.path[: len(path)] == path])
        if tainted and name not in step.allow_untrusted:
            label = _provenance(tainted)
            message = f"{step.id} sends untrusted data to {step.effect}: {name} {label}"
            hint = f"look it up with an authoritative tool, or accept the risk with `allow_untrusted: [{name}]`"
            yield Finding(CODE, message, tainted.path, hint, part=tainted.part(), label=label)


def _chosen_arguments(facts: Facts, step: s.AgentEffect) -> Iterator[Finding]:
    """A model's arguments are as untrusted as anything that it has seen. A person must then see each call."""
    args, allowed = facts.usages[0].args, step.allow_untrusted
    if allowed is True:
        return
    for index, name in enumerate(allowed):
        if args.closed and name not in args.fields:
            hint = did_you_mean(name, args.fields) or f"its arguments are: {', '.join(args.fields) or 'none'}"
            here = (*facts.path, "allow_untrusted", index)
            yield Finding("invalid_spec", f"{step.effect} has no argument {name!r}", here, hint)
    is_approved = step.approval and step.approval.role and step.approval.when is None
    is_accepted = allowed and args.closed and args.fields.keys() <= set(allowed)
    if args.all_taint.untrusted and not (is_approved or is_accepted):
        message = f"a model that has read untrusted data from {args.all_taint.untrusted[0]} may send {step.effect}"
        accept = f"[{', '.join(args.fields)}]" if args.closed and args.fields else "true"
        hint = f"add `approval: {{role: ROLE}}` with no `when`, or accept the risk with `allow_untrusted: {accept}`"
        yield Finding(CODE, message, (*facts.path, "effect"), hint)


def _clashes(agent: Facts) -> Iterator[Finding]:
    taken: set[str] = set()
    for each in agent.proposable:
        if taken & (names := {each.name, each.usages[0].capability}):
            hint = "list each effect once, and give it an `id` if two names differ only in punctuation"
            yield Finding("invalid_spec", f"{agent.name} already has the effect {each.name}", each.path, hint)
        if nesting.artifact(each.step) == nesting.artifact(agent.step):
            message = f"{agent.name} writes its answer under that name"
            yield Finding("invalid_spec", message, (*each.path, "writes"), "name the list of receipts something else")
        taken |= names


def _undo(analysis: Analysis, facts: Facts, step: s.UndoStep, above: set[str]) -> Iterator[Finding]:
    for index, name in enumerate(step.undo):
        path, first = (*facts.path, "undo", index), name.partition(".")[0]
        target, own = analysis.named(name), analysis.by_id.get(first)
        if own and own.unlinked:
            continue
        if target is None or own is None:
            if first not in analysis.structure.maybe_defined:
                hint = analysis.suggest(name, above) or "name the id of an effect"
                yield Finding("invalid_graph", f"there is no step {name!r} to undo", path, hint)
        elif refusal := _why_not_undoable(name, target):
            yield Finding(CODE, refusal[0], path, refusal[1])
        elif nesting.run_together(facts.path, own.path):
            message = f"{name} is in another branch, so it may not have run yet"
            yield Finding("invalid_graph", message, path, "put the parallel in a `try`, and undo in its `catch`")
        elif first not in above and not set(facts.loops) & set(own.loops):
            yield Finding(
                "invalid_graph", f"{name} is below this undo, so it has not run yet", path, "move the undo below it"
            )
        elif analysis.fan_outs_around(facts) - set(own.loops) and analysis.fan_outs_around(own) - set(facts.loops):
            message = f"{name} is in another for_each, whose items this one cannot undo"
            yield Finding("invalid_graph", message, path, "move the undo out of its for_each", "warning")


def _why_not_undoable(name: str, target: Facts) -> tuple[str, str] | None:
    """Returns a message and a hint, unless the step is an effect that has an undo, or calls only such effects."""
    prefix = name.removesuffix(target.step.id or "")
    effects = {prefix + each: step for each, step in target.effects().items()}
    irreversible = [each for each, step in effects.items() if step.rollback == "none"]
    if not effects:
        what = "applies no effect" if target.callee else "is not an effect"
        return f"{name} {what}, so it cannot be undone", "remove it from the list"
    if not irreversible:
        return None
    if isinstance(target.step, s.EffectStep):
        where = path_text(target.path) + (" of its own spec" if prefix else "")
        return f"{name} is irreversible", f"say `rollback: tool` at {where}"
    others = [each for each in effects if each not in irreversible]
    hint = f"name the effects that can be undone: {', '.join(others)}" if others else "remove it from the list"
    return f"{name} cannot be undone whole, because {irreversible[0]} is irreversible", hint
