"""The `check` stage compiles a parsed spec, and validates the run's inputs."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from interlock.contracts.capabilities import Catalog
from interlock.contracts.errors import Failure, InterlockError
from interlock.contracts.events import Compiled, Parsed, Rejected, Submitted
from interlock.contracts.inputs import accept_inputs
from interlock.contracts.ir import IR
from interlock.contracts.library import Library, WorkflowText
from interlock.contracts.positions import Document
from interlock.contracts.settings import Settings
from interlock.journal import people
from interlock.journal.lru import LruCache
from interlock.journal.ownership import Ownership
from interlock.journal.stage import Outcome
from interlock.journal.store import Journal, OpenedRecord
from interlock.services.check.compiler import compile_spec

# For this many seconds after the catalog is read, a spec that has compiled against it is accepted without another read.
# A spec that was rejected always causes another read.
_CATALOG_TTL_S = 1.0


class _Cached(NamedTuple):
    """The result of compiling a spec against one catalog: the IR with the digest of its stored blob, or a rejection."""

    catalog: Catalog
    result: tuple[IR, str] | Rejected
    lacks_worker: bool = False


class Check:
    """Handles a `Parsed` event, and answers with `Compiled` or `Rejected`."""

    def __init__(
        self, journal: Journal, settings: Settings, catalog: Callable[[], Awaitable[Catalog]], patient_until: float = 0
    ) -> None:
        """`patient_until` is a time on the journal's clock.

        Before that time, a spec that needs a missing capability is retried rather than rejected, since the worker that
        offers the capability may still be starting.
        """
        self._patient_until = patient_until
        self._journal = journal
        self._settings = settings
        self._catalog = catalog
        self._ownership = Ownership(journal, settings)
        self._compiled: LruCache[tuple[object, ...], _Cached] = LruCache(256)
        self._offered: Catalog = {}
        self._read_at = 0.0
        self._compiling = asyncio.Lock()

    async def __call__(self, message: OpenedRecord, timer: bool) -> Outcome:
        assert isinstance(message.event, Parsed)
        # When the `parse` stage runs in the same process, the envelope starts with the `Submitted` event.
        if not isinstance(submitted := message.envelope.events[0], Submitted):
            submitted = await self._journal.submission(message.envelope.run)
        _, found, lacks_worker = await self._compile(message.event.document, submitted)
        if isinstance(found, Rejected):
            now = self._journal.now()
            return Outcome(again_at=now + 0.25) if lacks_worker and now < self._patient_until else Outcome([found])
        ir, blob = found
        if denial := (await self._ownership.of(message.envelope.run, ir.workflow, submitted)).denial:
            return Outcome([Rejected(Failure("policy_denied", denial, "check", path="workflow"), workflow=ir.workflow)])
        try:
            return Outcome([Compiled(blob, ir.workflow, accept_inputs(ir, submitted.inputs), ir.escalation.role)])
        except InterlockError as error:
            return Outcome([Rejected(error.failure("check"), workflow=ir.workflow)])

    async def _compile(self, document: str, submitted: Submitted) -> _Cached:
        """Compiles a spec, or returns the cached result for the same spec, called workflows, principal and catalog."""
        settings = await people.current(self._journal, self._settings, submitted.principal)
        key = document, submitted.principal, settings.standing_of(submitted.principal), *submitted.called.items()
        # The lock lets submissions that arrive during a slow read of the catalog share that read.
        async with self._compiling:
            cached = self._compiled.get(key)
            passed = cached and cached.catalog is self._offered and not isinstance(cached.result, Rejected)
            if not (passed and 0 <= self._journal.now() - self._read_at < _CATALOG_TTL_S):
                if (catalog := await self._catalog()) != self._offered:
                    self._offered = catalog
                self._read_at = self._journal.now()
            if cached is None or cached.catalog is not self._offered:
                cached = self._compiled.put(key, await self._compile_anew(document, submitted, settings))
        return cached

    async def _compile_anew(self, document: str, submitted: Submitted, settings: Settings) -> _Cached:
        parsed, catalog = Document.decode(await self._journal.get_blob(document)), self._offered
        called = {
            name: WorkflowText((await self._journal.get_blob(text)).decode(), file)
            for name, (text, file) in submitted.called.items()
        }
        principal = submitted.principal
        result = await asyncio.to_thread(compile_spec, parsed, catalog, settings, principal, Library(called))
        if result.ir is None:
            failure = InterlockError.from_diagnostics(result.diagnostics).failure("check")
            return _Cached(catalog, Rejected(failure, result.diagnostics, result.workflow), result.lacks_worker)
        return _Cached(catalog, (result.ir, await self._journal.put_blob(result.ir.encode())))
