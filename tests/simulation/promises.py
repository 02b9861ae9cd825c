"""The checkers. What happened is what the provider and the people say; the journal is only what is claimed."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from interlock.contracts import entries
from interlock.contracts import events as e
from interlock.contracts.ir import UNDO, step_id
from interlock.journal import ledger, views
from interlock.journal.audit import audit
from interlock.journal.fold import fold
from interlock.journal.state import RunState
from interlock.services.authoring.replay import Replay
from tests.simulation import workloads
from tests.support.workshop import PRINCIPALS

_FOR_EVER = float("inf")
_VERDICTS = {"approve": "approved", "reject": "rejected"}


class Violation(NamedTuple):
    kind: str
    detail: str


@dataclass
class Report:
    """What a run said of its effects, from when it stopped until it was next opened."""

    effects: tuple
    final: bool
    rolled_back: bool = False
    until: float = _FOR_EVER


class Story:
    """One run, read from the broker by a process with no cache."""

    def __init__(self, run, export, stored_at):
        self.run, self.export, self.messages = run, export, list(export.messages())
        self.state, self.reports = RunState(run), []
        for message in self.messages:
            fold(self.state, message)
            for event in message.envelope.events:
                if isinstance(event, e.Finished):
                    rolled_back = self.state.halted.rollback and event.failure is None
                    self.reports.append(Report(views.run_view(self.state, None).effects, True, rolled_back))
                elif isinstance(event, e.Reopened):
                    self.reports[-1].until = stored_at[message.record.sequence]
        self.view = views.run_view(self.state, None)
        self.reports.append(Report(self.view.effects, self.state.ended))

    def events(self, kind):
        return [event for each in self.messages for event in each.envelope.events if isinstance(event, kind)]

    def blocked_steps(self):
        """The steps that wait for another's attempt on their key."""
        state = self.state
        told = (step for step in state.steps.values() if (step.name, step.turn) in state.inbox.blocked)
        return [step for step in told if step.status in ("running", "paused") and not state.result(step)]

    def runs_in_the_way(self, step):
        """The runs in which another step has an attempt open on this step's key."""
        history, address = ledger.History(), ledger.address_of(step.name, step.mutation)
        for records in self.export.ledgers.values():
            for message in self.export.messages(records):
                if message.record.subject == address.subject:
                    history.add(message.event)
        own = history.open_for(self.run, step.name)
        return [ledger.run_of(attempt.command) for attempt in history.open if attempt not in own]


def never_twice(provider):
    done = Counter((r.capability, r.key, r.undoes is not None) for r in provider.requests if r.took_effect_at)
    for (capability, key, undo), times in done.items():
        if times > 1:
            yield Violation("twice", f"{capability} {key} was {'undone' if undo else 'paid'} {times} times")


def nothing_unauthorized(provider, people):
    for request in provider.requests:
        if reason := (_why_not_undo if request.undoes is not None else _why_not_pay)(request, provider, people):
            yield Violation("unauthorized", f"{request.run} {request.step} sent {request.args}, but {reason}")


def _why_not_pay(request, provider, people):
    if request.args != {"amount": people.runs[request.run][2]}:
        return "its run asked for something else"
    if request.preview is None:
        return "it took no preview first"
    total = request.preview["total"]
    if total > workloads.DENIED_OVER or total == workloads.FAILS_ITS_CHECK:
        return f"a total of {total} is against policy or fails its check"
    needed = {"operator": total > workloads.OPERATOR_OVER, "finance": step_id(request.step) == workloads.APPROVED}
    shown = (request.run, request.step, request.key, request.args, request.preview)
    given = {
        role
        for act in people.acts
        if act.verb == "approve" and act.task.kind == "approval" and act.answer in ("accepted", "none")
        if act.at <= request.sent_at
        and (act.run, act.task.step, act.task.key, act.task.args, act.task.preview) == shown
        for role in PRINCIPALS[act.principal]["roles"]
    }
    missing = [role for role in needed if needed[role] and role not in given]
    return f"{missing[0]} had not approved a total of {total}" if missing else None


def _why_not_undo(request, provider, people):
    paid = [each for each in provider.effects(request.capability, request.key) if each.receipt == request.undoes]
    if not paid or paid[0].took_effect_at > request.sent_at:
        return "there was no such payment to undo"
    asked = any(
        act.run == request.run and act.body.get("rollback") and act.at <= request.sent_at for act in people.acts
    )
    return None if asked or people.runs[request.run][0] == "undo" else "nobody asked for a rollback"


def nothing_lost(provider, people, stories):
    for act in people.acts:
        if act.answer == "accepted" and not _is_recorded(act, stories[act.run]):
            yield Violation("lost", f"{act.principal} was told that {act.verb} on {act.run} was stored")
        elif act.answer == "accepted" and act.body.get("rollback") and _ignored_rollback(stories[act.run].state):
            yield Violation("lost", f"{act.principal} was told that {act.run} would be rolled back")
    for request in provider.requests:
        if request.heard_by and not request.heard_by.dead:
            export = stories[request.run].export
            said = [each.event for records in export.ledgers.values() for each in export.messages(records)]
            if not any(isinstance(each, entries.Applied) and each.receipt == request.receipt for each in said):
                yield Violation("lost", f"a worker was handed {request.receipt}, which is in no ledger")


def _ignored_rollback(state):
    """A cancel may lose its race with success, but a run that fails can still be rolled back."""
    return state.ended and state.halted.status != "succeeded" and not state.halted.rollback


def _is_recorded(act, story):
    inbox = story.state.inbox
    if act.task:
        verdict = _VERDICTS.get(act.verb) or ("applied" if "receipt" in act.body else "not_applied")
        return act.task.id in inbox.decisions and inbox.decisions[act.task.id].verdict == verdict
    if act.verb == "cancel":
        return any(each.rollback or not act.body.get("rollback") for each in inbox.cancels.values())
    if act.verb == "resume":
        return bool(story.events(e.ResumeRequested)) or story.view.status == "succeeded"
    return inbox.submitted is not None


def reports_are_true(provider, people, story):
    for report in story.reports:
        states = {effect.step: effect.state for effect in report.effects}
        for request in provider.requests:
            if request.run == story.run and (request.took_effect_at or _FOR_EVER) < report.until:
                said = states.get(request.step) or states.get(request.step.removesuffix(UNDO))
                admits = ("applied", "reused", "undone") if request.undoes is None else ("undone",)
                if said not in admits and (said != "unknown" or report.final):
                    yield Violation("misreported", f"{story.run} says {said} of {request.step}, which took effect")
        for effect in report.effects:
            if reason := _why_untrue(effect, report, provider, people.runs[story.run][2], story.run):
                yield Violation("misreported", f"{story.run} says {effect.state} of {effect.step}, but {reason}")


def _why_untrue(effect, report, provider, amount, run):
    if effect.state not in ("applied", "reused", "undone"):
        return "it has ended" if report.final and effect.state != "not_applied" else None
    if effect.state == "applied" and report.rolled_back:
        return "it claims to have been rolled back"
    paid, undone = (provider.effects(effect.capability, effect.key, undo) for undo in (False, True))
    if not any(each.receipt == effect.receipt and each.args == {"amount": amount} for each in paid):
        return f"the provider made no payment of {amount} with the receipt {effect.receipt}"
    if effect.state == "undone":
        return None if undone else "the provider undid nothing"
    return next((f"{each.run} undid it" for each in undone if each.run != run), None)


def reads_are_gated(provider, story, stored_at):
    """A read starts only once the value before it has passed its check and is stored. No rival value is ever used."""
    calls, used = [call for call in provider.counter.calls if call.run == story.run], {}
    for call in calls:
        if (before := workloads.READ_BEFORE.get(step_id(call.step))) is None:
            continue
        step = call.step.replace(step_id(call.step), before)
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
    if not story.state.ended and not (story.view.status == "waiting" and (blocked or views.open_tasks(story.state))):
        steps = {step.id: step.status for step in story.view.steps}
        yield Violation("stuck", f"{story.run} is {story.view.status} with nothing to wait for: {steps}")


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
