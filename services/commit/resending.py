"""What may be done about an attempt whose outcome is unknown: look it up, wait, send it again, or ask a person. Pure.

An effect is sent again only in three cases: the provider has no trace of the attempt after it is too late for the
attempt to arrive (rule 1), the provider would recognize the key and ignore the repeat (rule 2), or a person says that
the attempt was not applied (rule 9).
"""

from interlock.contracts import events as e
from interlock.contracts.ledger_entries import Applied, Closed, FoundNotApplied
from interlock.journal.ledger import History, owner
from interlock.services.commit.moves import DoLookup, EffectRequest, LookupResult, Move, Observations, Wait

_SHORTEST_POLL_S, _LONGEST_POLL_S = 0.25, 15.0
# How long past its deadline another step's attempt may stay open before this step is reported as blocked.
_SETTLING_PATIENCE_S = 15.0


def attempts_to_credit(history: History, asked_about: tuple[str, ...]) -> tuple[str, ...]:
    """The attempts to mark as applied, when a look-up or a person has found a receipt.

    A receipt is found by its key, and the attempts in `asked_about` may since have been recorded as not applied. The
    receipt then belongs to a later attempt, so none of them is credited. If there is no later attempt, they are
    credited after all, which the audit reports as a contradiction.
    """
    known = tuple(attempt for attempt in asked_about if attempt in history.started)
    if history.applied.keys() & known:
        return ()
    still_open = tuple(attempt for attempt in known if attempt not in history.not_applied)
    return still_open if history.open or history.applied else known


def report_unknown(history: History, request: EffectRequest, reason: str, retry: bool) -> e.Unknown:
    """Returns the report that the open attempts may have taken effect. With `retry`, a new command may settle them."""
    in_doubt = request.open_attempts(history) or history.open
    attempts = tuple(attempt.command for attempt in in_doubt)
    return e.Unknown(request.command.step, request.command.turn, attempts, in_doubt[0].args, reason, retry)


def apply_resolution(history: History, request: EffectRequest, command: e.Resolve, now: float) -> Move | None:
    """Rule 9: a person's resolution closes only the attempts that the task showed, and only after their deadlines."""
    # Rule 12. A task from an older release can name another run's attempts, which only an operator may close.
    attempts = tuple(attempt for attempt in command.attempts if request.owns(attempt) or request.by_operator)
    named = [attempt for attempt in history.open if attempt.command in attempts]
    if any(now <= attempt.deadline for attempt in named):
        return report_unknown(
            history, request, "it was resolved before its deadline, when it could still take effect", False
        )
    if command.applied and (credited := attempts_to_credit(history, attempts)):
        return Applied(credited, command.receipt, "person", command.resolver)
    if not command.applied and named:
        failure = request.failure("transient_tool_error", f"{command.resolver} found that it was not applied")
        return FoundNotApplied(tuple(attempt.command for attempt in named), failure, "person", command.resolver)
    return None


def wait_for_other_step(history: History, request: EffectRequest, now: float) -> Move | None:
    """Rule 12: waits for another step's open attempt. The waiting step never looks up, resends or resolves it."""
    latest = history.open[-1]
    settles_itself = request.can_reconcile or request.idempotent_for_s is not None
    patient_until = latest.deadline + (_SETTLING_PATIENCE_S if settles_itself else 0)
    soon = _next_poll(latest.at, now)
    if now <= patient_until:
        return Wait(min(soon, patient_until + 0.001))
    if isinstance(request.command, e.Prepare):
        return Wait(soon, owner(latest.command))
    barred = isinstance(request.command, e.Apply) and request.may_start(history)
    return Closed(request.name) if barred else None  # Rule 8.


def _next_poll(since: float, now: float) -> float:
    """Returns the next time to read the ledger.

    The times follow a fixed schedule from `since`, so the timers of repeated deliveries merge into one.
    """
    interval = _SHORTEST_POLL_S
    while interval < _LONGEST_POLL_S and 4 * interval <= now - since:
        interval = min(2 * interval, _LONGEST_POLL_S)
    # A timer can fire a moment early.
    return since + ((now - since + _SHORTEST_POLL_S / 5) // interval + 1) * interval


def settle_own_attempts(history: History, request: EffectRequest, observed: Observations, now: float) -> Move | None:
    """Returns the next move for a step that has open attempts, or None if the effect may safely be sent again."""
    in_doubt = request.open_attempts(history)
    attempts = tuple(attempt.command for attempt in in_doubt)
    deadline = max(attempt.deadline for attempt in history.open)
    lookup = observed.lookup if observed.lookup and observed.lookup.attempts == attempts else None
    own = request.name in history.started
    # A receipt settles an attempt even before its deadline. So if this command started an attempt, the first look-up
    # does not wait for the deadline.
    if request.can_reconcile and (
        (own and lookup is None) or (now > deadline and not (lookup and lookup.began_at > deadline))
    ):
        return DoLookup(attempts, in_doubt[0].args)  # Rule 4.
    if now <= deadline:
        return Wait(deadline + 0.001)
    if lookup and lookup.error is None and request.settles_within_s is not None:
        settled_at = deadline + request.settles_within_s
        if lookup.began_at <= settled_at:
            return Wait(settled_at + 0.001)  # Rule 1.
        failure = request.failure("transient_tool_error", "the provider has no trace of it, so it was not applied")
        return FoundNotApplied(attempts, failure, "lookup")
    resendable = _may_resend(history, request, now)
    if isinstance(request.command, e.Prepare | e.Apply) and request.may_start(history):
        if resendable:
            return None
        if isinstance(request.command, e.Apply):
            return Closed(request.name)  # Rule 8.
    return report_unknown(
        history, request, _why_unknown(request, observed, lookup), resendable or bool(lookup and lookup.error)
    )


def _may_resend(history: History, request: EffectRequest, now: float) -> bool:
    """Rule 2: whether the provider will still remember the key at the latest time that a resend could take effect."""
    if request.idempotent_for_s is None or request.settles_within_s is None or history.applied:
        return False
    if request.open_attempts(history) != history.open:
        return False  # Rule 12.
    return now + request.timeout_s + request.settles_within_s <= history.open[0].at + request.idempotent_for_s


def _why_unknown(request: EffectRequest, observed: Observations, lookup: LookupResult | None) -> str:
    cause = observed.call_error or "no outcome was recorded"
    if lookup and lookup.error:
        return f"{cause}, and {lookup.error}"
    if lookup:
        return f"{cause}; the provider has no trace of it, but the tool gives no settles_within to make that final"
    return f"{cause}, and it cannot be looked up"
