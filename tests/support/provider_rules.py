"""What the hosted providers document about a request's schemas and tools, written apart from the adapter.

Each function yields the reasons for which the provider would refuse a request.
"""

import json
import re

FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
CORE = {"type", "properties", "required", "additionalProperties", "items", "enum", "anyOf", "$ref", "$defs"}
CORE |= {"description", "title"}
OPENAI_BOUNDS = {"pattern", "format", "minLength", "maxLength", "minItems", "maxItems", "multipleOf"}
OPENAI_BOUNDS |= {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
GEMINI = CORE | {"$id", "$anchor", "format", "prefixItems", "minItems", "maxItems", "minimum", "maximum", "oneOf"}


def nodes(schema, depth=0):
    """Yields every schema in a schema, with the number of objects that it is inside."""
    yield schema, depth
    if isinstance(schema, dict):
        for each in schema.get("properties", {}).values():
            yield from nodes(each, depth + 1)
        for each in [*schema.get("anyOf", ()), *([schema["items"]] if "items" in schema else ())]:
            yield from nodes(each, depth)
        for each in schema.get("$defs", {}).values():
            yield from nodes(each)


def _is(node, kind):
    return isinstance(node, dict) and (kind == node.get("type") or kind in list(node.get("type", ())))


def _recurses(root, node, path=("#",)):
    inside = {key: value for key, value in node.items() if key != "$defs"}
    references = [each["$ref"] for each, _ in nodes(inside) if isinstance(each, dict) and "$ref" in each]
    return any(
        each in path or _recurses(root, root["$defs"][each.removeprefix("#/$defs/")], (*path, each))
        for each in references
    )


def _top(schema):
    if schema.get("type") != "object" or schema.keys() & {"anyOf", "oneOf", "allOf", "enum", "not"}:
        yield "the top of a schema must be a plain object"


def _subset(schema, keywords, closed):
    for node, _ in nodes(schema):
        if not isinstance(node, dict) or not node.keys() & {"type", "anyOf", "$ref"}:
            yield f"{node} has no type"
            continue
        yield from (f"{keyword} is not supported" for keyword in node.keys() - keywords)
        if "$ref" in node and (len(node) > 1 or not re.fullmatch(r"#(/\$defs/[^/]+)?", node["$ref"])):
            yield f"{node} is not a bare reference to a definition"
        if closed and _is(node, "object") and node.get("additionalProperties") is not False:
            yield "an object must be closed"
        if _is(node, "array") and "items" not in node:
            yield "an array must have items"
        if any(isinstance(each, dict | list) for each in node.get("enum", ())):
            yield "an enum may hold only scalars"


def _openai_schema(schema, strict, azure):
    yield from _top(schema)
    if any(_is(node, "array") and "items" not in node for node, _ in nodes(schema)):
        yield "an array must have items"
    if strict:
        yield from _subset(schema, CORE if azure else CORE | OPENAI_BOUNDS, closed=True)
        found = [(node, depth) for node, depth in nodes(schema) if isinstance(node, dict)]
        for node, _ in found:
            if sorted(node.get("required", ())) != sorted(node.get("properties", ())):
                yield "every property must be required"
            if node.get("format", "date") not in FORMATS or re.search(r"\(\?[=!<]", node.get("pattern", "")):
                yield f"{node} has an unsupported format or pattern"
        sizes = [sum(len(node.get(key, ())) for node, _ in found) for key in ("properties", "enum")]
        for size, limit in zip(
            [*sizes, max(d for _, d in found)], (100, 500, 5) if azure else (5000, 1000, 10), strict=True
        ):
            if size > limit:
                yield f"{size} is over the limit of {limit}"


def _openai(request, azure):
    tools = [each.get("function", each) for each in request.get("tools", ())]
    for tool in tools:
        yield from _openai_schema(tool["parameters"], tool.get("strict"), azure)
        if azure and tool.get("strict") and request.get("parallel_tool_calls", True):
            yield "strict tools need parallel_tool_calls: false"
        # Where `strict` is left out, the Responses API takes it to be true.
        if "input" in request and "strict" not in tool:
            yield "strict is not stated"
    if answer := answer_format(request):
        yield from _openai_schema(*answer, azure)
    if request["model"].startswith("gpt-5") and request.keys() & {"max_tokens", "temperature"}:
        yield "a reasoning model takes neither max_tokens nor temperature"


def _anthropic(request):
    strict = [tool["input_schema"] for tool in request.get("tools", ()) if tool.get("strict")]
    strict += [answer[0]] if (answer := answer_format(request)) else []
    for tool in request.get("tools", ()):
        yield from _top(tool["input_schema"])
    for schema in strict:
        # Anthropic's SDK takes the type away from an enum.
        typed = json.loads(
            json.dumps(schema),
            object_hook=lambda node: {"type": "string"} | node if isinstance(node.get("enum"), list) else node,
        )
        yield from _subset(typed, CORE | {"const", "format", "default"}, closed=True)
        yield from ["a schema is recursive"] if _recurses(schema, schema) else []
    found = [node for schema in strict for node, _ in nodes(schema)]
    if sum(len(node.get("properties", ())) - len(node.get("required", ())) for node in found) > 24:
        yield "there are over 24 optional parameters"
    if sum("anyOf" in node or isinstance(node.get("type"), list) for node in found) > 16:
        yield "there are over 16 unions"
    if any(node.get("format", "uri") not in FORMATS | {"uri"} for node in found):
        yield "a format is not supported"


def _gemini(request):
    tools = [
        each["parameters_json_schema"] for group in request.get("tools", ()) for each in group["functionDeclarations"]
    ]
    is_validated = request.get("toolConfig", {}).get("functionCallingConfig", {}).get("mode") == "VALIDATED"
    for schema in tools:
        yield from _top(schema)
    for schema in [*(tools if is_validated else ()), *([answer[0]] if (answer := answer_format(request)) else ())]:
        yield from _subset(schema, GEMINI, closed=False)
        yield from ["a schema is recursive"] if _recurses(schema, schema) else []
        if any(type(each) not in (str, int, float) for node, _ in nodes(schema) for each in node.get("enum", ())):
            yield "an enum may hold only strings and numbers"


def answer_format(request):
    """Returns the schema that a request gives for its answer and whether that is enforced, or None."""
    if found := request.get("response_format", {}).get("json_schema") or request.get("text", {}).get("format"):
        return found["schema"], bool(found.get("strict"))
    found = request.get("output_config", {}).get("format", {}).get("schema")
    found = found or request.get("generationConfig", {}).get("responseJsonSchema")
    return (found, True) if found else None


def refusals(form, request):
    """Lists the rules that a request breaks. `form` is a key of `providers.HOSTED`."""
    tools = [tool for each in request.get("tools", ()) for tool in each.get("functionDeclarations", [each])]
    names = [tool.get("function", tool)["name"] for tool in tools]
    misnamed = [
        f"{name} is no name for a tool" for name in names if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", name)
    ]
    if form in ("anthropic", "gemini"):
        return [*misnamed, *(_anthropic if form == "anthropic" else _gemini)(request)]
    return [*misnamed, *_openai(request, azure=form.startswith("azure"))]
