"""Interlock's pytest plugin: it collects scenario files, and gives the `dry_run` fixture.

pytest imports this module wherever Interlock is installed, so it imports nothing from `interlock` until it is used.
It is outside `interlock` because, for a distribution with no ordinary top-level package, pytest rewrites the asserts of
any package that is named like one of its second-level ones, such as a user's own `services`.
"""

from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from pytest_interlock.locations import settings_for

if TYPE_CHECKING:
    from pytest_interlock.fixture import DryRunner

SUFFIXES = (".yaml", ".yml", ".json")


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("interlock_config", "Interlock's settings file. Default: the nearest interlock.yaml.", type="paths")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "interlock: a scenario from one of Interlock's scenario files")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.suffix not in SUFFIXES or ".scenarios" not in file_path.name:
        return None
    has_settings = settings_for(parent.config, file_path.parent) is not None
    if not (has_settings or parent.session.isinitpath(file_path)):
        return None
    from pytest_interlock.collection import collect_file

    return collect_file(file_path, parent, has_settings)


@pytest.fixture
def dry_run(request: pytest.FixtureRequest) -> "DryRunner":
    """Dry-runs an Interlock spec: `dry_run("pay.yaml", inputs, returns={...}, people={...})`. No tool is called."""
    from pytest_interlock.fixture import DryRunner

    return DryRunner(request.config, request.path.parent)
