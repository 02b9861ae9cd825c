"""Faults that the simulator found where runs share a key, each cut down to one history and one move."""

import pytest

from interlock.contracts import events as e
from interlock.contracts.errors import Failure
from interlock.contracts.ledger_entries import Applied, FoundNotApplied, Reused, Started, Undone
from interlock.contracts.values import canonical_digest
from interlock.journal.ledger import History
from interlock.journal.run import views
from interlock.journal.run.fold import advance
from interlock.journal.run.state import ROOT, RunState, StepState
from interlock.services.commit.moves import EffectRequest, LookupResult, Observations, Wait
from interlock.services.commit.protocol import next_move
from interlock.services.commit.undo import claim_undo

MINE, THEIRS, RECEIPT = "mine/pay/2", "theirs/pay/2", {"id": 1}
MUTATION = e.Mutation("pay", "k", {"amount": 1}, "bot", 1)
FOUND_BY_A_PERSON = EffectRequest("mine", e.Resolve("pay", 3, MUTATION, (MINE,), "admin", True, RECEIPT), 5)


def started(command, at=0, amount=1):
    return Started(command, {"amount": amount}, canonical_digest({"amount": amount}), None, "", at, at + 5)


def refused(command):
    return FoundNotApplied((command,), Failure("tool_error", "no"), "tool")


def history(*entries):
    built = History()
    for entry in entries:
        built.add(entry)
    return built


def test_a_person_who_finds_a_later_attempts_receipt_contradicts_nothing():
    entries = [started(MINE), refused(MINE), started(THEIRS, at=8)]
    assert isinstance(next_move(history(*entries), FOUND_BY_A_PERSON, Observations(), 10), Wait)
    paid = history(*entries, Applied((THEIRS,), RECEIPT, "tool"))
    assert next_move(paid, FOUND_BY_A_PERSON, Observations(), 10) == Reused("mine/pay/3")


def test_a_slow_look_up_does_not_take_the_receipt_of_other_arguments():
    paid = history(started(MINE), refused(MINE), started(THEIRS, 8, amount=2), Applied((THEIRS,), RECEIPT, "tool"))
    order = EffectRequest("mine", e.Apply("pay", 2, MUTATION, ""), 5, can_reconcile=True)
    assert isinstance(next_move(paid, order, Observations(LookupResult((MINE,), 1, RECEIPT)), 10), e.Failed)


def test_a_receipt_that_no_attempt_accounts_for_is_recorded_as_a_contradiction():
    closed = history(started(MINE), refused(MINE))
    closed.add(next_move(closed, FOUND_BY_A_PERSON, Observations(), 10))
    assert closed.contradicted == [MINE]


@pytest.mark.parametrize(("witness", "contradicted"), [("lookup", []), ("person", []), ("tool", [MINE])])
def test_a_late_refusal_contradicts_only_the_attempts_own_receipt(witness, contradicted):
    entries = [started(MINE), started(THEIRS, at=6), Applied((MINE,), RECEIPT, witness), refused(MINE)]
    assert history(*entries).contradicted == contradicted


def test_undo_is_refused_while_another_runs_attempt_is_open():
    entries = [started(THEIRS), started(MINE, at=6), Applied((MINE,), RECEIPT, "tool")]
    order = EffectRequest("mine", e.Apply("pay~undo", 2, MUTATION, ""), 5)
    assert claim_undo(history(*entries), order, "pay").code == "effect_conflict"
    assert isinstance(claim_undo(history(*entries, refused(THEIRS)), order, "pay"), Undone)


def test_a_run_cancelled_behind_anothers_unknown_attempt_says_that_it_applied_nothing():
    state = RunState("mine", steps={"pay": StepState("pay", ROOT)})
    advance(state, e.Prepare("pay", 1, MUTATION))
    state.inbox.results["pay", 1] = e.Unknown("pay", 1, (THEIRS,), MUTATION.args, "no outcome was recorded")
    assert views.run_view(state, None).effects[0].state == "unknown"
    advance(state, e.StepCancelled("pay"))
    assert views.run_view(state, None).effects[0].state == "not_applied"
