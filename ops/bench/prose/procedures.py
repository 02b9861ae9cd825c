"""SOP-Bench's procedures, as `compile` is given them, and the scoring of a compiled spec on their rows."""

import json
from copy import deepcopy
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from interlock.contracts.errors import InterlockError
from interlock.services.client import Client
from interlock.services.project import read_text
from ops.bench.sop.domains import Domain, Shape
from ops.bench.sop.rows import cells, read_rows
from ops.bench.sop.scoring import Outcome, outcome
from ops.bench.sop.trials import build_project, run_trial

_MAX_ENUM = 8
_LONGEST_EXAMPLE = 120


class Procedure:
    """One domain. Its text gains a last section, which says what a case brings and what its result is called."""

    def __init__(self, folder: Path, domain: Domain) -> None:
        self.name, self._domain, self._rows = domain.name, domain, read_rows(folder, domain)
        self.project = build_project(folder, domain, self._rows)
        for name, columns in domain.tools.items():
            self._describe_values(f"sop.{name}", columns.returns)
        inputs = "".join(f"- {name}: {json.dumps(shape)}\n" for name, shape in domain.inputs.items())
        self.text = (
            f"{read_text(folder / domain.name / 'sop.txt', 'invalid_input')}\n\n# Inputs of a case\n\n"
            f"A case brings these inputs and no others, as they were entered. Any may be blank or malformed."
            f"\n\n{inputs}\n"
            f"# Result\n\nThe result has at least these fields: {', '.join(f'`{each}`' for each in domain.scored)}.\n"
        )

    def _describe_values(self, tool: str, returns: dict[str, Shape]) -> None:
        """Adds to a tool's result schema what a real tool documents: a text's few values, or two examples.

        Upstream has no result schemas. A scored column is never described.
        """
        shapes = {name: shape for name, shape in returns.items() if name not in self._domain.scored}
        results = []
        for row in self._rows:
            try:
                results.append(cells(row, shapes))
            except (ValueError, SyntaxError):
                continue
        adapter: Any = self.project.tools[tool]
        schema = deepcopy(adapter.capability.result)
        _describe(schema, schema.pop("$defs", {}), results)
        adapter.capability = replace(adapter.capability, result=schema)

    async def grade(self, spec: Path) -> list[tuple[Outcome, bool]]:
        """Returns each row's outcome, and whether the text decides the row: whether the reference spec asks nobody."""
        domain, graded = self._domain, []
        references = await run_trial(self.project, domain, self._rows)
        async with Client(self.project) as client:
            declared, workflow = (await client.lower(spec)).inputs, (await client.publish(spec)).workflow
            for row, reference in zip(self._rows, references, strict=True):
                inputs = {name: value for name, value in cells(row, domain.inputs).items() if name in declared}
                try:
                    found = outcome(await client.run(workflow=workflow, inputs=inputs), row, domain.scored)
                except InterlockError:
                    found = "failed"
                graded.append((found, not reference.tasks))
        return graded


def _describe(schema: dict[str, Any], definitions: dict[str, Any], values: list[Any]) -> None:
    if "$ref" in schema:
        # Two columns of one shape share a definition, and have values of their own.
        schema.update(deepcopy(definitions[schema.pop("$ref").rpartition("/")[2]]))
    for name, field in schema.get("properties", {}).items():
        _describe(field, definitions, [each[name] for each in values if isinstance(each, dict) and name in each])
    if "items" in schema:
        _describe(schema["items"], definitions, [item for each in values if isinstance(each, list) for item in each])
    if schema.get("type") == "string" and (
        seen := list(dict.fromkeys(each for each in values if isinstance(each, str)))
    ):
        if len(seen) <= _MAX_ENUM:
            schema["enum"] = sorted(seen, key=lambda each: (not each, each))
        else:
            schema["examples"] = [each[:_LONGEST_EXAMPLE] for each in seen if each][:2] + [""] * ("" in seen)
