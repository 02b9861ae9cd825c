"""`interlock test`: reads and runs a spec's scenario files, and writes generated ones."""

import glob
from collections.abc import Callable, Sequence
from itertools import chain, count
from pathlib import Path

from msgspec import Struct
from pydantic import ValidationError

from interlock.contracts import documents, validation
from interlock.contracts.errors import ErrorCode, InterlockError
from interlock.contracts.scenarios import SECTIONS, Scenario, ScenarioFile, World
from interlock.contracts.values import Json
from interlock.services.authoring.dry_run import coverage, expectations, mistakes
from interlock.services.authoring.dry_run.generation import Search
from interlock.services.authoring.dry_run.mutations import WorldFactory
from interlock.services.authoring.dry_run.runner import DryRun, execute_dry_run
from interlock.services.authoring.dry_run.scripted import Script
from interlock.services.authoring.dry_run.trials import Edge, Goal, Goals, Trial
from interlock.services.authoring.yaml_writer import as_yaml, write
from interlock.services.client.specs import compile_in
from interlock.services.project import Project, read_text

_CODE: ErrorCode = "invalid_input"
_TRIAL_MOVES = 60
NOTHING_SUCCEEDS = "no run succeeds in any scenario, so they prove nothing about what the spec is for"
_HEADER = """\
# Generated. Each `expect` records what the spec did, not what it ought to do:
# read them against your procedure before you keep them.
"""


class Verdict(Struct):
    """Whether one scenario passed, and if not, why."""

    name: str
    file: str
    ok: bool
    problems: list[str]


class Coverage(Struct):
    """How many of the spec's branches the scenarios took, and which they missed."""

    covered: int
    total: int
    missing: list[str]


class Generated(Struct):
    """A summary of what `--generate` wrote."""

    file: str | None
    scenarios: int
    trials: int
    thresholds_not_reached: list[str]


class Report(Struct, omit_defaults=True):
    """The result of `interlock test`."""

    ok: bool
    passed: int
    failed: int
    scenarios: list[Verdict]
    coverage: Coverage
    generated: Generated | None = None
    warning: str | None = None


class DryRuns:
    """Finds, runs and generates the scenarios of one spec."""

    def __init__(self, project: Project, spec: Path | str, principal: str | None) -> None:
        """`spec` is the path of a spec file, or the spec's text."""
        self._project, self._spec = project, spec if isinstance(spec, Path) else Path("spec")
        self._text = read_text(spec, "invalid_spec") if isinstance(spec, Path) else spec
        self._principal = principal or project.settings.default_principal
        compiled = compile_in(project, self._text, None)
        if compiled.ir is None or compiled.analysis is None:
            raise InterlockError.from_diagnostics(compiled.diagnostics, source=str(self._spec))
        self._ir, self._analysis = compiled.ir, compiled.analysis
        self._order = expectations.StepOrder(self._ir, self._analysis)
        self._branches = coverage.branches(self._ir, self._analysis)

    def files(self) -> list[Path]:
        found = self._spec.parent.glob(f"{glob.escape(self._spec.stem)}.scenarios*")
        return sorted((file for file in found if file.suffix in (".yaml", ".yml", ".json")), key=lambda file: file.stem)

    def read(self, file: Path) -> list[Scenario]:
        try:
            document = documents.load(read_text(file, _CODE), _CODE)
        except InterlockError as error:
            error.source = str(file)
            raise
        try:
            parsed = ScenarioFile.model_validate(document.value)
            found = mistakes.findings(parsed, self._ir, set(self._project.catalog), self._project.settings.principals)
        except ValidationError as error:
            found = list(validation.findings(error, ScenarioFile, document.value, _CODE))
        if found:
            raise InterlockError.from_diagnostics([document.locate(each) for each in found], source=str(file))
        return parsed.filled()

    async def run(self, files: Sequence[Path], on_verdict: Callable[[Verdict], None]) -> Report:
        verdicts, every = [], [(file, scenario) for file in files for scenario in self.read(file)]
        taken: set[coverage.BranchKey] = set()
        succeeds = False
        for file, scenario in every:
            dry_run = await execute_dry_run(self._project, self._text, self._ir, Script(scenario), self._principal)
            problems = list(expectations.differences(scenario.expect, dry_run, self._order))
            taken |= coverage.taken(self._ir, dry_run)
            succeeds |= dry_run.run.status == "succeeded"
            verdicts.append(Verdict(scenario.name, str(file), not problems, problems))
            on_verdict(verdicts[-1])
        missing = [words for branch, words in self._branches.items() if branch not in taken]
        passed = sum(verdict.ok for verdict in verdicts)
        covered = Coverage(len(self._branches) - len(missing), len(self._branches), missing)
        warning = None if succeeds else NOTHING_SUCCEEDS
        return Report(passed == len(verdicts) > 0, passed, len(verdicts) - passed, verdicts, covered, None, warning)

    async def generate(self, files: Sequence[Path], budget: int, on_trial: Callable[[], None]) -> Generated:
        """Generates scenarios into a new file, so as never to replace one that a person has reviewed or edited."""
        existing = [scenario for file in files for scenario in self.read(file)]
        found, search = await self.search(existing, budget, on_trial)
        unreached = [each.words for each in search.unreached_edges()]
        file = self._write([scenario for scenario, _ in found]) if found else None
        return Generated(str(file) if file else None, len(found), len(search.trials), list(dict.fromkeys(unreached)))

    async def search(
        self, scenarios: Sequence[World], budget: int, on_trial: Callable[[], None], *, anew: bool = False
    ) -> tuple[list[tuple[dict[str, Json], Trial]], Search]:
        """Returns the new scenarios, each with its trial, and the finished search.

        The new scenarios cover what the existing `scenarios` do not. With `anew`, those are only starting points,
        and the new ones cover everything.
        """

        async def trial(world: World) -> DryRun:
            on_trial()
            return await execute_dry_run(
                self._project, self._text, self._ir, Script(world), self._principal, _TRIAL_MOVES
            )

        seeds: list[dict[str, Json]] = [
            {key: {} for key in ("inputs", *SECTIONS)} | _as_data(each) for each in scenarios
        ]
        made_up = WorldFactory(self._ir, self._analysis, self._project.catalog)
        goals = Goals(self._ir, self._analysis, self._branches)
        search = Search(self._ir, made_up, goals, trial, budget + len(seeds))
        for seed in () if anew else seeds:
            await search.trial(seed)
        covered = set(search.reached)
        search.clear_trials()
        await search.explore(seeds)
        if not any(search.trials.values()):
            message = (
                "no generated scenario could run the spec; write one that runs, and others will be derived from it"
            )
            raise InterlockError(_CODE, message)
        chosen = search.choose(covered)
        if not chosen and (anew or not scenarios):
            chosen = [(next(filter(None, search.trials.values())), set())]
        return [(self._scenario(*each), each[0]) for each in chosen], search

    def _scenario(self, trial: Trial, goals: set[Goal]) -> dict[str, Json]:
        reasons = [words.partition(": ")[2] for branch, words in self._branches.items() if branch in goals]
        reasons += sorted({goal.words for goal in goals if isinstance(goal, Edge)})
        reasons = reasons or sorted({goal.words for goal in goals if not isinstance(goal, tuple)})
        used, world = trial.dry_run.script.used, dict(trial.world)
        for section in SECTIONS:
            kept = {name: entries for name, entries in world[section].items() if (section, name) in used}
            world[section] = {
                name: entries[0] if len(entries) == 1 and section != "signals" else entries
                for name, entries in kept.items()
            }
        expect = expectations.observed(trial.dry_run, self._order)
        return {
            "name": "; ".join(reasons) or "it runs",
            **{key: value for key, value in world.items() if value},
            "expect": expect,
        }

    def _write(self, scenarios: list[dict[str, Json]]) -> Path:
        suffixes = chain([""], (f"-{number}" for number in count(2)))
        files = (self._spec.with_name(f"{self._spec.stem}.scenarios.generated{suffix}.yaml") for suffix in suffixes)
        return write(next(file for file in files if not file.exists()), scenario_file(scenarios))


def scenario_file(scenarios: list[dict[str, Json]]) -> str:
    return _HEADER + as_yaml({"scenarios": scenarios})


def _as_data(scenario: World) -> dict[str, Json]:
    data = scenario.model_dump(by_alias=True, exclude_unset=True, exclude={"name", "expect"})
    for section, word in (("people", "does"), ("interrupts", "comes")):
        data[section] = {
            name: [entry[word] if entry.keys() == {word} else entry for entry in entries]
            for name, entries in data.get(section, {}).items()
        }
    return {key: value for key, value in data.items() if value is not None}
