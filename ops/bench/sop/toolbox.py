"""Builds any domain's tools. Each tool finds a row and returns some of its cells, and decides nothing."""

import inspect
import json
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any

from interlock.contracts import NotApplied, Toolbox, ToolError
from ops.bench.sop.domains import Domain, ToolColumns
from ops.bench.sop.rows import SCALARS, BadData, Row, cells, record_type

TOOLS_FILE = "toolspecs.json"
_ARGUMENT_TYPES: dict[str, Any] = SCALARS | {"array": list[Any], "object": dict[str, Any]}


def build_toolbox(folder: Path, domain: Domain, rows: Sequence[Row]) -> Toolbox:
    path = folder / domain.name / TOOLS_FILE
    upstream = {each["toolSpec"]["name"]: each["toolSpec"] for each in json.loads(path.read_bytes())}
    toolbox = Toolbox()
    for name, columns in domain.tools.items():
        if name not in upstream:
            raise BadData(f"{path} has no tool {name!r}")
        function = _lookup(domain, columns, rows, _parameters(upstream[name]["inputSchema"]["json"]))
        function.__doc__ = upstream[name].get("description")
        (toolbox.effect if columns.effect else toolbox.read)(f"sop.{name}")(function)
    return toolbox


def _parameters(schema: dict[str, Any]) -> list[inspect.Parameter]:
    """Returns the arguments' names and types only, since some of SOP-Bench's patterns and enums reject its own rows."""
    return [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            annotation=_ARGUMENT_TYPES[argument["type"]],
            default=inspect.Parameter.empty if name in schema.get("required", ()) else None,
        )
        for name, argument in schema["properties"].items()
    ]


def _lookup(
    domain: Domain, columns: ToolColumns, rows: Sequence[Row], parameters: list[inspect.Parameter]
) -> Callable[..., Awaitable[Any]]:
    key, visible, result = columns.by or domain.key, domain.visible, record_type(columns.returns)
    index = {row[key]: row for row in rows if row[key]}
    refusal = NotApplied if columns.effect else ToolError

    async def lookup(**arguments: Any) -> Any:
        if (row := index.get(arguments[key])) is None:
            raise refusal(f"no row has this {key}")
        # Arguments are compared only with visible columns, so that a refusal reveals no label.
        given = {name: visible[name] for name, value in arguments.items() if name in visible and value is not None}
        for name, value in cells(row, given).items():
            if arguments[name] != value:
                raise refusal(f"{name} does not match the row")
        try:
            return result.model_validate(cells(row, columns.returns))
        except (ValueError, SyntaxError):
            raise refusal("the row holds no result for this tool") from None

    lookup.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    lookup.__annotations__ = {each.name: each.annotation for each in parameters} | {"return": result}
    return lookup
