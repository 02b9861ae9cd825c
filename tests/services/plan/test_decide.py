"""`decide`, given an IR and a state directly."""

from copy import deepcopy

import pytest

from interlock.contracts import events as e
from interlock.contracts import ir as i
from interlock.contracts.errors import Failure
from interlock.contracts.program import Program
from interlock.journal.run.fold import advance
from interlock.journal.run.state import ROOT, RunState
from interlock.services.plan import budget
from interlock.services.plan.context import DecisionContext
from interlock.services.plan.decide import decide

CALL = i.Call(id="a", use=i.Use("look"), attempts=2, backoff_s=8)
AGENT = i.Agent(id="a", oracle=i.ModelCall(i.Use("llm"), "Go", 100), max_turns=1)
INVOKE = e.Invoke("a", 1, "look", "", 1, {})
TRANSIENT = Failure("transient_tool_error", "busy")


class Run:
    """A run of the one step `a`, which starts ready."""

    def __init__(self, step, *events):
        nodes = (i.Group(steps=("a",), next=i.NOWHERE),)
        intent = i.Intent("tests", "Decide.")
        self.ir = i.IR(version=2, workflow="w", intent=intent, inputs={}, steps={"a": step}, nodes=nodes, entry=0)
        self.state = RunState("r")
        self.state.inbox.checked = e.Compiled("ir", "w", {})
        for event in (e.RunStarted(0), e.NodeEntered(ROOT, 0, ("a",)), *events):
            advance(self.state, event)

    def decide(self, now=0):
        """Decides, checks that deciding changed nothing, and then applies the decision."""
        before = deepcopy(self.state)
        decision = decide(Program(self.ir), self.state, self.state.threads[ROOT], now)
        assert self.state == before
        for event in decision.events:
            advance(self.state, event)
        return decision

    def receive(self, result):
        self.state.inbox.results[result.step, result.turn] = result


def test_a_call_is_invoked_once_and_completes_on_its_result():
    run = Run(CALL)
    assert run.decide().events == [INVOKE]
    assert run.decide().events == []
    run.receive(e.Verified("a", 1, 7))
    assert run.decide().events == [e.GateTierPassed("a", 1)]
    assert run.decide().events == [e.Completed("a", turn=1)]


def test_a_transient_failure_is_retried_after_its_backoff_until_attempts_run_out():
    run = Run(CALL, INVOKE)
    run.receive(e.Failed("a", 1, TRANSIENT))
    [backoff] = run.decide().events
    assert 8 <= backoff.until < 10
    assert run.decide(7) == ([], backoff.until, None)
    assert run.decide(10).events == [e.Invoke("a", 2, "look", "", 2, {})]
    run.receive(e.Failed("a", 2, TRANSIENT))
    assert run.decide(10).events == [e.ErrorRaised(ROOT, TRANSIENT, "a")]
    assert run.decide(10).events == [e.Halted("failed", TRANSIENT)]


def test_a_halted_run_withdraws_an_effect_and_waits_for_commit():
    mutation = e.Mutation("pay", "k", {}, "bot", 1)
    effect = i.Effect(id="a", use=i.Use("pay"), key="k", rollback="none")
    run = Run(effect, e.Apply("a", 1, mutation, "hash"), e.Halted("cancelled"))
    assert run.decide().events == [e.Withdraw("a", 1, mutation)]
    assert run.decide().events == []


@pytest.mark.parametrize(
    ("step", "before", "extensions"),
    [
        pytest.param(AGENT, [], 1, id="agent"),
        pytest.param(AGENT, [e.ModelCallDeferred("a")], 1, id="deferred agent"),
        pytest.param(CALL, [INVOKE, e.GateTierPassed("a", 1)], 1, id="judge"),
        pytest.param(AGENT, [INVOKE], 0, id="max_turns"),
        pytest.param(i.Overrun(id="a", reason="max"), [], 0, id="loop"),
        pytest.param(i.ForEach(id="a", items=[], item="x", max=1, concurrency=1, body=0), [], 0, id="fan-out"),
        pytest.param(i.Wait(id="a", signal="go"), [e.Paused("a", 1, "go")], 0, id="signal"),
    ],
)
def test_only_an_approved_review_of_spending_extends_the_budget(step, before, extensions):
    run = Run(step, *before, e.TaskOpened("t", "review", "a", "", failure=Failure("budget_exceeded", "")))
    context = DecisionContext(Program(run.ir), run.state, run.state.threads[ROOT], 0)
    assert budget._extensions(context) == 0
    run.state.inbox.decisions["t"] = e.TaskDecided("boss", "t", "approved")
    assert budget._extensions(context) == extensions
