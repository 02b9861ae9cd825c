"""Finds the settings that apply to a folder."""

import os
from pathlib import Path

import pytest

NO_SETTINGS = (
    "there is no interlock.yaml in {} or above it; name the settings with interlock_config in pytest's settings"
)


def settings_for(config: pytest.Config, folder: Path) -> Path | None:
    """Returns the file that `interlock_config` names, or else the nearest `interlock.yaml` in or above the folder."""
    named: list[Path] = config.getini("interlock_config")
    nearest = (each / "interlock.yaml" for each in (folder, *folder.parents))
    return named[0] if named else next((file for file in nearest if file.is_file()), None)


def shown(config: pytest.Config, file: Path | str) -> str:
    """Returns a path as pytest prints it: from the folder in which pytest was started."""
    return os.path.relpath(file, config.invocation_params.dir)
