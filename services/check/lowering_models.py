"""Lowers agent steps, and the checks that call a tool, a model or a person."""

import re
from typing import Any

from interlock.contracts import ir as i
from interlock.contracts import spec as s
from interlock.contracts.cel import notes
from interlock.contracts.errors import FieldPath
from interlock.contracts.prompts import OfferedTool
from interlock.services.check.analysis import Analysis, CapabilityUse, Facts
from interlock.services.check.expression_reader import Reading

_AGENT_REPAIRS = 2


def repairs(step: s.ValueStep) -> int:
    """Returns how many times the step may try again after its result fails verification."""
    if isinstance(step, s.RepairableStep) and step.repairs is not None:
        return step.repairs
    return _AGENT_REPAIRS if isinstance(step, s.AgentStep) else 0


def untrusted_in(readings: list[Reading], path: FieldPath) -> tuple[str, ...]:
    """Returns the source text of each expression at `path` that has an untrusted value."""
    sources = (each.source for each in readings if each.path == path and each.shape.all_taint.untrusted)
    return tuple(dict.fromkeys(sources))


def assessors(analysis: Analysis, facts: Facts, step: s.ValueStep, escalation: i.Assignee) -> tuple[i.Assessor, ...]:
    """Lowers the step's checks that are not plain conditions, and sorts them with the cheapest first."""
    usages = {usage.path[-2]: usage for usage in facts.usages if usage.path[len(facts.path)] == "checks"}
    found: list[i.Assessor] = []
    if isinstance(step, s.RepairableStep) and step.min_confidence is not None:
        found.append(i.Confidence("min_confidence", step.min_confidence))
    for name, check in step.checks.items():
        if isinstance(check, s.EvaluatorCheck):
            found.append(i.Evaluator(name, analysis.use(usages[name]), check.min))
        elif isinstance(check, s.JudgeCheck):
            untrusted = untrusted_in(facts.readings, (*facts.path, "checks", name, "judge"))
            found.append(i.Judge(name, _model_call(analysis, usages[name], check.judge, untrusted, None), check.min))
        elif isinstance(check, s.HumanCheck):
            found.append(i.Reviewer(name, asked(check.ask, escalation.expires_s), check.ask.question))
    tiers: list[type] = [i.Evaluator, i.Confidence, i.Judge, i.Reviewer]
    return tuple(sorted(found, key=lambda each: tiers.index(type(each))))


def asked(ask: s.Question, default_expires_s: float | None) -> i.Assignee:
    escalate = ask.escalate.lowered if ask.escalate else None
    return i.Assignee(ask.role, ask.expires or default_expires_s, ask.remind, escalate, ask.title)


def agent(
    analysis: Analysis, facts: Facts, step: s.AgentStep, options: dict[str, Any], effects: list[tuple[str, int]]
) -> i.Agent:
    """Lowers an agent step. `effects` has the id and the node of each of its effects, which are already lowered."""
    model, untrusted = facts.usages[0], untrusted_in(facts.readings, (*facts.path, "agent", "prompt"))
    with_path = (*facts.path, "with")
    tainted = (
        each.path[len(with_path)]
        for each in facts.readings
        if each.path[: len(with_path)] == with_path and each.shape.all_taint.untrusted
    )
    names: set[str] = set()
    tools = [
        i.AgentTool(analysis.use(usage), *_offered(analysis, usage, names))
        for usage in {each.capability: each for each in facts.usages if each.is_chosen}.values()
    ]
    offers = [_offered(analysis, each.usages[0], names) for each in facts.proposable]
    return i.Agent(
        oracle=_model_call(analysis, model, step.agent.prompt, untrusted, step.agent.max_tokens),
        max_turns=step.agent.max_turns,
        untrusted_args=tuple(dict.fromkeys(map(str, tainted))),
        tools=tuple(tools),
        effects=tuple(i.AgentEffect(*effect, *offer) for effect, offer in zip(effects, offers, strict=True)),
        attach=tuple(_attach(facts, index, template) for index, template in enumerate(step.agent.attach)),
        **options,
    )


def _attach(facts: Facts, index: int, template: str) -> i.Attach:
    source = next(each.source for each in facts.readings if each.path == (*facts.path, "agent", "attach", index))
    return i.Attach(template, notes.written(source).strip(), bool(facts.shapes[f"attach.{index}"].all_taint.untrusted))


def _offered(analysis: Analysis, usage: CapabilityUse, names: set[str]) -> tuple[OfferedTool, bool]:
    """Describes a tool to a model, under a name that it adds to `names`. Also says whether its result is untrusted."""
    tool = analysis.catalog[usage.capability]
    # Model providers do not allow a dot in a tool's name.
    name = re.sub(r"[^\w-]", "_", tool.name)[:60]
    name += f"_{len(names)}" if name in names else ""
    names.add(name)
    is_given_untrusted = (usage.seen | usage.args.all_taint).untrusted
    schema = tool.arguments if isinstance(tool.arguments, dict) else {"type": "object"}
    distrusted = bool(tool.untrusted or (is_given_untrusted and not tool.authoritative))
    return OfferedTool(name, tool.description, schema), distrusted


def _model_call(
    analysis: Analysis, usage: CapabilityUse, text: str, untrusted: tuple[str, ...], max_tokens: int | None
) -> i.ModelCall:
    """Lowers a call to a model. A step can reduce the operator's `max_tokens`, but cannot raise it."""
    model = analysis.catalog[usage.capability]
    limit = min(max_tokens or model.max_tokens, model.max_tokens)
    prices = model.usd_per_token or (0.0, 0.0)
    return i.ModelCall(analysis.use(usage), text, limit, untrusted, *prices)
