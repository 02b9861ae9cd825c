"""A run's state, which `fold` builds from its journal.

It has two halves. The inbox is written only by other stages' events, and the rest only by plan's. So the two kinds
commute, and a planner that applied its own decision before reading a result stored just ahead of it holds the same
state as any later reader. Where plan stores another stage's event itself, it does so by compare-and-set on the whole
run, or in answer to a command that nobody else was given.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from interlock.contracts import events as e
from interlock.contracts.errors import Failure
from interlock.contracts.ir import IR, NOWHERE
from interlock.contracts.prompts import Message
from interlock.contracts.values import Json
from interlock.contracts.views import Usage
from interlock.journal.run.step_states import StepStatus

ROOT = ""
OVERTIME = "(overtime)"
ROLLBACK = "(rollback)"


@dataclass(slots=True)
class Inbox:
    submitted: e.Submitted | None = None
    submitted_at: float = 0.0
    trace: str | None = None
    key: str | None = None
    erased: e.Erased | None = None
    seen_by: set[str] = field(default_factory=set)
    attested_at: float = 0.0
    parsed: e.Parsed | None = None
    checked: e.Compiled | e.Rejected | None = None
    results: dict[tuple[str, int], e.Result] = field(default_factory=dict)
    receipts: dict[str, e.ReceiptVerified] = field(default_factory=dict)
    """By step, oldest first. A receipt counts whichever turn it answers."""
    decisions: dict[str, e.TaskDecided] = field(default_factory=dict)
    """By task, the decision that closed it."""
    approvals: dict[str, dict[str, e.TaskDecided]] = field(default_factory=dict)
    """By task and principal, oldest first."""
    blocked: dict[tuple[str, int], e.Blocked] = field(default_factory=dict)
    resumed: set[tuple[str, int]] = field(default_factory=set)
    """The blocked commands that a person has asked to try again at once."""
    overruled_by: str | None = None
    """The operator who lets this run's undos go ahead after a reuse."""
    signals: dict[str, list[e.Signalled]] = field(default_factory=dict)
    cancels: dict[int, e.CancelRequested] = field(default_factory=dict)
    round: int = 0
    attestations: dict[int, e.Attested] = field(default_factory=dict)
    set_aside: dict[str, tuple[str, e.SetAside]] = field(default_factory=dict)
    """By the hash of its own record: the stage that gave up, and on what."""
    last_request: int = 0
    replies: dict[tuple[str, int], str] = field(default_factory=dict)
    usage: Usage = field(default_factory=Usage)
    billed: set[str] = field(default_factory=set)
    """The writer tokens of the records in `usage`: one stored twice counts once, and a call made twice counts twice."""


@dataclass(slots=True)
class FanOut:
    spread: e.FanOutStarted
    started: int = 0
    collected: dict[int, Json] = field(default_factory=dict)
    live: dict[str, None] = field(default_factory=dict)
    busy: set[str] = field(default_factory=set)
    failed: dict[str, Failure] = field(default_factory=dict)
    expiry: e.Expiry | None = None


@dataclass(slots=True)
class StepState:
    name: str
    thread: str
    status: StepStatus = "ready"
    turn: int = 0
    command: e.Command | None = None
    attempts: int = 0
    retries: int = 0
    changes: int = 0
    """Times in a row that the preview changed with no person in between."""
    origin: str = "step"
    candidate: int | None = None
    passed: int = 0
    until: float | None = None
    signal: str | None = None
    task: str | None = None
    failures: tuple[Failure, ...] = ()
    mutation: e.Mutation | None = None
    approvals: tuple[str, ...] = ()
    void: tuple[str, ...] = ()
    """The names of the grants on those tasks that no longer count."""
    doubt: e.EffectInDoubt | None = None
    fan: FanOut | None = None
    consulted: e.CallModel | None = None
    notes: tuple[Message, ...] = ()
    """What has been said since `consulted`."""
    repaired: tuple[str, ...] = ()
    """Why each repair was needed."""


@dataclass(slots=True)
class Thread:
    name: str
    parent: str | None = None
    step: str | None = None
    index: int = 0
    node: int = NOWHERE
    loops: tuple[tuple[int, int], ...] = ()
    active: dict[str, None] = field(default_factory=dict)
    """The names of the node's steps that can run and are not yet verified."""
    artifacts: dict[str, Json] = field(default_factory=dict)
    expiry: dict[str, e.Expiry | None] = field(default_factory=dict)
    error: Failure | None = None
    resting: bool = False


@dataclass(slots=True)
class RunState:
    run: str
    inbox: Inbox = field(default_factory=Inbox)
    began: e.RunStarted | None = None
    budget_from: float = 0.0
    threads: dict[str, Thread] = field(default_factory=dict)
    steps: dict[str, StepState] = field(default_factory=dict)
    in_flight: set[str] = field(default_factory=set)
    """Steps that will move without a person or a signal."""
    paused: dict[str, None] = field(default_factory=dict)
    deferred: dict[str, None] = field(default_factory=dict)
    reserved: dict[tuple[str, int], Usage] = field(default_factory=dict)
    """For the model calls in flight. Execute's reports remove from it, but only ever after plan has added."""
    signals_taken: dict[str, int] = field(default_factory=dict)
    tasks: dict[str, e.TaskOpened] = field(default_factory=dict)
    opened_from: dict[str, tuple[StepStatus, int | None]] = field(default_factory=dict)
    open_tasks: dict[str, None] = field(default_factory=dict)
    unannounced: list[str] = field(default_factory=list)
    roles: set[str] = field(default_factory=set)
    fused_read: e.Invoke | None = None
    """The last read that a planner made itself."""
    seen: int = 0
    parked: bool = False
    round: int = 0
    halted: e.Halted | None = None
    finished: e.Finished | None = None
    touched: dict[str, None] = field(default_factory=dict)
    """Threads that something has happened to. The planner empties it, so that it looks at no others."""

    @property
    def principal(self) -> str:
        return self.inbox.submitted.principal if self.inbox.submitted else ""

    @property
    def ir(self) -> str | None:
        return self.inbox.checked.ir if isinstance(self.inbox.checked, e.Compiled) else None

    @property
    def escalation(self) -> str | None:
        return self.inbox.checked.escalation if isinstance(self.inbox.checked, e.Compiled) else None

    def cancel_in(self, round: int) -> e.CancelRequested | None:
        """A request to roll back stands in every later round, since the run may have failed before plan read it."""
        standing = (each for each in self.inbox.cancels.values() if each.rollback and each.round < round)
        return next(standing, self.inbox.cancels.get(round))

    @property
    def wanted_round(self) -> int:
        """The round that requests have asked for. Plan reopens the run until it is there."""
        failed = self.began and self.halted and self.halted.status == "failed"
        cancel = self.cancel_in(self.round) if failed else None
        return max(self.inbox.round, self.round + bool(cancel and cancel.rollback))

    @property
    def ended(self) -> bool:
        """Finished and attested, with no request to open it again."""
        return self.wanted_round in self.inbox.attestations or self.inbox.erased is not None

    @property
    def exists(self) -> bool:
        return self.inbox.submitted is not None or self.inbox.erased is not None

    def result(self, step: StepState) -> e.Result | None:
        return self.inbox.results.get((step.name, step.turn))

    def read(self, ir: IR, thread: Thread, name: str) -> Json:
        """An artifact, as that thread sees it."""
        if name == "error":
            name = f"error@{ir.nodes[thread.node].caught}"
        for each in self.lineage(thread):
            if name == "loop" and (each.loops or each.step):
                return {"index": each.loops[-1][1] if each.loops else each.index}
            if name in each.artifacts:
                return each.artifacts[name]
        raise LookupError(f"the IR reads {name!r} before it is written")

    def lineage(self, thread: Thread) -> Iterator[Thread]:
        yield thread
        while thread.parent is not None:
            thread = self.threads[thread.parent]
            yield thread
