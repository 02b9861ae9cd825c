"""The effect protocol: given a key's history and one command, the next move. Pure.

The rules are numbered as in docs/effects.md. Rule 3 is in plan, and rule 10 in the host.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from interlock.contracts import events as e
from interlock.contracts import expressions
from interlock.contracts.by_value import by_value
from interlock.contracts.capabilities import Capability
from interlock.contracts.entries import Applied, Closed, Entry, NotApplied, Reused, Started, Undone
from interlock.contracts.errors import Failure
from interlock.contracts.ir import Requirement
from interlock.contracts.values import Json, canonical_digest
from interlock.journal.ledger import History, command_name, owner

_SHORTEST_POLL_S, _LONGEST_POLL_S = 0.25, 15.0
# How long past its deadline another run's attempt may take to settle itself, before this run counts as waiting.
_SETTLING_PATIENCE_S = 15.0


@dataclass(frozen=True)
class Order:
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

    def failure(self, code: str, message: str) -> Failure:
        return Failure(code, message, "commit", self.command.step)


class Lookup(NamedTuple):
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


class Knowledge(NamedTuple):
    """What this worker has found out while handling the command."""

    lookup: Lookup | None = None
    clearance: Clearance | None = None
    call_error: str | None = None


class LookUp(NamedTuple):
    attempts: tuple[str, ...]
    args: dict[str, Json]


class Preview:
    pass


class Wait(NamedTuple):
    until: float
    blocked_by: str | None = None
    """The run and step whose attempt is in the way, once that may take a person."""


Move = Entry | e.Report | LookUp | Preview | Wait


def next_move(history: History, order: Order, known: Knowledge, now: float) -> Move:
    command, lookup = order.command, known.lookup
    if isinstance(command, e.Withdraw) and _may_start(history, order):
        return Closed(order.name, order.failure("cancelled", "the run stopped before this was sent"))  # Rule 7.
    if lookup and (lookup.receipt is not None or lookup.inexact) and (credited := _credited(history, lookup.attempts)):
        return Applied(credited, lookup.receipt, "lookup", inexact=lookup.inexact)
    if isinstance(command, e.Resolve) and (move := _resolution(history, order, command, now)):
        return move
    if receipt := _own_receipt(history, order):
        return receipt
    in_doubt = bool(order.open_attempts(history))
    if not in_doubt and (move := _earlier_outcome(history, order) or _policy_refusal(history, order)):
        return move
    if (same := _same_applied(history, order)) and not same.erased and not history.undone:
        if order.reuse_refusal is None:
            return Reused(order.name)
        if not in_doubt:
            return _refuse(history, order, order.reuse_refusal)  # Rule 13.
    if not in_doubt and (conflict := _conflict(history, order)):
        return _refuse(history, order, order.failure("effect_conflict", conflict))
    if in_doubt:
        return _settle(history, order, known, now)
    if history.open and (move := _wait_for_other(history, order, now)):
        return move
    if isinstance(command, e.Resolve):
        return _failed(
            order, order.failure("transient_tool_error", f"{command.resolver} found that it was not applied")
        )
    return _proceed(history, order, known, now)


def _credited(history: History, asked_about: tuple[str, ...]) -> tuple[str, ...]:
    """Whose receipt a look-up or a person has found.

    They see the key, not the attempt, and the attempts that they were asked about may have closed since. The receipt is
    then a later attempt's, perhaps with other arguments. Only where there is none does it contradict the ledger.
    """
    known = tuple(attempt for attempt in asked_about if attempt in history.started)
    if history.applied.keys() & known:
        return ()
    still_open = tuple(attempt for attempt in known if attempt not in history.not_applied)
    return still_open if history.open or history.applied else known


def _may_start(history: History, order: Order) -> bool:
    return order.name not in history.started and order.name not in history.closed


def _failed(order: Order, failure: Failure, retry_after_s: float | None = None) -> e.Failed:
    return e.Failed(order.command.step, order.command.turn, failure, retry_after_s)


def _same_arguments(attempt: Started, order: Order) -> bool:
    """Whether they are the same as written, or with their defaults. Python's `==` would take `true` for `1`."""
    ours = map(canonical_digest, (order.command.mutation.args, *filter(None, [order.completed])))
    return not {attempt.args_hash, attempt.completed_hash}.isdisjoint(ours) or _equal_by_value(attempt.args, order)


def _equal_by_value(args: dict[str, Json], order: Order) -> bool:
    """Where the tool takes a decimal or a time, `9.5` and `9.50` are one argument, and so are two zones' times."""
    schema = order.tool.arguments if order.tool else None
    try:
        return expressions.holds(by_value("a == b", {"a": schema, "b": schema}), {"a": args, "b": order.args})
    except expressions.ExpressionError:
        return False


def _same_applied(history: History, order: Order) -> Applied | None:
    same = (entry for name, entry in history.applied.items() if _same_arguments(history.started[name], order))
    return next(same, None)


def _own_receipt(history: History, order: Order) -> e.Received | None:
    own = next((entry for name, entry in history.applied.items() if order.owns(name)), None)
    entry = own or (_same_applied(history, order) if any(map(order.owns, history.reused)) else None)
    if entry is None:
        return None
    command = order.command
    args = order.args | history.started[entry.attempts[-1]].args
    return e.Received(
        command.step, command.turn, entry.receipt, args, own is None, command.mutation.reads, entry.inexact
    )


def _earlier_outcome(history: History, order: Order) -> e.Result | None:
    """Rule 6: a command that has had its outcome never starts again, and repeats it."""
    if outcome := history.not_applied.get(order.name):
        failure = order.failure(outcome.failure.code, outcome.failure.message)
        return _failed(order, failure, outcome.retry_after_s)
    if closed := history.closed.get(order.name):
        if closed.failure:
            return _failed(order, closed.failure, closed.retry_after_s)
        return e.Outdated(order.command.step, order.command.turn, closed.void)
    return None


def _policy_refusal(history: History, order: Order) -> Move | None:
    return _refuse(history, order, order.failure("policy_denied", order.denial)) if order.denial else None


def _conflict(history: History, order: Order) -> str | None:
    key = order.command.mutation.key
    if history.undone:
        return f"the effect with the key {key!r} was undone, so its receipt cannot be reused"  # Rule 11.
    if _same_applied(history, order):
        return f"the key {key!r} has been applied by a run that was since erased, so there is no receipt to reuse"
    if history.applied:
        return f"the key {key!r} has been applied with other arguments"
    if not all(_same_arguments(attempt, order) for attempt in history.open):
        return f"the key {key!r} has been sent with other arguments, and may have been applied"  # Rule 4.
    return None


def _refuse(history: History, order: Order, failure: Failure, retry_after_s: float | None = None) -> Move:
    """Rule 8: a command that could still start is barred before its refusal is reported."""
    if isinstance(order.command, e.Apply) and _may_start(history, order):
        return Closed(order.name, failure, retry_after_s=retry_after_s)
    if order.open_attempts(history):
        return _unknown(history, order, f"it cannot be sent again: {failure.message}", retry=False)
    return _failed(order, failure, retry_after_s)


def _unknown(history: History, order: Order, reason: str, retry: bool) -> e.Unknown:
    in_doubt = order.open_attempts(history) or history.open
    attempts = tuple(attempt.command for attempt in in_doubt)
    return e.Unknown(order.command.step, order.command.turn, attempts, in_doubt[0].args, reason, retry)


def _resolution(history: History, order: Order, command: e.Resolve, now: float) -> Move | None:
    """Rule 9: a person's word closes only the attempts that they were shown, and none before its deadline."""
    # Rule 12. A task that was opened in format 1 can name another run's attempts.
    attempts = tuple(attempt for attempt in command.attempts if order.owns(attempt) or order.by_operator)
    named = [attempt for attempt in history.open if attempt.command in attempts]
    if any(now <= attempt.deadline for attempt in named):
        return _unknown(history, order, "it was resolved before its deadline, when it could still take effect", False)
    if command.applied and (credited := _credited(history, attempts)):
        return Applied(credited, command.receipt, "person", command.resolver)
    if not command.applied and named:
        failure = order.failure("transient_tool_error", f"{command.resolver} found that it was not applied")
        return NotApplied(tuple(attempt.command for attempt in named), failure, "person", command.resolver)
    return None


def _wait_for_other(history: History, order: Order, now: float) -> Move | None:
    """Rule 12: another's attempt is waited for. It is never looked up, sent again or resolved from here."""
    latest = history.open[-1]
    settles_itself = order.can_reconcile or order.idempotent_for_s is not None
    patient_until = latest.deadline + (_SETTLING_PATIENCE_S if settles_itself else 0)
    soon = _next_poll(latest.at, now)
    if now <= patient_until:
        return Wait(min(soon, patient_until + 0.001))
    if isinstance(order.command, e.Prepare):
        return Wait(soon, owner(latest.command))
    return Closed(order.name) if isinstance(order.command, e.Apply) and _may_start(history, order) else None  # Rule 8.


def _next_poll(since: float, now: float) -> float:
    """Polls fall on fixed times after `since`, so that the timers of repeated deliveries merge into one."""
    interval = _SHORTEST_POLL_S
    while interval < _LONGEST_POLL_S and 4 * interval <= now - since:
        interval = min(2 * interval, _LONGEST_POLL_S)
    # A timer can fire a moment early.
    return since + ((now - since + _SHORTEST_POLL_S / 5) // interval + 1) * interval


def _settle(history: History, order: Order, known: Knowledge, now: float) -> Move:
    in_doubt = order.open_attempts(history)
    attempts = tuple(attempt.command for attempt in in_doubt)
    deadline = max(attempt.deadline for attempt in history.open)
    lookup = known.lookup if known.lookup and known.lookup.attempts == attempts else None
    own = order.name in history.started
    # A receipt settles an attempt at any time, so a worker that finds its own command open asks at once.
    if order.can_reconcile and (
        (own and lookup is None) or (now > deadline and not (lookup and lookup.began_at > deadline))
    ):
        return LookUp(attempts, in_doubt[0].args)  # Rule 4.
    if now <= deadline:
        return Wait(deadline + 0.001)
    if lookup and lookup.error is None and order.settles_within_s is not None:
        settled_at = deadline + order.settles_within_s
        if lookup.began_at <= settled_at:
            return Wait(settled_at + 0.001)  # Rule 1.
        failure = order.failure("transient_tool_error", "the provider has no trace of it, so it was not applied")
        return NotApplied(attempts, failure, "lookup")
    resendable = _may_resend(history, order, now)
    if isinstance(order.command, e.Prepare | e.Apply) and _may_start(history, order):
        if resendable:
            return _proceed(history, order, known, now)
        if isinstance(order.command, e.Apply):
            return Closed(order.name)  # Rule 8.
    return _unknown(history, order, _doubt(order, known, lookup), resendable or bool(lookup and lookup.error))


def _may_resend(history: History, order: Order, now: float) -> bool:
    """Rule 2: the provider must still know the key when the last effect of the new attempt could arrive."""
    if order.idempotent_for_s is None or order.settles_within_s is None or history.applied:
        return False
    if order.open_attempts(history) != history.open:
        return False  # Rule 12.
    return now + order.timeout_s + order.settles_within_s <= history.open[0].at + order.idempotent_for_s


def _doubt(order: Order, known: Knowledge, lookup: Lookup | None) -> str:
    cause = known.call_error or "no outcome was recorded"
    if lookup and lookup.error:
        return f"{cause}, and {lookup.error}"
    if lookup:
        return f"{cause}; the provider has no trace of it, but the tool gives no settles_within to make that final"
    return f"{cause}, and it cannot be looked up"


def _proceed(history: History, order: Order, known: Knowledge, now: float) -> Move:
    command, clearance = order.command, known.clearance
    if clearance is None:
        return Preview()
    if clearance.refusal:
        return _refuse(history, order, clearance.refusal, clearance.retry_after_s)
    mutation = command.mutation
    if not isinstance(command, e.Apply):
        return e.Previewed(
            command.step,
            command.turn,
            clearance.hash,
            order.args,
            clearance.preview,
            clearance.required,
            mutation.reads,
            defaulted=order.completed is not None,
        )
    if command.expiry and now > command.expiry[0]:
        return _refuse(
            history, order, order.failure("invalid_input", f"{command.expiry[1]} went stale before this was sent")
        )
    if clearance.hash != command.hash or not clearance.approved:
        return Closed(order.name, void=clearance.void)
    return Started(
        order.name,
        order.args,
        canonical_digest(mutation.args),
        clearance.preview,
        clearance.hash,
        now,
        now + order.timeout_s,
        command.grants,
        canonical_digest(order.completed) if order.completed else None,
        order.key_prefix,
    )


def claim_undo(original: History, order: Order, step: str) -> Undone | Failure | None:
    """Rule 11. `step` is the one to undo. None where the claim is already stored."""
    applier = owner(command_name(order.run, step, 0))
    # Where the provider honours keys, another's open attempt may be the very one that took effect.
    senders = {owner(attempt) for attempt in (*original.applied, *(each.command for each in original.open))}
    if not original.applied or senders != {applier}:
        return order.failure("effect_conflict", "another run or step has sent this key too, so it cannot be undone")
    if original.undone:
        return None
    if all(_without_turns(owner(each), order) == _without_turns(applier, order) for each in original.reused):
        return Undone(order.name)
    if order.by_operator:
        return Undone(order.name, order.command.mutation.overruled_by)
    return order.failure(
        "effect_conflict",
        "another run or step relies on this effect, so it cannot be undone unless an operator overrules that reuse",
    )


def _without_turns(run_and_step: str, order: Order) -> tuple[str, list[str]]:
    """A step that reuses its own receipt on a later turn of a `while` is still the same step."""
    run, _, step = run_and_step.partition("/")
    return run, [part for part in step.split(".") if part.partition("[")[0] not in order.while_loops]


def is_over(command: e.EffectCommand, later: Iterable[e.Event]) -> bool:
    """Whether the command has been answered, or its step has gone on without an answer."""
    return any(
        (isinstance(event, e.Report) and event.turn == command.turn)
        or (isinstance(event, e.Command) and event.turn > command.turn)
        or isinstance(event, e.Dropped | e.Completed)
        for event in later
        if getattr(event, "step", None) == command.step
    )
