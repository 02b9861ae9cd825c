"""The checkers of what a run's items, branches and calls do: that they move, keep to their slots, and undo."""

from collections import defaultdict
from itertools import takewhile

from interlock.contracts import events as e
from tests.simulation.composed.programs import places
from tests.simulation.violation import Violation


def no_thread_stalls(case):
    """Once all is quiet, each thread waits for a person, a signal that has not come, another run, or its own items."""
    state, blocked = case.story.state, case.story.blocked_steps()
    failed = {name for step in state.steps.values() if step.fan for name in step.fan.failed}
    for thread in () if state.halted else state.threads.values():
        waits = (
            step in blocked
            or (step.fan and step.fan.live)
            or (step.task and step.task not in state.inbox.decisions)
            or (step.status == "paused" and step.signals and not (step.until or state.next_signal(step.signals)))
            for step in map(state.steps.get, thread.active)
        )
        if not any(waits) and not failed & {each.name for each in state.lineage(thread)}:
            yield Violation("stuck", f"{case.run} has stalled in {thread.name!r}, at {list(thread.active)}")


def concurrency_holds(case):
    """No more items of a `for_each` have a command out than it allows, however deep in them the commands are."""
    for moment in case.moments():
        if not isinstance(moment.event, e.Command) or moment.state.halted:
            continue
        busy = defaultdict(set)
        for name in {*moment.state.in_flight, moment.event.step}:
            outer = ()
            for step, position in places(moment.state.steps[name].thread).items():
                busy[outer, step].add(position)
                outer += (position,)
        for (_, step), items in busy.items():
            if len(items) > case.program.steps[step].concurrency:
                yield Violation("crowded", f"{case.run} runs the items {sorted(items)} of {step} in #{moment.sequence}")


def _reaches(case, undo, mark, payment):
    """An undo reaches its targets in every item, iteration and call.

    But one in a call stays in that call. One in an item reaches no other item of any `for_each` in its own workflow.
    """
    effect, here, there = case.program.step(payment), places(mark), places(payment)
    shared = [each.id for each in undo.around if each.id in here and each in effect.around]
    ours, theirs = ([each.kind for each in step.around if each.id not in shared] for step in (undo, effect))
    if "each" in ours and "each" in takewhile(lambda kind: kind != "sub", theirs):
        return False
    while shared and shared[-1].startswith("loop"):
        shared.pop()
    return any(each in undo.targets for each in (effect, *effect.around)) and all(here[k] == there[k] for k in shared)


def undos_reach_their_targets(case):
    """An `undo` starts to undo all that the provider has paid within its reach, newest first, and nothing else."""
    paid, started, under_way = case.payments(reused=False), set(), {}
    for moment in case.moments():
        for name in moment.readied:
            step, thread = case.program.step(name), getattr(moment.event, "thread", None)
            if name.endswith("~undo"):
                started.add(payment := name.removesuffix("~undo"))
                if moment.state.halted:
                    continue
                due, own = under_way[thread]
                if payment not in due:
                    yield Violation("wrong undo", f"{case.run} undoes {payment} in #{moment.sequence}, out of reach")
                elif newer := [each for each in due if each not in started and case.came_after(each, payment)]:
                    yield Violation("wrong undo", f"{case.run} undoes {payment} before {newer[0]}, which is newer")
                own.append(payment)
            elif step and step.kind == "after":
                due, own = under_way[thread]
                missed = [each for each in due if each not in started]
                for each in missed + [each for each in own if not case.was_undone(each, moment.at)]:
                    yield Violation("not undone", f"{case.run} reaches {name}, and {each} is still paid")
        step = isinstance(event := moment.event, e.Completed) and case.program.step(event.step)
        if step and step.kind == "before":
            due = [each for each, at in paid.items() if at <= moment.at]
            due = [each for each in due if _reaches(case, step.targets[0], event.step, each)]
            under_way[moment.state.steps[event.step].thread] = due, []
    for request in case.requests:
        if request.undoes is not None and request.step.removesuffix("~undo") not in started:
            yield Violation("wrong undo", f"{case.run} sent {request.step}, which no undo had reached")


RULES = (no_thread_stalls, concurrency_holds, undos_reach_their_targets)
