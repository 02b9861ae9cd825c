"""Says why an effect needs approval: each rule or condition that asked, with its values now. It does no I/O."""

from contextlib import suppress
from typing import NamedTuple

from interlock.contracts import policy
from interlock.contracts.capabilities import Capability
from interlock.contracts.cel import clauses, ir_version, notes, templates
from interlock.contracts.cel.expressions import Scope, names_in
from interlock.contracts.console_views import Reason
from interlock.contracts.events import TaskOpened
from interlock.contracts.ir import IR, Effect
from interlock.contracts.settings import Rule
from interlock.contracts.values import Json
from interlock.journal.run.state import RunState
from interlock.services.gateway.redaction.redactor import Redaction


class Policy(NamedTuple):
    """The rules, and the facts of one effect that they read besides its arguments and preview."""

    rules: list[Rule]
    facts: Scope
    tool: Capability | None


class Explanation(NamedTuple):
    """The reasons for an approval."""

    reasons: tuple[Reason, ...]
    shows_more: bool
    """Whether the reasons hold a value of the run that the task itself does not show."""


def explain(
    state: RunState, ir: IR, task: TaskOpened, rules: Policy, redaction: Redaction | None, now: float
) -> Explanation:
    """Explains an open approval. With a `redaction`, a secret is hidden unless the task shows it anyway."""
    effect = ir.step(task.step)
    assert isinstance(effect, Effect)
    subject, own, added = {"args": task.args, "preview": task.preview}, effect.approval, []

    def disclose(source: str, value: Json) -> Json:
        if names_in(source) <= subject.keys() or _is_shown(effect, source):
            return value
        added.append(source)
        return redaction.expression(source, effect, value) if redaction else value

    reasons = []
    with ir_version.evaluating_as(ir.version):
        for name in dict.fromkeys(task.reasons):
            if own and own.requirement and name in own.requirement.reasons:
                scope = _scope(state, ir, task, effect, now) | subject
                condition = clauses.explain(own.when, scope, disclose) if own.when else None
                reasons.append(Reason(None, condition, own.when is None))
            else:
                reasons.append(_of_rule(name, rules._replace(facts={**rules.facts, **subject})))
    return Explanation(tuple(reasons), bool(added))


def _scope(state: RunState, ir: IR, task: TaskOpened, effect: Effect, now: float) -> dict[str, Json]:
    thread, scope = state.threads[state.steps[task.step].thread], {}
    for name in effect.reads:
        with suppress(LookupError):
            scope[name] = state.read(ir, thread, name, now)
    return scope


def _is_shown(effect: Effect, source: str) -> bool:
    """Whether the expression is a path into a value that the task shows whole, as an argument or as evidence."""
    written = [effect.use.args, effect.approval.show if effect.approval else None]
    pieces = (templates.split(notes.written(text)) for _, text in templates.strings_in(written))
    shown = [each[0].source.strip() for each in pieces if len(each) == 1 and isinstance(each[0], templates.Hole)]
    is_path = all(part.isidentifier() for part in source.split("."))
    return source in shown or (is_path and any(source.startswith(f"{each}.") for each in shown))


def _of_rule(name: str, rules: Policy) -> Reason:
    """A rule that has left the settings since, or that the caller may not read, is only named."""
    rule = next((each for each in rules.rules if each.name == name and each.require_approval), None)
    if rule is None or rule.when is None:
        return Reason(name, is_unconditional=rule is not None)
    conditions = policy.conditions(rule.when, rules.facts, rules.tool)
    explained = [clauses.explain(each, rules.facts, lambda _, value: value) for each in conditions]
    return Reason(name, next((each for each in explained if each.holds), explained[0]))
