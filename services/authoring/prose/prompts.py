"""The parts that the prose compiler's prompts share: the procedure, the tools and the spec, as a model sees them."""

import json
from collections.abc import Iterable, Mapping

from interlock.contracts.capabilities import Capability, Catalog
from interlock.contracts.values import Json
from interlock.services.authoring.prose.clauses import Clause

TEXT: Json = {"type": "string"}
OBJECT: Json = {"type": "object"}
FLAG: Json = {"type": "boolean"}


def compact(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False)


def strict(**fields: Json) -> Json:
    """Returns the schema of an object with exactly these fields, in this order."""
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}


def list_of(item: Json) -> Json:
    return {"type": "array", "items": item}


def sections(parts: Mapping[str, str]) -> str:
    """Joins the parts of a request, each inside a tag. An empty part is left out."""
    return "\n\n".join(f"<{tag}>\n{text.rstrip()}\n</{tag}>" for tag, text in parts.items() if text)


def _untitled(schema: Json) -> Json:
    """Drops the titles that pydantic makes from names. A field that is called `title` stays."""
    if isinstance(schema, dict):
        return {key: _untitled(each) for key, each in schema.items() if key != "title" or not isinstance(each, str)}
    return [_untitled(each) for each in schema] if isinstance(schema, list) else schema


def _described(tool: Capability) -> str:
    if tool.kind == "model":
        return f"{tool.name} (a model)"
    traits = ["a read" if tool.kind == "read" else "an effect", *["authoritative"] * tool.authoritative]
    traits += ["can undo" if tool.can_undo else "cannot undo"] * (tool.kind == "effect")
    traits += ["its result is untrusted"] * bool(tool.untrusted)
    schemas = {"takes": tool.arguments, "gives": tool.result}
    schemas |= {"preview": tool.preview} if tool.preview not in (None, tool.arguments) else {}
    lines = [f"{tool.name} ({', '.join(traits)}) {' '.join(tool.description.split())}".rstrip()]
    return "\n".join([*lines, *(f"  {name}: {compact(_untitled(each))}" for name, each in schemas.items())])


def tools(catalog: Catalog) -> str:
    return "\n".join(map(_described, catalog.values())) or "There are no tools."


def procedure(clauses: Iterable[Clause], answers: Mapping[str, str], notes: Mapping[Clause, str] | None = None) -> str:
    """Lists a procedure with its own layout. Each clause is on a line, after its id and before any note or answer."""
    lines = []
    for each in clauses:
        text = f"`{each.text}`" if each.kind == "code" else each.text
        note = f"  <<{notes[each]}>>" if notes and each in notes else ""
        answer = f"  <<The owner adds: {answers[each.id]}>>" if each.id in answers else ""
        lines += [""] * (each.kind == "heading") + [f"[{each.id}] {each.marker}{text}{answer}{note}"]
    return "\n".join(lines).lstrip("\n")


def numbered(text: str) -> str:
    return "\n".join(f"{number:>3}| {line}" for number, line in enumerate(text.splitlines(), 1))
