"""The handlers of the verbs `call` and `offers`."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from msgspec.structs import replace

from interlock.contracts import effect_keys, verbs
from interlock.contracts.capabilities import Capability, Catalog
from interlock.contracts.errors import Diagnostic, InterlockError, did_you_mean
from interlock.contracts.events import Submitted
from interlock.contracts.ir import IR
from interlock.contracts.json_schema import schemas
from interlock.contracts.settings import Settings
from interlock.contracts.values import require_storable
from interlock.journal import people, workflows
from interlock.journal.lru import LruCache
from interlock.journal.run import views
from interlock.journal.run.cache import RunCache
from interlock.journal.store import Journal
from interlock.services.gateway.access import Caller
from interlock.services.gateway.callees import Callees
from interlock.services.gateway.calls import offers, repeats, specs
from interlock.services.gateway.calls.specs import Submission
from interlock.services.gateway.submissions import Submissions, compile_text
from interlock.services.parse.folders import WorkflowFolders


class _Workflow(NamedTuple):
    """A named workflow with its inputs marked untrusted, as it compiles for one principal against `catalog`."""

    catalog: Catalog
    text: str
    ir: IR | None
    errors: list[Diagnostic]


class Calls:
    """Turns a call into a run, or finds the run that the same call started before."""

    def __init__(
        self,
        journal: Journal,
        settings: Settings,
        runs: RunCache,
        get_catalog: Callable[[], Awaitable[Catalog]],
        folders: WorkflowFolders,
        submissions: Submissions,
    ) -> None:
        self._journal, self._settings, self._runs = journal, settings, runs
        self._get_catalog, self._folders, self._submissions = get_catalog, folders, submissions
        self._callees = Callees(journal, folders)
        self._compiled: LruCache[tuple[object, ...], _Workflow] = LruCache(1024)

    async def offers(self, caller: Caller, request: verbs.Request) -> verbs.OfferList:
        catalog = await self._get_catalog()
        found = [offers.of_tool(tool) for tool in await self._allowed(caller, catalog)]
        effects = [name for name, tool in catalog.items() if tool.kind == "effect"]
        warnings = [
            f"`effect_keys` names {name}, which is not an effect that a worker offers"
            for name in self._settings.effect_keys
            if name not in effects
        ]
        named = {file.workflow for file in self._folders.files() if file.workflow}
        for name in sorted({*named, *await self._journal.tables.scan("workflows")}):
            try:
                workflow = await self._workflow(caller, name, catalog)
            except InterlockError as error:
                if error.code == "unavailable":
                    raise
                warnings.append(f"the workflow {name} is not offered: {error.message}")
                continue
            if workflow.ir:
                found.append(offers.of_workflow(workflow.ir))
            elif all(each.code != "policy_denied" for each in workflow.errors):
                first = workflow.errors[0]
                reason = "; ".join(filter(None, (first.message, first.hint)))
                warnings.append(f"the workflow {name} is not offered; compiled with untrusted inputs: {reason}")
        return verbs.OfferList(found, warnings)

    async def call(self, caller: Caller, request: verbs.Call) -> verbs.Called:
        for name in ("name", "args", "key", "request_id"):
            require_storable(getattr(request, name), "invalid_input", name)
        if request.key is not None and request.kind != "effect":
            raise InterlockError("invalid_request", f"a {request.kind} takes no key; only an effect does")
        submission = await self._submission(caller, request)
        if submission.only_reads:
            return verbs.Called(await self._store(caller, f"r-{secrets.token_hex(6)}", submission))
        first = repeats.first_run(caller.name, request)
        while True:
            earlier_error = None
            if latest := await self._count_runs(first):
                async with self._runs.hold(repeats.numbered(first, latest)) as cached:
                    state = cached.state
                    if views.summary(state).principal != caller.name:
                        raise InterlockError("conflict", f"the id {state.run} belongs to another principal's run")
                    if not repeats.may_try_again(state):
                        return verbs.Called(state.run, is_repeat=True)
                    earlier_error = views.error(state)
            try:
                run = await self._store(caller, repeats.numbered(first, latest + 1), submission)
            except InterlockError as error:
                if error.code != "conflict":
                    raise
            else:
                return verbs.Called(run, earlier_error=earlier_error)

    async def _settings_of(self, caller: Caller) -> Settings:
        return await people.current(self._journal, self._settings, caller.name)

    async def _allowed(self, caller: Caller, catalog: Catalog) -> list[Capability]:
        settings = await self._settings_of(caller)
        tools = (tool for _, tool in sorted(catalog.items()) if tool.kind != "model")
        return [tool for tool in tools if not offers.denial(settings, caller.name, tool)]

    async def _submission(self, caller: Caller, request: verbs.Call) -> Submission:
        catalog, args = await self._get_catalog(), request.args or {}
        if request.kind == "workflow":
            workflow = await self._workflow(caller, request.name, catalog)
            only_reads = workflow.ir is not None and offers.only_reads(workflow.ir)
            return Submission(workflow.text, args, only_reads, is_published=True)
        if (tool := catalog.get(request.name)) is None:
            known = [each.name for each in await self._allowed(caller, catalog)]
            hint = did_you_mean(request.name, known) or "add its tool under `tools`, or start its worker"
            raise InterlockError("unsupported_capability", f"no worker offers {request.name!r:.160}; {hint}")
        if tool.kind != request.kind:
            raise InterlockError("invalid_request", f"{tool.name} is of the kind {tool.kind}, not {request.kind}")
        # A read with no arguments gives the compiler nothing to mark as untrusted, so policy is asked here.
        is_bare_read = tool.kind == "read" and not args
        defaults = schemas.with_defaults(tool.arguments, {})
        if is_bare_read and (denial := offers.denial(await self._settings_of(caller), caller.name, tool, defaults)):
            raise InterlockError("policy_denied", denial)
        return specs.of_tool(tool, args, self._key(caller, request, tool), caller.name)

    def _key(self, caller: Caller, request: verbs.Call, tool: Capability) -> str | None:
        if tool.kind != "effect" or request.key is not None:
            return request.key
        args, request_id = request.args or {}, request.request_id or ""
        if template := self._settings.effect_keys.get(tool.name):
            return effect_keys.from_template(template, tool, args, caller.name, request_id)
        return effect_keys.from_arguments(tool, args, request_id)

    async def _workflow(self, caller: Caller, name: str, catalog: Catalog) -> _Workflow:
        if file := self._folders.find(name):
            text = file.text
        else:
            text = (await self._journal.get_blob(await workflows.published(self._journal, name))).decode()
        library = await self._callees.library(text)
        settings = await self._settings_of(caller)
        key = text, caller.name, settings.standing_of(caller.name), *library.workflows.items()
        if (known := self._compiled.get(key)) and known.catalog == catalog:
            return known
        marked = await asyncio.to_thread(specs.with_untrusted_inputs, text)
        result = await asyncio.to_thread(compile_text, marked, catalog, settings, caller.name, library)
        errors = [each for each in result.diagnostics if each.severity == "error"]
        return self._compiled.put(key, _Workflow(catalog, marked, result.ir, errors))

    async def _store(self, caller: Caller, run: str, submission: Submission) -> str:
        """Starts a run. Its fingerprint is random, so the second of two calls at once gets `conflict`."""
        spec = await self._journal.put_blob(submission.text.encode())
        called = await self._callees.pin(spec)
        fingerprint = secrets.token_hex(16)
        event = Submitted(caller.name, spec, submission.inputs, fingerprint, called, submission.is_published, True)
        return (await self._submissions.store(run, replace(event, token=caller.token))).run

    async def _count_runs(self, first: str) -> int:
        """Returns how many runs a call has had. It doubles and then bisects, since an agent may retry without end."""

        async def exists(number: int) -> bool:
            async with self._runs.hold(repeats.numbered(first, number)) as cached:
                return cached.state.exists

        found, missing = 0, 1
        while await exists(missing):
            found, missing = missing, missing * 2
        while missing - found > 1:
            middle = (found + missing) // 2
            found, missing = (middle, missing) if await exists(middle) else (found, middle)
        return found
