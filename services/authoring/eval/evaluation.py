"""`interlock eval`: runs labelled cases through the real stages, with the real read tools."""

import asyncio
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Literal

from msgspec import Struct

from interlock.contracts.errors import InterlockError
from interlock.contracts.ir import IR, Effect
from interlock.contracts.scenarios import World
from interlock.contracts.tools import Context
from interlock.contracts.types import shapes
from interlock.contracts.values import Json
from interlock.contracts.views import Run
from interlock.journal.backends.sqlite.database import MEMORY
from interlock.services.adapters.adapter import Adapter, Arguments, lifespans_of
from interlock.services.authoring.dry_run.scripted import Script, ScriptedTool
from interlock.services.authoring.eval import cases
from interlock.services.authoring.eval.cases import Case, CaseFile
from interlock.services.authoring.eval.labels import Output
from interlock.services.authoring.rows.tables import refuse_workbook
from interlock.services.client import Client
from interlock.services.client.specs import compile_in
from interlock.services.project import Project, read_text

Grade = Literal["right", "wrong", "escalated", "failed"]
Effects = Literal["refuse", "skip", "apply"]


class Result(Struct):
    """The grade of one run of one case."""

    case: str
    grade: Grade
    run: str
    detail: str = ""


class Report(Struct):
    """The result of `interlock eval`."""

    ok: bool
    """True if no run was graded `wrong` or `failed`."""
    cases: int
    repeat: int
    right: int
    wrong: int
    escalated: int
    failed: int
    pass_k: float
    """The fraction of cases, from 0 to 1, that were graded `right` in all of their `repeat` runs."""
    tokens: int
    usd: float
    ignored_columns: list[str]
    results: list[Result]


class _Unsent(ScriptedTool):
    """An effect tool for `--skip-effects`. Its preview is real, but its call only makes up a receipt."""

    def __init__(self, real: Adapter) -> None:
        super().__init__(real.capability, Script(World()))
        self._real, self.lifespans = real, lifespans_of(real)

    async def preview(self, args: Arguments, context: Context) -> Json:
        return await self._real.preview(args, context)


class Evaluation:
    """Reads and runs the labelled cases of one spec."""

    def __init__(self, project: Project, spec: Path, principal: str | None, effects: Effects) -> None:
        self._project, self._principal, self._text = project, principal, read_text(spec, "invalid_spec")
        compiled = compile_in(project, self._text, principal or project.settings.default_principal)
        if compiled.ir is None or compiled.analysis is None:
            raise InterlockError.from_diagnostics(compiled.diagnostics, source=str(spec))
        self._ir: IR = compiled.ir
        output = shapes.join(facts.shapes["end"] for facts in compiled.analysis.facts.values() if "end" in facts.shapes)
        declared = compiled.analysis.spec.output
        self._output = Output(output, declared)
        declared_fields = declared.get("properties", ()) if isinstance(declared, dict) else ()
        self._outputs = [*output.fields, *declared_fields] if output.closed else []
        mutations = sorted({step.use.capability for step in self._ir.steps.values() if isinstance(step, Effect)})
        if mutations and effects == "refuse":
            raise InterlockError(
                "invalid_request",
                f"the spec has real effects ({', '.join(mutations)}), so nothing was run. "
                "Pass --skip-effects to make up their receipts, or --apply-effects to really apply them",
            )
        self._effects = effects if mutations else None

    def read(self, file: Path) -> CaseFile:
        refuse_workbook(str(file))
        try:
            return cases.read_cases(read_text(file, "invalid_input"), self._ir, self._outputs, self._output)
        except InterlockError as error:
            raise InterlockError(error.code, f"{file}: {error.message}", path=error.path) from None

    def _client(self) -> Client:
        """Returns a client on an in-memory journal, or on the project's own journal if effects are to be applied.

        Real effects go through the project's own ledger, so that an evaluation does not repeat an effect that was
        already applied.
        """
        if self._effects == "apply":
            return Client(self._project, principal=self._principal)
        project = replace(self._project, settings=self._project.settings.model_copy(update={"journal": MEMORY}))
        project.tools = {
            name: _Unsent(tool) if tool.capability.kind == "effect" else tool
            for name, tool in self._project.tools.items()
        }
        return Client(project, principal=self._principal)

    async def run(self, file: CaseFile, repeat: int, concurrency: int, on_result: Callable[[Result], None]) -> Report:
        work = iter(enumerate(case for case in file.cases for _ in range(repeat)))
        done: dict[int, tuple[Result, Run]] = {}
        refusals: list[InterlockError] = []

        async def worker(shared: Client) -> None:
            for index, case in work:
                if self._effects == "skip":
                    # Each run gets its own ledger. Otherwise the next case would reuse this one's made-up receipt.
                    async with self._client() as client:
                        run = await client.run(self._text, case.inputs)
                else:
                    run = await shared.run(self._text, case.inputs)
                try:
                    done[index] = _graded(case, run), run
                    on_result(done[index][0])
                except InterlockError as error:
                    refusals.append(InterlockError(error.code, f"{case.name}: {error.message}"))
                if refusals:  # Runs that have begun are left to finish, since their effects may be real.
                    return

        async with self._client() as shared:
            await asyncio.gather(*(worker(shared) for _ in range(concurrency)))
        if refusals:
            raise refusals[0]
        results, runs = [done[index][0] for index in sorted(done)], [run for _, run in done.values()]
        grades = Counter(result.grade for result in results)
        always = sum(
            all(each.grade == "right" for each in results[at : at + repeat]) for at in range(0, len(results), repeat)
        )
        return Report(
            ok=not grades["wrong"] and not grades["failed"],
            cases=len(file.cases),
            repeat=repeat,
            right=grades["right"],
            wrong=grades["wrong"],
            escalated=grades["escalated"],
            failed=grades["failed"],
            pass_k=always / len(file.cases),
            tokens=sum(run.usage.tokens for run in runs),
            usd=round(sum(run.usage.usd for run in runs), 6),
            ignored_columns=file.ignored,
            results=results,
        )


def _graded(case: Case, run: Run) -> Result:
    if run.status == "succeeded":
        wrong = "; ".join(cases.mismatches(case, run.output))
        return Result(case.name, "wrong" if wrong else "right", run.run, wrong)
    if run.tasks:
        return Result(case.name, "escalated", run.run, f"{run.tasks[0].kind} of {run.tasks[0].step}")
    detail = f"{run.error.code}: {run.error.message}" if run.error else f"it waits for {', '.join(run.waiting_for)}"
    return Result(case.name, "failed", run.run, detail)
