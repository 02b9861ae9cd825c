"""The prompts that the prose compiler sends to its model, and the schemas of the answers."""

from collections.abc import Iterable, Mapping, Sequence

from interlock.contracts.capabilities import Capability, Catalog
from interlock.contracts.types import from_schema
from interlock.contracts.types.shapes import Shape
from interlock.contracts.values import Json
from interlock.services.authoring.prose.clauses import Clause
from interlock.services.authoring.prose.model_client import compact, strict

TEXT: Json = {"type": "string"}
OBJECT: Json = {"type": "object"}
# The length is bounded, because a small model may otherwise never stop writing.
_NAME: Json = {"type": "string", "pattern": "^[a-z][a-z0-9_]{0,39}$"}

HEADER = """\
You are reading a procedure so that it can be automated. Give it a short name, say its objective in one sentence, and
list its inputs: only the values that one case must bring with it, never what a tool can look up. Answer in JSON."""
HEADER_SCHEMA = strict(
    workflow=_NAME,
    objective=TEXT,
    inputs={
        "type": "array",
        "items": strict(
            name=_NAME,
            type={"enum": ["string", "integer", "number", "boolean", "array", "object"]},
            from_outside={"type": "boolean"},
        ),
    },
)
LANGUAGE = """\
You translate a procedure into workflow steps, in JSON. Steps run from top to bottom, and each cites its clause ids.
{"clause":"c1","id":"parcel","call":"parcels.get","with":{"code":"${code}"}} looks something up, and names the result.
{"clause":"c2","if":"parcel.kilos > 20","then":[STEPS]} decides; "else" is optional.
 Conditions are CEL: && || ! == < >=
{"clause":"c3","id":"fee","set":"${parcel.kilos * 2}"} computes. Outside conditions, write expressions as "${...}".
{"clause":"c4","id":"sent","effect":"mail.send","with":{...},"key":"notice:${code}","rollback":"none"}
 changes something. Its key names what is changed, and is the same whenever that change is tried again.
{"clause":"c5","id":"choice","ask":{"role":"manager","question":"..."},"schema":{"type":"boolean"}} asks a person.
{"clause":"c6","id":"tone","agent":{"model":"MODEL","prompt":"..."},"with":{...},"schema":{...},"checks":{"name":"..."}}
 is for real judgment only. Whatever is a rule must be an expression.
{"clause":"c7","end":{"outcome":"accepted"}} finishes, in the text's own words. Nothing runs after it.
Use the text's numbers and comparisons exactly. Never invent a threshold, an order of precedence or a tool: put a
question instead. Set a clause aside only if it asks for nothing. Use only the kinds of step that the clauses call for.

For example, given the tool `call parcels.get with {code: string} gives {kilos: integer}` and these clauses:
c1: Find the parcel.
c2: A parcel of more than 20 kilos goes as "freight".
c3: Any other goes as "post".
the answer is:
{"steps":[{"clause":"c1","id":"parcel","call":"parcels.get","with":{"code":"${code}"}},\
{"clause":"c2","if":"parcel.kilos > 20","then":[{"clause":"c2","end":{"outcome":"freight"}}]},\
{"clause":"c3","end":{"outcome":"post"}}]}"""
JUDGE = """\
You check a translation. Do these workflow steps do what the clause says, no more and no less? Look hard at "unless",
"not", the direction of each comparison, and which branch has which outcome. Give your reason first. Answer in JSON."""
JUDGE_SCHEMA = strict(reason=TEXT, faithful={"type": "boolean"})
WALKER = """\
Follow the procedure for this one case, exactly as it is written. You are told what each tool would answer. Report the
look-ups that the procedure has you make, the changes that it has you make, whether it has you ask a person, and its
result. Give your reasoning first. Answer in JSON."""


def outline(shape: Shape, depth: int = 0) -> str:
    if shape.fields and depth < 3:
        return "{" + ", ".join(f"{name}: {outline(each, depth + 1)}" for name, each in shape.fields.items()) + "}"
    if shape.is_only("list") and depth < 3:
        return f"[{outline(shape.element(), depth + 1)}]"
    return "|".join(sorted(shape.kinds)) if len(shape.kinds) < 4 else "any"


def _described(tool: Capability) -> str:
    if tool.kind == "model":
        return f"model {tool.name}"
    takes, purpose = from_schema.shape_of(tool.arguments), tool.description.partition("\n")[0]
    signature = f"with {outline(takes) if takes.fields else '{}'} gives {outline(from_schema.shape_of(tool.result))}"
    return f"{'call' if tool.kind == 'read' else 'effect'} {tool.name} {signature}. {purpose}".rstrip()


def tools(catalog: Catalog) -> str:
    return "\n".join(["Tools:", *map(_described, catalog.values())])


def quoted(clauses: Iterable[Clause], answers: Mapping[str, str]) -> str:
    return "\n".join(
        f"{each.id}: {each.text}" + (f" (The owner adds: {answers[each.id]})" if each.id in answers else "")
        for each in clauses
    )


def _arguments(tool: Capability) -> Json:
    """Returns a schema that gives only the names of a tool's arguments, since any value may be an expression."""
    schema = tool.arguments if isinstance(tool.arguments, dict) else {}
    names: Json = {name: {} for name in schema.get("properties", ())}
    return OBJECT | {"properties": names} | {"required": schema.get("required", [])}


def steps_schema(catalog: Catalog, **more: Json) -> Json:
    """Returns the subset of the spec's schema that a draft may use.

    The subset gives a draft no way to allow untrusted data or to name a scope.
    """
    block = {"type": "array", "items": {"$ref": "#/$defs/step"}}
    named = {
        kind: [name for name, tool in catalog.items() if tool.kind == kind] for kind in ("read", "effect", "model")
    }

    def step(optional: dict[str, Json], **required: Json) -> Json:
        whole = strict(clause=TEXT, **required)
        return whole | {"properties": whole["properties"] | optional}

    checks = {"checks": {"type": "object", "additionalProperties": TEXT}}
    approval = strict(role=TEXT) | {"properties": {"role": TEXT, "when": TEXT}}
    kinds = [
        step({"else": block}, **{"if": TEXT, "then": block}),
        step({}, end=OBJECT),
        step({"writes": _NAME}, id=_NAME, set={}),
        step({}, id=_NAME, ask=strict(role=TEXT, question=TEXT), schema=OBJECT),
        step({"collect": {}}, **{"id": _NAME, "for_each": TEXT, "as": _NAME, "do": block}),
        step({"id": _NAME}, wait={"anyOf": [strict(**{"for": TEXT}), strict(signal=_NAME)]}),
        step({}, fail=TEXT),
    ]
    for name in named["read"]:
        kinds.append(step(checks, **{"id": _NAME, "call": {"enum": [name]}, "with": _arguments(catalog[name])}))
    for name in named["effect"]:
        required = {
            "id": _NAME,
            "effect": {"enum": [name]},
            "with": _arguments(catalog[name]),
            "key": TEXT,
            "rollback": {"enum": ["none", "tool"]},
        }
        kinds.append(step(checks | {"approval": approval}, **required))
    if named["model"]:
        agent = strict(model={"enum": named["model"]}, prompt=TEXT)
        kinds.append(step({}, **{"id": _NAME, "agent": agent, "with": OBJECT, "schema": OBJECT, **checks}))
    whole = strict(steps=block)
    return whole | {"properties": whole["properties"] | more, "$defs": {"step": {"anyOf": kinds}}}


def section_schema(catalog: Catalog, clauses: Sequence[Clause]) -> Json:
    ids = {"enum": [each.id for each in clauses]}
    return steps_schema(
        catalog,
        set_aside={"type": "array", "items": strict(clause=ids, reason=TEXT | {"minLength": 1})},
        questions={"type": "array", "items": strict(clause=ids, question=TEXT)},
        acceptance={"type": "object", "additionalProperties": TEXT},
    )


def section(catalog: Catalog, known: Mapping[str, Shape], text: str, is_last: bool) -> str:
    values = compact({name: outline(shape) for name, shape in known.items()}).replace('"', "")
    closing = (
        'These are the last clauses, so every path must reach an "end". '
        'You may add "acceptance": named conditions on `output`.'
        if is_last
        else 'More clauses follow, so "end" only where these clauses finish the case.'
    )
    wanted = 'Answer {"steps": [...]}, adding "set_aside" or "questions" if you need them.'
    return f"{tools(catalog)}\n\nValues so far: {values}\n\nClauses:\n{text}\n\n{wanted} {closing}"


def differential_schema(catalog: Catalog, output: Shape) -> Json:
    def some(kind: str, item: Json) -> Json:
        names = [name for name, tool in catalog.items() if tool.kind == kind]
        return {"type": "array", "items": item({"enum": names})} if names else {"type": "array", "maxItems": 0}

    result = (
        {"type": "object", "properties": {name: {} for name in output.fields}, "additionalProperties": False}
        if output.fields
        else {}
    )
    return strict(
        reasoning=TEXT,
        looked_up=some("read", lambda names: names),
        changes=some("effect", lambda names: strict(tool=names, args=OBJECT)),
        asks_a_person={"type": "boolean"},
        result=result,
    )
