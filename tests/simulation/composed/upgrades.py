"""The checkers of upgrades. Each takes a `Case`."""

from collections import Counter

from interlock.contracts import events as e
from tests.simulation.composed.revisions import NEW_KEY
from tests.simulation.violation import Violation


def each_step_pays_once(case):
    """Under whichever keys its revisions give it."""
    paid = Counter(each.step for each in case.requests if each.took_effect_at and each.undoes is None)
    for step in (step for step, times in paid.items() if times > 1):
        yield Violation("twice", f"{case.run} paid {step} {paid[step]} times")


def the_last_revision_explains_every_payment(case):
    """What was paid before an upgrade, and what is paid after it, has the key that the new revision gives it."""
    rekeyed = case.rekeyed(case.story.state.revision)
    for each in (each for each in case.requests if each.took_effect_at):
        if each.key.startswith(NEW_KEY) != (case.program.step(each.step).id in rekeyed):
            yield Violation("other history", f"{case.run} paid {each.key}, which its revision would not have")


def an_upgrade_keeps_what_it_does_not_change(case):
    """A task is replaced only if its key changes, and no timer moves."""
    for moment in case.moments():
        event, state = moment.event, moment.state
        if isinstance(event, e.TaskClosed) and event.outcome == "replaced":
            changed = case.rekeyed(state.revision) ^ case.rekeyed(state.inbox.upgrade.revision.spec)
            if case.program.step(state.tasks[event.task].step).id not in changed:
                yield Violation("lost", f"an upgrade closed {event.task}, whose step it did not change")
            elif event.task in state.inbox.decisions:
                yield Violation("lost", f"an upgrade closed {event.task}, which had been decided")
        elif isinstance(event, e.Upgraded):
            request = state.inbox.upgrade
            before = [watch.armed.until for thread in state.threads.values() for watch in thread.watches.values()]
            after = [armed.until for place in request.threads.values() for armed in place.watches.values()]
            if request.pauses or before != after:
                yield Violation("lost", f"an upgrade of {case.run} moved a timer in #{moment.sequence}")


def only_a_difference_refuses_an_upgrade(people):
    for act in () if any(each.rekeyed for each in people.revisions) else people.acts:
        if "would not have had the same history" in act.message:
            yield Violation("refused", act.message)


RULES = (each_step_pays_once, the_last_revision_explains_every_payment, an_upgrade_keeps_what_it_does_not_change)
