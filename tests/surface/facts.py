"""A surface is a set of facts, each one line of text. A later surface keeps it if it has every one of them."""

NEEDS = " needs only: "


def needs(subject, names):
    """What a caller must supply. A later version may need less, and never more."""
    return f"{subject}{NEEDS}{' '.join(sorted(names)) or '-'}"


def lost(released, today):
    """The released facts that no longer hold."""
    needed = {}
    for subject, found, names in (fact.partition(NEEDS) for fact in today):
        if found:
            needed.setdefault(subject, []).append(set(names.split()) - {"-"})

    def needs_less(fact):
        subject, _, names = fact.partition(NEEDS)
        return any(each <= set(names.split()) for each in needed.get(subject, ()))

    return sorted(fact for fact in set(released) - set(today) if not needs_less(fact))


def of_json(subject, value):
    """Each key of a document, with the type of its value."""
    if isinstance(value, dict):
        for key, child in value.items():
            yield f"{subject}.{key}"
            # These have schemas of their own.
            if key not in ("envelope", "spec"):
                yield from of_json(f"{subject}.{key}", child)
    elif isinstance(value, list):
        for child in value:
            yield from of_json(f"{subject}[]", child)
    elif value is not None:
        yield f"{subject} is {'boolean' if isinstance(value, bool) else 'text' if isinstance(value, str) else 'number'}"


def of_schema(name, schema):
    """Each field of a JSON Schema, by its path. The names under `$defs` are those of classes, and may change."""

    def resolved(node):
        return schema["$defs"][node["$ref"].rpartition("/")[2]] if "$ref" in node else node

    def walk(path, node, entered):
        if not isinstance(node, dict) or node.get("$ref", "") in entered:
            return
        if isinstance(default := node.get("default"), str | int | float):
            yield f"{path} defaults to {default!r}"
        if "$ref" in node:
            yield from walk(path, resolved(node), entered | {node["$ref"]})
            return
        for kind in [node["type"]] if isinstance(node.get("type"), str) else node.get("type", ()):
            yield f"{path} may be {kind}"
        for value in [*node.get("enum", ()), *([node["const"]] if "const" in node else ())]:
            yield f"{path} may be {value!r}"
        if "properties" in node:
            yield needs(path, node.get("required", ()))
        for key, child in node.get("properties", {}).items():
            yield f"{path}.{key}"
            yield from walk(f"{path}.{key}", child, entered)
        for index, child in enumerate(node.get("prefixItems", ())):
            yield from walk(f"{path}[{index}]", child, entered)
        yield from walk(f"{path}[]", node.get("items"), entered)
        for child in (node.get("additionalProperties"), *node.get("patternProperties", {}).values()):
            yield from walk(f"{path}.*", child, entered)
        members = [each for each in (*node.get("anyOf", ()), *node.get("oneOf", ())) if each.get("$ref") not in entered]
        objects = [each for each in members if "properties" in resolved(each)]
        # Steps hold steps, and each kind is described once.
        siblings = {each["$ref"] for each in objects if "$ref" in each} if len(objects) > 1 else set()
        for member in members:
            if member.get("$ref") in siblings:
                yield from walk(f"{path}<{_kind(resolved(member))}>", resolved(member), entered | siblings)
            else:
                yield from walk(path, member, entered)

    return walk(name, schema, frozenset())


def _kind(node):
    """What tells one member of a union from the others: its tag, or the first key that it needs."""
    required = [key for key in node.get("required", ()) if key != "id"]
    tags = [node["properties"][key]["enum"] for key in required if "enum" in node["properties"][key]]
    return next((tag[0] for tag in tags if len(tag) == 1), next(iter(required), ""))
