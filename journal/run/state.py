"""A run's state, which `fold` builds from its journal.

The state has two halves. Only other stages' events write the inbox, and only the plan stage's events write the rest, so
the two kinds of event commute. A planner can therefore apply its own decision before it reads a result that was stored
just earlier, and still hold the same state as any later reader.

When the plan stage stores another stage's event itself (fusion), it does so either by compare-and-set on the whole run,
or in answer to a command that no other stage was given.
"""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Union, get_args

from msgspec import Struct, field

from interlock.contracts import events as e
from interlock.contracts.cel.syntax import NOW
from interlock.contracts.durations import instant_text
from interlock.contracts.errors import Failure
from interlock.contracts.ir import IR, NOWHERE
from interlock.contracts.prompts import Message
from interlock.contracts.values import Json
from interlock.contracts.views import Usage
from interlock.journal.run.step_states import StepStatus

# A snapshot's decoder must be told each kind of result and command. Other code needs only their base classes.
if TYPE_CHECKING:
    AnyResult = e.Result
    AnyCommand = e.Command
else:
    AnyResult = Union[tuple(kind for kind in get_args(e.InboxEvent) if issubclass(kind, e.Result))]  # noqa: UP007
    AnyCommand = e.AnyCommand

ROOT = ""
OVERTIME = "(overtime)"
ROLLBACK = "(rollback)"


class Arrival(Struct, frozen=True, gc=False):
    """A signal as it was stored. `name` is its address, and `index` counts the earlier signals with that address."""

    name: str
    value: Json
    id: str | None
    index: int
    sequence: int
    at: float


class Inbox(Struct, omit_defaults=True, gc=False):
    """What the gateway and the other stages have told the plan stage.

    A key of type `(str, int)` is a step's name and a command number.
    """

    submitted: e.Submitted | None = None
    submitted_at: float = 0.0
    trace: str | None = None
    key: str | None = None
    erased: e.Erased | None = None
    seen_by: set[str] = field(default_factory=set)
    attested_at: float = 0.0
    parsed: e.Parsed | None = None
    checked: e.Compiled | e.Rejected | None = None
    results: dict[tuple[str, int], AnyResult] = field(default_factory=dict)
    receipts: dict[str, e.ReceiptVerified] = field(default_factory=dict)
    """Each step's receipt, oldest first. A receipt counts whichever of the step's commands it answers."""
    decisions: dict[str, e.TaskDecided | e.TaskAmended] = field(default_factory=dict)
    """For each task, the decision that closed it."""
    approvals: dict[str, dict[str, e.TaskDecided]] = field(default_factory=dict)
    """The approvals by task and then by principal, oldest first."""
    blocked: dict[tuple[str, int], e.Blocked] = field(default_factory=dict)
    throttled: dict[str, e.Throttled] = field(default_factory=dict)
    """For each step, its latest note about a throttle."""
    resumed: set[tuple[str, int]] = field(default_factory=set)
    """The blocked commands that a person has asked, with `resume`, to try again without waiting."""
    abandoned: set[tuple[str, int]] = field(default_factory=set)
    """The commands that the commit stage has been asked to answer without their tools."""
    overruled_by: str | None = None
    """The operator who allowed this run's undos to go ahead even though another run or step reused the effect."""
    signals: dict[str, list[Arrival]] = field(default_factory=dict)
    cancels: dict[int, e.CancelRequested] = field(default_factory=dict)
    upgrade: e.UpgradeRequested | None = None
    """The latest request to upgrade. The gateway writes one only once the one before is carried out or has lapsed."""
    round: int = 0
    attestations: dict[int, e.Attested] = field(default_factory=dict)
    set_aside: dict[str, tuple[str, e.SetAside]] = field(default_factory=dict)
    """The `SetAside` events that block the run, each with the stage that wrote it.

    The key is the hash of the record that holds the `SetAside` event.
    """
    was_set_aside: bool = False
    """Whether `set_aside` has ever held an event."""
    last_request: int = 0
    replies: dict[tuple[str, int], str] = field(default_factory=dict)
    usage: Usage = field(default_factory=Usage)
    billed: set[str] = field(default_factory=set)
    """The `writer` tokens of the records whose cost has been added to `usage`.

    A record stored twice counts once, and a call made twice counts twice.
    """


class FanOut(Struct, omit_defaults=True, gc=False):
    """The progress of a `for_each`, `parallel` or `workflow` step. Items are known by the names of their threads."""

    source: e.FanOutStarted
    started: int = 0
    collected: dict[int, Json] = field(default_factory=dict)
    live: dict[str, None] = field(default_factory=dict)
    """The items that have started and not finished."""
    busy: set[str] = field(default_factory=set)
    """The live items that hold a concurrency slot."""
    failed: dict[str, Failure] = field(default_factory=dict)
    expiry: e.Expiry | None = None


class StepState(Struct, omit_defaults=True, gc=False):
    """The progress of one execution of a step. `step_states` explains `status`."""

    name: str
    thread: str
    status: StepStatus = "ready"
    turn: int = 0
    """The number of the step's latest command."""
    command: AnyCommand | None = None
    attempts: int = 0
    retries: int = 0
    changes: int = 0
    """How many times in a row the preview has changed with no person involved."""
    origin: str = "step"
    candidate: int | None = None
    """The number of the command whose result is going through the gate."""
    passed: int = 0
    """How many assessors the candidate has passed."""
    until: float | None = None
    signals: tuple[str, ...] = ()
    task: str | None = None
    failures: tuple[Failure, ...] = ()
    mutation: e.Mutation | None = None
    approvals: tuple[str, ...] = ()
    """The ids of the step's approval tasks that have been decided."""
    void: tuple[str, ...] = ()
    """The names of the approvals that were given on the tasks in `approvals` but no longer count."""
    amendment: e.EffectAmended | None = None
    doubt: e.EffectInDoubt | None = None
    fan: FanOut | None = None
    model_call: e.CallModel | None = None
    """An agent's latest call to its model. The call's prompt holds the conversation up to that call."""
    new_messages: tuple[Message, ...] = ()
    """The messages that have been added to the conversation since `model_call`."""
    repaired: tuple[str, ...] = ()
    """Why each repair was needed."""
    proposed: tuple[e.FanOutStarted, ...] = ()
    """The effects that an agent has proposed, in all of its attempts."""
    proposed_earlier: int = 0
    """How many of them came before the latest repair, retry or new start."""


class Watch(Struct, omit_defaults=True, gc=False):
    """The interrupt of a `try` that a thread is inside."""

    armed: e.InterruptArmed
    fired_at: float | None = None
    arrival: Arrival | None = None
    """The signal that fired it, if a signal did."""
    raised: bool = False
    """Whether it has stopped the block."""


class Thread(Struct, omit_defaults=True, gc=False):
    """One line of control: the run's own (`ROOT`), a fan-out item, the rollback, or the time budget's escalation."""

    name: str
    parent: str | None = None
    step: str | None = None
    """For a fan-out item, the name of the fan-out step. `index` is then the item's position among that step's items."""
    index: int = 0
    kind: e.FanOutKind | None = None
    node: int = NOWHERE
    loops: tuple[tuple[int, int], ...] = ()
    active: dict[str, None] = field(default_factory=dict)
    """The names of the node's steps that can run and are not yet verified."""
    artifacts: dict[str, Json] = field(default_factory=dict)
    expiry: dict[str, e.Expiry | None] = field(default_factory=dict)
    error: Failure | None = None
    slot_released: bool = False
    watches: dict[int, Watch] = field(default_factory=dict)
    """The armed interrupts by the index of their `try`, outermost first."""


class RunState(Struct, omit_defaults=True, gc=False):
    """Everything that is known about a run. A dict whose values are all None is an ordered set."""

    run: str
    inbox: Inbox = field(default_factory=Inbox)
    began: e.RunStarted | None = None
    budget_from: float = 0.0
    threads: dict[str, Thread] = field(default_factory=dict)
    steps: dict[str, StepState] = field(default_factory=dict)
    repeated: set[str] = field(default_factory=set)
    """The steps that have been started afresh under a name that they already had."""
    in_flight: set[str] = field(default_factory=set)
    """The steps that will move without a person or a signal."""
    paused: dict[str, None] = field(default_factory=dict)
    deferred: dict[str, None] = field(default_factory=dict)
    reserved: dict[tuple[str, int], Usage] = field(default_factory=dict)
    """The budget that each model call in flight has reserved, by step and command number.

    The execute stage's events remove entries, but only after the plan stage's events have added them.
    """
    signals_taken: dict[str, int] = field(default_factory=dict)
    signals_returned: list[Arrival] = field(default_factory=list)
    """The signals that interrupts took and then did not need, oldest first."""
    watching: dict[str, None] = field(default_factory=dict)
    """The threads that have an armed interrupt."""
    tasks: dict[str, e.TaskOpened] = field(default_factory=dict)
    opened_from: dict[str, tuple[StepStatus, int | None]] = field(default_factory=dict)
    """For each task, the `status` and `candidate` that its step had just before the task was opened."""
    open_tasks: dict[str, None] = field(default_factory=dict)
    reminders: dict[str, tuple[int, float | None]] = field(default_factory=dict)
    """For each task that has had a reminder, how many it has had and when the next is due."""
    escalated: set[str] = field(default_factory=set)
    unannounced: list[str] = field(default_factory=list)
    labels: dict[str, Json] = field(default_factory=dict)
    """The run's labels. One that the items of a fan-out set is a list of their values."""
    has_new_labels: bool = False
    """Whether the labels have changed since the plan stage last wrote to the gateway."""
    roles: set[str] = field(default_factory=set)
    fused: e.Fusable | None = None
    """The last command that a planner passed to a stage in its own process, instead of to that stage's queue."""
    seen: int = 0
    parked: bool = False
    stops: int = 0
    """How many times the run has parked, finished or been upgraded."""
    revisions: tuple[e.Revision, ...] = ()
    """The revisions that the run has been upgraded to, oldest first."""
    retired: dict[str, int] = field(default_factory=dict)
    """The steps that upgrades have removed, each with the number of its last command."""
    round: int = 0
    halted: e.Halted | None = None
    finished: e.Finished | None = None
    touched: dict[str, None] = field(default_factory=dict)
    """The threads whose state has changed. The scheduler empties this set, and uses it to choose threads to advance."""

    @property
    def principal(self) -> str:
        return self.inbox.submitted.principal if self.inbox.submitted else ""

    @property
    def ir(self) -> str | None:
        if self.revisions:
            return self.revisions[-1].ir
        return self.inbox.checked.ir if isinstance(self.inbox.checked, e.Compiled) else None

    @property
    def irs(self) -> list[str]:
        """The digests of all the IRs that the run has had, oldest first."""
        checked = self.inbox.checked
        return [checked.ir, *(each.ir for each in self.revisions)] if isinstance(checked, e.Compiled) else []

    @property
    def revision(self) -> str | None:
        """The digest of the text of the spec that the run follows now."""
        if self.revisions:
            return self.revisions[-1].spec
        return self.inbox.submitted.spec if self.inbox.submitted else None

    @property
    def pending_upgrade(self) -> e.UpgradeRequested | None:
        """The request to upgrade that the plan stage will carry out next, if the run has not moved since."""
        request = self.inbox.upgrade
        return request if request and request.stops == self.stops and (self.parked or self.finished) else None

    @property
    def escalation(self) -> str | None:
        if self.revisions:
            return self.revisions[-1].escalation
        return self.inbox.checked.escalation if isinstance(self.inbox.checked, e.Compiled) else None

    def cancel_in(self, round: int) -> e.CancelRequested | None:
        """Returns the cancel request that applies in a round. A new round begins each time that the run is reopened.

        A request to roll back also applies in every later round, since the run may have failed before the plan stage
        read the request.
        """
        standing = (each for each in self.inbox.cancels.values() if each.rollback and each.round < round)
        return next(standing, self.inbox.cancels.get(round))

    @property
    def wanted_round(self) -> int:
        """The value that `round`, the number of times that the run has been reopened, should reach.

        A request to resume or roll back a failed run raises it. The plan stage reopens the run while `round` is lower.
        """
        failed = self.began and self.halted and self.halted.status == "failed"
        cancel = self.cancel_in(self.round) if failed else None
        return max(self.inbox.round, self.round + bool(cancel and cancel.rollback))

    @property
    def ended(self) -> bool:
        """Whether the run is erased, or is finished and attested with no request to reopen it."""
        return self.wanted_round in self.inbox.attestations or self.inbox.erased is not None

    @property
    def exists(self) -> bool:
        return self.inbox.submitted is not None or self.inbox.erased is not None

    def first_artifacts(self, started_at: float) -> dict[str, Json]:
        """Returns what a run can read before any step has run: its inputs, and `run`."""
        assert isinstance(self.inbox.checked, e.Compiled)
        run = {"id": self.run, "principal": self.principal, "started_at": instant_text(started_at)}
        added = self.revisions[-1].added_inputs if self.revisions else {}
        return {**self.inbox.checked.inputs, **added, "run": run}

    def first_scope(self, started_at: float) -> dict[str, Json]:
        """Returns the variables of the expressions that are evaluated when the run starts."""
        return self.first_artifacts(started_at) | {NOW: instant_text(started_at)}

    def next_signal(self, names: Iterable[str]) -> Arrival | None:
        """Returns the oldest signal with one of these names that nothing has taken."""
        waiting = []
        for name in names:
            index = self.signals_taken.get(name, 0)
            waiting += [arrival for arrival in self.signals_returned if arrival.name == name]
            waiting += self.inbox.signals.get(name, [])[index : index + 1]
        return min(waiting, key=lambda arrival: arrival.sequence, default=None)

    def approved_tasks(self) -> Iterator[e.TaskOpened]:
        return (self.tasks[each.task] for each in self.inbox.decisions.values() if each.verdict == "approved")

    def result(self, step: StepState) -> e.Result | None:
        """Returns the result of the step's latest command, if it has come."""
        return self.inbox.results.get((step.name, step.turn))

    def read(self, ir: IR, thread: Thread, name: str, now: float) -> Json:
        """Returns an artifact as the thread sees it, looking in the thread and then in its ancestors."""
        if name == NOW:
            return instant_text(now)
        if name == "error":
            name = f"error@{ir.nodes[thread.node].caught}"
        for each in self.lineage(thread):
            if name == "loop" and (each.loops or each.kind == "for_each"):
                return {"index": each.loops[-1][1] if each.loops else each.index}
            if name in each.artifacts:
                return each.artifacts[name]
        raise LookupError(f"the IR reads {name!r} before it is written")

    def lineage(self, thread: Thread) -> Iterator[Thread]:
        """Yields the thread and then its ancestors."""
        yield thread
        while thread.parent is not None:
            thread = self.threads[thread.parent]
            yield thread

    def home(self, thread: Thread) -> Thread:
        """Returns the thread that holds what this one writes: itself, unless it is a branch or an agent's effect."""
        while thread.kind in ("parallel", "effect") and thread.parent is not None:
            thread = self.threads[thread.parent]
        return thread
