"""The effect protocol: given a key's history and one command, the next move. Pure.

The rules are numbered as in docs/effects.md. Rule 3 is in plan, and rule 10 in the host.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from interlock.contracts import events as e
from interlock.contracts.capabilities import Capability
from interlock.contracts.cel import expressions
from interlock.contracts.cel.by_value import by_value
from interlock.contracts.errors import ErrorCode, Failure
from interlock.contracts.ir import Requirement
from interlock.contracts.ledger_entries import Applied, Closed, Entry, FoundNotApplied, Reused, Started, Undone
from interlock.contracts.values import Json, canonical_digest
from interlock.journal.ledger import History, command_name, owner

_SHORTEST_POLL_S, _LONGEST_POLL_S = 0.25, 15.0
# How long past its deadline another run's attempt may take to settle itself, before this run counts as waiting.
_SETTLING_PATIENCE_S = 15.0


@dataclass(frozen=True)
class EffectRequest:
    """A command, with what its tool and step allow."""

    run: str
    command: e.EffectCommand
    timeout_s: float
    can_reconcile: bool = False
    settles_within_s: float | None = None
    idempotent_for_s: float | None = None
    denial: str | None = None
    """Policy's answer to the key and arguments alone."""
    completed: dict[str, Json] | None = None
    """The arguments with the tool's defaults. None where no default was missing."""
    key_prefix: str = ""
    reuse_refusal: Failure | None = None
    """Why this run may not take the receipt that the key has."""
    by_operator: bool = False
    """Whether the person behind a resolution or an overruled reuse is an operator today."""
    tool: Capability | None = None
    while_loops: frozenset[str] = frozenset()
    """The ids of the spec's `while` loops."""

    @property
    def args(self) -> dict[str, Json]:
        """What the tool is given."""
        return self.completed or self.command.mutation.args

    @property
    def name(self) -> str:
        return command_name(self.run, self.command.step, self.command.turn)

    def owns(self, command: str) -> bool:
        return owner(command) == owner(self.name)

    def open_attempts(self, history: History) -> list[Started]:
        """Rule 12: a step settles only its own attempts."""
        return history.open_for(self.run, self.command.step)

    def failure(self, code: ErrorCode, message: str) -> Failure:
        return Failure(code, message, "commit", self.command.step)


class LookupResult(NamedTuple):
    """What the reconcile function said about these attempts. `error` is set where it said nothing."""

    attempts: tuple[str, ...]
    began_at: float
    receipt: Json = None
    error: str | None = None
    inexact: str | None = None


class Clearance(NamedTuple):
    """A preview taken just now, and policy's answer to it."""

    hash: str = ""
    preview: Json = None
    required: tuple[Requirement, ...] = ()
    refusal: Failure | None = None
    retry_after_s: float | None = None
    approved: bool = True
    void: tuple[str, ...] = ()


class Observations(NamedTuple):
    """What this worker has found out while handling the command."""

    lookup: LookupResult | None = None
    clearance: Clearance | None = None
    call_error: str | None = None


class DoLookup(NamedTuple):
    attempts: tuple[str, ...]
    args: dict[str, Json]


class Preview:
    pass


class Wait(NamedTuple):
    until: float
    blocked_by: str | None = None
    """The run and step whose attempt is in the way, once that may take a person."""


Move = Entry | e.Report | DoLookup | Preview | Wait


def next_move(history: History, request: EffectRequest, observed: Observations, now: float) -> Move:
    command, lookup = request.command, observed.lookup
    if isinstance(command, e.Withdraw) and _may_start(history, request):
        return Closed(request.name, request.failure("cancelled", "the run stopped before this was sent"))  # Rule 7.
    if lookup and (lookup.receipt is not None or lookup.inexact) and (credited := _credited(history, lookup.attempts)):
        return Applied(credited, lookup.receipt, "lookup", inexact=lookup.inexact)
    if isinstance(command, e.Resolve) and (move := _resolution(history, request, command, now)):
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
        return _settle(history, request, observed, now)
    if history.open and (move := _wait_for_other(history, request, now)):
        return move
    if isinstance(command, e.Resolve):
        return _failed(
            request, request.failure("transient_tool_error", f"{command.resolver} found that it was not applied")
        )
    return _proceed(history, request, observed, now)


def _credited(history: History, asked_about: tuple[str, ...]) -> tuple[str, ...]:
    """Whose receipt a look-up or a person has found.

    They see the key, not the attempt, and the attempts that they were asked about may have closed since. The receipt is
    then a later attempt's, perhaps with other arguments. Only where there is none does it contradict the ledger.
    """
    observed = tuple(attempt for attempt in asked_about if attempt in history.started)
    if history.applied.keys() & observed:
        return ()
    still_open = tuple(attempt for attempt in observed if attempt not in history.not_applied)
    return still_open if history.open or history.applied else observed


def _may_start(history: History, request: EffectRequest) -> bool:
    return request.name not in history.started and request.name not in history.closed


def _failed(request: EffectRequest, failure: Failure, retry_after_s: float | None = None) -> e.Failed:
    return e.Failed(request.command.step, request.command.turn, failure, retry_after_s)


def _same_arguments(attempt: Started, request: EffectRequest) -> bool:
    """Whether they are the same as written, or with their defaults. Python's `==` would take `true` for `1`."""
    ours = map(canonical_digest, (request.command.mutation.args, *filter(None, [request.completed])))
    return not {attempt.args_hash, attempt.completed_hash}.isdisjoint(ours) or _equal_by_value(attempt.args, request)


def _equal_by_value(args: dict[str, Json], request: EffectRequest) -> bool:
    """Where the tool takes a decimal or a time, `9.5` and `9.50` are one argument, and so are two zones' times."""
    schema = request.tool.arguments if request.tool else None
    try:
        return expressions.holds(by_value("a == b", {"a": schema, "b": schema}), {"a": args, "b": request.args})
    except expressions.ExpressionError:
        return False


def _same_applied(history: History, request: EffectRequest) -> Applied | None:
    same = (entry for name, entry in history.applied.items() if _same_arguments(history.started[name], request))
    return next(same, None)


def _own_receipt(history: History, request: EffectRequest) -> e.ReceiptReceived | None:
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
    """Rule 6: a command that has had its outcome never starts again, and repeats it."""
    if outcome := history.not_applied.get(request.name):
        failure = request.failure(outcome.failure.code, outcome.failure.message)
        return _failed(request, failure, outcome.retry_after_s)
    if closed := history.closed.get(request.name):
        if closed.failure:
            return _failed(request, closed.failure, closed.retry_after_s)
        return e.Outdated(request.command.step, request.command.turn, closed.void)
    return None


def _policy_refusal(history: History, request: EffectRequest) -> Move | None:
    return _refuse(history, request, request.failure("policy_denied", request.denial)) if request.denial else None


def _conflict(history: History, request: EffectRequest) -> str | None:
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
    """Rule 8: a command that could still start is barred before its refusal is reported."""
    if isinstance(request.command, e.Apply) and _may_start(history, request):
        return Closed(request.name, failure, retry_after_s=retry_after_s)
    if request.open_attempts(history):
        return _unknown(history, request, f"it cannot be sent again: {failure.message}", retry=False)
    return _failed(request, failure, retry_after_s)


def _unknown(history: History, request: EffectRequest, reason: str, retry: bool) -> e.Unknown:
    in_doubt = request.open_attempts(history) or history.open
    attempts = tuple(attempt.command for attempt in in_doubt)
    return e.Unknown(request.command.step, request.command.turn, attempts, in_doubt[0].args, reason, retry)


def _resolution(history: History, request: EffectRequest, command: e.Resolve, now: float) -> Move | None:
    """Rule 9: a person's word closes only the attempts that they were shown, and none before its deadline."""
    # Rule 12. A task that was opened in format 1 can name another run's attempts.
    attempts = tuple(attempt for attempt in command.attempts if request.owns(attempt) or request.by_operator)
    named = [attempt for attempt in history.open if attempt.command in attempts]
    if any(now <= attempt.deadline for attempt in named):
        return _unknown(history, request, "it was resolved before its deadline, when it could still take effect", False)
    if command.applied and (credited := _credited(history, attempts)):
        return Applied(credited, command.receipt, "person", command.resolver)
    if not command.applied and named:
        failure = request.failure("transient_tool_error", f"{command.resolver} found that it was not applied")
        return FoundNotApplied(tuple(attempt.command for attempt in named), failure, "person", command.resolver)
    return None


def _wait_for_other(history: History, request: EffectRequest, now: float) -> Move | None:
    """Rule 12: another's attempt is waited for. It is never looked up, sent again or resolved from here."""
    latest = history.open[-1]
    settles_itself = request.can_reconcile or request.idempotent_for_s is not None
    patient_until = latest.deadline + (_SETTLING_PATIENCE_S if settles_itself else 0)
    soon = _next_poll(latest.at, now)
    if now <= patient_until:
        return Wait(min(soon, patient_until + 0.001))
    if isinstance(request.command, e.Prepare):
        return Wait(soon, owner(latest.command))
    return (
        Closed(request.name) if isinstance(request.command, e.Apply) and _may_start(history, request) else None
    )  # Rule 8.


def _next_poll(since: float, now: float) -> float:
    """Polls fall on fixed times after `since`, so that the timers of repeated deliveries merge into one."""
    interval = _SHORTEST_POLL_S
    while interval < _LONGEST_POLL_S and 4 * interval <= now - since:
        interval = min(2 * interval, _LONGEST_POLL_S)
    # A timer can fire a moment early.
    return since + ((now - since + _SHORTEST_POLL_S / 5) // interval + 1) * interval


def _settle(history: History, request: EffectRequest, observed: Observations, now: float) -> Move:
    in_doubt = request.open_attempts(history)
    attempts = tuple(attempt.command for attempt in in_doubt)
    deadline = max(attempt.deadline for attempt in history.open)
    lookup = observed.lookup if observed.lookup and observed.lookup.attempts == attempts else None
    own = request.name in history.started
    # A receipt settles an attempt at any time, so a worker that finds its own command open asks at once.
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
    if isinstance(request.command, e.Prepare | e.Apply) and _may_start(history, request):
        if resendable:
            return _proceed(history, request, observed, now)
        if isinstance(request.command, e.Apply):
            return Closed(request.name)  # Rule 8.
    return _unknown(history, request, _doubt(request, observed, lookup), resendable or bool(lookup and lookup.error))


def _may_resend(history: History, request: EffectRequest, now: float) -> bool:
    """Rule 2: the provider must still know the key when the last effect of the new attempt could arrive."""
    if request.idempotent_for_s is None or request.settles_within_s is None or history.applied:
        return False
    if request.open_attempts(history) != history.open:
        return False  # Rule 12.
    return now + request.timeout_s + request.settles_within_s <= history.open[0].at + request.idempotent_for_s


def _doubt(request: EffectRequest, observed: Observations, lookup: LookupResult | None) -> str:
    cause = observed.call_error or "no outcome was recorded"
    if lookup and lookup.error:
        return f"{cause}, and {lookup.error}"
    if lookup:
        return f"{cause}; the provider has no trace of it, but the tool gives no settles_within to make that final"
    return f"{cause}, and it cannot be looked up"


def _proceed(history: History, request: EffectRequest, observed: Observations, now: float) -> Move:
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


def claim_undo(original: History, request: EffectRequest, step: str) -> Undone | Failure | None:
    """Rule 11. `step` is the one to undo. None where the claim is already stored."""
    applier = owner(command_name(request.run, step, 0))
    # Where the provider honours keys, another's open attempt may be the very one that took effect.
    senders = {owner(attempt) for attempt in (*original.applied, *(each.command for each in original.open))}
    if not original.applied or senders != {applier}:
        return request.failure("effect_conflict", "another run or step has sent this key too, so it cannot be undone")
    if original.undone:
        return None
    if all(_without_turns(owner(each), request) == _without_turns(applier, request) for each in original.reused):
        return Undone(request.name)
    if request.by_operator:
        return Undone(request.name, request.command.mutation.overruled_by)
    return request.failure(
        "effect_conflict",
        "another run or step relies on this effect, so it cannot be undone unless an operator overrules that reuse",
    )


def _without_turns(run_and_step: str, request: EffectRequest) -> tuple[str, list[str]]:
    """A step that reuses its own receipt on a later turn of a `while` is still the same step."""
    run, _, step = run_and_step.partition("/")
    return run, [part for part in step.split(".") if part.partition("[")[0] not in request.while_loops]


def is_over(command: e.EffectCommand, later: Iterable[e.Event]) -> bool:
    """Whether the command has been answered, or its step has gone on without an answer."""
    return any(
        (isinstance(event, e.Report) and event.turn == command.turn)
        or (isinstance(event, e.Command) and event.turn > command.turn)
        or isinstance(event, e.StepCancelled | e.Completed)
        for event in later
        if getattr(event, "step", None) == command.step
    )
