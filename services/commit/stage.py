"""The commit stage: carries out the protocol's moves against the ledger and the tool."""

from collections.abc import Awaitable, Mapping
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from interlock.contracts import events as e
from interlock.contracts import policy
from interlock.contracts.cel import ir_version
from interlock.contracts.errors import Failure, InterlockError, Unavailable
from interlock.contracts.ir import Effect
from interlock.contracts.ledger_entries import Entry, Reused, Started
from interlock.contracts.program import Program
from interlock.contracts.settings import Settings
from interlock.contracts.step_ref import StepRef
from interlock.contracts.tools import Context
from interlock.contracts.values import Json, require_storable
from interlock.contracts.visibility import OPERATOR
from interlock.journal import ledger, people
from interlock.journal.ledger import Ledger
from interlock.journal.ownership import Ownership, Standing
from interlock.journal.run.cache import RunCache
from interlock.journal.stage import Outcome
from interlock.journal.storage import Conflict
from interlock.journal.store import Journal, OpenedRecord, Origin
from interlock.services.adapters.adapter import Adapter, Arguments, UnstorableReceipt
from interlock.services.adapters.defaults import complete
from interlock.services.adapters.lifespans import Lifespans
from interlock.services.adapters.reads import ReadFailed, read, read_now
from interlock.services.adapters.throttling.claims import Claim
from interlock.services.adapters.throttling.throttles import Throttles
from interlock.services.commit import moves, new_keys, protocol, reuse, undo
from interlock.services.commit.clearance import clear
from interlock.services.commit.crash_points import Faults, no_faults
from interlock.services.commit.moves import Clearance, EffectRequest, LookupResult, Observations
from interlock.services.commit.receipts import receipt_of
from interlock.services.commit.sender import Sender
from interlock.services.commit.settled import SettledKeys
from interlock.services.commit.throttling import Call, EffectPermits


class Commit:
    """The commit stage. Each delivery gets a `_CommandHandler` of its own."""

    def __init__(
        self,
        journal: Journal,
        settings: Settings,
        tools: Mapping[str, Adapter],
        faults: Faults = no_faults,
        lifespans: Lifespans | None = None,
        throttles: Throttles | None = None,
    ) -> None:
        self.throttles = throttles or Throttles(journal, settings, tools)
        self.lifespans = lifespans or Lifespans(tools)
        self.journal = journal
        self.settings = settings
        self.tools = tools
        self.faults = faults
        self.sender = Sender(journal, faults)
        self.runs = RunCache(journal, size=64)
        self.settled = SettledKeys()
        capabilities = {name: tool.capability for name, tool in tools.items()}
        self.permission = policy.permissions(settings, capabilities.get, mutates=True)
        # A glob covers the effects that can be looked up. One that is named exactly is never sent without a look.
        self.looked_up_first = {
            name
            for name, tool in capabilities.items()
            if name in settings.look_first or (tool.can_reconcile and policy.matches(name, settings.look_first))
        }
        self._ownership = Ownership(journal, settings)

    async def __call__(self, message: OpenedRecord, timer: bool) -> Outcome:
        """Handles a command. Most keys are new, so it first acts as if the key were, wherever that does no harm."""
        command, program = message.event, await self.journal.program(message.envelope.ir)
        assert isinstance(command, e.EffectCommand)
        if isinstance(command, e.Prepare) and not program.step(command.step).definition.checks:
            if previewed := await self.preview_unread(message):
                return Outcome([previewed])
        elif new_keys.may_apply_unread(command) and not timer:
            # An `Apply` appends to the ledger before it sends or reports anything, so a key in use shows as a conflict.
            with suppress(_KeyInUse):
                return await (await self._handler(message, program, read=False)).run(timer)
        return await (await self._handler(message, program, read=True)).run(timer)

    async def throttled(self, message: OpenedRecord, timer: bool, claim: Claim) -> Outcome:
        """Handles a command under throttles. It reads the ledger first, so that a key in use waits for no permit."""
        program = await self.journal.program(message.envelope.ir)
        handler = await self._handler(message, program, read=True)
        handler.permits = EffectPermits(self.throttles, claim, handler.tool, handler.request, program.ir.workflow)
        return await handler.run(timer)

    async def preview_unread(self, message: OpenedRecord) -> e.Previewed | None:
        """Answers a `Prepare` without reading the ledger, if the effect can then be applied with nobody being asked.

        Otherwise returns None. It stores nothing, and runs none of the tool's functions. If the preview
        fails a check, the caller must discard it, since a key that has been applied is reused with no check.
        """
        command, program = message.event, await self.journal.program(message.envelope.ir)
        assert isinstance(command, e.Prepare)
        effect, tool = program.step(command.step).definition, self.tools[command.mutation.capability]
        if not tool.has_preview and new_keys.may_preview_unread(command, effect):
            [report] = (await (await self._handler(message, program, read=False)).run(False)).events
            if isinstance(report, e.Previewed) and not report.required:
                return report
        return None

    async def _handler(self, message: OpenedRecord, program: Program, read: bool) -> "_CommandHandler":
        command = message.event
        assert isinstance(command, e.EffectCommand)
        standing = await self._ownership.of(message.envelope.run, program.ir.workflow)
        key_ledger = Ledger(self.journal, ledger.address_of(command.step, command.mutation), Origin.of(message))
        if read:
            await key_ledger.refresh()
        settings = await people.current(self.journal, self.settings, command.mutation.principal, _person(command))
        return _CommandHandler(self, message, program, standing, key_ledger, read, settings)


def _person(command: e.EffectCommand) -> str | None:
    """The person on whose word the command resolves an attempt, or overrules a reuse."""
    return command.resolver if isinstance(command, e.Resolve) else command.mutation.overruled_by


class _KeyInUse(Exception):
    """A handler took a key to be new without reading its history, and the key is not. Nothing was stored or sent."""


class _CommandHandler:
    """Handles one delivery of one command, by carrying out the protocol's moves until a move ends the delivery."""

    def __init__(
        self,
        commit: Commit,
        message: OpenedRecord,
        program: Program,
        standing: Standing,
        key_ledger: Ledger,
        read: bool,
        settings: Settings,
    ) -> None:
        """`read` says whether the key's history has been read. If not, it is taken to be empty."""
        command, ir = message.event, program.ir
        assert isinstance(command, e.EffectCommand)
        prepared, mutation = program.step(command.step), command.mutation
        effect = prepared.definition
        assert isinstance(effect, Effect)
        self.commit, self.message, self.command, self.mutation = commit, message, command, mutation
        self.journal, self.tool, self.ledger = commit.journal, commit.tools[mutation.capability], key_ledger
        self.has_read, self.settings = read, settings
        self.undoes = ref.original.name if (ref := StepRef.parse(command.step)).is_undo else None
        self.to_undo: tuple[Started, Json] | None = None
        self.permits: EffectPermits | None = None
        capability = self.tool.capability
        # An attempt that is still open keeps the arguments and the key that it started with.
        sent = next(iter(key_ledger.history.open_for(message.envelope.run, command.step)), None)
        with ir_version.evaluating_as(ir.version):
            args, self.invalid = complete(None if self.undoes else self.tool, sent.args if sent else mutation.full_args)
        self.facts = {**prepared.facts, **standing.facts, "args": args, "key": mutation.key}
        # A tool's reconcile function and time limits apply to its effect and not to its undo. So an undo whose outcome
        # is unknown always goes to a person.
        automatic = not self.undoes and effect.on_error.get("effect_unknown") != "escalate"
        ruling = commit.permission(settings, mutation.principal, mutation.capability).rule_on(self.facts)
        person = _person(command)
        self.request = EffectRequest(
            run=message.envelope.run,
            command=command,
            timeout_s=effect.tool_timeout_s,
            can_reconcile=automatic and capability.can_reconcile,
            settles_within_s=capability.settles_within_s if automatic else None,
            idempotent_for_s=capability.idempotent_for_s if automatic else None,
            denial=standing.denial or ruling.denial,
            completed=None if args == mutation.args else args,
            key_prefix=sent.key_prefix if sent else capability.key_prefix,
            tool=capability,
            by_operator=person is not None and OPERATOR in settings.roles_of(person),
            while_loops=program.while_loops,
            looks_first=not self.undoes and mutation.capability in commit.looked_up_first,
        )

    async def run(self, timer: bool) -> Outcome:
        history = self.ledger.history
        # A leftover timer or a repeated delivery must not add records to a run that has ended.
        if (timer or self.request.name in history.started) and await self._is_over():
            return Outcome()
        observed, may_reuse = Observations(call_error=self.commit.sender.error_of(self.request.name)), False
        while True:
            move = protocol.next_move(history, self.request, observed, self.journal.now())
            if isinstance(move, e.Report):
                if isinstance(move, e.ReceiptReceived):
                    self.commit.settled.add(self.request.run, move.step, self.ledger)
                return Outcome([move])
            if isinstance(move, moves.Wait):
                return await self._wait(move)
            if isinstance(move, Reused) and not may_reuse:
                # Recording a reuse stops the other run from undoing the effect. So no reuse is recorded for a step that
                # no longer needs the receipt.
                if await self._is_over():
                    return Outcome()
                self.request, may_reuse = replace(self.request, reuse_refusal=await self._reuse_refusal()), True
            elif self.permits and isinstance(move, Started) and not self.permits.may_send:
                # The move is then decided again, so the attempt's deadline and its values' freshness count from then.
                await self.permits.wait_to_send()
                observed = observed._replace(clearance=await self._clear_with(move.preview))
            elif isinstance(move, Entry):
                try:
                    observed = await self._store(move, observed)
                except Conflict:
                    if not (self.has_read or history.position):
                        raise _KeyInUse from None
                    await self.ledger.refresh()
            elif isinstance(move, moves.DoLookup):
                observed = observed._replace(lookup=await self._look_up(move), clearance=None)
                await self.ledger.refresh()
            else:
                observed = observed._replace(clearance=await self._clear())

    async def _is_over(self) -> bool:
        return protocol.is_over(self.command, await self.journal.events_after(self.message))

    async def _wait(self, move: moves.Wait) -> Outcome:
        if move.blocked_by is None:
            return Outcome(again_at=move.until)
        later, step, turn = await self.journal.events_after(self.message), self.command.step, self.command.turn
        if protocol.is_over(self.command, later):
            return Outcome()
        told = any(isinstance(event, e.Blocked) and (event.step, event.turn) == (step, turn) for event in later)
        return Outcome([] if told else [e.Blocked(step, turn, move.blocked_by)], move.until)

    async def _reuse_refusal(self) -> Failure | None:
        history = self.ledger.history
        for attempt in history.applied:
            async with self.commit.runs.hold(ledger.run_of(attempt)) as folded:
                settings, started = self.settings, history.started[attempt]
                if refusal := reuse.refusal(settings, self.request, self.facts, started, folded.state):
                    return refusal
        return None

    def _context(self, deadline: float | None = None, attempt: Started | None = None) -> Context:
        """Returns the tool's context. With an `attempt`, the idempotency key keeps the prefix that the attempt used."""
        key = (attempt or self.request).key_prefix + self.mutation.key
        return Context(
            run=self.request.run,
            step=self.command.step,
            principal=self.mutation.principal,
            attempt=self.mutation.attempt,
            deadline=deadline or self.journal.now() + self.request.timeout_s,
            idempotency_key=f"undo:{key}" if self.undoes else key,
            written=self.mutation.args,
        )

    async def _store(self, entry: Entry, observed: Observations) -> Observations:
        """Appends a ledger entry. For `Started`, it then calls the tool."""
        if not isinstance(entry, Started):
            await self.ledger.append(entry)
            return observed
        if (lookup := observed.lookup) and lookup.found and not lookup.attempts:
            # The provider has this effect already. The attempt is recorded only so that it can be given that receipt.
            await self.ledger.append(entry)
            return Observations(lookup._replace(attempts=(entry.command,)))
        await self.commit.faults("before_started", self.mutation.capability)
        await self.ledger.append(entry)
        # Only the worker whose append was confirmed gets here, and only once.
        await self.commit.faults("after_started", self.mutation.capability)

        async def call() -> Json:
            if self.to_undo:
                attempt, receipt = self.to_undo
                return await self.tool.undo(attempt.args, receipt, self._context(entry.deadline, attempt))
            return await self.tool.call(entry.args, self._context(entry.deadline))

        send = partial(self.permits.send, call, entry) if self.permits else call
        return Observations(
            call_error=await self.commit.sender.send(self.message, self.request, self.ledger, entry, send)
        )

    async def _look_up(self, move: moves.DoLookup) -> LookupResult:
        attempt = self.ledger.history.started[move.attempts[0]] if move.attempts else None
        call: Call = partial(self._call_reconcile, move.args, attempt)
        try:
            await self._enter_lifespans()
            if self.permits:
                call = await self.permits.for_look_up(call, move.args, self._context(attempt=attempt))
        except Unavailable:
            raise
        except InterlockError as error:
            return LookupResult(move.attempts, self.journal.now(), error=error.message)
        began_at = self.journal.now()
        running = self.commit.sender.is_running(move.attempts)
        try:
            found = await read("the look-up", call(), self.request.timeout_s)
        except UnstorableReceipt as error:
            found = error
        except ReadFailed as error:
            return LookupResult(move.attempts, began_at, error=error.message)
        if found is None and running:
            return LookupResult(move.attempts, began_at, error="the call is still running")
        receipt = receipt_of(found)
        return LookupResult(move.attempts, began_at, receipt.value, inexact=receipt.inexact)

    def _call_reconcile(self, args: Arguments, attempt: Started | None) -> Awaitable[Json]:
        return self.tool.reconcile(args, self._context(attempt=attempt))

    def _call_preview(self) -> Awaitable[Json]:
        return self.tool.preview(self.request.args, self._context())

    async def _clear(self) -> Clearance:
        try:
            # Every `Started` follows a clearance. So a lifespan that fails here has left no attempt open.
            if isinstance(self.command, e.Apply) or (self.tool.has_preview and not self.undoes):
                await self._enter_lifespans()
            preview = await (self._claim_undo(self.undoes) if self.undoes else self._preview())
        except Unavailable:
            raise
        except InterlockError as error:
            failure = Failure(error.code, error.message, "commit", self.command.step, error.path)
            return Clearance(
                refusal=failure, retry_after_s=error.retry_after_s if isinstance(error, ReadFailed) else None
            )
        return await self._clear_with(preview)

    async def _clear_with(self, preview: Json) -> Clearance:
        """Asks policy and counts the approvals, by the roles that the submitter and the approvers hold now."""
        submitter, grants = self.mutation.principal, self.command.grants if isinstance(self.command, e.Apply) else ()
        approvers = (grant.principal for grant in grants)
        settings = await people.current(self.journal, self.commit.settings, submitter, *approvers)
        permission = self.commit.permission(settings, submitter, self.mutation.capability)
        return clear(settings, permission, self.request, self.facts, preview)

    async def _enter_lifespans(self) -> None:
        await self.commit.lifespans.enter(self.mutation.capability, self.request.timeout_s)

    async def _preview(self) -> Json:
        if self.invalid:
            raise self.invalid
        call: Call = self._call_preview
        if self.permits:
            self.permits.expect_send()
            if self.tool.has_preview:
                call = await self.permits.for_preview(call, then_sends=isinstance(self.command, e.Apply))
        what, timeout_s = f"the preview of {self.mutation.capability}", self.request.timeout_s
        preview = await (read(what, call(), timeout_s) if self.tool.has_preview else read_now(what, call()))
        require_storable(preview, "tool_error", "preview")
        return preview

    async def _claim_undo(self, step: str) -> Json:
        """Marks the step's effect as undone in the effect's ledger history, and returns its preview for policy."""
        original = Ledger(self.journal, ledger.address_of(step, self.mutation), Origin.of(self.message))
        while True:
            history = await original.refresh()
            claim = undo.claim_undo(history, self.request, step)
            if isinstance(claim, Failure):
                raise InterlockError(claim.code, claim.message)
            name, applied = next(iter(history.applied.items()))
            attempt = history.started[name]
            if self.permits:
                self.permits.expect_undo(attempt.args, applied.receipt, self._context(attempt=attempt))
            with suppress(Conflict):
                if claim and isinstance(self.command, e.Apply):
                    await original.append(claim)
                self.to_undo = attempt, applied.receipt
                return attempt.preview
