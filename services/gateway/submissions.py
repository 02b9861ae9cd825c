"""The handlers of the verbs that take a spec: `submit`, `check` and `publish`."""

import asyncio
import json
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress

from interlock.contracts import verbs
from interlock.contracts.capabilities import Catalog
from interlock.contracts.durations import instant_text
from interlock.contracts.errors import InterlockError
from interlock.contracts.events import Submitted
from interlock.contracts.library import NO_WORKFLOWS, Library
from interlock.contracts.names import require_token
from interlock.contracts.settings import Settings
from interlock.contracts.values import canonical_digest, require_storable
from interlock.contracts.views import Publication, RunSummary
from interlock.journal import people, routing, workflows
from interlock.journal.lru import LruCache
from interlock.journal.run import views
from interlock.journal.run.cache import RunCache
from interlock.journal.run.state import RunState
from interlock.journal.storage import Conflict
from interlock.journal.store import Journal, Origin
from interlock.services.check.compiler import Compilation, compile_spec
from interlock.services.gateway import access, erasure, index
from interlock.services.gateway.access import Caller
from interlock.services.gateway.callees import Callees
from interlock.services.parse.folders import WorkflowFolders
from interlock.services.parse.stage import MAX_SPEC_BYTES, parse


def spec_text(spec: verbs.SpecBody) -> str:
    """Returns a spec as text, with a mapping written as JSON. Refuses a spec that cannot be stored."""
    if not isinstance(spec, str):
        require_storable(spec, "invalid_spec", "spec")
        spec = json.dumps(spec, indent=1, ensure_ascii=False)
    try:
        size = len(spec.encode())
    except UnicodeEncodeError:
        raise InterlockError("invalid_spec", "the spec holds a lone surrogate, which is not text") from None
    if size > MAX_SPEC_BYTES:
        parse(spec)  # The parser raises the error for a spec that is too large.
    return spec


def compile_text(
    text: str, get_catalog: Catalog, settings: Settings, principal: str | None, library: Library = NO_WORKFLOWS
) -> Compilation:
    """Parses and compiles a spec. Its errors are returned as diagnostics, not raised."""
    try:
        return compile_spec(parse(text), get_catalog, settings, principal, library)
    except InterlockError as error:
        return Compilation(error.diagnostics)


class Submissions:
    """Stores new runs, and checks and publishes specs."""

    def __init__(
        self,
        journal: Journal,
        settings: Settings,
        runs: RunCache,
        get_catalog: Callable[[], Awaitable[Catalog]],
        folders: WorkflowFolders,
    ) -> None:
        self._folders = folders
        self.callees = Callees(journal, folders)
        self._journal = journal
        self._settings = settings
        self._runs = runs
        self._get_catalog = get_catalog
        self._classified: LruCache[str, bool] = LruCache(1024)
        self._documents: LruCache[str, str] = LruCache(1024)

    async def submit(self, caller: Caller, request: verbs.Submit) -> RunSummary:
        """Stores a new run, without checking its spec. A repeated request returns the run that already exists."""
        run = f"r-{secrets.token_hex(6)}" if request.id is None else require_token(request.id, "a run's id")
        if (request.spec is None) == (request.workflow is None):
            raise InterlockError("invalid_request", "give either a spec, or the name of a published workflow")
        inputs = request.inputs or {}
        require_storable(inputs, "invalid_input", "inputs")
        if request.spec is None:
            spec, is_in_folder = await self.named(request.workflow or "")
        else:
            text = spec_text(request.spec)
            spec = await self._journal.put_blob(text.encode())
            is_in_folder = any(file.workflow and file.text == text for file in self._folders.files())
        # For a published workflow, the fingerprint uses the name and not the spec. So a repeated request gives the same
        # run even if a new revision was published in between.
        fingerprint = canonical_digest([caller.name, request.workflow or spec, inputs])
        called = await self.callees.pin(spec)
        event = Submitted(caller.name, spec, inputs, fingerprint, called, is_in_folder, token=caller.token)
        return await self.store(run, event)

    async def named(self, workflow: str) -> tuple[str, bool]:
        """Returns the digest of the stored spec that a name refers to, and whether that is in a `workflows` folder."""
        if file := self._folders.find(workflow):
            return await self._journal.put_blob(file.text.encode()), True
        return await workflows.published(self._journal, workflow), False

    async def store(self, run: str, event: Submitted) -> RunSummary:
        """Stores a run's first record. If the id is taken, returns that run or raises `conflict`."""
        submitted_at = instant_text(self._journal.now())
        summary = RunSummary(
            run=run, workflow=None, status="running", principal=event.principal, submitted_at=submitted_at
        )
        needs_key = self._settings.encrypt == "all" or await self.classifies(event.spec, event.called)
        key = await self._journal.data_keys.create() if needs_key else None
        origin = Origin(run, trace=f"00-{secrets.token_hex(16)}-{secrets.token_hex(8)}-01", key=key)
        stored, listed = await asyncio.gather(
            self._journal.append("gateway", routing.reader(event), origin, [event], expect=0, whole_run=True),
            index.add(self._journal, summary, event.spec),
            return_exceptions=True,
        )
        if isinstance(stored, Conflict):
            if key:  # Large inputs were stored under this key, and erasing the run would not destroy it.
                await self._journal.data_keys.destroy(key)
            return await self._existing(run, event)
        for outcome in (stored, listed):
            if isinstance(outcome, BaseException):
                raise outcome
        return summary

    async def classifies(self, spec: str, called: dict[str, tuple[str, str]]) -> bool:
        """Whether a stored spec, or a workflow that it calls, needs its runs to be encrypted."""
        for each in (spec, *(text for text, _ in called.values())):
            if await self._classified.get_or_create(each, self._is_classified):
                return True
        return False

    async def _is_classified(self, spec: str) -> bool:
        return await asyncio.to_thread(erasure.needs_key, (await self._journal.get_blob(spec)).decode())

    async def _existing(self, run: str, wanted: Submitted) -> RunSummary:
        """Returns the run that already has this id, if it was submitted with the same principal, spec and inputs."""
        async with self._runs.hold(run) as cached:
            found = cached.state.inbox.submitted
            await index.update(self._journal, cached.state)
            if gone := cached.state.inbox.erased:
                raise InterlockError("conflict", f"the id {run} belongs to a run that has been {gone.words}")
            if found is None or not await self._repeats(wanted, found, cached.state):
                raise InterlockError(
                    "conflict", f"the id {run} belongs to a run with another principal, spec or inputs"
                )
            return views.summary(cached.state)

    async def _repeats(self, wanted: Submitted, found: Submitted, state: RunState) -> bool:
        """Whether a submission is the run's own again. Comments and layout in the spec do not count."""
        if wanted.fingerprint == found.fingerprint:
            return True
        ours, theirs = (canonical_digest([each.principal, each.inputs]) for each in (wanted, found))
        if ours != theirs or wanted.is_call:
            return False
        specs = (wanted.spec, found.spec, *(each.spec for each in state.revisions))
        document, *known = [await self._documents.get_or_create(each, self._document) for each in specs]
        return document in known

    async def _document(self, spec: str) -> str:
        """Returns a digest of what a stored spec says, or else of its text if it cannot be parsed."""
        text = (await self._journal.get_blob(spec)).decode()
        with suppress(InterlockError):
            return canonical_digest((await asyncio.to_thread(parse, text)).value)
        return spec

    async def _compile(self, text: str, principal: str | None) -> Compilation:
        catalog, library = await self._get_catalog(), await self.callees.library(text)
        settings = await people.current(self._journal, self._settings, principal)
        return await asyncio.to_thread(compile_text, text, catalog, settings, principal, library)

    async def check(self, caller: Caller, request: verbs.AboutSpec) -> verbs.Compiled:
        result = await self._compile(spec_text(request.spec), caller.name)
        return verbs.Compiled(result.report(), result.ir)

    async def publish(self, caller: Caller, request: verbs.AboutSpec) -> Publication:
        """Stores a spec that compiles. The policy depends on the submitter, so it is checked for each run instead."""
        text = spec_text(request.spec)
        result = await self._compile(text, None)
        if result.ir is None:
            raise InterlockError.from_diagnostics(result.diagnostics)
        if (file := self._folders.find(result.ir.workflow)) and file.text != text:
            message = f"{file.path} already defines {result.ir.workflow}; edit that file, or use another name"
            raise InterlockError("conflict", message)
        # A workflow runs with its submitter's authority, so only its owner or an operator may replace it.
        owner = await workflows.claim(self._journal, result.ir.workflow, caller.name)
        if owner != caller.name and access.OPERATOR not in caller.roles:
            raise InterlockError(
                "forbidden", f"{result.ir.workflow} belongs to {owner}; they or an operator may publish it"
            )
        return await workflows.publish(self._journal, result.ir.workflow, text)
