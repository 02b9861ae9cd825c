"""The half of the fold that fills the run's inbox, from the events of every writer except the plan stage."""

from typing import assert_never

from interlock.contracts import events as e
from interlock.contracts import signals
from interlock.contracts.envelopes import Envelope
from interlock.journal import subjects
from interlock.journal.run.state import Arrival, RunState
from interlock.journal.storage import Record


def receive(state: RunState, event: e.InboxEvent, record: Record, envelope: Envelope) -> None:
    """Applies one event. Any stage may store the same event twice, and only the first copy counts."""
    inbox = state.inbox
    if isinstance(event, e.Request):
        inbox.last_request = record.sequence
    match event:
        case e.Result():
            receive_result(state, event)
        case e.Replied():
            inbox.replies.setdefault((event.step, event.turn), event.text)
        case e.UsageRecorded() if envelope.writer not in inbox.billed:
            inbox.billed.add(envelope.writer)
            inbox.usage += event.usage
            state.reserved.pop((event.step, event.turn), None)
            for name in state.deferred:
                _touch_step(state, name)
        case e.Submitted() if inbox.submitted is None:
            inbox.submitted, inbox.submitted_at, inbox.trace = event, envelope.at, envelope.trace
            inbox.key = envelope.key
        case e.Seen():
            inbox.seen_by.add(event.principal)
        case e.Parsed():
            inbox.parsed = inbox.parsed or event
        case e.Compiled() | e.Rejected():
            inbox.checked = inbox.checked or event
        case e.Blocked():
            inbox.blocked.setdefault((event.step, event.turn), event)
            _touch_step(state, event.step)
        case e.Throttled():
            inbox.throttled[event.step] = event
        case e.TaskDecided() if event.task not in inbox.decisions:
            if event.verdict == "approved":
                inbox.approvals.setdefault(event.task, {}).setdefault(event.principal, event)
            if not event.missing:
                inbox.decisions[event.task] = event
            if event.task in state.tasks:
                _touch_step(state, state.tasks[event.task].step)
        case e.Signalled():
            address = signals.address(event.name, event.about)
            sent = inbox.signals.setdefault(address, [])
            sent.append(Arrival(address, event.value, event.id, len(sent), record.sequence, envelope.at))
            for name in state.paused:
                if address in state.steps[name].signals:
                    _touch_step(state, name)
            state.touched.update(state.watching)
        case e.CancelRequested():
            inbox.cancels.setdefault(event.round, event)
            if event.overrule_reuse:
                inbox.overruled_by = event.principal
        case e.AbandonRequested():
            inbox.abandoned.update(event.commands)
        case e.UpgradeRequested():
            inbox.upgrade = event
        case e.ResumeRequested():
            inbox.round = max(inbox.round, event.round)
            for retried in event.retried:
                inbox.set_aside.pop(retried, None)
            inbox.resumed.update(inbox.blocked)
            for name, _ in inbox.blocked:
                _touch_step(state, name)
        case e.Attested() if event.round not in inbox.attestations:
            inbox.attestations[event.round], inbox.attested_at = event, envelope.at
        case e.SetAside() if event.blocks:
            inbox.set_aside[record.hash] = (subjects.sender_of(record.subject), event)
            inbox.was_set_aside = True
        case e.UsageRecorded() | e.Submitted() | e.TaskDecided() | e.Attested() | e.SetAside():
            pass  # The event is a repeat, or sets aside bytes that were never part of the run.
        case e.Produced() | e.Previewed() | e.ReceiptReceived() | e.Erased():
            pass  # Only verify reads these reports, and `fold` itself applies an erasure.
        case _:
            assert_never(event)


def receive_result(state: RunState, result: e.Result) -> None:
    state.inbox.results.setdefault((result.step, result.turn), result)
    if type(result) is e.ReceiptVerified:
        state.inbox.receipts.setdefault(result.step, result)
    _touch_step(state, result.step)


def _touch_step(state: RunState, name: str) -> None:
    if name in state.steps:
        state.touched[state.steps[name].thread] = None
