"""Lowers the parts of a spec that hold no steps: its intent and inputs, and the options of waits, effects and undos."""

from typing import Any

from interlock.contracts import ir as i
from interlock.contracts import spec as s
from interlock.contracts.cel import notes
from interlock.services.check import lowering_models
from interlock.services.check.analysis import Analysis


def intent(analysis: Analysis) -> i.Intent:
    """Lowers a spec's intent. A called workflow's models are held to its callers' constraints too."""
    own = analysis.spec.intent
    constraints = tuple(text for each in analysis.lineage() for text in each.spec.intent.constraints)
    untrusted = lowering_models.untrusted_in(analysis.header, ("intent", "task"))
    return i.Intent(own.owner, own.objective, own.success, constraints, own.task, untrusted)


def inputs(spec: s.Spec) -> dict[str, i.Input]:
    return {
        name: i.Input(given.schema_, given.source, given.classification, fresh(given.fresh))
        for name, given in spec.inputs.items()
    }


def undo_targets(analysis: Analysis, step: s.UndoStep) -> tuple[str, ...]:
    """Returns the ids of the effects to undo. A `workflow` step stands for all of that workflow's effects."""
    targets = []
    for name in step.undo:
        facts = analysis.named(name)
        assert facts and facts.step.id
        targets += [analysis.full_id(name.removesuffix(facts.step.id) + effect) for effect in facts.effects()]
    return tuple(targets)


def fresh(given: s.Fresh | None) -> i.Fresh | None:
    return i.Fresh(given.as_of, given.max_age) if given else None


def wait(wait: s.Wait, options: dict[str, Any]) -> i.Wait:
    if isinstance(wait.signal, list):
        return i.Wait(first_of=tuple(dict.fromkeys(wait.signal)), about=wait.about, **options)
    if isinstance(wait.for_, str):
        return i.Wait(length=wait.for_, **options)
    return i.Wait(for_s=wait.for_, until=wait.until, signal=wait.signal, about=wait.about, **options)


def interrupt(given: s.Interrupt | None, reads: tuple[str, ...]) -> i.Interrupt | None:
    return i.Interrupt(tuple(given.signals), given.after, given.about, reads) if given else None


def approval(analysis: Analysis, step: s.EffectStep) -> i.Approval | None:
    if (approval := step.approval) is None:
        return None
    reason = f"the spec: {notes.written(approval.when)}" if approval.when else "the spec"
    escalate = approval.escalate.lowered if approval.escalate else None
    terms = approval.expires, approval.count, approval.separate, approval.remind, escalate
    requirement = i.Requirement((approval.role,), (reason,), *terms) if approval.role else None
    arguments = analysis.catalog[step.effect].arguments if approval.amend else None
    return i.Approval(requirement, approval.when, approval.show, approval.title, approval.amend, arguments)
