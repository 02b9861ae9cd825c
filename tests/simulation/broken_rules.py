"""Each of the ledger's rules, broken from outside the product. Where one has two guards, both are broken."""

import asyncio
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import msgspec

from interlock.contracts import events as e
from interlock.contracts.ledger_entries import Closed, FoundNotApplied, Started
from interlock.contracts.values import canonical_digest
from interlock.journal.ledger import History
from interlock.services.commit import moves, protocol, resending, undo
from interlock.services.host.delivery import DeliveryHandler
from tests.simulation import broken_rights
from tests.simulation.composed import broken as composed


def _no_trace_counts_from_the_deadline(settle, history, request, observed, now):
    hasty = request.can_reconcile and request.settles_within_s and not request.idempotent_for_s
    return settle(history, msgspec.structs.replace(request, settles_within_s=0) if hasty else request, observed, now)


def _the_window_runs_from_the_latest_attempt(may_resend, history, request, now):
    latest = history.open[-1]
    return may_resend(replace(history, started={latest.command: latest}), request, now)


def _a_resend_is_not_approved_again(proceed, history, request, observed, now):
    if not (history.open and observed.clearance):
        return proceed(history, request, observed, now)
    args, clearance = request.command.mutation.args, observed.clearance
    return Started(request.name, args, canonical_digest(args), clearance.preview, "", now, now + request.timeout_s)


def _an_open_attempt_conflicts_with_nothing(conflict, history, request):
    return conflict(history, request) if history.applied else None


def _an_attempt_with_other_arguments_is_not_waited_for(open_attempts, request, history):
    differs = any(attempt.args != request.args for attempt in history.open)
    return history.open if differs else open_attempts(request, history)


def _a_look_up_uses_its_own_arguments(settle, history, request, observed, now):
    move = settle(history, request, observed, now)
    return move._replace(args=request.command.mutation.args) if isinstance(move, moves.DoLookup) else move


def _a_refusal_closes_every_attempt(add, history, entry):
    if isinstance(entry, FoundNotApplied):
        entry = msgspec.structs.replace(entry, attempts=(*entry.attempts, *(each.command for each in history.open)))
    add(history, entry)


def _a_redelivery_starts_again(earlier_outcome, history, request):
    redelivered = request.name in history.not_applied and request.name != getattr(history, "sent_here", None)
    return None if redelivered and isinstance(request.command, e.Apply) else earlier_outcome(history, request)


def _note_what_this_delivery_sent(proceed, history, request, observed, now):
    if isinstance(move := proceed(history, request, observed, now), Started):
        history.sent_here = move.command
    return move


def _unbarred(kind, next_move, history, request, observed, now):
    move, command = next_move(history, request, observed, now), request.command
    if not (isinstance(move, Closed) and isinstance(command, kind)):
        return move
    return (
        e.Failed(command.step, command.turn, move.failure) if move.failure else e.Outdated(command.step, command.turn)
    )


def _a_resolution_closes_whatever_is_open(resolution, history, request, command, now):
    attempts = (*command.attempts, *(each.command for each in history.open))
    return resolution(history, request, msgspec.structs.replace(command, attempts=attempts), float("inf"))


async def _acknowledge_first(handle, handler, delivery):
    if ".commit." not in delivery.record.subject.partition(".plan")[2]:
        return await handle(handler, delivery)
    handler.unacknowledged = asyncio.create_task(handle(handler, delivery))
    return True


def _an_undo_ignores_reuse(claim_undo, original, request, step):
    return claim_undo(replace(original, reused=[]), request, step)


# What is wrapped, and in what. Each wrapper is given the original first.
RULES = {
    "1": [(resending, "settle_own_attempts", _no_trace_counts_from_the_deadline)],
    "2": [(resending, "_may_resend", _the_window_runs_from_the_latest_attempt)],
    "3": [(protocol, "_proceed", _a_resend_is_not_approved_again)],
    "4": [
        (protocol, "_conflict", _an_open_attempt_conflicts_with_nothing),
        (moves.EffectRequest, "open_attempts", _an_attempt_with_other_arguments_is_not_waited_for),
        (resending, "settle_own_attempts", _a_look_up_uses_its_own_arguments),
    ],
    "5": [(History, "add", _a_refusal_closes_every_attempt)],
    "6": [
        (protocol, "_earlier_outcome", _a_redelivery_starts_again),
        (protocol, "_proceed", _note_what_this_delivery_sent),
    ],
    "7": [(protocol, "next_move", partial(_unbarred, e.Withdraw))],
    "8": [(protocol, "next_move", partial(_unbarred, e.Apply))],
    "9": [(resending, "apply_resolution", _a_resolution_closes_whatever_is_open)],
    "10": [(DeliveryHandler, "__call__", _acknowledge_first)],
    "11": [(undo, "claim_undo", _an_undo_ignores_reuse)],
    **broken_rights.RULES,
}


def _wrapped(wrapper, original):
    return lambda *args, **options: wrapper(original, *args, **options)


@contextmanager
def broken(rule):
    with ExitStack() as stack:
        for owner, name, wrapper in (RULES | composed.RULES)[rule]:
            stack.enter_context(patch.object(owner, name, _wrapped(wrapper, getattr(owner, name))))
        yield
