"""`Client`, the Python API. Its docstrings are the API's reference."""

import secrets
from collections.abc import Mapping, Sequence
from datetime import date, timedelta

import msgspec
from msgspec import UNSET
from msgspec.structs import replace

from interlock.contracts import verbs
from interlock.contracts.errors import InterlockError
from interlock.contracts.ir import IR
from interlock.contracts.tokens import TokenChange, TokenView
from interlock.contracts.values import Json
from interlock.contracts.views import (
    AuditReport,
    CheckReport,
    Exchange,
    ListedRun,
    PersonView,
    Publication,
    Run,
    RunStatus,
    ScheduleView,
    Task,
)
from interlock.journal.audit.verify import audit
from interlock.journal.export import Export, Line
from interlock.services.adapters.python.values import to_json
from interlock.services.client.specs import SpecSource, compile_here, file_of, stale_source, text_of
from interlock.services.client.steering import Steering, since_text

_REINDEX_AT_ONCE = 20


class Client(Steering):
    """Runs workflows and decides their tasks from Python. Use it with `async with`.

    A refused request raises `InterlockError`. A run that fails does not raise: it is returned with its `error`.

    A spec is a file's path, the spec's text, or a mapping. Inputs, answers, signals and receipts may be ordinary Python
    values, and are stored as a tool's result would be.

    A method that takes `detach` follows the run until the run ends or waits, and then returns the run. With
    `detach=True`, the method returns as soon as the request is stored. On an embedded journal, following a run starts
    the stages in this process, and they keep running until the client is closed.
    """

    async def _compile(self, spec: SpecSource) -> verbs.Compiled:
        text = text_of(spec)
        return compile_here(self.project, text, self.principal) or await self._ask(verbs.CHECK, verbs.AboutSpec(text))

    async def check(self, spec: SpecSource) -> CheckReport:
        """Compiles a spec without running it, and returns its diagnostics. A spec with errors does not raise.

        The spec is checked against the project's own tools and policy. A project on NATS that lists no tools or models
        has the gateway check the spec instead, against the tools and models that the workers announce.
        """
        report = (await self._compile(spec)).report
        if report.ok and (file := file_of(spec)) and (warning := stale_source(file)):
            return replace(report, diagnostics=(warning, *report.diagnostics))
        return report

    async def lower(self, spec: SpecSource) -> IR:
        """Returns the IR that a spec compiles to.

        If the spec has errors, raises `InterlockError` with its diagnostics.
        """
        compiled = await self._compile(spec)
        if compiled.ir is None:
            raise InterlockError.from_diagnostics(compiled.report.diagnostics)
        return compiled.ir

    async def publish(self, spec: SpecSource) -> Publication:
        """Checks and stores a spec, so that it can be run by name.

        Only a workflow's first publisher or an operator may publish another revision of it.
        """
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
        """Starts a run of either a `spec` or a published `workflow`, with `inputs` given by name.

        Calling it again with the same `id`, principal, spec and inputs returns the same run. Using that `id` with
        anything else raises `conflict`.
        """
        run = f"r-{secrets.token_hex(6)}" if id is None else id
        text = None if spec is None else text_of(spec)
        given = to_json(dict(inputs or {}), "inputs")
        return await self._advance(verbs.SUBMIT, verbs.Submit(run, text, workflow, given), detach)

    async def effect(
        self,
        capability: str,
        args: Mapping[str, object] | None = None,
        *,
        key: str | None = None,
        request_id: str | None = None,
        detach: bool = False,
    ) -> Run:
        """Applies one effect, as a run whose `output` is the receipt. Policy sees the arguments as untrusted.

        Without a `key`, the key comes from `effect_keys` in the settings, or else from the arguments and `request_id`.

        The same call again returns the same run, unless that run failed with nothing applied and was not rejected. A
        new `request_id` always gives a new run.
        """
        request = verbs.Call("effect", capability, to_json(dict(args or {}), "args"), key, request_id)
        return await self._advance(verbs.CALL, request, detach)

    async def wait(self, run: str) -> Run:
        """Follows a run until it ends or waits, and returns it. Keeps trying through an outage of up to a minute."""
        return await self._follow(run)

    async def show(self, run: str) -> Run:
        """Returns a run as it is now: its status, output, steps, effects and open tasks."""
        return await self._ask(verbs.SHOW, verbs.AboutRun(run))

    async def prompts(self, run: str) -> list[Exchange]:
        """Returns each of a run's model calls: what was sent, what came back, and what it cost."""
        return (await self._ask(verbs.PROMPTS, verbs.AboutRun(run))).prompts

    async def runs(
        self,
        *,
        status: RunStatus | None = None,
        workflow: str | None = None,
        limit: int = 50,
        before: str | None = None,
        labels: Mapping[str, object] | None = None,
        error: str | None = None,
        since: str | timedelta | date | None = None,
    ) -> list[ListedRun]:
        """Lists the runs that the principal may see, most recently changed first.

        For the next page, pass the id of this page's last run as `before`.

        A run must have all of the `labels`, and each value of one that is given as a list. Such runs are listed most
        recently labelled first. `error` is an error's code. `since` is the earliest time of submission: a duration
        before now, a date or a time, as a Python value or as text.
        """
        wanted = to_json(dict(labels), "labels") if labels else None
        request = verbs.ListRuns(status, workflow, limit, before, wanted, error, since_text(since))
        return (await self._ask(verbs.RUNS, request)).runs

    async def reindex(self, runs: Sequence[str]) -> int:
        """Indexes the labels of these runs again, and returns how many have labels. Give the oldest run first.

        It is for runs that an earlier release stored. Only an operator may call it.
        """
        batches = (list(runs[at : at + _REINDEX_AT_ONCE]) for at in range(0, len(runs), _REINDEX_AT_ONCE))
        return sum([(await self._ask(verbs.REINDEX, verbs.Reindex(batch))).labelled for batch in batches])

    async def schedules(self) -> list[ScheduleView]:
        """Lists the schedules that the principal may see, each with its next time and its recent ticks."""
        return (await self._ask(verbs.SCHEDULES, verbs.Request())).schedules

    async def pause_schedule(self, schedule: str) -> ScheduleView:
        """Stops a schedule from starting runs until it is resumed. Its runs that have started go on."""
        return await self._ask(verbs.PAUSE_SCHEDULE, verbs.AboutSchedule(schedule))

    async def resume_schedule(self, schedule: str) -> ScheduleView:
        """Lets a paused schedule start runs again, from its next tick."""
        return await self._ask(verbs.RESUME_SCHEDULE, verbs.AboutSchedule(schedule))

    async def run_schedule(self, schedule: str, *, id: str | None = None, detach: bool = False) -> Run:
        """Starts a schedule's run now, even if it is paused. Calling it again with the same `id` gives the same run."""
        return await self._advance(verbs.RUN_SCHEDULE, verbs.RunSchedule(schedule, id or secrets.token_hex(8)), detach)

    async def people(self) -> list[PersonView]:
        """Lists the principals, with their roles from the settings and the provider. For operators and auditors."""
        return (await self._ask(verbs.PEOPLE, verbs.Request())).people

    async def revoke_person(self, name: str, *, forget: bool = False) -> PersonView:
        """Ends a principal's sessions and takes their roles from the provider. `forget` also unpairs their account."""
        return await self._ask(verbs.REVOKE_PERSON, verbs.RevokePerson(name, forget))

    async def tasks(self, run: str | None = None, *, limit: int = 100) -> list[Task]:
        """Lists the open tasks of one run, or of every run that the principal may see, newest run first."""
        return (await self._ask(verbs.TASKS, verbs.ListTasks(run, limit))).tasks

    async def resume(self, run: str, *, detach: bool = False) -> Run:
        """Continues an interrupted run, or retries the step at which a run failed."""
        return await self._advance(verbs.RESUME, verbs.Resume(run), detach)

    async def cancel(
        self, run: str, *, rollback: bool = False, overrule_reuse: bool = False, detach: bool = False
    ) -> Run:
        """Stops a run, once its effects in flight are settled.

        `rollback` also undoes its effects, newest first. Together with `rollback`, `overrule_reuse` lets an operator
        undo effects whose receipts other runs have reused.
        """
        request = verbs.Cancel(run, rollback, bool(overrule_reuse))
        view = await self._advance(verbs.CANCEL, request, detach)
        return view if detach else await self._finish_cancel(request, view)

    async def signal(
        self,
        run: str,
        name: str,
        value: object = None,
        *,
        about: str | int | None = None,
        id: str | None = None,
        detach: bool = False,
    ) -> Run:
        """Sends a signal to a run. The signal is kept until a step waits for it.

        A signal that is sent again with the same `id` is delivered only once.
        """
        subject = None if about is None else str(about)
        request = verbs.Signal(run, name, to_json(value, "value"), id or secrets.token_hex(8), subject)
        return await self._advance(verbs.SIGNAL, request, detach)

    async def approve(self, task: str, hash: str | None = None, *, detach: bool = False) -> Run:
        """Approves a task. An effect's approval needs the `hash` that the task showed."""
        return await self._advance(verbs.APPROVE, verbs.Approve(task, hash), detach)

    async def reject(self, task: str, reason: str | None = None, *, detach: bool = False) -> Run:
        """Rejects a task, which raises `approval_denied` in its run."""
        return await self._advance(verbs.REJECT, verbs.Reject(task, reason), detach)

    async def answer(self, task: str, value: object, *, detach: bool = False) -> Run:
        """Supplies the value that a question or a review asks for. A value that is refused leaves the task open."""
        return await self._advance(verbs.ANSWER, verbs.Answer(task, to_json(value, "value")), detach)

    async def amend(
        self, task: str, value: Mapping[str, object], hash: str | None = None, *, detach: bool = False
    ) -> Run:
        """Changes the arguments named in `value`, of an effect that awaits approval, within the spec's bounds.

        The effect is previewed and checked again, and earlier approvals no longer count. With `hash`, the amendment is
        refused if the task shows another hash.
        """
        given = to_json(dict(value) if isinstance(value, Mapping) else value, "value")
        if not isinstance(given, dict):
            raise InterlockError("invalid_input", 'an amendment names its arguments, as in {"amount": "400.00"}')
        return await self._advance(verbs.AMEND, verbs.Amend(task, given, hash), detach)

    async def resolve(
        self, task: str, *, receipt: object = UNSET, not_applied: bool = False, detach: bool = False
    ) -> Run:
        """Settles an effect whose outcome is unknown.

        Give its `receipt` if it was applied. Set `not_applied` only if it was not and never will be, because the effect
        is then sent again.
        """
        given = UNSET if receipt is UNSET else to_json(receipt, "receipt")
        return await self._advance(verbs.RESOLVE, verbs.Resolve(task, given, not_applied), detach)

    async def erase(self, run: str) -> Run:
        """Permanently destroys the data key of an encrypted run that has ended, so that its values cannot be read."""
        return await self._ask(verbs.ERASE, verbs.AboutRun(run))

    async def journal(self, run: str, *, sealed: bool = False) -> Export:
        """Exports a run's records, with the ledgers and blobs that they refer to.

        The export's `encode()` gives JSON Lines. `sealed` leaves out an encrypted run's key, so that the export can be
        audited but not read.
        """
        export = Export()
        for line in (await self._ask(verbs.JOURNAL, verbs.Export(run, sealed))).journal:
            export.add(msgspec.json.decode(line, type=Line))
        return export

    async def attestation(self, run: str) -> dict[str, Json]:
        """Returns an ended run's signed attestation, which is a DSSE envelope."""
        return (await self._ask(verbs.ATTESTATION, verbs.AboutRun(run))).attestation

    async def token(
        self, name: str, *, expires: str | None = None, revoke: bool = False, id: str | None = None
    ) -> TokenChange:
        """Issues an API token for a principal. With `revoke`, revokes its tokens, or only the one with this `id`."""
        return await self._ask(verbs.TOKEN, verbs.ChangeToken(name, expires, revoke, id))

    async def tokens(self) -> list[TokenView]:
        """Lists the API tokens, oldest first, without their secrets. Like `token`, it is for operators."""
        return (await self._ask(verbs.TOKENS, verbs.Request())).tokens

    async def key(self) -> str:
        """Returns the newest public key that verifies attestations, as PEM."""
        return (await self._ask(verbs.KEY, verbs.Request())).key

    async def keys(self) -> list[str]:
        """Returns every public key that has been in use, as PEM, oldest first."""
        return (await self._ask(verbs.KEY, verbs.Request())).keys

    async def audit(self, run: str | Export, key: str | None = None) -> AuditReport:
        """Checks a run or an export against its attestation, using the PEM `key` or else the journal's listed keys.

        The audit runs in this process, so it does not rely on the services. The gateway does the audit instead only
        when redaction withholds the run's journal from this principal.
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
            # On the bus, the gateway reports a failed audit as an `audit_failed` error.
            if error.code != "audit_failed":
                raise
            return AuditReport(ok=False, run=run, problems=(error.message,))
