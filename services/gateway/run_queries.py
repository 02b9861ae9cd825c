"""The handlers of the verbs that return one run's values: `show`, `prompts` and `journal`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import msgspec
from msgspec.structs import replace

from interlock.contracts import verbs
from interlock.contracts.errors import InterlockError
from interlock.contracts.names import require_token
from interlock.contracts.views import Run
from interlock.journal import catalog, encryption, export
from interlock.journal.run import views
from interlock.journal.run.cache import RunCache
from interlock.journal.run.cached_run import CachedRun
from interlock.journal.run.model_calls import exchanges
from interlock.journal.store import Journal
from interlock.journal.subjects import Queue
from interlock.services.gateway import access, labels, stranded
from interlock.services.gateway.access import Caller
from interlock.services.gateway.disclosure import Disclosure


class RunQueries:
    """Reads a run for a caller, redacts it where necessary, and records who has seen it."""

    def __init__(self, journal: Journal, runs: RunCache, disclosure: Disclosure) -> None:
        self._journal = journal
        self._runs = runs
        self._disclosure = disclosure

    @asynccontextmanager
    async def visible(self, caller: Caller, run: str) -> AsyncIterator[CachedRun]:
        """Yields a run, and holds it in the cache meanwhile.

        Raises `not_found` or `forbidden` unless the caller may see the run.
        """
        async with self._runs.hold(require_token(run, "a run's id")) as cached:
            if not cached.state.exists:
                raise InterlockError("not_found", f"there is no run {run!r}")
            if not access.may_see(caller, views.summary(cached.state)):
                raise InterlockError("forbidden", f"{caller.name} has no role that may see the run {run}")
            yield cached

    async def show(self, caller: Caller, request: verbs.AboutRun) -> Run:
        async with self.visible(caller, request.run) as cached:
            state = cached.state
            await self._disclosure.record_seen(caller, state)
            workers = set(await catalog.workers(self._journal)) if views.status(state) == "running" else None
            fault = None if workers is None else self._store_fault(workers)
            if fault and not workers:
                workers = None  # The store refuses heartbeats too, so the workers may well be alive.
            view = views.run_view(state, await self._journal.ir(state.ir) if state.ir else None, workers)
            if fault:
                view = replace(view, waiting_for=(f"{views.NO_ROOM} ({fault})", *view.waiting_for))
            view = await stranded.shown(self._journal, state, view, workers or ())
            if self._disclosure.hides_from(caller, state.principal, request.redact):
                view = (await self._disclosure.redaction(state)).run(view)
            return labels.with_schedule(view)

    def _store_fault(self, workers: set[Queue]) -> str | None:
        """Returns why the store has lately refused writes, from this process or from a live worker, if it has."""
        told = "the store refuses a worker's writes; `interlock doctor` says why"
        return self._journal.storage.disk_fault or (told if catalog.NO_ROOM in workers else None)

    async def prompts(self, caller: Caller, request: verbs.AboutRun) -> verbs.ModelCalls:
        async with self.visible(caller, request.run) as cached:
            await self._disclosure.record_seen(caller, cached.state)
            hides = self._disclosure.hides_from(caller, cached.state.principal, request.redact)
            redaction = await self._disclosure.redaction(cached.state) if hides else None
        messages = (await export.gather(self._journal, request.run)).messages()
        calls = exchanges(event for message in messages for event in message.envelope.events)
        return verbs.ModelCalls([redaction.exchange(call) for call in calls] if redaction else calls)

    async def export(self, caller: Caller, request: verbs.Export) -> verbs.ExportLines:
        """Exports a run's journal.

        Records cannot be redacted, because their hashes are attested. So an export that would show a secret is refused.
        """
        async with self.visible(caller, request.run) as cached:
            state = cached.state
            is_readable = not (state.inbox.erased or (request.sealed and state.inbox.key))
            if is_readable:
                if await self._disclosure.has_secrets_from(caller, state, request.redact):
                    raise _holds_secrets(caller, request.run, "; ask for it sealed" if state.inbox.key else "")
                await self._disclosure.record_seen(caller, state)
        found = await export.gather(self._journal, request.run)
        # An archived run's key opens its file, whose secrets cannot be looked for here.
        opens_file = found.archived and not self._disclosure.hides_from(
            caller, views.summary(state).principal, request.redact
        )
        if request.sealed or not (is_readable or opens_file):
            found.keys.clear()
        for other in sorted(_readable_in_ledgers(found) - {request.run}):
            async with self._runs.hold(other) as cached:
                if await self._disclosure.has_secrets_from(caller, cached.state, request.redact):
                    raise _holds_secrets(caller, request.run, ", from another run that used the same key")
                if cached.state.exists:
                    await self._disclosure.record_seen(caller, cached.state)
        return verbs.ExportLines(request.run, [msgspec.Raw(msgspec.json.encode(line)) for line in found.lines()])


def _readable_in_ledgers(found: export.Export) -> set[str]:
    """Returns the runs whose arguments or receipts can be read in an export's ledgers.

    An effect's ledger holds records from every run that used the same idempotency key, so an export can contain other
    runs' values.
    """
    messages = (each for records in found.ledgers.values() for each in found.messages(records, of_any_format=True))
    envelopes = (message.envelope for message in messages)
    return {each.run for each in envelopes if each.key is None and not encryption.is_public(each.events)}


def _holds_secrets(caller: Caller, run: str, more: str) -> InterlockError:
    return InterlockError("forbidden", f"the journal of {run} holds values that are redacted for {caller.name}{more}")
