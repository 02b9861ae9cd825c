"""`interlock test`: a spec's scenario files, run and reported, and new ones written."""

import glob
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

from msgspec import Struct
from pydantic import ValidationError

from interlock.contracts import documents, validation
from interlock.contracts.errors import ErrorCode, FieldPath, InterlockError, did_you_mean
from interlock.contracts.ir import IR, Wait
from interlock.contracts.positions import Finding
from interlock.contracts.scenarios import Scenario, ScenarioFile, World
from interlock.contracts.step_ref import StepRef
from interlock.contracts.values import Json
from interlock.services.authoring.dry_run import coverage, expectations
from interlock.services.authoring.dry_run.comparisons import Comparison
from interlock.services.authoring.dry_run.generation import Goal, Search, Trial
from interlock.services.authoring.dry_run.mutations import Worlds
from interlock.services.authoring.dry_run.runner import DryRun, rehearse
from interlock.services.authoring.dry_run.scripted import Script
from interlock.services.authoring.yaml_writer import as_yaml, write
from interlock.services.gateway.submissions import compile_text
from interlock.services.project import Project, read_text

_CODE: ErrorCode = "invalid_input"
_TRIAL_MOVES = 60
_HEADER = """\
# Generated. Each `expect` records what the spec did, not what it ought to do:
# read them against your procedure before you keep them.
"""


class Verdict(Struct):
    name: str
    file: str
    ok: bool
    problems: list[str]


class Coverage(Struct):
    covered: int
    total: int
    missing: list[str]


class Generated(Struct):
    file: str | None
    scenarios: int
    trials: int
    thresholds_not_reached: list[str]


class Report(Struct, omit_defaults=True):
    ok: bool
    passed: int
    failed: int
    scenarios: list[Verdict]
    coverage: Coverage
    generated: Generated | None = None


class DryRuns:
    def __init__(self, project: Project, spec: Path | str, principal: str | None) -> None:
        """`spec` is a file, or a spec's text."""
        self._project, self._spec = project, spec if isinstance(spec, Path) else Path("spec")
        self._text = read_text(spec, "invalid_spec") if isinstance(spec, Path) else spec
        self._principal = principal or project.settings.default_principal
        compiled = compile_text(self._text, project.catalog, project.settings, None)
        if compiled.ir is None or compiled.analysis is None:
            first = compiled.diagnostics[0]
            raise InterlockError(first.code, first.message, diagnostics=compiled.diagnostics, source=str(self._spec))
        self._ir, self._analysis = compiled.ir, compiled.analysis
        self._order = expectations.StepOrder(self._ir, self._analysis)
        self._ways = coverage.ways(self._ir, self._analysis)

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
            found = list(_unknown_names(parsed, self._ir, set(self._project.catalog)))
            found += _unknown_people(parsed, self._project.settings.principals)
        except ValidationError as error:
            found = list(validation.findings(error, ScenarioFile, document.value, _CODE))
        if found:
            raise InterlockError(_CODE, found[0].message, diagnostics=map(document.locate, found), source=str(file))
        return parsed.filled()

    async def run(self, files: Sequence[Path], on_verdict: Callable[[Verdict], None]) -> Report:
        verdicts, every = [], [(file, scenario) for file in files for scenario in self.read(file)]
        taken: set[coverage.Way] = set()
        for file, scenario in every:
            rehearsal = await rehearse(self._project, self._text, self._ir, Script(scenario), self._principal)
            problems = list(expectations.differences(scenario.expect, rehearsal, self._order))
            taken |= coverage.taken(self._ir, rehearsal.events)
            verdicts.append(Verdict(scenario.name, str(file), not problems, problems))
            on_verdict(verdicts[-1])
        missing = [words for way, words in self._ways.items() if way not in taken]
        passed = sum(verdict.ok for verdict in verdicts)
        covered = Coverage(len(self._ways) - len(missing), len(self._ways), missing)
        return Report(passed == len(verdicts) > 0, passed, len(verdicts) - passed, verdicts, covered)

    async def generate(self, files: Sequence[Path], budget: int, on_trial: Callable[[], None]) -> Generated:
        """Writes a new file, so that nothing a person has read or changed is replaced."""
        found, search = await self.search(
            [scenario for file in files for scenario in self.read(file)], budget, on_trial
        )
        unreached = [
            _edge_words(each, side)
            for each in search.thresholds
            for side in (True, False)
            if (each, side) not in search.reached
        ]
        file = self._write([scenario for scenario, _ in found]) if found else None
        return Generated(str(file) if file else None, len(found), len(search.trials), list(dict.fromkeys(unreached)))

    async def search(
        self, scenarios: Sequence[Scenario], budget: int, on_trial: Callable[[], None]
    ) -> tuple[list[tuple[dict[str, Json], Trial]], Search]:
        """New scenarios for what those given do not cover, each with its trial."""

        async def trial(world: World) -> DryRun:
            on_trial()
            return await rehearse(self._project, self._text, self._ir, Script(world), self._principal, _TRIAL_MOVES)

        seeds: list[dict[str, Json]] = [
            {"inputs": {}, "tools": {}, "people": {}, "signals": {}} | _as_data(each) for each in scenarios
        ]
        made_up = Worlds(self._ir, self._analysis, self._project.catalog)
        search = Search(self._ir, made_up, trial, budget + len(seeds))
        for seed in seeds:
            await search.trial(seed)
        covered = set(search.reached)
        search.forget_leads()
        await search.explore(seeds, set(self._ways))
        if not any(search.trials.values()):
            message = "no made-up world got through the spec; write one scenario that runs, and more are built from it"
            raise InterlockError(_CODE, message)
        chosen = search.choose(covered)
        if not chosen and not scenarios:
            chosen = [(next(filter(None, search.trials.values())), set())]
        return [(self._scenario(*each), each[0]) for each in chosen], search

    def _scenario(self, trial: Trial, goals: set[Goal]) -> dict[str, Json]:
        reasons = [words.partition(": ")[2] for way, words in self._ways.items() if way in goals]
        reasons += sorted({_edge_words(goal[0], bool(goal[1])) for goal in goals if isinstance(goal[0], Comparison)})
        used, world = trial.rehearsal.script.used, dict(trial.world)
        for section in ("tools", "people", "signals"):
            kept = {name: turns for name, turns in world[section].items() if (section, name) in used}
            world[section] = {
                name: turns[0] if len(turns) == 1 and section != "signals" else turns for name, turns in kept.items()
            }
        expect = expectations.observed(trial.rehearsal, self._order)
        return {
            "name": "; ".join(reasons) or "it runs",
            **{key: value for key, value in world.items() if value},
            "expect": expect,
        }

    def _write(self, scenarios: list[dict[str, Json]]) -> Path:
        number = 1
        while (
            file := self._spec.with_name(f"{self._spec.stem}.scenarios.generated{f'-{number}' * (number > 1)}.yaml")
        ).exists():
            number += 1
        return write(file, scenario_file(scenarios))


def scenario_file(scenarios: list[dict[str, Json]]) -> str:
    return _HEADER + as_yaml({"scenarios": scenarios})


def _edge_words(comparison: Comparison, holds: bool) -> str:
    return f"{comparison.text} {'just holds' if holds else 'just fails'}"


def _as_data(scenario: Scenario) -> dict[str, Json]:
    data = scenario.model_dump(by_alias=True, exclude_unset=True, exclude={"name", "expect"})
    data["people"] = {
        name: [turn if "by" in turn else turn.get("does", turn) for turn in turns]
        for name, turns in data.get("people", {}).items()
    }
    return {key: value for key, value in data.items() if value is not None}


def _worlds(parsed: ScenarioFile) -> Iterator[tuple[FieldPath, World]]:
    yield ("defaults",), parsed.defaults
    yield from ((("scenarios", index), each) for index, each in enumerate(parsed.scenarios))


def _unknown_people(parsed: ScenarioFile, principals: Collection[str]) -> Iterator[Finding]:
    for path, world in _worlds(parsed):
        for step, turns in world.people.items():
            for name in (name for turn in turns for name in turn.by or () if name not in principals):
                hint = did_you_mean(name, principals) or f"choose from: {', '.join(principals) or 'none'}"
                yield Finding(_CODE, f"the settings have no principal {name!r}", (*path, "people", step), hint)


def _unknown_names(parsed: ScenarioFile, ir: IR, capabilities: set[str]) -> Iterator[Finding]:
    """A misspelt name would silently script nothing."""
    known = {
        "tools": {
            *ir.steps,
            *capabilities,
            *(f"{step.id}/{each.name}" for step in ir.steps.values() for each in step.assessors),
        },
        "people": set(ir.steps),
        "signals": {step.signal for step in ir.steps.values() if isinstance(step, Wait) and step.signal},
    }
    for path, world in _worlds(parsed):
        for section, names in known.items():
            for name in getattr(world, section):
                if StepRef.parse(name).original.name not in names and not (
                    "]." in name and StepRef.parse(name).id in names
                ):
                    hint = did_you_mean(name, names) or f"choose from: {', '.join(sorted(names)) or 'none'}"
                    yield Finding(
                        _CODE, f"the spec has nothing called {name!r}", (*path, section, name), hint, on_key=True
                    )
