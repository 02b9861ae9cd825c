"""Assembles a draft spec from the steps that the model wrote for each section of the text."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from interlock.contracts.capabilities import Catalog
from interlock.contracts.values import Json
from interlock.services.authoring.prose.clauses import Clause
from interlock.services.authoring.prose.obligations import Violation
from interlock.services.authoring.yaml_writer import as_yaml

_SECTION_CHARACTERS = 1500


@dataclass
class Section:
    """The clauses that are drafted in one request, with the model's answer."""

    clauses: list[Clause]
    answer: dict[str, Json] = field(default_factory=lambda: {"steps": []})


def sections(clauses: Sequence[Clause]) -> list[Section]:
    """Groups the clauses into sections that are short enough for a small model.

    A section ends at a heading where possible.
    """
    found: list[Section] = []
    for clause in (each for each in clauses if each.normative):
        size = sum(len(each.text) for each in found[-1].clauses) if found else 0
        new_part = bool(found) and found[-1].clauses[-1].title != clause.title
        if not found or size > (_SECTION_CHARACTERS / 3 if new_part else _SECTION_CHARACTERS):
            found.append(Section([]))
        found[-1].clauses.append(clause)
    return found


@dataclass
class Draft:
    """A spec that is being drafted, section by section."""

    header: dict[str, Json]
    sections: list[Section]
    catalog: Catalog
    source: dict[str, Json]
    owner: str

    def document(self, upto: int | None = None) -> dict[str, Json]:
        parts = [section.answer for section in self.sections[:upto]]
        steps = [step for part in parts for step in part["steps"]]
        set_aside = {each["clause"]: each["reason"] for part in parts for each in part.get("set_aside", ())}
        inputs = {
            each["name"]: {"schema": {"type": each["type"]}} | ({"untrusted": True} if each["from_outside"] else {})
            for each in self.header["inputs"]
        }
        acceptance = {name: check for part in parts for name, check in part.get("acceptance", {}).items()}
        return {
            "version": 1,
            "workflow": self.header["workflow"][:64],
            "source": self.source | ({"set_aside": set_aside} if set_aside else {}),
            "intent": {"owner": self.owner, "objective": self.header["objective"] or self.header["workflow"]},
            "inputs": inputs,
            "capabilities": sorted(
                {
                    name
                    for name in _values(steps, ("call", "effect", "model"))
                    if isinstance(name, str) and name in self.catalog
                }
            ),
            "steps": steps,
            "acceptance": acceptance or _named_outcomes(steps),
        }

    def text(self) -> str:
        return as_yaml(self.document())

    def blame(self, violation: Violation) -> list[Section]:
        """Returns the sections to draft again because of a violation.

        A difference that a dry run found, and that names no step or clause, may come from any section that has an `if`,
        `end` or `effect` step.
        """
        if index := re.match(r"steps\[(\d+)\]", violation.path or ""):
            owners = [section for section in self.sections for _ in section.answer["steps"]]
            return owners[int(index[1]) : int(index[1]) + 1]
        cited = [section for section in self.sections if any(each.id == violation.clause for each in section.clauses)]
        deciding = [
            section for section in self.sections if any(_values(section.answer["steps"], ("if", "end", "effect")))
        ]
        return cited or (deciding if violation.layer == "dry_run" else []) or self.sections[-1:]

    def questions(self, answers: Mapping[str, str]) -> list[dict[str, str]]:
        return [
            each
            for section in self.sections
            for each in section.answer.get("questions", ())
            if each["clause"] not in answers
        ]


def _values(value: Json, keys: tuple[str, ...]) -> Iterator[Json]:
    if isinstance(value, dict):
        yield from (value[key] for key in keys if key in value)
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _values(child, keys)


def _named_outcomes(steps: Json) -> dict[str, str]:
    """Returns default acceptance checks: each field that every `end` returns must have a value."""
    ends = [end for end in _values(steps, ("end",)) if isinstance(end, dict)]
    shared = [key for key in (ends[0] if ends else ()) if key.isidentifier() and all(key in end for end in ends)]
    return {f"has_{key}": f"output.{key} != null" for key in shared} or {"has_output": "size(output) > 0"}
