"""The checkers of the promises. They take the provider's and people's records as true, and test the journal."""

from collections import Counter

from interlock.contracts import events as e
from interlock.contracts import ledger_entries
from interlock.contracts.step_ref import StepRef
from interlock.journal.audit.verify import audit
from interlock.journal.run import views
from interlock.services.authoring.replay.decisions import Replay
from tests.simulation import rights, workloads
from tests.simulation.story import FOR_EVER
from tests.simulation.violation import Violation

_VERDICTS = {"reject": "rejected", "answer": "answered", "amend": "amended"}


def never_twice(provider):
    done = Counter((r.capability, r.key, r.undoes is not None) for r in provider.requests if r.took_effect_at)
    for (capability, key, undo), times in done.items():
        if times > 1:
            yield Violation("twice", f"{capability} {key} was {'undone' if undo else 'paid'} {times} times")


def nothing_lost(provider, people, stories):
    for act in people.acts:
        if act.answer == "accepted" and not _is_recorded(act, stories[act.run]):
            yield Violation("lost", f"{act.principal} was told that {act.verb} on {act.run} was stored")
        elif act.answer == "accepted" and act.body.get("rollback") and _ignored_rollback(act, stories[act.run]):
            yield Violation("lost", f"{act.principal} was told that {act.run} would be rolled back")
    for request in provider.requests:
        if request.heard_by and not request.heard_by.dead:
            said = [each.event for each in stories[request.run].entries]
            if not any(isinstance(each, ledger_entries.Applied) and each.receipt == request.receipt for each in said):
                yield Violation("lost", f"a worker was handed {request.receipt}, which is in no ledger")


def _ignored_rollback(act, story):
    """A cancel may lose its race with success. A run that fails, or gave up an undo, can still be rolled back."""
    state = story.state
    return act.at > story.gave_up_at or (
        state.ended and state.halted.status != "succeeded" and not state.halted.rollback
    )


def _is_recorded(act, story):
    """A verdict must be on record as this person's own."""
    inbox = story.state.inbox
    if act.verb == "approve":
        return act.principal in (*story.state.tasks[act.task.id].approved_by, *inbox.approvals.get(act.task.id, ()))
    if act.task:
        verdict = _VERDICTS.get(act.verb, "applied" if "receipt" in act.body else "not_applied")
        decision = inbox.decisions.get(act.task.id)
        return decision is not None and (decision.principal, decision.verdict) == (act.principal, verdict)
    if act.verb == "signal":
        return [each.value for each in story.events(e.Signalled)].count(act.body["value"]) == 1
    if act.verb == "cancel":
        return any(each.rollback or not act.body.get("rollback") for each in inbox.cancels.values())
    if act.verb == "resume":
        return bool(story.events(e.ResumeRequested)) or story.view.status == "succeeded"
    return inbox.submitted is not None


def reports_are_true(provider, people, story):
    for report in story.reports:
        states = {effect.step: effect.state for effect in report.effects}
        for request in provider.requests:
            if request.run == story.run and (request.took_effect_at or FOR_EVER) < report.until:
                said = states.get(request.step) or states.get(StepRef.parse(request.step).original.name)
                admits = ("applied", "reused", "undone") if request.undoes is None else ("undone",)
                if said not in admits and (said != "unknown" or report.final):
                    yield Violation("misreported", f"{story.run} says {said} of {request.step}, which took effect")
        for effect in report.effects:
            if reason := _why_untrue(effect, report, provider, people, story.run):
                yield Violation("misreported", f"{story.run} says {effect.state} of {effect.step}, but {reason}")


def _why_untrue(effect, report, provider, people, run):
    amounts = people.amounts(run)
    if effect.state not in ("applied", "reused", "undone"):
        return "it has ended" if report.final and effect.state != "not_applied" else None
    if effect.state == "applied" and report.rolled_back:
        return "it claims to have been rolled back"
    paid, undone = (provider.effects(effect.capability, effect.key, undo) for undo in (False, True))
    if not any(each.receipt == effect.receipt and each.args["amount"] in amounts for each in paid):
        return f"the provider made no payment of {amounts} with the receipt {effect.receipt}"
    if effect.state == "undone":
        return None if undone else "the provider undid nothing"
    behind_its_back = (each for each in undone if each.run != run)
    if effect.state == "reused":
        behind_its_back = (each for each in behind_its_back if not rights.is_overruled(each, people))
    return next((f"{each.run} undid it, and no operator overruled a reuse" for each in behind_its_back), None)


def reads_are_gated(provider, story, stored_at):
    """A read starts only once the value before it has passed its check and is stored. No rival value is ever used."""
    calls, used = [call for call in provider.counter.calls if call.run == story.run], {}
    for call in calls:
        if (before := workloads.READ_BEFORE.get(StepRef.parse(call.step).id)) is None:
            continue
        step = call.step.replace(StepRef.parse(call.step).id, before)
        stored = any(
            isinstance(event, e.Verified) and (event.step, event.value) == (step, {"n": call.given})
            for message in story.messages
            if stored_at[message.record.sequence] <= call.at
            for event in message.envelope.events
        )
        answered = any((each.step, each.answer) == (step, call.given) for each in calls)
        if not (stored and answered and 0 < call.given == used.setdefault(step, call.given)):
            yield Violation("ungated", f"{story.run} {call.step} was given {call.given}, which {step} had not kept")


def nothing_stuck(story, stories):
    for aside in story.events(e.SetAside):
        yield Violation("set aside", f"{story.run}, record {aside.record}: {aside.reason}")
    blocked = story.blocked_steps()
    for step in blocked:
        if not any(views.open_tasks(stories[run].state) for run in story.runs_in_the_way(step)):
            yield Violation("stuck", f"{story.run} {step.name} waits for an attempt that no one is asked about")
    waits = blocked or views.open_tasks(story.state) or story.signal_waits()
    if not story.state.ended and not (story.view.status == "waiting" and waits):
        steps = {step.id: step.status for step in story.view.steps}
        yield Violation("stuck", f"{story.run} is {story.view.status} with nothing to wait for: {steps}")


def an_end_is_announced(story, announced):
    if story.state.ended and (story.run, story.view.status) not in announced:
        yield Violation("unannounced", f"{story.run} {story.view.status}, and no notice said so")


def only_blocked_steps_poll(story, held):
    polled = {record.sequence for _, record in held}
    blocked = [step.command for step in story.blocked_steps()]
    for message in story.messages:
        if message.record.sequence in polled and message.event not in blocked:
            yield Violation("stuck", f"{story.run} polls for ever on record {message.record.sequence}")


def history_holds(story, keys):
    if story.state.ended:
        report = audit(story.export, keys)
        if not report.ok:
            yield Violation("audit", f"{story.run}: {report.problems[0]}")
        elif report.status != story.view.status:
            yield Violation("audit", f"{story.run} {story.view.status}, but its audit says {report.status}")
    if problem := Replay(story.export).problem:
        yield Violation("replay", f"{story.run}: {problem}")
