"""Plans an effect step: asks for a preview, gathers approvals, and then tells the commit stage to apply the effect."""

import unicodedata

import msgspec

from interlock.contracts import events as e
from interlock.contracts import quorum
from interlock.contracts.cel import expressions, templates
from interlock.contracts.cel.syntax import NOW
from interlock.contracts.durations import instant_text
from interlock.contracts.errors import InterlockError
from interlock.contracts.ir import Effect, Requirement
from interlock.contracts.step_ref import StepRef
from interlock.contracts.values import Json, digest
from interlock.journal.run.state import RunState, StepState
from interlock.services.plan import commands, tasks
from interlock.services.plan.context import DecisionContext, Events
from interlock.services.plan.recovery import recover, settle_doubt
from interlock.services.plan.retries import back_off

MAX_KEY_LENGTH = 255
MAX_PREVIEW_CHANGES = 5


def prepare(context: DecisionContext, step: StepState, effect: Effect) -> e.Prepare:
    """Returns the command to preview the effect.

    Every attempt starts here, so a resend is checked and approved anew.
    """
    state = context.state
    is_amended = step.amendment and step.amendment.turn == step.turn
    attempt = step.attempts + (0 if is_amended or isinstance(state.result(step), e.Outdated) else 1)
    if (ref := StepRef.parse(step.name)).is_undo:
        original = state.steps[ref.original.name].mutation
        assert original is not None
        undo = msgspec.structs.replace(original, attempt=attempt, reads={}, overruled_by=state.inbox.overruled_by)
        return e.Prepare(step.name, step.turn + 1, undo)
    args_at = None if NOW not in effect.reads else step.mutation.args_at if step.mutation else context.now
    if effect.chosen_by:
        commands.require_scope(effect.use, args := context.thread.artifacts["args"])
    else:
        then = None if args_at is None else {NOW: instant_text(args_at)}
        args = commands.arguments(context, effect, effect.use, then)
    if step.amendment:
        commands.require_scope(effect.use, args := args | step.amendment.changes)
    key, reads = _key(context, effect) if effect.key else _key_of_call(state, step), context.scope(effect.gate_reads)
    mutation = e.Mutation(effect.use.capability, key, args, state.principal, attempt, reads, args_at=args_at)
    return e.Prepare(step.name, step.turn + 1, mutation)


def _key_of_call(state: RunState, step: StepState) -> str:
    """Returns the default key of an agent's effect, which no other call of any run has."""
    key = f"{state.run}:{step.name}"
    return key if len(key) <= MAX_KEY_LENGTH else f"{state.run}:{digest(step.name.encode())}"


def _key(context: DecisionContext, effect: Effect) -> str:
    scope = context.scope(effect.reads)
    for part in templates.split(effect.key):
        # If a part of the key were empty, unrelated effects could share the key, and only the first would be sent.
        if isinstance(part, templates.Hole) and expressions.evaluate(part.source, scope) in (None, ""):
            raise expressions.ExpressionError(f"`{part.source}` is empty, so it cannot be part of a key")
    key = templates.render_text(effect.key, scope)
    if len(key) > MAX_KEY_LENGTH:
        raise expressions.ExpressionError(f"a key is at most {MAX_KEY_LENGTH} printable characters")
    if odd := next((character for character in key if not character.isprintable()), None):
        name = unicodedata.name(odd, f"U+{ord(odd):04X}").lower()
        raise expressions.ExpressionError(f"a key takes only printable characters, and this one holds a {name}")
    return key


def approve_or_apply(context: DecisionContext, step: StepState, previewed: e.PreviewVerified) -> e.PlanEvent:
    """Opens a task for the first approval that is missing, or else returns the command to apply the effect."""
    effect, state, mutation = context.ir.step(step.name), context.state, step.mutation
    assert isinstance(effect, Effect) and mutation is not None
    if StepRef.parse(step.name).is_undo:
        return e.Apply(step.name, step.turn + 1, mutation, previewed.hash)
    mutation = msgspec.structs.replace(mutation, completed=previewed.completed)
    subject = {"args": mutation.full_args, "preview": previewed.preview}
    required = _added_requirements(context, step, previewed, subject)
    grants = _grants(state, step, previewed.hash)
    if shortfall := quorum.first_shortfall((*previewed.required, *required), grants):
        return tasks.approval(context, step, previewed.hash, subject, shortfall)
    return e.Apply(step.name, step.turn + 1, mutation, previewed.hash, grants, required, context.expiry(effect.reads))


def _added_requirements(
    context: DecisionContext, step: StepState, previewed: e.PreviewVerified, subject: dict[str, Json]
) -> tuple[Requirement, ...]:
    """Returns the approvals needed besides policy's: the spec's own, and those needed before an amendment."""
    effect = context.ir.step(step.name)
    assert isinstance(effect, Effect)
    needed = [each for each in step.amendment.required if each not in previewed.required] if step.amendment else []
    if (own := effect.approval) and own.requirement and own.requirement not in needed:
        asks = own.when is None or expressions.holds(own.when, context.scope(effect.reads) | subject)
        needed += [own.requirement] if asks else []
    return tuple(needed)


def amend(context: DecisionContext, step: StepState, task: e.TaskOpened, changes: dict[str, Json]) -> e.EffectAmended:
    """Returns the event that changes the arguments shown in `task`. The gateway has checked the changes' bounds."""
    previewed = context.state.inbox.results[step.name, step.candidate or 0]
    assert isinstance(previewed, e.PreviewVerified)
    added = _added_requirements(context, step, previewed, {"args": task.args, "preview": task.preview})
    earlier, original = (step.amendment.changes, step.amendment.original) if step.amendment else ({}, task.args)
    # Approvals of other hashes are void too, since a later amendment or preview could bring such a hash back.
    hashes = dict.fromkeys(context.state.tasks[each].hash or "" for each in step.approvals)
    void = tuple(grant.name for each in hashes for grant in _grants(context.state, step, each))
    return e.EffectAmended(step.name, step.turn, earlier | changes, original, (*previewed.required, *added), void)


def _grants(state: RunState, step: StepState, mutation_hash: str) -> tuple[e.GivenApproval, ...]:
    """Returns the step's approvals of this hash that still count, oldest first."""
    grants = (
        e.GivenApproval(task, approval.principal, state.tasks[task].roles, mutation_hash, approval.escalated_to)
        for task in step.approvals
        # A task that an upgrade replaced has no decision.
        if task not in state.inbox.decisions or state.inbox.decisions[task].verdict == "approved"
        for approval in state.inbox.approvals.get(task, {}).values()
        if approval.hash == mutation_hash
    )
    return tuple(grant for grant in grants if grant.name not in step.void)


def on_blocked(context: DecisionContext, step: StepState) -> Events:
    """Advances a step that waits for another attempt on its key.

    The commit stage answers when that attempt is settled. A `resume` restarts the step, so that the commit stage reads
    the ledger again without waiting for its timer.
    """
    if result := context.state.result(step):
        return on_result(context, step, result)
    return [e.Restarted(step.name, "person")] if (step.name, step.turn) in context.state.inbox.resumed else []


def on_result(context: DecisionContext, step: StepState, result: e.Result) -> Events:
    match result:
        case e.PreviewVerified():
            return [e.GateTierPassed(step.name, step.turn)]
        case e.Outdated() if step.changes < MAX_PREVIEW_CHANGES:
            return [e.Restarted(step.name, "changed", result.void)]
        case e.Outdated():
            raise InterlockError("verification_failed", "the preview differs every time, so none can be applied")
        case e.Unknown():
            doubt = e.EffectInDoubt(step.name, result.attempts, result.sent)
            failure = context.failure(step, "effect_unknown", result.reason)
            retry = back_off(context, step, failure, None) if result.retry else None
            return [doubt, retry or tasks.reconcile(context, step, doubt, result.reason)]
        case e.Failed() if isinstance(step.command, e.Resolve) and result.failure.code == "transient_tool_error":
            return [e.EffectInDoubt(step.name), e.Restarted(step.name, "person")]
    assert isinstance(result, e.Failed)
    return recover(context, step, result.failure, result)


def on_receipt(context: DecisionContext, step: StepState) -> Events | None:
    """Ends the step if its receipt has arrived, whatever the step was doing.

    Returns None if there is no receipt, if a person is reviewing the receipt, or if the step has failed.
    """
    receipt = context.state.inbox.receipts.get(step.name)
    under_review = step.task and context.state.tasks[step.task].on_approve == "accept"
    if receipt is None or under_review or step.status == "failed":
        return None
    events = [*tasks.withdraw(step), *settle_doubt(step)]
    if receipt.failure:
        return [*events, tasks.review(context, step, receipt.failure, receipt.value)]
    return [*events, commands.complete(context, step, receipt.value)]


def resolve(step: StepState, decision: e.TaskDecided) -> e.Resolve:
    """Returns the command that tells the commit stage what a person found out about an effect in doubt."""
    assert step.mutation is not None and step.doubt is not None
    applied = decision.verdict == "applied"
    attempts = step.doubt.attempts
    return e.Resolve(step.name, step.turn + 1, step.mutation, attempts, decision.principal, applied, decision.value)
