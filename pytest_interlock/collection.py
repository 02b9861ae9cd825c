"""Makes a test of each scenario in a file.

Collecting only reads the file. The project's tools are imported, and the spec is compiled, when a scenario first runs.
So a broken spec fails its own scenarios, and does not stop the session as an error in collection would.
"""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pytest

from interlock.contracts import documents
from interlock.contracts.errors import InterlockError
from interlock.contracts.positions import Finding
from pytest_interlock import SUFFIXES
from pytest_interlock.locations import shown

_SCENARIOS_KEY = re.compile(r"""(^|[{,])\s*["']?scenarios["']?\s*:""", re.MULTILINE)
_WORKFLOW_KEY = re.compile(r"""(^|[{,])\s*["']?workflow["']?\s*:""", re.MULTILINE)


def _text(file: Path) -> str:
    """Returns a file's text. A file that cannot be read has none, and its test reports why."""
    with suppress(OSError, InterlockError):
        return documents.decode(file.read_bytes(), file.name, "invalid_input")
    return ""


def collect_file(file: Path, parent: pytest.Collector, has_settings: bool) -> "ScenarioFile | None":
    """Returns a collector for a file that is named like a scenario file, unless it belongs to some other tool."""
    beside = (file.with_name(spec_name(file) + suffix) for suffix in SUFFIXES)
    has_spec = any(_WORKFLOW_KEY.search(_text(each)) for each in beside)
    is_ours = has_spec or (has_settings and _holds_scenarios(_text(file)))
    return ScenarioFile.from_parent(parent, path=file) if is_ours else None


def spec_name(file: Path) -> str:
    return file.name.rpartition(".scenarios")[0]


def _holds_scenarios(text: str) -> bool:
    try:
        value = documents.load_value(text, "invalid_input")
    except InterlockError:
        return bool(_SCENARIOS_KEY.search(text))
    is_list = isinstance(value, dict) and isinstance(value.get("scenarios"), list)
    return is_list and value.keys() <= {"defaults", "scenarios"}


class ScenarioFile(pytest.File):
    """A scenario file. If its scenarios cannot be listed, it has one test, which fails with the reason."""

    def collect(self) -> Iterator[pytest.Item]:
        seen: Counter[str] = Counter()
        for index, (title, line) in enumerate(self._listed() or [("scenarios", 1)]):
            # A test's id is one line, and pytest splits it at "::".
            name = re.sub(":{2,}", ":", " ".join(title.split())) or "scenario"
            seen[name] += 1
            name += f" ({seen[name]})" * (seen[name] > 1)
            yield ScenarioItem.from_parent(self, name=name, index=index, line=line)

    def _listed(self) -> list[tuple[str, int]]:
        """Returns each scenario's name and line."""
        try:
            document = documents.load(_text(self.path), "invalid_input")
            names = [str(each["name"]) for each in document.value["scenarios"]]
        except (InterlockError, LookupError, TypeError):
            return []
        places = (Finding("invalid_input", "", ("scenarios", index)) for index in range(len(names)))
        return [(name, document.locate(place).line) for name, place in zip(names, places, strict=True)]


class ScenarioItem(pytest.Item):
    """One scenario, which passes if `interlock test` would pass it."""

    def __init__(self, *, index: int, line: int, **options: Any) -> None:
        super().__init__(**options)
        self._index, self._line = index, line
        self.add_marker("interlock")

    def runtest(self) -> None:
        from pytest_interlock.specs import Specs, explained

        try:
            spec = Specs.of(self.config).find(spec_name(self.path), self.path.parent)
            problems = spec.problems(self.path, self._index)
        except InterlockError as error:
            problems = [explained(self.config, error)]
        if problems:
            place = f"{shown(self.config, self.path)}:{self._line}: {self.name}"
            pytest.fail("\n".join([*problems, "", place]), pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, self._line - 1, self.name
