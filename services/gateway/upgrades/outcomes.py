"""Checks that one step of a new revision would have done what the run's step did. It does no I/O.

Each function raises `Difference`, or the `InterlockError` with which the step would have failed.
"""

from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from interlock.contracts import events as e
from interlock.contracts import ir as i
from interlock.contracts import quorum, signals
from interlock.contracts.cel import expressions
from interlock.contracts.errors import InterlockError
from interlock.contracts.values import Json
from interlock.journal.run.state import StepState
from interlock.services.gateway.upgrades.differences import Difference, alike, changed_field, quoted, require_same, same
from interlock.services.plan import commands
from interlock.services.plan.context import DecisionContext
from interlock.services.plan.steps import effect, wait
from interlock.services.verify import gate

# How an author would name the fields of the IR.
_WORDS = {"use": "call", "oracle": "prompt", "assessors": "checks", "audience": "role", "for_s": "wait"}


class Pair(NamedTuple):
    """One step as the run recorded it, with its definitions in the old revision and the new."""

    recorded: StepState
    old: i.AnyStep
    new: i.AnyStep
    context: DecisionContext
    """The step's thread in the new revision, at the time when the step began."""
    began: e.PlanEvent | None
    """The event with which the step last reached outside the planner: its call, question, pause or release."""

    @property
    def name(self) -> str:
        return self.recorded.name

    def require_unchanged(self, *fields: str) -> None:
        if field := changed_field(self.old, self.new, fields):
            raise Difference(f"{self.name} has run, and its `{_WORDS.get(field, field)}` has changed")


def require_same_result(pair: Pair, value: Json, now: float) -> None:
    """Checks a step that completed with `value` at the time `now`."""
    name, new, context = pair.name, pair.new, pair.context
    if pair.recorded.origin != "step":
        pair.require_unchanged()
        return
    if added := next((each for each in new.assessors if not any(alike(each, x) for x in pair.old.assessors)), None):
        raise Difference(f"{name} would have gone through the check {added.name}, which this run did not")
    made = value
    match new, pair.began:
        case i.Effect(), _:
            _require_same_effect(pair, new)
            return
        case i.Overrun(), _:
            return
        case i.Call(), e.Invoke() as call:
            ours = commands.invoke(context, pair.recorded, new.use)
            require_same(f"{name} would have called", {ours.capability: ours.args}, {call.capability: call.args})
        case i.Agent(), _:
            require_same_conversation(pair)
        case i.Set() | i.End(), _:
            made = context.render(new.value, new.reads)
        case i.Ask(), e.TaskOpened() as task:
            require_same(f"{name} would have asked", question(pair, new), [task.message, task.show])
        case i.Wait(), _ if changed_field(pair.old, new):
            _require_same_wait(pair, new, now)
    prepared = context.program.step(name)
    require_same(f"{name} would have given", gate.pass_value(prepared, made, context.scope(new.gate_reads)), value)


def question(pair: Pair, ask: i.Ask) -> Json:
    context = pair.context
    return [context.text(ask.question, context.scope(ask.reads)), context.render(ask.show, ask.reads)]


def require_same_conversation(pair: Pair) -> None:
    pair.require_unchanged("oracle", "tools", "effects", "attach")


def _require_same_wait(pair: Pair, new: i.Wait, now: float) -> None:
    pair.require_unchanged("signal", "first_of", "about")
    until = wait.start(pair.context, pair.recorded, new).until
    if until is not None and new.signals and until < now:
        raise Difference(f"{pair.name} would have given up on {signals.words(new.signals)} before it came")
    if until is not None and not new.signals and until > now:
        raise Difference(f"{pair.name} would have waited longer than this run did")


def mutation(pair: Pair) -> e.Mutation:
    """Returns what the new revision would send for an effect that the run has prepared."""
    assert isinstance(pair.new, i.Effect)
    return effect.prepare(pair.context, pair.recorded, pair.new).mutation


def require_same_mutation(pair: Pair) -> e.Mutation:
    ours, theirs = mutation(pair), pair.recorded.mutation
    assert theirs is not None
    same_args = same(ours.args, theirs.args) or same(ours.args, theirs.full_args)
    if (ours.capability, ours.key) != (theirs.capability, theirs.key) or not same_args:
        would, did = (f"{each.capability} {quoted(each.args)} under the key {each.key}" for each in (ours, theirs))
        raise Difference(f"{pair.name} would have sent {would}, not {did}")
    if pair.recorded.amendment and not alike(_approval(pair.old).amend, _approval(pair.new).amend):
        raise Difference(f"{pair.name} was amended, and its `amend` has changed")
    return replace(theirs, reads=ours.reads)


def require_passing_preview(pair: Pair, sent: e.Mutation) -> dict[str, Json] | None:
    """Runs the new checks on the effect's preview. Returns its `args` and `preview`, or None if it had no preview."""
    seen = pair.context.state.inbox.results.get((pair.name, pair.recorded.candidate or 0))
    if not isinstance(seen, e.PreviewVerified):
        return None
    args = seen.completed or sent.args
    previewed = e.Previewed(pair.name, seen.turn, seen.hash, args, seen.preview, reads=sent.reads)
    if isinstance(verdict := gate.judge(pair.context.program, previewed), e.Failed):
        raise InterlockError(verdict.failure.code, verdict.failure.message)
    return {"args": args, "preview": seen.preview}


def _require_same_effect(pair: Pair, new: i.Effect) -> None:
    name, sent = pair.name, require_same_mutation(pair)
    receipt = pair.context.state.inbox.receipts[name]
    subject = None if receipt.reused else require_passing_preview(pair, sent)
    if subject and (needed := _own_requirement(pair, new, subject)):
        grants = pair.began.grants if isinstance(pair.began, e.Apply) else ()
        if quorum.first_shortfall([needed], grants):
            raise Difference(f"{name} would have waited for an approval from {' or '.join(needed.roles)}")
    if receipt.failure:  # A person accepted the receipt as it is.
        return
    received = e.ReceiptReceived(name, receipt.turn, receipt.value, sent.full_args, receipt.reused, sent.reads)
    verdict = gate.judge(pair.context.program, received)
    assert isinstance(verdict, e.ReceiptVerified)
    if verdict.failure:
        raise InterlockError(verdict.failure.code, verdict.failure.message)
    require_same(f"{name} would have given", verdict.value, receipt.value)


def _approval(step: i.Step | None) -> i.Approval:
    return (step.approval if isinstance(step, i.Effect) else None) or i.Approval(None)


def _own_requirement(pair: Pair, new: i.Effect, subject: dict[str, Json]) -> i.Requirement | None:
    own = _approval(new)
    asks = own.when is None or expressions.holds(own.when, pair.context.scope(new.reads) | subject)
    return own.requirement if asks else None


def require_still_asked(task: e.TaskOpened, old: i.AnyStep, new: i.AnyStep | None, context: DecisionContext) -> None:
    """Checks that the step would ask the same people as it did, whether they have agreed, refused or yet to decide."""
    who = " or ".join(task.roles) or "the submitter"
    if task.kind == "approval":
        asked = _approval(old).requirement
        is_own = asked and asked.roles == task.roles and not set(asked.reasons).isdisjoint(task.reasons)
        if asked and is_own and not _asks_as_much(task, _approval(old), new, context):
            raise Difference(f"{task.step} would not have waited for the approval that {task.id} asked of {who}")
    elif task.kind == "question" or (task.kind == "review" and task.failure is None):
        reviewers = [each.audience for each in (new.assessors if new else ()) if isinstance(each, i.Reviewer)]
        audiences = reviewers if task.kind == "review" else [new.audience] if isinstance(new, i.Ask) else []
        if (task.roles or (None,)) not in [(each.role,) for each in audiences]:
            raise Difference(f"{task.step} would not have put the {task.kind} {task.id} to {who}")


def _asks_as_much(task: e.TaskOpened, old: i.Approval, step: i.AnyStep | None, context: DecisionContext) -> bool:
    asked, new = old.requirement, _approval(step)
    if not (asked and step and (asks := new.requirement)):
        return False
    if asks.roles != asked.roles or asks.count < asked.count or asks.separate < asked.separate:
        return False
    if new.when is None or alike(new.when, old.when):
        return True
    with suppress(LookupError, InterlockError):  # The condition may read what no step has written yet.
        return expressions.holds(new.when, context.scope(step.reads) | {"args": task.args, "preview": task.preview})
    return False
