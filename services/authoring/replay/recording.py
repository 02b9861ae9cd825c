"""Turns a recorded run into the script of a dry run: its replies, and its decisions and signals with their timing."""

from collections import defaultdict
from collections.abc import Iterator

from interlock.contracts import events as e
from interlock.contracts.durations import instant_text
from interlock.contracts.ir import IR
from interlock.contracts.scenarios import Interruption, Reply, Response, World
from interlock.contracts.signals import name_of
from interlock.contracts.step_ref import StepRef, parents_in
from interlock.contracts.tools import Context
from interlock.contracts.values import Json, canonical_digest
from interlock.journal.run.state import Arrival
from interlock.services.authoring.dry_run.interruptions import can_come, takes_time
from interlock.services.authoring.dry_run.scripted import PlannedSignal, Script, prompt_text
from interlock.services.authoring.replay.decisions import Replay
from interlock.services.authoring.replay.likeness import Likeness
from interlock.services.authoring.replay.used_keys import earlier_entries
from interlock.services.plan.lifecycle import SHORT_PAUSE_S

_TOOL_ERRORS = ("tool_error", "transient_tool_error")
_WORDS = {"approved": "approve", "rejected": "reject"}


class Recording(Script):
    """A script that answers a call only if the recorded run made the same call. Any other call is unscripted."""

    def __init__(self, replay: Replay, revised: IR, likeness: Likeness) -> None:
        self._replay, self._likeness = replay, likeness
        self._interrupted_by: dict[int, Arrival] = {}
        """The recorded signal behind each entry of the world's `interrupts`, by the entry's `id`."""
        super().__init__(self._world(revised))
        self.ledger = list(earlier_entries(replay.state.run, replay.events))
        if not replay.state.ended:
            self.horizon = replay.messages[-1].envelope.at + SHORT_PAUSE_S
        self._replies: dict[str, list[Reply]] = {}
        self._previews: dict[str, Json] = {}
        self._calls: dict[str, Json] = {}
        asked: dict[tuple[str, int], str] = {}
        for event in replay.events:
            if isinstance(event, e.Query | e.EffectCommand):
                call = _recorded_call(event)
                asked[event.step, event.turn] = digest = canonical_digest(call)
                self._calls[digest] = call
            elif isinstance(event, e.Previewed | e.FusedPreviewVerified) and (event.step, event.turn) in asked:
                self._previews[asked[event.step, event.turn]] = _literal(event.preview)
            elif isinstance(event, e.Report) and (reply := _reply(event)) and (event.step, event.turn) in asked:
                self._replies.setdefault(asked.pop((event.step, event.turn)), []).append(reply)

    def reply(self, capability: str, context: Context, args: Json, take: bool = True) -> Reply:
        call = _call(capability, context.step, args)
        if (digest := canonical_digest(call)) not in self._calls:
            digest = self._likeness.nearest(call, self._calls) or digest
        reply = self.next_entry("tools", self._replies, [digest], take) or Reply()
        return reply.model_copy(update={"preview": self._previews[digest]}) if digest in self._previews else reply

    def signals(self) -> list[PlannedSignal]:
        """Returns the run's signals in the order in which they came, but for those that `interrupts` places."""
        arrivals = self._replay.state.inbox.signals
        paused_at: dict[str, float] = {}
        awaited_from: dict[str, list[float]] = defaultdict(list)
        for at, event in _timed(self._replay):
            if isinstance(event, e.Paused):
                paused_at[event.step] = at
            elif isinstance(event, e.Propose) and event.signal:
                awaited_from[event.signal].append(paused_at.get(event.step, at))
        placed = {arrival.sequence for arrival in self._interrupted_by.values()}
        others = (each for sent in arrivals.values() for each in sent if each.sequence not in placed)
        planned = []
        for each in sorted(others, key=lambda each: each.sequence):
            # A signal that no wait took comes at its own time, so that a wait which timed out does so again.
            after_s = each.at - awaited_from[each.name].pop(0) if awaited_from[each.name] else None
            planned.append(PlannedSignal(each.name, each.value, after_s, each.at))
        return planned

    def interrupt_time(self, entry: Interruption, now: float) -> float:
        return self._interrupted_by[id(entry)].at

    def is_unused(self, section: str, name: str) -> bool:
        """A revised spec need not use all that was recorded."""
        return False

    def _world(self, revised: IR) -> World:
        state, submitted = self._replay.state, self._replay.state.inbox.submitted
        assert submitted is not None
        now = instant_text(state.began.at if state.began else state.inbox.submitted_at)
        # If a run was started by a published spec's name, its fingerprint is a digest of that name instead of the spec.
        by_name = submitted.fingerprint != canonical_digest([submitted.principal, submitted.spec, submitted.inputs])
        start = {"as": state.principal, "now": now, "inputs": submitted.inputs}
        world = World.model_validate(start | {"published": by_name and not submitted.is_in_folder})
        return world.model_copy(update={"people": _people(self._replay), "interrupts": self._interrupts(revised)})

    def _interrupts(self, revised: IR) -> dict[str, list[Interruption]]:
        """Places each interrupt at the steps that it stopped, where the revised spec still lets it come."""
        placed = {}
        for step, arrival in stopped_steps(self._replay).items():
            cause = {"signal": name_of(arrival.name), "value": arrival.value} if arrival else {"comes": "timeout"}
            entry, definition = Interruption.model_validate(cause), revised.steps.get(StepRef.parse(step).id)
            if definition and takes_time(definition) and can_come(revised, definition, entry):
                placed[step] = [entry]
                self._interrupted_by |= {id(entry): arrival} if arrival else {}
        return placed


def stopped_steps(replay: Replay) -> dict[str, Arrival | None]:
    """Returns the steps that an interrupt stopped, each with the signal, or None for a time limit."""
    paths: dict[tuple[str, int], str] = {}
    fired: dict[str, list[e.InterruptFired]] = defaultdict(list)
    stopped: dict[str, Arrival | None] = {}
    for event in replay.events:
        if isinstance(event, e.InterruptArmed):
            paths[event.thread, event.handler] = event.path
        elif isinstance(event, e.InterruptFired):
            fired[paths[event.thread, event.handler]].append(event)
        elif isinstance(event, e.ErrorRaised) and event.failure.code == "interrupted" and event.failure.step:
            parents = StepRef.parse(event.failure.step).parents
            for each in fired[event.failure.path or ""]:
                if parents[: len(outer := parents_in(each.thread))] == outer:
                    sent = replay.state.inbox.signals.get(each.signal or "", ())
                    stopped[event.failure.step] = next((one for one in sent if one.at == each.at), None)
    # A step that went on after `resume` is replayed as if nothing had stopped it.
    return {step: cause for step, cause in stopped.items() if replay.state.steps[step].status == "cancelled"}


def _timed(replay: Replay) -> Iterator[tuple[float, e.Event]]:
    return ((message.envelope.at, event) for message in replay.messages for event in message.envelope.events)


def _people(replay: Replay) -> dict[str, list[Response]]:
    """Returns how each step's tasks were decided, and how long each took."""
    state, people = replay.state, defaultdict[str, list[Response]](list)
    opened_at: dict[str, float] = {}
    decided_at: dict[str, float] = {}
    for at, event in _timed(replay):
        if isinstance(event, e.TaskOpened):
            opened_at[event.id] = at
        elif isinstance(event, e.TaskDecided):
            decided_at[event.task] = at
        elif isinstance(event, e.TaskClosed) and (task := state.tasks[event.task]).kind != "reconcile":
            if event.outcome == "expired":
                people[task.step].append(Response(does="expire"))
            elif event.outcome == "decided":
                decision = state.inbox.decisions[task.id]
                word, key = _WORDS.get(decision.verdict), "amend" if decision.verdict == "amended" else "answer"
                response = Response.model_validate(word or {key: decision.value})
                took_s = max(decided_at[task.id] - opened_at[task.id], 0)
                people[task.step].append(response.model_copy(update={"after": took_s}))
    return dict(people)


def _recorded_call(event: e.Query | e.EffectCommand) -> Json:
    if isinstance(event, e.EffectCommand):
        return _call(event.mutation.capability, event.step, event.mutation.args)
    args = prompt_text(event.prompt) if isinstance(event, e.CallModel) else event.args
    return _call(event.capability, event.step, args)


def _call(capability: str, step: str, args: Json) -> Json:
    return [capability, StepRef.parse(step).is_undo, args]


def _reply(event: e.Report) -> Reply | None:
    match event:
        # A command that is answered and verified in one process may store only the verify stage's event.
        case e.Produced() | e.ToolObserved() | e.Verified() | e.ReceiptVerified():
            return Reply(returns=_literal(event.value))
        case e.ReceiptReceived():
            return Reply(returns=_literal(event.receipt))
        case e.Replied():
            calls = [{"name": each.name, "args": each.args} for each in event.calls]
            return Reply.model_validate({"text": event.text, "calls": calls, "truncated": event.finish != "complete"})
        case e.Failed() if event.failure.stage != "verify" and event.failure.code in _TOOL_ERRORS:
            return Reply.model_validate({"error": event.failure.code})
    return None


def _literal(value: Json) -> Json:
    """Escapes `${` in a recorded value, because a scenario's replies are rendered as templates."""
    if isinstance(value, dict):
        return {key: _literal(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_literal(each) for each in value]
    return value.replace("${", "${'${'}") if isinstance(value, str) else value
