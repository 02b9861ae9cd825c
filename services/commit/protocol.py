"""The effect protocol: given a key's history and one command, the next move. Pure.

The rules are numbered as in docs/learn/promises.md. The plan stage enforces rule 3, and the host enforces rule 10.
"""

from collections.abc import Iterable

from interlock.contracts import events as e
from interlock.contracts.cel import expressions
from interlock.contracts.cel.by_value import by_value
from interlock.contracts.errors import Failure
from interlock.contracts.ledger_entries import Applied, Closed, Reused, Started
from interlock.contracts.values import Json, canonical_digest
from interlock.journal.ledger import History
from interlock.services.commit import resending
from interlock.services.commit.moves import (
    DoLookup,
    EffectRequest,
    LookupResult,
    Move,
    Observations,
    Preview,
)


def next_move(history: History, request: EffectRequest, observed: Observations, now: float) -> Move:
    """Decides what a worker does next about the request. The order of the checks is part of the protocol."""
    command, lookup = request.command, observed.lookup
    if isinstance(command, e.Withdraw) and request.may_start(history):
        return Closed(request.name, request.failure("cancelled", "the run stopped before this was sent"))  # Rule 7.
    if lookup and lookup.found and (credited := resending.attempts_to_credit(history, lookup.attempts)):
        return Applied(credited, lookup.receipt, "lookup", inexact=lookup.inexact)
    if isinstance(command, e.Resolve) and (move := resending.apply_resolution(history, request, command, now)):
        return move
    if receipt := _own_receipt(history, request):
        return receipt
    in_doubt = bool(request.open_attempts(history))
    if not in_doubt and (move := _earlier_outcome(history, request) or _policy_refusal(history, request)):
        return move
    if (same := _same_applied(history, request)) and not same.erased and not history.undone:
        if request.reuse_refusal is None:
            return Reused(request.name)
        if not in_doubt:
            return _refuse(history, request, request.reuse_refusal)  # Rule 13.
    if not in_doubt and (conflict := _conflict(history, request)):
        return _refuse(history, request, request.failure("effect_conflict", conflict))
    if in_doubt:
        return resending.settle_own_attempts(history, request, observed, now) or _proceed(
            history, request, observed, now
        )
    if history.open and (move := resending.wait_for_other_step(history, request, now)):
        return move
    if isinstance(command, e.Resolve):
        return request.failed(
            request.failure("transient_tool_error", f"{command.resolver} found that it was not applied")
        )
    return _proceed(history, request, observed, now)


def _same_arguments(attempt: Started, request: EffectRequest) -> bool:
    """Whether the attempt had the request's arguments, either as written or with their defaults.

    Hashes are compared, because Python's `==` would take `true` for `1`.
    """
    ours = map(canonical_digest, (request.command.mutation.args, *filter(None, [request.completed])))
    return not {attempt.args_hash, attempt.completed_hash}.isdisjoint(ours) or _equal_by_value(attempt.args, request)


def _equal_by_value(args: dict[str, Json], request: EffectRequest) -> bool:
    """Whether the arguments differ only in how a decimal or a time is spelt, as `9.5` and `9.50` do."""
    schema = request.tool.arguments if request.tool else None
    try:
        return expressions.holds(by_value("a == b", {"a": schema, "b": schema}), {"a": args, "b": request.args})
    except expressions.ExpressionError:
        return False


def _same_applied(history: History, request: EffectRequest) -> Applied | None:
    same = (entry for name, entry in history.applied.items() if _same_arguments(history.started[name], request))
    return next(same, None)


def _own_receipt(history: History, request: EffectRequest) -> e.ReceiptReceived | None:
    """The receipt that this step has already applied or reused, if any."""
    own = next((entry for name, entry in history.applied.items() if request.owns(name)), None)
    entry = own or (_same_applied(history, request) if any(map(request.owns, history.reused)) else None)
    if entry is None:
        return None
    command = request.command
    args = request.args | history.started[entry.attempts[-1]].args
    return e.ReceiptReceived(
        command.step, command.turn, entry.receipt, args, own is None, command.mutation.reads, entry.inexact
    )


def _earlier_outcome(history: History, request: EffectRequest) -> e.Result | None:
    """Rule 6: the outcome that this command has already had. It is reported again, and nothing is sent."""
    if outcome := history.not_applied.get(request.name):
        failure = request.failure(outcome.failure.code, outcome.failure.message)
        return request.failed(failure, outcome.retry_after_s)
    if closed := history.closed.get(request.name):
        if closed.failure:
            return request.failed(closed.failure, closed.retry_after_s)
        return e.Outdated(request.command.step, request.command.turn, closed.void)
    return None


def _policy_refusal(history: History, request: EffectRequest) -> Move | None:
    return _refuse(history, request, request.failure("policy_denied", request.denial)) if request.denial else None


def _conflict(history: History, request: EffectRequest) -> str | None:
    """Why the key's history rules this request out, or None."""
    key = request.command.mutation.key
    if history.undone:
        return f"the effect with the key {key!r} was undone, so its receipt cannot be reused"  # Rule 11.
    if _same_applied(history, request):
        return f"the key {key!r} has been applied by a run that was since erased, so there is no receipt to reuse"
    if history.applied:
        return f"the key {key!r} has been applied with other arguments"
    if not all(_same_arguments(attempt, request) for attempt in history.open):
        return f"the key {key!r} has been sent with other arguments, and may have been applied"  # Rule 4.
    return None


def _refuse(history: History, request: EffectRequest, failure: Failure, retry_after_s: float | None = None) -> Move:
    """Refuses the command. Rule 8: a command that could still start an attempt is first closed in the ledger."""
    if isinstance(request.command, e.Apply) and request.may_start(history):
        return Closed(request.name, failure, retry_after_s=retry_after_s)
    if request.open_attempts(history):
        return resending.report_unknown(history, request, f"it cannot be sent again: {failure.message}", retry=False)
    return request.failed(failure, retry_after_s)


def _proceed(history: History, request: EffectRequest, observed: Observations, now: float) -> Move:
    """The next move towards sending: take a preview, report it for approval, or start the attempt."""
    command, clearance = request.command, observed.clearance
    if clearance is None:
        return Preview()
    if clearance.refusal:
        return _refuse(history, request, clearance.refusal, clearance.retry_after_s)
    mutation = command.mutation
    if not isinstance(command, e.Apply):
        return e.Previewed(
            command.step,
            command.turn,
            clearance.hash,
            request.args,
            clearance.preview,
            clearance.required,
            mutation.reads,
            defaulted=request.completed is not None,
        )
    if command.expiry and now > command.expiry[0]:
        return _refuse(
            history, request, request.failure("invalid_input", f"{command.expiry[1]} went stale before this was sent")
        )
    if clearance.hash != command.hash or not clearance.approved:
        return Closed(request.name, void=clearance.void)
    if request.looks_first and not history.open and (move := _look_first(history, request, observed.lookup)):
        return move
    return Started(
        request.name,
        request.args,
        canonical_digest(mutation.args),
        clearance.preview,
        clearance.hash,
        now,
        now + request.timeout_s,
        command.grants,
        canonical_digest(request.completed) if request.completed else None,
        request.key_prefix,
    )


def _look_first(history: History, request: EffectRequest, lookup: LookupResult | None) -> Move | None:
    """The move that must come before the attempt starts, or None once the provider has answered.

    It comes after the checks and approvals, because a receipt that it finds becomes this run's own, to undo.
    """
    capability = request.command.mutation.capability
    if request.tool and not request.tool.can_reconcile:
        message = f"look_first names {capability}, which has no reconcile function, so it was not sent"
        return _refuse(history, request, request.failure("invalid_settings", message))
    if lookup is None or lookup.attempts:
        return DoLookup((), request.args)
    if lookup.error:
        message = f"{capability} was not sent, because it must be looked up first: {lookup.error}"
        return _refuse(history, request, request.failure("transient_tool_error", message))
    return None


def is_over(command: e.EffectCommand, later: Iterable[e.Event]) -> bool:
    """Whether the command has been answered, or its step has gone on without an answer."""
    return any(
        (isinstance(event, e.Report) and event.turn == command.turn)
        or (isinstance(event, e.Command) and event.turn > command.turn)
        or isinstance(event, e.StepCancelled | e.Completed)
        for event in later
        if getattr(event, "step", None) == command.step
    )
