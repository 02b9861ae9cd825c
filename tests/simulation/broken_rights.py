"""Each clause of rules 12 to 14, which say who may do what, broken from outside the product."""

from dataclasses import replace
from functools import partial

import msgspec

from interlock.contracts import events as e
from interlock.contracts import quorum
from interlock.contracts.ledger_entries import Closed
from interlock.journal.stage import Outcome
from interlock.services.commit import moves, protocol, resending, reuse, stage, undo
from interlock.services.gateway import access, decisions
from interlock.services.host.relevance import Relevance
from interlock.services.plan.steps import effect
from tests.simulation.policies import Policy, settings_for


def _any_step_settles(means, open_attempts, request, history):
    """Only where the tool's attempts are settled by that means."""
    used = "look-up" if request.can_reconcile else "resend" if request.idempotent_for_s else "task"
    return history.open if used == means else open_attempts(request, history)


def _any_task_resolves(resolution, history, request, command, now):
    return resolution(history, msgspec.structs.replace(request, by_operator=True), command, now)


def _whoever_sees_a_task_resolves_it(why_not_decide, caller, task):
    return None if task.kind == "reconcile" else why_not_decide(caller, task)


async def _a_blocked_step_never_looks_again(wait, handling, move):
    outcome = await wait(handling, move)
    return Outcome(outcome.events) if move.blocked_by else outcome


def _a_dropped_step_is_not_over(is_over, command, later):
    return is_over(command, [event for event in later if not isinstance(event, e.StepCancelled)])


def _reuse_ignores(code, refusal, *args):
    failure = refusal(*args)
    return None if failure and failure.code == code else failure


def _a_refused_reuse_is_sent(next_move, history, request, observed, now):
    move = next_move(history, request, observed, now)
    refused = request.reuse_refusal and getattr(move, "failure", None) == request.reuse_refusal
    return protocol._proceed(history, request, observed, now) if refused else move


def _a_refused_reuse_is_noted(next_move, history, request, observed, now):
    move = next_move(history, request, observed, now)
    refused = request.reuse_refusal and getattr(move, "failure", None) == request.reuse_refusal
    return Closed(request.name, move.failure) if refused and request.name not in history.closed else move


def _a_refusal_bars_the_undo(claim_undo, original, request, step):
    refused = [name for name, closed in original.closed.items() if closed.failure and not name.startswith(request.run)]
    return claim_undo(replace(original, reused=[*original.reused, *refused]), request, step)


def _anyone_may_ask_to_overrule(cancel, caller, state, request):
    return cancel(caller._replace(roles=caller.roles | {"operator"}), state, request)


def _anyone_overrules(claim_undo, original, request, step):
    return claim_undo(
        original, msgspec.structs.replace(request, by_operator=bool(request.command.mutation.overruled_by)), step
    )


def _a_given_up_undo_stays_so(cancel, caller, state, request):
    given_up = state.finished and state.finished.failure and state.halted.rollback
    return [] if given_up else cancel(caller, state, request)


def _a_repeat_completes_a_task(decide_task, caller, state, ir, decision, now):
    events = decide_task(caller, state, ir, decision, now)
    return [decision] if not events and decision.task not in state.inbox.decisions else events


def _a_completed_task_is_enough(first_shortfall, requirements, grants):
    shortfall = first_shortfall(requirements, grants)
    return None if shortfall and shortfall.approved_by else shortfall


def _nothing_is_separate(first_shortfall, requirements, grants):
    return first_shortfall([msgspec.structs.replace(each, separate=False) for each in requirements], grants)


def _approvers_keep_their_roles(clear, settings, *args):
    return clear(settings.model_copy(update={"principals": settings_for(Policy()).principals}), *args)


def _a_new_rule_asks_for_nothing(clear, *args):
    clearance = clear(*args)
    return clearance._replace(approved=not clearance.void)


def _a_void_approval_is_offered_again(grants, state, step, mutation_hash):
    return grants(state, msgspec.structs.replace(step, void=()), mutation_hash)


def _a_verdict_is_anyones(essentials, decision):
    return essentials(decision)[1:]


RULES = {
    "12-look-up": [(moves.EffectRequest, "open_attempts", partial(_any_step_settles, "look-up"))],
    "12-resend": [(moves.EffectRequest, "open_attempts", partial(_any_step_settles, "resend"))],
    "12-task": [
        (moves.EffectRequest, "open_attempts", partial(_any_step_settles, "task")),
        (resending, "apply_resolution", _any_task_resolves),
    ],
    "12-role": [(access, "why_not_decide", _whoever_sees_a_task_resolves_it)],
    "12-wait": [(stage._CommandHandler, "_wait", _a_blocked_step_never_looks_again)],
    "12-stop-polling": [
        (protocol, "is_over", _a_dropped_step_is_not_over),
        (Relevance, "is_in_doubt", lambda *_: False),
    ],
    "13-policy": [(reuse, "refusal", partial(_reuse_ignores, "policy_denied"))],
    "13-encrypted": [(reuse, "refusal", partial(_reuse_ignores, "effect_conflict"))],
    "13-never-again": [(protocol, "next_move", _a_refused_reuse_is_sent)],
    "13-refusal": [
        (protocol, "next_move", _a_refused_reuse_is_noted),
        (undo, "claim_undo", _a_refusal_bars_the_undo),
    ],
    "13-overrule": [(decisions, "cancel", _anyone_may_ask_to_overrule), (undo, "claim_undo", _anyone_overrules)],
    "13-retry": [(decisions, "cancel", _a_given_up_undo_stays_so)],
    "14-count": [
        (decisions, "decide_task", _a_repeat_completes_a_task),
        (quorum, "first_shortfall", _a_completed_task_is_enough),
    ],
    "14-separate": [(quorum, "first_shortfall", _nothing_is_separate)],
    "14-role": [(stage, "clear", _approvers_keep_their_roles)],
    "14-policy": [(stage, "clear", _a_new_rule_asks_for_nothing)],
    "14-ask-again": [(effect, "_grants", _a_void_approval_is_offered_again)],
    "14-second-verdict": [(decisions, "_essentials", _a_verdict_is_anyones)],
}
