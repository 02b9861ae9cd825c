"""`interlock compile`: reads the procedure, and writes the spec, its scenarios and the report."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from interlock.contracts import documents
from interlock.contracts.errors import InterlockError
from interlock.contracts.values import Json, text_digest
from interlock.contracts.views import Usage
from interlock.services.authoring.dry_run.scenario_files import DryRuns, scenario_file
from interlock.services.authoring.prose import clauses, report
from interlock.services.authoring.prose.answers import by_clause
from interlock.services.authoring.prose.compiling import Options, Outcome, compile_procedure
from interlock.services.authoring.prose.model_client import ModelClient
from interlock.services.authoring.prose.report import Report
from interlock.services.authoring.prose.review import Reviewer
from interlock.services.authoring.yaml_writer import write
from interlock.services.project import Project, read_text

_MAX_PROSE_BYTES = 2**20


@dataclass
class Job:
    """One written procedure, which is either compiled into a spec or used to verify an existing spec."""

    project: Project
    principal: str
    prose: Path
    model: str | None
    budget: Usage
    on_progress: Callable[[str], None]

    def __post_init__(self) -> None:
        self._started_at, text = time.monotonic(), read_text(self.prose, "invalid_input", _MAX_PROSE_BYTES)
        if "\0" in text:
            raise InterlockError("invalid_input", f"{self.prose} is not text; save it as Markdown or plain text")
        self.model_client = (
            ModelClient(self.project, self.model, self.principal, self.budget, self.on_progress) if self.model else None
        )
        self._digest = text_digest(text)
        self._reviewer = Reviewer(
            self.project, self.principal, clauses.split(text), self.model_client, self.on_progress
        )

    async def verify(self, spec: Path, report_to: Path | None) -> Report:
        review = self._reviewer.check(read_text(spec, "invalid_spec"))
        if review.compiled.ir is None:
            raise InterlockError.from_diagnostics(review.compiled.diagnostics, source=str(spec))
        runs, seeds = DryRuns(self.project, spec, self.principal), []
        for file in runs.files():
            try:
                seeds += runs.read(file)
            except InterlockError:
                self.on_progress(f"{file} does not fit the spec, and is not used; `interlock test` says why")
        await self._reviewer.run(review, seeds, thorough=True)
        return self._report(Outcome(review), report_to, [])

    async def compile(self, output: Path, answers: Json, options: Options, overwrite: bool) -> Report:
        """Compiles the procedure.

        A spec that did not pass review is written under a draft's file name, so that nobody runs it by mistake.
        """
        scenarios = output.with_name(f"{output.stem}.scenarios.yaml")
        for taken in (
            file for file in (output, scenarios) if file.exists() and (not overwrite or file.samefile(self.prose))
        ):
            raise InterlockError("invalid_request", f"{taken} exists; pass --force to replace it, or --output")
        source = {
            "path": Path(os.path.relpath(self.prose, output.parent)).as_posix(),
            "digest": self._digest,
        }
        given = by_clause(answers, [each.id for each in self._reviewer.clauses])
        outcome = await compile_procedure(self._reviewer, source, given, options)
        review = outcome.review
        if outcome.questions and not documents.load_value(review.text, "invalid_spec").get("steps"):
            files = []
        elif review.errors or outcome.questions:
            files = [write(output.with_name(f"{output.stem}.draft.yaml"), review.text)]
        else:
            files = [
                write(output, review.text),
                write(scenarios, scenario_file([each for each, _ in review.scenarios])),
            ]
        return self._report(outcome, output.with_name(f"{output.stem}.report.md"), files)

    def _report(self, outcome: Outcome, file: Path | None, files: list[Path]) -> Report:
        found = report.report(outcome, self._reviewer.clauses)
        found.seconds, found.files = (
            round(time.monotonic() - self._started_at, 1),
            [str(each) for each in (*files, file) if each],
        )
        if self.model_client:
            found.usage, found.cached = self.model_client.spent, self.model_client.reused
            found.calls = self.model_client.calls
        if file:
            write(file, report.markdown(found, self.prose.name))
        return found
