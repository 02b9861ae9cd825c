"""The commit stage: carries out the protocol's moves against the ledger and the tool."""

from collections.abc import Mapping
from contextlib import suppress

from interlock.contracts import events as e
from interlock.contracts import policy
from interlock.contracts.entries import Entry, Reused, Started
from interlock.contracts.errors import Failure, InterlockError, Unavailable
from interlock.contracts.ir import IR, UNDO, Effect
from interlock.contracts.settings import Settings
from interlock.contracts.tools import Context
from interlock.contracts.values import Json, admit, salvage
from interlock.journal import ledger
from interlock.journal.ledger import Ledger
from interlock.journal.port import Conflict
from interlock.journal.stage import Outcome
from interlock.journal.store import Journal, Message, Origin
from interlock.services.adapters.adapter import Adapter
from interlock.services.adapters.reading import ReadFailed, read
from interlock.services.commit import protocol
from interlock.services.commit.clearance import clear
from interlock.services.commit.faults import Faults, no_faults
from interlock.services.commit.protocol import Clearance, Knowledge, Lookup, Order
from interlock.services.commit.sending import Sender


class Commit:
    def __init__(
        self, journal: Journal, settings: Settings, tools: Mapping[str, Adapter], faults: Faults = no_faults
    ) -> None:
        self.journal = journal
        self.settings = settings
        self.tools = tools
        self.faults = faults
        self.sender = Sender(journal, faults)

    async def __call__(self, message: Message, timer: bool) -> Outcome:
        return await _Handling(self, message, await self.journal.ir(message.envelope.ir)).run(timer)


class _Handling:
    """One delivery of one command."""

    def __init__(self, commit: Commit, message: Message, ir: IR) -> None:
        command = message.event
        assert isinstance(command, e.EffectCommand)
        effect, mutation = ir.step(command.step), command.mutation
        assert isinstance(effect, Effect)
        self.commit, self.message, self.command, self.mutation = commit, message, command, mutation
        self.journal, self.tool = commit.journal, commit.tools[mutation.capability]
        self.ledger = Ledger(self.journal, ledger.address_of(command.step, mutation), Origin.of(message))
        self.facts = policy.facts(ir.workflow, effect.use) | {"args": mutation.args}
        self.undoes = command.step.removesuffix(UNDO) if command.step.endswith(UNDO) else None
        self.receipt_to_undo: Json = None
        # What a tool says about its provider is about the effect, not about its undo.
        automatic = not self.undoes and effect.on_error.get("effect_unknown") != "escalate"
        traits = self.tool.capability
        ruling = policy.rule_on(commit.settings, mutation.principal, mutation.capability, self.facts, mutates=True)
        self.order = Order(
            run=message.envelope.run,
            command=command,
            timeout_s=effect.tool_timeout_s,
            can_reconcile=automatic and traits.can_reconcile,
            settles_within_s=traits.settles_within_s if automatic else None,
            idempotent_for_s=traits.idempotent_for_s if automatic else None,
            denial=ruling.denial,
        )

    async def run(self, timer: bool) -> Outcome:
        history = await self.ledger.refresh()
        # Or a leftover timer would add records to a run that has ended.
        if (timer or self.order.name in history.started) and await self.journal.answered(self.message):
            return Outcome()
        known = Knowledge()
        while True:
            move = protocol.next_move(history, self.order, known, self.journal.now())
            if isinstance(move, e.Report):
                return Outcome([move])
            if isinstance(move, protocol.Wait):
                return Outcome(again_at=move.until)
            # A step that has moved on would gain a receipt that it never uses, and bar that effect's undo.
            if isinstance(move, Reused) and await self.journal.answered(self.message):
                return Outcome()
            if isinstance(move, Entry):
                try:
                    known = await self._store(move, known)
                except Conflict:
                    await self.ledger.refresh()
            elif isinstance(move, protocol.LookUp):
                known = known._replace(lookup=await self._look_up(move), clearance=None)
                await self.ledger.refresh()
            else:
                known = known._replace(clearance=await self._clear())

    def _context(self, deadline: float | None = None) -> Context:
        return Context(
            run=self.order.run,
            step=self.command.step,
            principal=self.mutation.principal,
            attempt=self.mutation.attempt,
            deadline=deadline or self.journal.now() + self.order.timeout_s,
            idempotency_key=f"undo:{self.mutation.key}" if self.undoes else self.mutation.key,
        )

    async def _store(self, entry: Entry, known: Knowledge) -> Knowledge:
        if not isinstance(entry, Started):
            await self.ledger.append(entry)
            return known
        await self.commit.faults("before_started", self.mutation.capability)
        await self.ledger.append(entry)
        # Only the worker whose append was confirmed gets here, and only once.
        await self.commit.faults("after_started", self.mutation.capability)
        context, args = self._context(entry.deadline), self.mutation.args

        async def call() -> Json:
            return await (
                self.tool.undo(args, self.receipt_to_undo, context) if self.undoes else self.tool.call(args, context)
            )

        return Knowledge(call_error=await self.commit.sender.send(self.message, self.order, self.ledger, entry, call))

    async def _look_up(self, move: protocol.LookUp) -> Lookup:
        began_at = self.journal.now()
        running = self.commit.sender.is_running(move.attempts)
        try:
            call = self.tool.reconcile(move.args, self._context())
            receipt = await read("the look-up", call, self.order.timeout_s)
        except ReadFailed as error:
            return Lookup(move.attempts, began_at, error=error.message)
        if receipt is None and running:
            return Lookup(move.attempts, began_at, error="the call is still running")
        return Lookup(move.attempts, began_at, salvage(receipt))

    async def _clear(self) -> Clearance:
        try:
            preview = await (self._claim_undo(self.undoes) if self.undoes else self._preview())
        except Unavailable:
            raise
        except InterlockError as error:
            failure = Failure(error.code, error.message, "commit", self.command.step, error.path)
            return Clearance(
                refusal=failure, retry_after_s=error.retry_after_s if isinstance(error, ReadFailed) else None
            )
        return clear(self.commit.settings, self.order, self.facts, preview)

    async def _preview(self) -> Json:
        self.tool.validate(self.mutation.args)
        call = self.tool.preview(self.mutation.args, self._context())
        preview = await read(f"the preview of {self.mutation.capability}", call, self.order.timeout_s)
        admit(preview, "tool_error", "preview")
        return preview

    async def _claim_undo(self, step: str) -> Json:
        """Returns the preview of the effect to undo, for policy to read."""
        original = Ledger(self.journal, ledger.address_of(step, self.mutation), Origin.of(self.message))
        while True:
            history = await original.refresh()
            claim = protocol.claim_undo(history, self.order, step)
            if isinstance(claim, Failure):
                raise InterlockError(claim.code, claim.message)
            with suppress(Conflict):
                if claim and isinstance(self.command, e.Apply):
                    await original.append(claim)
                attempt, applied = next(iter(history.applied.items()))
                self.receipt_to_undo = applied.receipt
                return history.started[attempt].preview
