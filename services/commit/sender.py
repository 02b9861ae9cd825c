"""The only module that sends a mutation. It also records the outcome in the ledger."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable

from interlock.contracts import ledger_entries, tools
from interlock.contracts.errors import Unavailable
from interlock.contracts.events import ReceiptReceived
from interlock.contracts.step_ref import StepRef
from interlock.contracts.values import Json
from interlock.journal import ledger
from interlock.journal.ledger import Ledger
from interlock.journal.lru import LruCache
from interlock.journal.storage import Conflict
from interlock.journal.store import Journal, OpenedRecord, Origin
from interlock.services.adapters.adapter import UnstorableReceipt, describe
from interlock.services.adapters.reads import finishes, start
from interlock.services.commit.crash_points import Faults
from interlock.services.commit.moves import EffectRequest
from interlock.services.commit.receipts import receipt_of

log = logging.getLogger("interlock")

Outcome = ledger_entries.Applied | ledger_entries.FoundNotApplied
_OUTAGE_PAUSE_S = 0.5


class Sender:
    """Calls effects' tools, and records each outcome in the ledger, even one that comes after its deadline."""

    def __init__(self, journal: Journal, faults: Faults) -> None:
        self._journal = journal
        self._faults = faults
        self._calls: dict[str, asyncio.Task[Json]] = {}
        self._errors: LruCache[str, str] = LruCache(1024)
        self._late: set[asyncio.Task[None]] = set()

    def is_running(self, attempts: Iterable[str]) -> bool:
        """Whether this process is still running any of these attempts. If so, an empty look-up proves nothing."""
        return any(attempt in self._calls for attempt in attempts)

    def error_of(self, attempt: str) -> str | None:
        """Returns why an attempt's outcome is unknown, if this process made the attempt and its tool raised.

        The attempt is reported only after its deadline, by a later delivery, which would otherwise not know why.
        """
        return self._errors.get(attempt)

    async def send(
        self,
        message: OpenedRecord,
        request: EffectRequest,
        key_ledger: Ledger,
        started: ledger_entries.Started,
        call: Callable[[], Awaitable[Json]],
    ) -> str | None:
        """Makes the call. Returns None once its outcome is in the ledger, or else why the outcome is unknown."""

        async def call_in_time() -> Json:
            if self._journal.now() >= started.deadline:
                raise tools.NotApplied("its deadline passed before it could be sent", retry=True)
            return await call()

        capability = request.command.mutation.capability
        task = self._calls[request.name] = start(call_in_time())
        task.add_done_callback(lambda _: self._calls.pop(request.name))
        if not await finishes(task, max(0.01, started.deadline - self._journal.now())):
            late = asyncio.create_task(self._record_late(message, request, task))
            self._late.add(late)
            late.add_done_callback(self._late.discard)
            return f"{capability} did not answer within {request.timeout_s:g}s"
        outcome = _outcome(request, task)
        if outcome is None:
            error = None if task.cancelled() else task.exception()
            reason = f"{capability} raised {describe(error)}" if error else f"{capability} was cancelled"
            return self._errors.put(request.name, reason)
        if isinstance(outcome, ledger_entries.Applied):
            await self._faults("after_provider", capability)
        await _record(key_ledger, request, outcome)
        if isinstance(outcome, ledger_entries.Applied):
            await self._faults("after_applied", capability)
        return None

    async def _record_late(self, message: OpenedRecord, request: EffectRequest, task: "asyncio.Task[Json]") -> None:
        """Records the late outcome of a call that ran on a thread, and so outlived its deadline (rule 5)."""
        await asyncio.wait([task])
        if (outcome := _outcome(request, task)) is None:
            return
        command, mutation, origin = request.command, request.command.mutation, Origin.of(message)
        await _record(Ledger(self._journal, ledger.address_of(command.step, mutation), origin), request, outcome)
        if isinstance(outcome, ledger_entries.Applied):
            report = ReceiptReceived(
                command.step, command.turn, outcome.receipt, request.args, False, mutation.reads, outcome.inexact
            )
            try:
                await self._journal.hand_off("commit", origin, [report])
            except Unavailable:
                log.warning("a late receipt is in the ledger, but its run was not told", extra={"run": request.run})

    async def abandon_late_calls(self) -> None:
        tasks = [*self._late, *self._calls.values()]
        for task in tasks:
            task.cancel()
        if tasks:
            await asyncio.wait(tasks, timeout=1)


def _outcome(request: EffectRequest, task: "asyncio.Task[Json]") -> Outcome | None:
    """The ledger entry for a finished call, or None if its outcome is unknown."""
    if task.cancelled():
        return None
    if (error := task.exception()) is None or isinstance(error, UnstorableReceipt):
        receipt = receipt_of(error or task.result())
        return ledger_entries.Applied((request.name,), receipt.value, "tool", inexact=receipt.inexact)
    if not isinstance(error, tools.NotApplied):
        return None
    outcome = "undone" if StepRef.parse(request.command.step).is_undo else "applied"
    message = f"{request.command.mutation.capability} was not {outcome}: {describe(error)}"
    failure = request.failure("transient_tool_error" if error.retry else "tool_error", message)
    return ledger_entries.FoundNotApplied((request.name,), failure, "tool", retry_after_s=error.retry_after_s)


async def _record(key_ledger: Ledger, request: EffectRequest, outcome: Outcome) -> None:
    """Appends the outcome, retrying through any outage, because only this process knows what happened."""
    while True:
        try:
            await key_ledger.append(outcome)
            break
        except (Conflict, Unavailable) as error:
            await asyncio.sleep(_OUTAGE_PAUSE_S if isinstance(error, Unavailable) else 0)
        try:
            await key_ledger.refresh()
        except Unavailable:
            continue
    if request.name in key_ledger.history.contradicted:
        log.error(
            "a receipt contradicts the ledger",
            extra={"run": request.run, "attempt": request.name, "contradicts_ledger": True},
        )
