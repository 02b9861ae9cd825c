"""Loads projects and compiles specs, once for each session, and runs them from synchronous code."""

import asyncio
import tempfile
from collections.abc import Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import pytest

from interlock.contracts.errors import InterlockError
from interlock.contracts.scenarios import Expect, Scenario
from interlock.contracts.values import Json
from interlock.services.authoring.dry_run import expectations
from interlock.services.authoring.dry_run.runner import DryRun, execute_dry_run
from interlock.services.authoring.dry_run.scenario_files import DryRuns
from interlock.services.authoring.dry_run.scripted import Script
from interlock.services.cli import diagnostics
from interlock.services.cli.terminal import escape_unsafe
from interlock.services.project import Project, read_text
from pytest_interlock import SUFFIXES
from pytest_interlock.locations import NO_SETTINGS, settings_for, shown

T = TypeVar("T")


def _wait_for(work: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine on an event loop of its own, and leaves the test's loop as it was."""

    def run() -> T:
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            return runner.run(work)

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(run).result()
    return run()


def explained(config: pytest.Config, error: InterlockError) -> str:
    """Returns what the command line would print for an error."""
    source = shown(config, error.source) if error.source else "spec"
    return escape_unsafe(diagnostics.render_all(error.diagnostics, source) or f"error[{error.code}]: {error.message}")


class Spec(DryRuns):
    """A compiled spec, whose scenarios can be run one at a time."""

    def __init__(self, project: Project, file: Path) -> None:
        super().__init__(project, file, None)
        self.project = project
        self._scenarios: dict[Path, list[Scenario]] = {}

    def problems(self, file: Path, index: int) -> list[str]:
        """Runs one scenario of a file, and returns why it fails, if it does."""
        if file not in self._scenarios:
            self._scenarios[file] = self.read(file)
        if index >= len(self._scenarios[file]):
            return ["the file has no scenarios"]
        scenario = self._scenarios[file][index]
        return self.differences(scenario.expect, self.execute(Script(scenario)))

    def scenario(self, written: dict[str, Json]) -> Scenario:
        """Checks a scenario that is in no file, exactly as one in a file is checked."""
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "scenario.json")
            file.write_bytes(msgspec.json.encode({"scenarios": [{"name": "dry run", **written}]}))
            try:
                return self.read(file)[0]
            except InterlockError as error:
                found = ("; ".join(filter(None, [each.message, each.hint])) for each in error.diagnostics)
                raise InterlockError(error.code, "\n".join(found) or error.message) from None

    def execute(self, script: Script) -> DryRun:
        return _wait_for(execute_dry_run(self.project, self._text, self._ir, script, self._principal))

    def differences(self, expect: Expect, dry_run: DryRun) -> list[str]:
        return list(map(escape_unsafe, expectations.differences(expect, dry_run, self._order)))

    def observed(self, dry_run: DryRun) -> dict[str, Json]:
        return expectations.observed(dry_run, self._order)


class Specs:
    """The specs that a session has compiled. A spec or settings file that a test rewrites is read again."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._projects: dict[tuple[Path, str], Project] = {}
        self._specs: dict[tuple[int, Path, str], Spec] = {}

    @staticmethod
    def of(config: pytest.Config) -> "Specs":
        return config.stash.setdefault(_KEY, Specs(config))

    def _project(self, folder: Path) -> Project:
        if (file := settings_for(self._config, folder)) is None:
            raise InterlockError("invalid_settings", NO_SETTINGS.format(folder))
        key = file, read_text(file, "invalid_settings") if file.is_file() else ""
        if key not in self._projects:
            self._projects[key] = Project.load(file)
        return self._projects[key]

    def find(self, name: str | Path, folder: Path) -> Spec:
        """Returns the spec in the file `name`, whose suffix may be left out, or else the workflow of that name."""
        file = next(filter(Path.is_file, self._candidates(str(name), folder)), None)
        if file is None:
            places = f"{shown(self._config, folder)}/, beside the settings, or in a folder that `workflows` names"
            raise InterlockError("not_found", f"there is no spec called {name} in {places}")
        project = self._project(file.parent if settings_for(self._config, file.parent) else folder)
        key = id(project), file, read_text(file, "invalid_spec")
        if key not in self._specs:
            self._specs[key] = Spec(project, file)
        return self._specs[key]

    def _candidates(self, name: str, folder: Path) -> Iterator[Path]:
        names = [name + suffix for suffix in (*SUFFIXES, "")]
        yield from (folder / each for each in names)
        if settings := settings_for(self._config, folder):
            yield from (settings.parent / each for each in names)
        yield from (self._config.rootpath / each for each in names)
        project = self._project(folder)
        yield from (project.folder / inner / each for inner in project.settings.workflows for each in names)
        if named := project.workflows.find(name):
            yield project.folder / named.path


_KEY = pytest.StashKey[Specs]()
