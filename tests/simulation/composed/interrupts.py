"""The checkers of interrupts and signals. Each takes a `Case`."""

from collections import Counter

from interlock.contracts import events as e
from tests.simulation.composed.history import raised_by
from tests.simulation.composed.programs import DRAIN, SIGNALS, lies_within
from tests.simulation.violation import Violation


def _why_interrupted(case, moment, name, known_through, now):
    """Says which interrupt has come around a step, counting the signals up to the sequence `known_through`."""
    if (step := case.program.step(name)) is None:
        return None
    for each in moment.passes_around(step, name):
        if each.fired:
            return f"{each.block.id} was interrupted in #{each.fired_in}"
        if each.armed.until is not None and now >= each.armed.until:
            return f"the time of {each.block.id} had run out"
    for block in step.blocks:
        if (arrival := moment.state.next_signal(block.signals)) and arrival.sequence <= known_through:
            return f"the signal {arrival.name} for {block.id} was stored in #{arrival.sequence}"
    return None


def nothing_is_released_after_an_interrupt(case):
    """On a cluster, a planner answers only for the signals that it has read."""
    released = set()
    for moment in case.moments():
        event = moment.event
        # A fused command is stored again when it is handed to its queue.
        if isinstance(event, e.Apply) and not event.step.endswith("~undo") and (event.step, event.turn) not in released:
            released.add((event.step, event.turn))
            known_through = moment.sequence if case.lanes_exclude else moment.header.seen
            if reason := _why_interrupted(case, moment, event.step, known_through, moment.header.now):
                yield Violation("released", f"{case.run} applies {event.step} in #{moment.sequence}, but {reason}")


def catches_agree_with_the_provider(case):
    """`error.applied` names just the payments that stand, and nothing in the block is paid after that."""
    told, own = None, case.payments(reused=False)
    for moment in case.moments():
        if not (isinstance(moment.event, e.NodeEntered) and moment.event.caught is not None):
            continue
        if (mark := case.program.step(name := moment.readied[0])) is None:
            continue
        [block] = mark.targets
        paid = {each: at for each, at in case.payments().items() if block in case.program.step(each).around}
        paid = {each: at for each, at in paid.items() if lies_within(each, name)}
        standing = {case.program.step(each).id for each in paid if not case.was_undone(each, moment.at)}
        # Another run's receipt may reach a step that has been stopped. This run then neither paid nor relies on it.
        relied_on = (each for each in paid if each in own or case.story.state.steps[each].status == "verified")
        owed = {case.program.step(each).id for each in relied_on if not case.was_undone(each, moment.at)}
        said = moment.event.details["applied"]
        if not owed <= {each.rpartition(".")[2] for each in said} <= standing:
            yield Violation("untrue", f"{case.run} tells {name} of {said}, and the provider has {sorted(standing)}")
        for late in (each for each, at in paid.items() if at > moment.at and each in own):
            yield Violation("untrue", f"{case.run} {late} was paid after {name}")
        told = said if block is case.program.root else told
    if case.story.view.status == "succeeded" and case.story.view.output != ("finished" if told is None else told):
        yield Violation("untrue", f"{case.run} gives {case.story.view.output}, and its catch was told of {told}")


def a_run_that_succeeds_has_paid(case):
    """It has made every payment, except in the blocks whose `catch` it took."""
    paid, reached = case.payments(), case.story.state.steps

    def owed(steps, prefix):
        for step in steps:
            if step.kind == "pay":
                yield prefix + step.id
            elif step.kind in ("each", "loop"):
                for position in range(step.times):
                    yield from owed(step.body, f"{prefix}{step.id}[{position}].")
            elif step.kind == "sub":
                yield from owed(step.body, f"{prefix}{step.id}.")
            else:
                yield from owed(step.catch if f"{prefix}caught_{step.id}" in reached else step.body, prefix)

    if case.story.view.status == "succeeded":
        for name in (each for each in owed([case.program.root], "") if each not in paid):
            yield Violation("untrue", f"{case.run} succeeded without paying {name}")


def a_decision_and_an_interrupt_have_one_winner(case):
    """A decision that is stored after an interrupt has lost, and an answer that is stored before one has won.

    A cluster cannot order a gateway's write against a planner's, so there a decision may cross a time limit.
    """
    closed, tasks = {}, case.story.state.tasks.values()
    steps = {task.id: case.program.step(task.step) for task in tasks}
    timed = {task for task, step in steps.items() if any(block.after_s for block in step.blocks)}
    for moment in case.moments():
        event, state = moment.event, moment.state
        if isinstance(event, e.TaskDecided) and _closes_on_interrupt(task := state.tasks[event.task], state):
            has_come = not state.halted and _why_interrupted(case, moment, task.step, moment.sequence, 0)
            if (reason := closed.get(task.id) or has_come) and (case.lanes_exclude or task.id not in timed):
                yield Violation("two winners", f"{task.id} was {event.verdict} in #{moment.sequence}, but {reason}")
        elif isinstance(event, e.TaskClosed) and event.outcome == "withdrawn" and not state.halted:
            task, decision = state.tasks[event.task], state.inbox.decisions.get(event.task)
            closed[task.id] = _why_interrupted(case, moment, task.step, 0, 0)
            if task.kind == "question" and decision and (case.lanes_exclude or case.stored_in(decision) <= state.seen):
                yield Violation("two winners", f"{task.id} was {decision.verdict}, and withdrawn in #{moment.sequence}")


def _closes_on_interrupt(task, state):
    return task.kind != "reconcile" and not task.step.endswith("~undo") and task.step not in state.inbox.receipts


def an_interrupt_closes_its_tasks(case):
    """By the time that the run is parked, which is when it has nothing else to do."""
    for moment in case.moments():
        state = moment.state
        if isinstance(moment.event, e.Parked) and not state.halted:
            for task in (state.tasks[each] for each in state.open_tasks):
                reason = _why_interrupted(case, moment, task.step, moment.header.seen, moment.header.now)
                if reason and _closes_on_interrupt(task, state):
                    yield Violation("left open", f"{task.id} is open in #{moment.sequence}, but {reason}")


def each_signal_is_taken_once(case):
    """A signal goes to one wait, or stops one block. The program's last loop takes whichever are left."""
    sent, values, taken, drained_through = [], Counter(), Counter(), 0
    for moment in case.moments():
        match event := moment.event:
            case e.Signalled():
                sent.append((moment.sequence, event.name, event.value))
            case e.Propose() if event.signal:
                taken[event.signal] += 1
                values[event.signal, event.value["value"] if isinstance(event.value, dict) else event.value] += 1
            case e.NodeEntered() if event.details.get("signal"):
                values[event.details["signal"], event.details["value"]] += 1
            case e.ErrorRaised() if (own := raised_by(event, moment.passes)) and not own.raised:
                taken[own.fired.signal] += 1
            case e.ErrorRaised() if (event.step or "").endswith(DRAIN):
                drained_through = moment.header.seen
    for (name, value), times in values.items():
        if times > sum(each[1:] == (name, value) for each in sent):
            yield Violation("taken twice", f"{case.run} took the signal {name} with the value {value} {times} times")
    for name in SIGNALS:
        stored = [sequence for sequence, each, _ in sent if each == name]
        if taken[name] > len(stored):
            yield Violation("taken twice", f"{case.run} was sent {name} {len(stored)} times, and took {taken[name]}")
        elif taken[name] < (due := sum(sequence <= drained_through for sequence in stored)):
            yield Violation("signal lost", f"{case.run} was sent {name} {due} times, and took {taken[name]}")


RULES = (
    nothing_is_released_after_an_interrupt,
    catches_agree_with_the_provider,
    a_run_that_succeeds_has_paid,
    a_decision_and_an_interrupt_have_one_winner,
    an_interrupt_closes_its_tasks,
    each_signal_is_taken_once,
)
