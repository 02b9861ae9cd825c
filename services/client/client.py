"""`Client`."""

import asyncio
import copy
import os
import secrets
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Self, TypeVar

import msgspec
from msgspec import UNSET
from msgspec.structs import replace

from interlock.contracts import verbs
from interlock.contracts.errors import InterlockError, Unavailable
from interlock.contracts.ir import IR
from interlock.contracts.values import Json, require_storable
from interlock.contracts.verbs import ReplyT, RequestT, Verb
from interlock.contracts.views import AuditReport, CheckReport, Exchange, Publication, Run, RunStatus, RunSummary, Task
from interlock.journal.audit.verify import audit
from interlock.journal.export import Export, Line
from interlock.services.adapters.python.values import to_json
from interlock.services.client.specs import SpecSource, file_of, stale_source, text_of
from interlock.services.client.transport import POLL_S, Transport
from interlock.services.gateway.submissions import compile_text
from interlock.services.project import Project

_RunView = TypeVar("_RunView", Run, RunSummary)

_OUTAGE_PATIENCE_S = 60.0


async def open_transport(project: Project) -> Transport:
    """Returns the transport for the project's journal. Only the one that is needed is imported."""
    if project.settings.on_nats:
        from interlock.services.client.remote import Remote

        return Remote(project)
    from interlock.services.client.embedded import Embedded

    return Embedded(project, await project.open_journal())


async def _wait_for_change(changed: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await changed.wait()


class Client:
    """Use it with `async with`. Refusals raise `InterlockError`; a run that fails is returned, with its `error`.

    A spec is a file's path, its text, or a mapping. The verbs that move a run follow it until it ends or waits, unless
    `detach` is set. On an embedded journal the stages run in this process from then until the client is closed. For a
    detached run they start a moment later, or never with `host_detached=False`.

    Inputs, answers, signals and receipts may be ordinary Python values, and are stored as a tool's result would be.
    With `redact`, the gateway hides a run's secrets from principals who may see the run but not them.
    """

    def __init__(
        self,
        config: str | Path | Project | None = None,
        *,
        principal: str | None = None,
        journal: str | None = None,
        on_progress: Callable[[Run], None] | None = None,
        transport: Transport | None = None,
        host_detached: bool = True,
        redact: bool = False,
    ) -> None:
        self.project = config if isinstance(config, Project) else Project.load(config, journal)
        self.principal = principal or os.environ.get("INTERLOCK_PRINCIPAL") or None
        self.on_progress = on_progress
        self.redact = redact
        self._host_detached = host_detached
        # A list, so that the clients made by `acting_as` share what is opened later.
        self._opened: list[Transport] = [transport] if transport else []
        self._opening = asyncio.Lock()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        if self._opened:
            await self._opened.pop().close()

    def acting_as(self, principal: str) -> Self:
        """The same connection, for another principal."""
        other = copy.copy(self)
        other.principal = principal
        return other

    async def _transport(self) -> Transport:
        async with self._opening:
            if not self._opened:
                self._opened.append(await open_transport(self.project))
        return self._opened[0]

    async def _ask(self, verb: Verb[RequestT, ReplyT], request: RequestT) -> ReplyT:
        body = verbs.body_of(request)
        for name, value in body.items():
            if name != "spec":
                require_storable(value, "invalid_input", name)
        if self.redact:
            body["redact"] = True
        return await (await self._transport()).request(self.principal, verb.name, body, verb.reply)

    async def _advance(self, verb: Verb[RequestT, _RunView], request: RequestT, detach: bool) -> Run:
        """Sends a request that moves a run on, and then follows the run unless `detach` is set."""
        if not detach and not self.project.settings.on_nats:
            self.project.catalog  # noqa: B018 - loading the tools refuses a broken file before anything is stored.
        if isinstance(request, verbs.Submit) and not (detach or self.on_progress):
            return await self._submit_and_wait(request)
        run = (await self._ask(verb, request)).run
        if not detach:
            return await self.wait(run)
        try:
            return await self.show(run)
        finally:
            if self._host_detached and self._opened:
                self._opened[0].host_soon()

    async def _submit_and_wait(self, request: verbs.Submit) -> Run:
        transport = await self._transport()
        with transport.changes.of(str(request.id)) as changed:
            submitted = await self._ask(verbs.SUBMIT, request)
            await transport.host()
            if submitted.status == "running":
                await _wait_for_change(changed, transport.changes.pause_s())
        # Only a success is final: any other view may be out of date by now.
        view = changed.data and msgspec.json.decode(changed.data, type=Run)
        if view and view.status == "succeeded" and not view.truncated:
            return view
        return await self._follow(submitted.run, POLL_S, transport.changes.pause_s())

    async def _compile(self, spec: SpecSource) -> verbs.Compiled:
        project, text = self.project, text_of(spec)
        if project.settings.on_nats and not (project.settings.tools or project.settings.models):
            return await self._ask(verbs.CHECK, verbs.AboutSpec(text))
        result = compile_text(
            text, project.catalog, project.settings, self.principal or project.settings.default_principal
        )
        return verbs.Compiled(result.report(), result.ir)

    async def check(self, spec: SpecSource) -> CheckReport:
        """Against the project's own tools and policy. With no tools listed, against those on the bus."""
        report = (await self._compile(spec)).report
        if report.ok and (file := file_of(spec)) and (warning := stale_source(file)):
            return replace(report, diagnostics=(warning, *report.diagnostics))
        return report

    async def lower(self, spec: SpecSource) -> IR:
        compiled = await self._compile(spec)
        if compiled.ir is None:
            raise InterlockError.from_diagnostics(compiled.report.diagnostics)
        return compiled.ir

    async def publish(self, spec: SpecSource) -> Publication:
        return await self._ask(verbs.PUBLISH, verbs.AboutSpec(text_of(spec)))

    async def run(
        self,
        spec: SpecSource | None = None,
        inputs: Mapping[str, object] | None = None,
        *,
        workflow: str | None = None,
        id: str | None = None,
        detach: bool = False,
    ) -> Run:
        """Runs a spec, or a published `workflow`. The same `id` with the same spec and inputs is the same run."""
        run = f"r-{secrets.token_hex(6)}" if id is None else id
        text = None if spec is None else text_of(spec)
        given = to_json(dict(inputs or {}), "inputs")
        return await self._advance(verbs.SUBMIT, verbs.Submit(run, text, workflow, given), detach)

    async def wait(self, run: str) -> Run:
        """Follows a run until it ends or waits, through an outage of up to a minute."""
        return await self._follow(run, 0.02, POLL_S)

    async def _follow(self, run: str, pause_s: float, longest_pause_s: float) -> Run:
        transport, clock = await self._transport(), asyncio.get_running_loop().time
        await transport.host()
        heard_at = clock()
        with transport.changes.of(run) as changed:
            while True:
                changed.clear()
                try:
                    if self.on_progress or (await self._ask(verbs.STATUS, verbs.AboutRun(run))).status != "running":
                        if (view := await self.show(run)).status != "running":
                            return view
                        if self.on_progress:
                            self.on_progress(view)
                    heard_at = clock()
                except Unavailable as error:
                    if clock() - heard_at > _OUTAGE_PATIENCE_S:
                        raise Unavailable(
                            f"{error.message}. The run {run} is stored, and goes on when that is fixed"
                        ) from None
                await _wait_for_change(changed, pause_s)
                pause_s = min(pause_s * 2, longest_pause_s)

    async def show(self, run: str) -> Run:
        return await self._ask(verbs.SHOW, verbs.AboutRun(run))

    async def prompts(self, run: str) -> list[Exchange]:
        """Each of the run's model calls: what was sent, what came back, and what it cost."""
        return (await self._ask(verbs.PROMPTS, verbs.AboutRun(run))).prompts

    async def runs(
        self,
        *,
        status: RunStatus | None = None,
        workflow: str | None = None,
        limit: int = 50,
        before: str | None = None,
    ) -> list[RunSummary]:
        """Those that changed last come first. `before` is the last run of the previous page."""
        return (await self._ask(verbs.RUNS, verbs.ListRuns(status, workflow, limit, before))).runs

    async def tasks(self, run: str | None = None, *, limit: int = 100) -> list[Task]:
        return (await self._ask(verbs.TASKS, verbs.ListTasks(run, limit))).tasks

    async def resume(self, run: str, *, detach: bool = False) -> Run:
        return await self._advance(verbs.RESUME, verbs.AboutRun(run), detach)

    async def cancel(
        self, run: str, *, rollback: bool = False, overrule_reuse: bool = False, detach: bool = False
    ) -> Run:
        """`overrule_reuse` lets an operator roll back effects whose receipts other runs have reused."""
        return await self._advance(verbs.CANCEL, verbs.Cancel(run, rollback, bool(overrule_reuse)), detach)

    async def signal(
        self, run: str, name: str, value: object = None, *, id: str | None = None, detach: bool = False
    ) -> Run:
        """A signal sent again with the same `id` counts once."""
        request = verbs.Signal(run, name, to_json(value, "value"), id or secrets.token_hex(8))
        return await self._advance(verbs.SIGNAL, request, detach)

    async def approve(self, task: str, hash: str | None = None, *, detach: bool = False) -> Run:
        """An effect's approval needs the `hash` that its task showed."""
        return await self._advance(verbs.APPROVE, verbs.Approve(task, hash), detach)

    async def reject(self, task: str, reason: str | None = None, *, detach: bool = False) -> Run:
        return await self._advance(verbs.REJECT, verbs.Reject(task, reason), detach)

    async def answer(self, task: str, value: object, *, detach: bool = False) -> Run:
        return await self._advance(verbs.ANSWER, verbs.Answer(task, to_json(value, "value")), detach)

    async def resolve(
        self, task: str, *, receipt: object = UNSET, not_applied: bool = False, detach: bool = False
    ) -> Run:
        """Says what became of an unknown effect: give its `receipt`, or vouch that it was `not_applied`."""
        given = UNSET if receipt is UNSET else to_json(receipt, "receipt")
        return await self._advance(verbs.RESOLVE, verbs.Resolve(task, given, not_applied), detach)

    async def erase(self, run: str) -> Run:
        """Destroys an ended run's data key."""
        return await self._ask(verbs.ERASE, verbs.AboutRun(run))

    async def journal(self, run: str, *, sealed: bool = False) -> Export:
        """`encode()` gives it as JSON Lines. `sealed` leaves out the key of an encrypted run."""
        export = Export()
        for line in (await self._ask(verbs.JOURNAL, verbs.Export(run, sealed))).journal:
            export.add(msgspec.json.decode(line, type=Line))
        return export

    async def attestation(self, run: str) -> dict[str, Json]:
        return (await self._ask(verbs.ATTESTATION, verbs.AboutRun(run))).attestation

    async def key(self) -> str:
        """The newest public key, as PEM."""
        return (await self._ask(verbs.KEY, verbs.Request())).key

    async def keys(self) -> list[str]:
        """Every public key that has been in use, oldest first."""
        return (await self._ask(verbs.KEY, verbs.Request())).keys

    async def audit(self, run: str | Export, key: str | None = None) -> AuditReport:
        """Verified here, not by the services. With no `key`, against those that the journal lists.

        Only where redaction withholds the run's journal does the gateway verify it instead.
        """
        try:
            export = run if isinstance(run, Export) else await self.journal(run, sealed=True)
        except InterlockError as error:
            if error.code != "forbidden":
                raise
            return await self._audit_at_gateway(str(run), key)
        return audit(export, [key] if key else await self.keys())

    async def _audit_at_gateway(self, run: str, key: str | None) -> AuditReport:
        try:
            return await self._ask(verbs.AUDIT, verbs.Audit(run, key))
        except InterlockError as error:
            # On the bus, a failed audit comes as a refusal.
            if error.code != "audit_failed":
                raise
            return AuditReport(ok=False, run=run, problems=(error.message,))
