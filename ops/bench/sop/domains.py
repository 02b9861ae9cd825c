"""Loads the SOP-Bench domains. Each has a spec, and a mapping that says what each column of its data is for."""

from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel

MAPPING = Path(__file__).with_name("domains.yaml")

Shape = str | list[Any] | dict[str, Any]
"""A type's name, a list of one shape, or a shape per field."""


class ToolColumns(BaseModel, extra="forbid"):
    returns: dict[str, Shape]
    by: str | None = None
    effect: bool = False


class Domain(BaseModel, extra="forbid"):
    name: str
    spec: Path
    key: str
    inputs: dict[str, Shape]
    scored: list[str]
    tools: dict[str, ToolColumns]

    @property
    def visible(self) -> dict[str, Shape]:
        """Every column that a workflow can see, as an input or through a tool."""
        return self.inputs | {name: shape for tool in self.tools.values() for name, shape in tool.returns.items()}


def load_domains(mapping: Path = MAPPING) -> dict[str, Domain]:
    """Loads the mapping. Each domain's spec is in `specs/`, beside it."""
    return {
        name: Domain(name=name, spec=mapping.parent / "specs" / f"{name}.yaml", **columns)
        for name, columns in yaml.safe_load(mapping.read_text(encoding="utf-8")).items()
    }
