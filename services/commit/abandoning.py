"""Answers commands whose tool has been removed. It needs no tool, and so can never send anything."""

from contextlib import suppress

from interlock.contracts import events as e
from interlock.contracts.errors import Failure
from interlock.contracts.ledger_entries import Entry
from interlock.journal import ledger
from interlock.journal.ledger import Ledger
from interlock.journal.run.cache import RunCache
from interlock.journal.run.unserved import unanswered
from interlock.journal.stage import Outcome
from interlock.journal.storage import Conflict
from interlock.journal.store import Journal, OpenedRecord, Origin
from interlock.services.commit import protocol
from interlock.services.commit.moves import Clearance, EffectRequest, Observations, Wait


async def abandon(journal: Journal, runs: RunCache, message: OpenedRecord) -> Outcome:
    """Handles `AbandonRequested`. An effect goes through the usual protocol, as one that may not be sent."""
    request, run = message.event, message.envelope.run
    assert isinstance(request, e.AbandonRequested)
    async with runs.hold(run, message.record.sequence) as cached:
        commands = [each for each in unanswered(cached.state) if (each.step, each.turn) in request.commands]
    reports: list[e.Event] = []
    waits = []
    for command in commands:
        capability = command.capability if isinstance(command, e.Query) else command.mutation.capability
        failure = Failure("unsupported_capability", f"no worker offers {capability} any more", "commit", command.step)
        if isinstance(command, e.Query):
            reports.append(e.Failed(command.step, command.turn, failure))
        elif isinstance(answer := await _close(journal, message, command, failure), Wait):
            waits.append(answer.until)
        else:
            reports.append(answer)
    return Outcome(reports, min(waits, default=None))


async def _close(
    journal: Journal, message: OpenedRecord, command: e.EffectCommand, failure: Failure
) -> e.Report | Wait:
    request = EffectRequest(message.envelope.run, command, timeout_s=0, reuse_refusal=failure)
    key_ledger = Ledger(journal, ledger.address_of(command.step, command.mutation), Origin.of(message))
    observed = Observations(clearance=Clearance(refusal=failure), call_error=failure.message)
    while True:
        move = protocol.next_move(await key_ledger.refresh(), request, observed, journal.now())
        if isinstance(move, Wait) and move.blocked_by:
            return request.failed(failure)
        if isinstance(move, e.Report | Wait):
            return move
        assert isinstance(move, Entry)
        with suppress(Conflict):
            await key_ledger.append(move)
