"""Starts and follows the runs of a batch, a limited number at a time."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from interlock.contracts import verbs
from interlock.contracts.errors import Failure, InterlockError
from interlock.contracts.ir import IR
from interlock.contracts.values import Json, digest
from interlock.contracts.views import Run, RunStatus, RunSummary
from interlock.journal.concurrency import each_at_once
from interlock.journal.run.views import NO_ROOM
from interlock.services.batch.checking import Batch, Item, Problem
from interlock.services.client import Client
from interlock.services.client.specs import text_of
from interlock.services.client.transport import Transport

T = TypeVar("T")

_LOOK_UPS_AT_ONCE = 32
_SLOW_S = 1.0
# These refuse one row. Any other error would refuse the rest too, so it stops the batch.
_ROW_ERRORS = ("conflict", "too_large")


class Outcome(Struct, kw_only=True):
    """What became of one row. `refused` means that the gateway did not store its run."""

    line: int
    run: str
    status: RunStatus | Literal["refused"]
    started: bool
    """False if the run already existed."""
    output: Json = None
    error: Failure | None = None
    tasks: tuple[str, ...] = ()
    """The ids of the run's open tasks."""
    waiting_for: tuple[str, ...] = ()
    labels: dict[str, Json] = {}
    archived: str | None = None
    """The file that the run was archived to. An archived or erased run has only its status left."""
    erased: bool = False


class Report(Struct, kw_only=True):
    """The result of `interlock run --each`."""

    ok: bool
    """True if no run failed, was cancelled or was refused."""
    workflow: str
    rows: int
    started: int
    counts: dict[str, int]
    """The number of rows with each status that occurs."""
    ignored_columns: list[str]
    runs: list[Outcome]


async def _each_in_slot(
    work: Callable[[T, Callable[[], None]], Awaitable[None]], items: Iterable[T], limit: int
) -> None:
    """Like `each_at_once`, but `work` is also given a function that frees its slot while it goes on."""
    slots = asyncio.Semaphore(limit)

    async def in_slot(item: T) -> None:
        held = [slots]

        def release() -> None:
            if held:
                held.pop().release()

        await work(item, release)
        release()

    try:
        async with asyncio.TaskGroup() as group:
            for item in items:
                await slots.acquire()
                group.create_task(in_slot(item))
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


class Runner:
    """Runs one spec for many rows. It keeps no record of its own: the runs' ids say what has been started."""

    def __init__(self, client: Client, transport: Transport, spec: Path | str) -> None:
        """`transport` is the client's own. `spec` is a file or a workflow's name. Editing the file changes no row."""
        self._client, self._transport, self._spec = client, transport, spec
        self._text = text_of(spec) if isinstance(spec, Path) else None
        self._name = None if isinstance(spec, Path) else spec
        self._existing: set[str] = set()
        self._followed: dict[str, None] = {}

    async def _ask(self, verb: verbs.Verb[verbs.RequestT, verbs.ReplyT], request: verbs.RequestT) -> verbs.ReplyT:
        return await self._transport.request(self._client.principal, verb.name, verbs.body_of(request), verb.reply)

    async def compile(self) -> IR:
        if isinstance(self._spec, Path):
            return await self._client.lower(self._spec)
        compiled = await self._ask(verbs.DESCRIBE, verbs.AboutWorkflow(self._spec))
        if compiled.ir is None:
            raise InterlockError.from_diagnostics(compiled.report.diagnostics)
        return compiled.ir

    async def find_existing(self, batch: Batch, workflow: str, on_row: Callable[[], None]) -> None:
        """Finds the rows that already have a run, and starts nothing. Raises if a row's id belongs to another run."""
        problems = []

        async def look_up(item: Item) -> None:
            found = None
            try:
                found = await self._ask(verbs.STATUS, verbs.AboutRun(item.run))
                await self._compare(item, found, workflow)
                self._existing.add(item.run)
            except InterlockError as error:
                if error.code in ("conflict", "forbidden"):
                    problems.append(self._conflict(item, found, error))
                elif error.code != "not_found":
                    raise
            on_row()

        await each_at_once(look_up, batch.items, _LOOK_UPS_AT_ONCE)
        if problems:
            raise batch.refusal("conflict", problems)

    async def _compare(self, item: Item, found: RunSummary, workflow: str) -> None:
        """Raises `conflict` unless the run is the row's own. An archived or erased run has no inputs to compare."""
        try:
            # The run exists, so this only has the gateway compare it with the row.
            await self._ask(verbs.SUBMIT, verbs.Submit(item.run, self._text, self._name, item.inputs))
        except InterlockError as error:
            principal = self._client.principal or self._transport.default_principal
            if error.code != "conflict" or (found.principal, found.workflow) != (principal, workflow):
                raise
            view = await self._client.show(item.run)
            if not (view.archived or view.erased):
                raise

    def _conflict(self, item: Item, found: RunSummary | None, error: InterlockError) -> Problem:
        if found is None:
            hint = "if they ran this row, let them repeat the command; change --id only if theirs is other work"
            return Problem(item.line, None, f"the id {item.run} belongs to another principal's run", hint)
        cause = f"{error.message}: it was submitted by {found.principal} at {found.submitted_at}"
        hint = (
            f"see `interlock show {item.run}`. Remove the row, or repeat it as it first ran: "
            "with the same values and principal, and with SPEC as the same name or file"
        )
        if self._text is not None and found.revision not in (None, digest(self._text.encode())):
            cause = f"the id {item.run} belongs to a run of another spec, or of this one before it was edited"
            hint = "restore the spec, or remove the rows that have already run"
        return Problem(item.line, None, cause, hint)

    async def run(
        self,
        batch: Batch,
        workflow: str,
        concurrency: int,
        detach: bool,
        on_row: Callable[[], None],
        on_slow: Callable[[Run], None],
    ) -> Report:
        """Starts the missing runs, and follows every run until it ends or waits.

        `on_slow` is called about once a second with each run that holds its slot for that long, and with any one
        run while the store is full.
        """
        outcomes: dict[str, Outcome] = {}

        def record(item: Item, view: Run) -> None:
            outcomes[item.run] = Outcome(
                line=item.line,
                run=item.run,
                status=view.status,
                started=item.run not in self._existing,
                output=view.output,
                error=view.error,
                tasks=tuple(task.id for task in view.tasks),
                waiting_for=view.waiting_for,
                labels=view.labels,
                archived=view.archived,
                erased=view.erased,
            )

        async def run_row(item: Item, release: Callable[[], None]) -> None:
            watcher = asyncio.create_task(self._release_when_paused(item.run, release, on_slow))
            try:
                record(item, await self._follow(item.run, self._advance(item, detach)))
            except InterlockError as error:
                if error.code not in _ROW_ERRORS:
                    raise
                failure = error.failure()
                outcomes[item.run] = Outcome(
                    line=item.line, run=item.run, status="refused", started=False, error=failure
                )
            finally:
                watcher.cancel()
            on_row()

        async def look_again(item: Item) -> None:
            record(item, await self._follow(item.run, self._client.wait(item.run)))

        store_watcher = asyncio.create_task(self._report_full_store(on_slow))
        try:
            await _each_in_slot(run_row, batch.items, concurrency)
            # A run that was waiting may have been approved, or woken, while the later rows ran.
            waiting = [item for item in batch.items if outcomes[item.run].status == "waiting" and not detach]
            await each_at_once(look_again, waiting, _LOOK_UPS_AT_ONCE)
        except InterlockError as error:
            done = f"{len(outcomes):,} of {len(batch.items):,} rows are done; repeat the command to go on with the rest"
            raise InterlockError(error.code, f"{error.message}. {done}") from None
        finally:
            store_watcher.cancel()
        runs = [outcomes[item.run] for item in batch.items]
        counts: Counter[str] = Counter(each.status for each in runs)
        return Report(
            ok=not counts.keys() & {"failed", "cancelled", "refused"},
            workflow=workflow,
            rows=len(runs),
            started=sum(each.started for each in runs),
            counts=dict(counts),
            ignored_columns=batch.ignored,
            runs=runs,
        )

    async def _advance(self, item: Item, detach: bool) -> Run:
        if item.run in self._existing:
            return await (self._client.show if detach else self._client.wait)(item.run)
        return await self._client.run(self._text, item.inputs, workflow=self._name, id=item.run, detach=detach)

    async def _follow(self, run: str, following: Awaitable[Run]) -> Run:
        self._followed[run] = None
        try:
            return await following
        finally:
            del self._followed[run]

    async def _report_full_store(self, on_slow: Callable[[Run], None]) -> None:
        """Watches the run that has been followed for longest, since a full store also holds runs that have no slot."""
        while True:
            await asyncio.sleep(_SLOW_S)
            if run := next(iter(self._followed), None):
                with suppress(InterlockError):
                    view = await self._client.show(run)
                    if reasons := tuple(each for each in view.waiting_for if each.startswith(NO_ROOM)):
                        on_slow(replace(view, waiting_for=reasons))

    async def _release_when_paused(self, run: str, release: Callable[[], None], on_slow: Callable[[Run], None]) -> None:
        """Frees a run's slot once the run pauses. A run whose pause is short still has the status `running`."""
        while True:
            await asyncio.sleep(_SLOW_S)
            with suppress(InterlockError):
                view = await self._client.show(run)
                if any(step.status == "waiting" for step in view.steps):
                    return release()
                on_slow(view)
