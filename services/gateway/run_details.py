"""The handler of `details`, which returns everything that the console shows of one run."""

import asyncio
from contextlib import suppress

from msgspec.structs import replace

from interlock.contracts import verbs
from interlock.contracts.envelopes import Malformed
from interlock.journal import catalog, export
from interlock.journal.audit.verify import audit
from interlock.journal.run.cached_run import CachedRun
from interlock.journal.store import Journal, OpenedRecord
from interlock.services.gateway import details, labels, stranded
from interlock.services.gateway.access import Caller
from interlock.services.gateway.disclosure import Disclosure
from interlock.services.gateway.run_queries import RunQueries

TIMELINE_RECORDS = 50
_MAX_RECORDS_TO_AUDIT = 200


class RunDetails:
    """Reads a run for its page, at a cost in reads that does not grow with the run."""

    def __init__(self, journal: Journal, disclosure: Disclosure, queries: RunQueries) -> None:
        self._journal, self._disclosure, self._queries = journal, disclosure, queries

    async def details(self, caller: Caller, request: verbs.Inspect) -> verbs.Details:
        """Returns a run from its cached state and one page of its records. Only an audit reads all of them."""
        async with self._queries.visible(caller, request.run) as cached:
            state, pages = cached.state, -(-len(cached.links) // TIMELINE_RECORDS)
            hides = self._disclosure.hides_from(caller, state.principal, request.redact)
            redaction = await self._disclosure.redaction(state, details.HIDDEN) if hides else None
            ir = await self._journal.ir(state.ir) if state.ir else None
            records = await self._records(cached, min(request.timeline, pages))
            built = details.details(caller, state, ir, records, redaction)
            workers = await catalog.workers(self._journal) if built.view.status == "running" else ()
            view = labels.with_schedule(await stranded.shown(self._journal, state, built.view, set(workers)))
            if view.status != built.view.status:
                statuses = built.statuses | dict.fromkeys(state.in_flight, "waiting")
                built = replace(built, summary=replace(built.summary, status=view.status), statuses=statuses)
            audits = state.ended and not view.archived and (request.audit or len(cached.links) <= _MAX_RECORDS_TO_AUDIT)
            await self._disclosure.record_seen(caller, state)
        built = replace(built, view=view, timeline_pages=pages)
        if not audits:
            return built
        found, keys = await export.gather(self._journal, request.run), await catalog.public_keys(self._journal)
        # A long run's audit takes seconds. It is done on a thread, because the stages may share this event loop.
        return replace(built, audit=await asyncio.to_thread(audit, found, keys))

    async def _records(self, cached: CachedRun, page: int) -> list[OpenedRecord]:
        """Returns one page of a run's records, oldest first. Page 1 holds the newest."""
        history, end = self._journal.history(cached.state.run), len(cached.links) - (page - 1) * TIMELINE_RECORDS
        start = max(0, end - TIMELINE_RECORDS)
        after, opened = cached.links[start - 1][0] if start else 0, []
        if page == 1:
            records = await self._journal.read(history, after, cached.position)
        else:
            records = await self._journal.storage.read(history, after, end - start)
        for record in records:
            with suppress(Malformed):
                # Naming another reader keeps a cached data key from opening the records of an erased run.
                opened.append(await self._journal.open(record, "" if cached.state.inbox.erased else None))
        return opened
