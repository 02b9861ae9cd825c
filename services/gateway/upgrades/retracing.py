"""Takes a new revision through a run's history, to see whether it would have had the same one. It does no I/O.

Two states are folded side by side. One is the run's own. The other, the *shadow*, follows the new IR: the planner's own
functions move its threads, and a step completes in it when the run's step did, with the same value.

Only what counted is compared: steps that completed, errors that were caught, effects that were applied and people who
were asked. An attempt that failed and was tried again, or that failed the run, is what an upgrade is there to fix.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import dropwhile

from msgspec import UNSET
from msgspec.structs import replace

from interlock.contracts import events as e
from interlock.contracts import ir as i
from interlock.contracts.errors import UNCATCHABLE, Failure, InterlockError
from interlock.contracts.inputs import accept_inputs
from interlock.contracts.program import Program
from interlock.contracts.step_ref import StepRef
from interlock.contracts.values import Json
from interlock.journal.run import fold, fold_threads, interrupts
from interlock.journal.run.state import OVERTIME, ROOT, RunState, StepState, Thread, Watch
from interlock.journal.store import OpenedRecord
from interlock.services.gateway.upgrades import outcomes
from interlock.services.gateway.upgrades.differences import Difference, alike, require_same
from interlock.services.gateway.upgrades.outcomes import Pair
from interlock.services.plan import commands, decide, lifecycle
from interlock.services.plan.context import DecisionContext
from interlock.services.plan.steps import fan_out, wait


@contextmanager
def as_difference(name: str) -> Iterator[None]:
    """Turns the error with which a step of the new revision would have failed into a `Difference`."""
    try:
        yield
    except InterlockError as error:
        raise Difference(f"{name} would have failed with {error.code}: {error.message}") from None


class Retracing:
    """A run, and its shadow in a new revision. `irs` holds every IR that the run has had, by digest."""

    def __init__(self, run: str, irs: Mapping[str, i.IR], program: Program) -> None:
        self.recorded, self.shadow, self.program = RunState(run), RunState(run), program
        self.inputs: dict[str, Json] = {}
        self._irs, self._now = irs, 0.0
        self._began: dict[str, tuple[e.PlanEvent, float]] = {}

    @property
    def old_ir(self) -> i.IR:
        return self._irs[self.recorded.ir or ""]

    def follow(self, messages: Iterable[OpenedRecord]) -> None:
        """Applies the run's records to both states. Raises `Difference` at the first that the shadow cannot follow."""
        for message in messages:
            for event in message.envelope.events:
                self._follow(event)
                fold.apply(self.recorded, event, message)

    def context(self, thread: str, now: float | None = None) -> DecisionContext:
        return DecisionContext(self.program, self.shadow, self.shadow.threads[thread], now or self._now)

    def definition(self, name: str) -> i.AnyStep | None:
        return self.program.ir.steps.get(StepRef.parse(name).id)

    def pair(self, name: str) -> Pair:
        """Returns a step that is active in both states."""
        step, (began, at) = self.recorded.steps[name], self._began.get(name, (None, self._now))
        return Pair(step, self.old_ir.step(name), self.program.ir.step(name), self.context(step.thread, at), began)

    def reach(self, name: str) -> Pair:
        """Returns a step that the run has made, if the shadow is at a step of that name and kind."""
        thread = self.shadow.threads.get(self.recorded.steps[name].thread)
        if thread is None or name not in thread.active:
            raise self.astray(thread, f"it would not have taken {name}, which this run did")
        pair = self.pair(name)
        pair.require_unchanged("id")
        return pair

    def astray(self, thread: Thread | None, otherwise: str) -> Difference:
        """Says where a thread of the shadow has gone instead of following the run."""
        if thread and thread.error:
            return Difference(f"{thread.error.step} would have failed with {thread.error.code}: {thread.error.message}")
        if new := next((name for name in (thread.active if thread else ()) if name not in self.recorded.steps), None):
            return Difference(f"{otherwise}; it would have taken {new}, which this run did not")
        return Difference(otherwise)

    def _follow(self, event: e.Event) -> None:
        step = self.recorded.steps.get(getattr(event, "step", None) or "")
        if step and step.thread == OVERTIME:
            return
        if step and isinstance(event, e.PlanEvent) and self._begins(step, event):
            self._began[step.name] = event, self._now
        match event:
            case e.DecisionHeader():
                self._now = event.now
            case e.RunStarted():
                self._start(event.at)
            case e.ReceiptVerified() if event.step not in self.recorded.inbox.receipts:
                if event.step not in self.shadow.steps:
                    thread = self.shadow.threads.get(step.thread) if step else None
                    raise self.astray(thread, f"it would not have sent {event.step}, which this run did")
                self.shadow.inbox.receipts[event.step] = event
            case e.TaskOpened() if step:
                old, new = self.old_ir.step(event.step), self.definition(event.step)
                outcomes.require_still_asked(event, old, new, self.context(step.thread))
            case e.Completed():
                with as_difference(event.step):
                    self._complete(self.reach(event.step), event)
            case e.FanOutStarted():
                with as_difference(event.step):
                    self._spread(self.reach(event.step), event)
            case e.ThreadStarted() if event.step:
                self._start_item(event, self.shadow.steps[event.step])
            case e.ItemFinished() if not self.recorded.threads[event.thread].error:
                self._finish_item(event)
            case e.ConversationExtended() if event.step in self.shadow.steps:
                fold_threads.drop_items(self.shadow, self.shadow.steps[event.step])
            case e.NodeEntered() if event.caught is not None:
                self._catch(event)

    def _begins(self, step: StepState, event: e.PlanEvent) -> bool:
        match event:
            case e.Invoke():
                return event.assessor is None and event.tool is None
            case e.Propose():
                return isinstance(self.old_ir.step(step.name), i.Set | i.End)
            case e.TaskOpened():
                return event.kind == "question"
            case e.Paused():
                # An earlier upgrade may have changed a wait, which still counts from its own start.
                upgrade = self.recorded.inbox.upgrade
                return not (upgrade and event in upgrade.pauses)
        return isinstance(event, e.Apply)

    def _start(self, at: float) -> None:
        inbox, ir = self.recorded.inbox, self.program.ir
        assert inbox.submitted and isinstance(inbox.checked, e.Compiled)
        with as_difference("the run"):
            self.inputs = accept_inputs(ir, inbox.submitted.inputs)
        for name in self.inputs.keys() & inbox.checked.inputs.keys():
            require_same(f"the input {name} would have been", self.inputs[name], inbox.checked.inputs[name])
        self.shadow.inbox = replace(inbox, checked=e.Compiled("", ir.workflow, self.inputs), receipts={}, cancels={})
        self.shadow.tasks = self.recorded.tasks
        events = lifecycle.steer(self.program, self.shadow, at).events
        if isinstance(halted := events[0], e.Halted) and halted.failure:
            raise Difference(f"the run would have failed with {halted.failure.code}: {halted.failure.message}")
        self._advance(ROOT, *events)

    def _advance(self, name: str, *events: e.PlanEvent) -> None:
        """Applies events to the shadow, and takes the thread on until it has a step to run, an error or its end."""
        for event in events:
            fold.advance(self.shadow, event)
        thread = self.shadow.threads[name]
        while not (thread.active or thread.error or isinstance(self.program.ir.nodes[thread.node], i.Collect)):
            fold.advance(self.shadow, decide.move_on(self.context(name)))

    def _complete(self, pair: Pair, event: e.Completed) -> None:
        name, recorded, inbox = pair.name, pair.recorded, self.recorded.inbox
        value = event.value
        if value is UNSET:
            result = inbox.receipts.get(name) or inbox.results.get((name, recorded.candidate or 0))
            value = getattr(result, "value", None)
        if recorded.fan and recorded.fan.failed:
            self._require_uncaught(recorded.fan.failed)
        if isinstance(pair.new, i.Agent):
            self.require_same_intent(pair)
        if not StepRef.parse(name).is_undo:
            outcomes.require_same_result(pair, value, self._now)
        step = self.shadow.steps[name]
        step.mutation, step.origin = recorded.mutation, recorded.origin
        self._began.pop(name, None)
        if isinstance(pair.new, i.End):
            fold.advance(self.shadow, e.Completed(name))
            expiry = self.context(step.thread).expiry(pair.new.reads)
            fold.advance(self.shadow, e.ItemFinished(step.thread, value, expiry))
        else:
            self._advance(step.thread, commands.complete(self.context(step.thread), step, value, inline=True))

    def require_same_intent(self, pair: Pair) -> None:
        """Checks what a model was told of the purpose of the workflow, and of any that it is called from."""
        calls = [each.id for each in StepRef.parse(pair.name).parents if each.position is None]
        for call in (None, *calls):
            old, new = (
                getattr(ir.steps[call] if call else ir, "intent", None) for ir in (self.old_ir, self.program.ir)
            )
            if old and new and not alike(replace(old, owner=new.owner), new):
                raise Difference(f"{pair.name} has asked its model, and the `intent` in its prompt has changed")

    def _spread(self, pair: Pair, event: e.FanOutStarted) -> None:
        step, context = self.shadow.steps[pair.name], self.context(pair.recorded.thread)
        if isinstance(pair.new, i.ForEach | i.Parallel | i.Workflow):
            [started] = fan_out.advance(context, step, pair.new)
            assert isinstance(started, e.FanOutStarted)
            if isinstance(pair.new, i.Workflow):
                given = {name: value for name, value in started.items[0].items() if name in event.items[0]}
                require_same(f"{pair.name} would have been given", given, event.items[0])
            else:
                require_same(f"{pair.name} would have run", started.items, event.items)
        else:
            outcomes.require_same_conversation(pair)
            self.require_same_intent(pair)
            started = replace(event, expiry=context.expiry(pair.new.reads))
        fold.advance(self.shadow, started)

    def _start_item(self, event: e.ThreadStarted, step: StepState) -> None:
        definition, fan = self.program.ir.step(step.name), step.fan
        assert fan is not None
        if isinstance(definition, i.Agent):
            node = next(each.node for each in definition.effects if each.step == StepRef.parse(fan.source.effect).id)
        else:
            assert isinstance(definition, i.ForEach | i.Parallel | i.Workflow)
            _, node = fan_out.item_start(StepRef.parse(step.name), definition, fan, fan.started)
        self._advance(event.thread, event, self.context(step.thread).move(node, thread=event.thread, loops=()))

    def _finish_item(self, event: e.ItemFinished) -> None:
        if self.recorded.threads[event.thread].kind == "workflow":
            return  # Its `end` step has finished it.
        thread = self.shadow.threads[event.thread]
        finished = None if thread.active or thread.error else decide.move_on(self.context(thread.name))
        if isinstance(finished, e.ErrorRaised):
            thread.error = finished.failure
        if not isinstance(finished, e.ItemFinished):
            raise self.astray(thread, f"it would not have finished {thread.name}")
        require_same(f"{thread.name} would have collected", finished.value, event.value)
        fold.advance(self.shadow, finished)

    def _catch(self, event: e.NodeEntered) -> None:
        error = self.recorded.threads[event.thread].error
        assert error is not None
        self._require_same_error(event.thread, error)
        if (entered := self._catcher(event.thread, error)) is None:
            raise Difference(f"it would not have caught the {error.code} of {error.step}, which this run did")
        self.shadow.threads[event.thread].error = error
        self._advance(event.thread, replace(entered, details=entered.details | event.details))

    def _require_same_error(self, name: str, error: Failure) -> None:
        """Checks that the shadow's thread would have met the errors that the run's thread did."""
        active = (self.recorded.steps[each] for each in self.recorded.threads[name].active)
        failed = [step for step in active if step.status == "failed"]
        for step in failed:
            pair = self.reach(step.name)
            if step.fan and step.fan.failed:
                pair.require_unchanged("on_error", "fallback")
                self._require_uncaught(step.fan.failed)
            else:
                pair.require_unchanged()
        if not failed and error.code != "interrupted":
            thread = self.shadow.threads[name]
            raised = None if thread.active or thread.error else decide.move_on(self.context(name))
            ours = raised.failure if isinstance(raised, e.ErrorRaised) else thread.error
            if ours is None or (ours.code, ours.step) != (error.code, error.step):
                raise Difference(f"{error.step} would not have failed with {error.code}, as it did in this run")

    def _require_uncaught(self, items: Mapping[str, Failure]) -> None:
        for item, error in items.items():
            self._require_same_error(item, error)
            if self._catcher(item, error):
                raise Difference(f"it would have caught the {error.code} of {error.step} sooner than this run did")

    def _catcher(self, name: str, error: Failure) -> e.NodeEntered | None:
        """Returns the shadow's move to the `catch` that takes the error, if its thread has one."""
        context = self.context(name)
        handlers = [] if error.code in UNCATCHABLE else list(context.ir.handlers_around(context.thread.node))
        around = interrupts.around(self.recorded, self.recorded.threads[name]) if error.code == "interrupted" else []
        if watch := next((each for each in around if each.armed.path == error.path), None):
            armed = self.watches(watch.armed.thread).get(watch.armed.handler)
            if armed is None or not _would_fire(watch, armed):
                raise Difference(f"{error.step} would not have been interrupted, as it was in this run")
            handlers = list(dropwhile(lambda each: each[0] != armed.handler, handlers))
        return decide.catch(context, handlers, error)

    def watches(self, name: str) -> dict[int, e.InterruptArmed]:
        """Returns each of a thread's armed interrupts that the new IR has too, by its index in the old IR.

        A time limit still counts from when the thread entered its block.
        """
        context, found = self.context(name), {}
        around = list(context.ir.handlers_around(context.thread.node))[::-1]
        for index, watch in self.recorded.threads[name].watches.items():
            old = self.old_ir.handlers[index].interrupt
            for at, (number, handler) in enumerate(around):
                if old and (new := handler.interrupt) and (old.after_s is None) == (new.after_s is None):
                    with as_difference(handler.path):
                        signals = wait.addresses(context, new)
                    if signals == watch.armed.signals or not set(signals).isdisjoint(watch.armed.signals):
                        until = watch.armed.until and watch.armed.until + ((new.after_s or 0) - (old.after_s or 0))
                        found[index] = e.InterruptArmed(name, number, handler.path, signals, until)
                        around = around[at + 1 :]
                        break
        return found


def _would_fire(watch: Watch, armed: e.InterruptArmed) -> bool:
    if watch.arrival:
        return watch.arrival.name in armed.signals
    return armed.until is not None and armed.until <= (watch.fired_at or 0)
