"""What the composed schedules check, each broken from outside the product."""

from msgspec.structs import replace

from interlock.contracts import events as e
from interlock.contracts import quorum
from interlock.journal.run import fold_threads, interrupts
from interlock.services.adapters.throttling import buckets, claims
from interlock.services.commit import stage as commit
from interlock.services.gateway import amendments, decisions
from interlock.services.gateway.upgrades import outcomes
from interlock.services.plan import decide, interruption, lifecycle, scheduler, stage, tasks, undo
from interlock.services.plan.steps import advance, effect
from tests.simulation.composed.programs import ESCALATED_ROLE


def _always(value):
    return lambda *_: value


def _an_effect_goes_on(finish_or_stop, context, watch, step):
    return advance.advance(context, step) if step.mutation else finish_or_stop(context, watch, step)


def _an_effect_in_flight_is_dropped(stop_step, context, step):
    return [e.StepCancelled(step.name)] if isinstance(step.command, e.Apply) else stop_step(context, step)


def _a_stopped_item_counts_as_finished(item, state, thread, event):
    if isinstance(event, e.ItemFinished):
        thread.error = None
    item(state, thread, event)


def _a_task_is_waited_for(finish_or_stop, context, watch, step):
    return advance.advance(context, step) if step.task else finish_or_stop(context, watch, step)


def _disarming_as_if(raised):
    def wrapper(disarm, state, thread, handler):
        thread.watches[handler].raised = raised
        disarm(state, thread, handler)

    return wrapper


def _only_an_item_s_own_steps_need_its_slot(within_slots, context, events):
    decision = within_slots(context, events)
    own = [e.SlotAcquired(context.thread.name)] if context.thread.slot_released else []
    return decide.Decision([*own, *events]) if decision.needs_slot and context.thread.kind != "for_each" else decision


def _oldest_first(next_undo, context, targets):
    inbox = context.state.inbox
    backwards = replace(context.state, inbox=replace(inbox, receipts=dict(reversed(inbox.receipts.items()))))
    return next_undo(replace(context, state=backwards), targets)


def _an_undo_forgets_the_receipt(store, handler, *args):
    handler.to_undo = handler.to_undo and (handler.to_undo[0], None)
    return store(handler, *args)


def _an_amendment_without(**fields):
    return lambda amend, *args: replace(amend(*args), **fields)


def _escalated_at_once(open_task, context, *args):
    task = open_task(context, *args)
    return replace(task, escalate_at=task.escalate_at and context.now)


def _a_lost_request_frees_its_place(at_time, bucket, now):
    return replace(at_time(bucket, now), spent=())


def _a_permit_ends_with_its_worker(acquire, claim, needs, runs_for_s, **options):
    return acquire(claim, needs, 0, **options)


def _any_mutation_is_the_same(_, pair):
    return pair.recorded.mutation


def _a_request_never_lapses(steer, program, state, now):
    request = state.inbox.upgrade
    if request and state.parked and request.revision not in state.revisions:
        return decide.Decision(lifecycle._upgrade(state, request))
    return steer(program, state, now)


def _a_decision_ignores_an_upgrade(decide_task, caller, state, *args):
    return decide_task(caller, replace(state, inbox=replace(state.inbox, upgrade=None)), *args)


RULES = {
    "upgrade-compares": [(outcomes, "require_same_mutation", _any_mutation_is_the_same)],
    "upgrade-lapses": [(lifecycle, "steer", _a_request_never_lapses)],
    "upgrade-decision": [(decisions, "decide_task", _a_decision_ignores_an_upgrade)],
    "interrupt-stops": [(interruption, "_finish_or_stop", _an_effect_goes_on)],
    "interrupt-unread": [(stage, "_racing_records", _always(0))],
    "interrupt-settles": [(interruption, "stop_step", _an_effect_in_flight_is_dropped)],
    "interrupt-applied": [(interruption, "_applied", _always([]))],
    "interrupt-raises": [(fold_threads, "_item", _a_stopped_item_counts_as_finished)],
    "interrupt-refuses": [(interrupts, "closes", _always(False))],
    "interrupt-closes": [(interruption, "_finish_or_stop", _a_task_is_waited_for)],
    "signal-kept": [(fold_threads, "disarm", _disarming_as_if(raised=True))],
    "signal-spent": [(fold_threads, "disarm", _disarming_as_if(raised=False))],
    "slot-wakes": [(scheduler.Scheduler, "_first_with_slot", _always(None))],
    "slot-around": [(decide, "_within_slots", _only_an_item_s_own_steps_need_its_slot)],
    "undo-own": [(undo, "_related", _always(True))],
    "undo-inside": [(undo, "_related", lambda _, context, undoing, applying: undoing == applying)],
    "undo-order": [(undo, "next_undo", _oldest_first)],
    "undo-receipt": [(commit._CommandHandler, "_store", _an_undo_forgets_the_receipt)],
    "amend-sent": [(effect, "amend", _an_amendment_without(changes={}))],
    "amend-bounds": [(amendments, "require_allowed", _always(None))],
    "amend-needs": [(effect, "amend", _an_amendment_without(required=()))],
    "amend-voids": [(effect, "amend", _an_amendment_without(void=()))],
    "escalate-later": [(tasks, "_open", _escalated_at_once)],
    "escalate-own": [(quorum, "_added_role", _always(ESCALATED_ROLE))],
    "throttle-lost": [(buckets, "at_time", _a_lost_request_frees_its_place), (buckets, "_merged", _always(()))],
    "throttle-crash": [(claims.Claim, "acquire", _a_permit_ends_with_its_worker)],
}
