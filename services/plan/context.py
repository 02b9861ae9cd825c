"""`DecisionContext`, which holds everything that one decision may look at."""

from collections.abc import Iterable
from typing import cast

from msgspec import Struct, field

from interlock.contracts import events as e
from interlock.contracts.cel import templates
from interlock.contracts.cel.expressions import Scope
from interlock.contracts.errors import ErrorCode, Failure, InterlockError
from interlock.contracts.ir import IR, NOWHERE, Group, Loop
from interlock.contracts.program import Program
from interlock.contracts.step_ref import Parent, StepRef, parents_in
from interlock.contracts.values import Json, require_room
from interlock.contracts.views import Usage
from interlock.journal.run.state import Arrival, RunState, StepState, Thread, Watch

Events = list[e.PlanEvent]


class DecisionContext(Struct, gc=False):
    """One thread of one run at one moment, with the means to evaluate its expressions and name its steps."""

    program: Program
    state: RunState
    thread: Thread
    now: float
    wake_at: float | None = None
    interrupt: Watch | None = None
    """An interrupt that has fired. Only what came before it counts as having come."""
    # The fields below hold what this decision has done so far, which the state does not show yet.
    tasks_opened: int = 0
    completed: set[str] = field(default_factory=set)
    reserved: list[Usage] = field(default_factory=list)

    @property
    def ir(self) -> IR:
        return self.program.ir

    @property
    def whole_numbers(self) -> bool:
        """Whether templates render 100.0 as `100`. Runs of IR version 1 rendered `100.0`, and must replay unchanged."""
        return self.ir.version > 1

    def has_passed(self, at: float) -> bool:
        """Whether the time `at` has come. If it has not, the thread is scheduled to wake then."""
        if self.interrupt and self.interrupt.fired_at is not None:
            return self.interrupt.fired_at >= at
        if self.now < at:
            self.wake_at = at if self.wake_at is None else min(at, self.wake_at)
        return self.now >= at

    def next_signal(self, names: Iterable[str]) -> Arrival | None:
        """Returns the oldest of these signals that has come and that nothing has taken."""
        arrival = self.state.next_signal(names)
        if arrival is None or self.interrupt is None:
            return arrival
        rival = self.interrupt.arrival
        return arrival if (arrival.sequence < rival.sequence if rival else self.has_passed(arrival.at)) else None

    def new_task_id(self) -> str:
        self.tasks_opened += 1
        return f"{self.state.run}.{len(self.state.tasks) + self.tasks_opened}"

    def scope(self, names: Iterable[str]) -> dict[str, Json]:
        """Returns the values of the named artifacts, as this thread sees them."""
        thread, own = self.thread, self.thread.artifacts
        return {name: own[name] if name in own else self.state.read(self.ir, thread, name, self.now) for name in names}

    def render(self, template: Json, reads: Iterable[str], extra: dict[str, Json] | None = None) -> Json:
        value = templates.render(
            template, self.scope(reads) | extra if extra else self.scope(reads), self.whole_numbers
        )
        require_room(value, "expression_error", "the value")
        return value

    def text(self, template: str, scope: Scope) -> str:
        """Renders the template as text for a person or a model."""
        return templates.render_text(template, scope, self.whole_numbers)

    def expiry(self, names: Iterable[str]) -> e.Expiry | None:
        """Returns when the first of the named artifacts goes stale. A derived artifact goes stale with its source."""
        found = []
        for name in names if self.program.has_freshness else ():
            for thread in self.state.lineage(self.thread):
                if name in thread.artifacts:
                    found.append(thread.expiry.get(name))
                    break
        return min(filter(None, found), default=None) if found else None

    def failure(self, step: StepState, code: ErrorCode, message: str) -> Failure:
        return Failure(code, message, "plan", step.name, self.ir.step(step.name).path or None)

    def caught(self, step: StepState, error: InterlockError) -> Failure:
        return self.failure(step, error.code, error.message)

    def move(
        self,
        node: int,
        *,
        thread: str | None = None,
        loops: tuple[tuple[int, int], ...] | None = None,
        arm: int | None = None,
        caught: int | None = None,
    ) -> e.NodeEntered:
        """Returns the event that takes a thread, by default this one, to a node."""
        thread = self.thread.name if thread is None else thread
        loops = self.thread.loops if loops is None else loops
        target = None if node == NOWHERE else self.ir.nodes[node]
        first = [step for step in target.steps if not self.ir.steps[step].after] if isinstance(target, Group) else []
        return e.NodeEntered(thread, node, self.names(first, thread, loops), loops, arm, caught)

    def names(self, steps: Iterable[str], thread: str, loops: tuple[tuple[int, int], ...]) -> tuple[str, ...]:
        """Returns the names that these step ids have in a thread, inside the given iterations of its loops."""
        if not (thread or loops):
            return tuple(steps)
        parents = self.parents(thread, loops)
        return tuple(StepRef(step, parents).name for step in steps)

    def parents(self, thread: str, loops: tuple[tuple[int, int], ...]) -> tuple[Parent, ...]:
        iterations = (Parent(cast("Loop", self.ir.nodes[node]).id, index) for node, index in loops)
        return *parents_in(thread), *iterations
