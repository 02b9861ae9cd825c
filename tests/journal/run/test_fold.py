"""The fold, given events directly."""

from typing import get_args

import pytest

from interlock.contracts import events as e
from interlock.contracts.envelopes import Envelope
from interlock.contracts.errors import Failure
from interlock.contracts.views import Usage
from interlock.journal import routing
from interlock.journal.run.fold import fold
from interlock.journal.run.state import ROOT, RunState
from interlock.journal.run.step_states import TRANSITIONS, StepStatus
from interlock.journal.storage import Record

INVOKE = e.Invoke("a", 1, "look", "bot", 1, {})
FAILURE = Failure("tool_error", "no")
START = (
    e.Submitted("bot", "spec", {}, "fingerprint"),
    e.Compiled("ir", "trial", {}),
    e.RunStarted(0),
    e.NodeEntered(ROOT, 0, ("a",)),
)


def folded(*events, writers=None):
    """Returns the state of a run whose step `a` was ready, after these events, each in a record of its own."""
    state = RunState("r")
    for sequence, event in enumerate((*START, *events), 1):
        envelope = Envelope(v=1, run="r", at=0, writer=writers or str(sequence), events=(event,))
        fold(state, (Record(sequence, "", b""), envelope))
    return state


@pytest.mark.parametrize("kind", get_args(e.RunEvent))
def test_every_event_has_a_writer_and_a_description(kind):
    assert routing._writers(kind)
    assert kind.__doc__


def test_the_table_reaches_every_state_and_nothing_leaves_verified():
    assert {after for _, after in TRANSITIONS.values()} == set(get_args(StepStatus))
    assert {each for before, _ in TRANSITIONS.values() for each in before} == set(get_args(StepStatus)) - {"verified"}


def test_a_completed_step_writes_its_first_result_and_unlocks_the_next():
    state = folded(INVOKE, e.Verified("a", 1, 7), e.Verified("a", 1, 8), e.Completed("a", "x", 1, unlocks=("b",)))
    assert state.threads[ROOT].artifacts["x"] == 7
    assert {name: step.status for name, step in state.steps.items()} == {"a": "verified", "b": "ready"}
    assert not state.in_flight


def test_plans_events_commute_with_results():
    result, halt = e.Verified("a", 1, 7), e.Halted("cancelled")
    assert folded(INVOKE, result, halt) == folded(INVOKE, halt, result)


def test_a_record_stored_twice_is_billed_once_and_a_call_made_twice_is_billed_twice():
    used = e.UsageRecorded("a", 1, Usage(10))
    assert folded(used, used, writers="same").inbox.usage.tokens == 10
    assert folded(used, used).inbox.usage.tokens == 20


def test_reopening_restarts_a_failed_step_and_keeps_its_command_number():
    state = folded(INVOKE, e.ErrorRaised(ROOT, FAILURE, "a"), e.Halted("failed"), e.Finished(0), e.Reopened(1))
    assert (state.steps["a"].status, state.steps["a"].turn, state.round, state.halted) == ("ready", 1, 1, None)


def test_reopening_keeps_the_end_of_a_cancelled_wait():
    step = folded(e.Paused("a", 50), e.StepCancelled("a"), e.Reopened(1)).steps["a"]
    assert (step.status, step.until) == ("paused", 50)
