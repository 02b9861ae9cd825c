"""The workflows that a spec may call, as the compiler is given them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple


class WorkflowText(NamedTuple):
    """A workflow's spec. `file` is its path as the settings give it, or its name if it is a published one."""

    text: str
    file: str


@dataclass(frozen=True)
class Library:
    """Workflows by name."""

    workflows: Mapping[str, WorkflowText] = field(default_factory=dict)
    unreadable: tuple[str, ...] = ()
    """The files in the `workflows` folders that cannot be parsed. One of them may be a workflow that is missing."""
    ambiguous: Mapping[str, str] = field(default_factory=dict)
    """The names that several files have, each with a sentence that says which files."""


NO_WORKFLOWS = Library()
