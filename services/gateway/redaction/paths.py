"""Paths into JSON values: those that a schema marks `writeOnly`, those that a template reads, and masking. Pure."""

import re
from collections.abc import Iterator
from urllib.parse import unquote

from interlock.contracts.cel import expressions, templates
from interlock.contracts.values import Json

# Keys from the top of a value down. `*` stands for each item of a list or value of a mapping.
Parts = tuple[str, ...]
# The name of an input or artifact, and a path within it.
Place = tuple[str, Parts]

_SELECTOR = r"""\s*(?:\.\s*(\w++)(?!\s*\()|\[\s*(?:'([^'\\]*)'|"([^"\\]*)"|[^\[\]]*)\s*\])"""
_CHAIN = re.compile(rf"(?<![\w.])([A-Za-z_]\w*+)((?:{_SELECTOR})*)")
_NESTED = ("items", "prefixItems", "additionalProperties", "unevaluatedProperties", "unevaluatedItems", "contains")
_ALTERNATIVES = ("allOf", "anyOf", "oneOf", "then", "else")


def write_only(schema: Json) -> set[Parts]:
    """Where a schema contains itself, all of the inner value counts."""
    known: dict[str, set[Parts]] = {"#": {()}}

    def referred(reference: str) -> set[Parts]:
        if reference not in known:
            target = _target(schema, reference)
            # It is walked twice, since only the first walk says whether it has any mark to repeat.
            known[reference] = set()
            if walk(target):
                known[reference] = {()}
                known[reference] = walk(target)
        return known[reference]

    def walk(part: Json) -> set[Parts]:
        if isinstance(part, list):
            return {path for each in part for path in walk(each)}
        if not isinstance(part, dict):
            return set()
        if part.get("writeOnly") is True:
            return {()}
        children = [
            *part.get("properties", {}).items(),
            *(("*", child) for child in part.get("patternProperties", {}).values()),
            *(("*", part.get(word)) for word in _NESTED),
        ]
        found = {(key, *path) for key, child in children for path in walk(child)}
        found |= walk([*map(part.get, _ALTERNATIVES), *part.get("dependentSchemas", {}).values()])
        return found | referred(part["$ref"]) if isinstance(part.get("$ref"), str) else found

    return walk(schema) if _has_mark(schema) else set()


def _has_mark(schema: Json) -> bool:
    if isinstance(schema, dict):
        return schema.get("writeOnly") is True or any(map(_has_mark, schema.values()))
    return isinstance(schema, list) and any(map(_has_mark, schema))


def _target(schema: Json, reference: str) -> Json:
    """A reference that is not a plain pointer may lead to a mark, so it counts as one."""
    if not reference.startswith("#/"):
        return {"writeOnly": True}
    try:
        for token in unquote(reference).split("/")[1:]:
            schema = schema[int(token) if isinstance(schema, list) else token.replace("~1", "/").replace("~0", "~")]
    except (LookupError, TypeError, ValueError):
        return {"writeOnly": True}
    return schema


def read_by(template: Json, parts: Parts = ()) -> Iterator[Place]:
    """What the value at `parts` of a rendered template is made from."""
    if isinstance(template, dict):
        for key, child in template.items():
            if not parts or parts[0] in (key, "*"):
                yield from read_by(child, parts[1:])
    elif isinstance(template, list):
        for child in template:
            yield from read_by(child, within_item(parts))
    elif isinstance(template, str):
        pieces = templates.split(template)
        for source in (piece.source for piece in pieces if isinstance(piece, templates.Hole)):
            is_copy = len(pieces) == 1 and _CHAIN.fullmatch(source.strip())
            places = list(_selected(source))
            yield from ((name, (*path, *parts) if is_copy else path) for name, path in places)
            # A name that no chain starts with is within an index, and counts whole.
            yield from ((name, ()) for name in expressions.names_in(source) - {name for name, _ in places})


def _selected(source: str) -> Iterator[Place]:
    names = expressions.names_in(source)
    for chain in _CHAIN.finditer(source):
        if chain[1] in names:
            yield chain[1], tuple("".join(keys) or "*" for keys in re.findall(_SELECTOR, chain[2]))


def within_item(parts: Parts) -> Parts:
    """The rest of a path, inside a list. A path may leave the list's `*` out."""
    return parts[1:] if parts and (parts[0] == "*" or parts[0].isdecimal()) else parts


def overlap(one: Parts, other: Parts) -> bool:
    """Whether either may lie within the other."""
    named = ([part for part in path if part != "*" and not part.isdecimal()] for path in (one, other))
    return all(a == b for a, b in zip(*named, strict=False)) or all(
        "*" in (a, b) or a == b for a, b in zip(one, other, strict=False)
    )


def masked(value: Json, parts: Parts, marker: str) -> Json:
    if parts and isinstance(value, list):
        return [masked(item, within_item(parts), marker) for item in value]
    if parts and isinstance(value, dict):
        return {key: masked(item, parts[1:], marker) if parts[0] in (key, "*") else item for key, item in value.items()}
    return marker


def values_at(value: Json, parts: Parts) -> Iterator[Json]:
    """What `masked` would hide."""
    if parts and isinstance(value, list):
        for item in value:
            yield from values_at(item, within_item(parts))
    elif parts and isinstance(value, dict):
        for key, item in value.items():
            if parts[0] in (key, "*"):
                yield from values_at(item, parts[1:])
    else:
        yield value


def leaves(value: Json, at: Parts = ()) -> Iterator[tuple[Parts, str]]:
    """Each string and number in a value, as text, with its path."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from leaves(item, (*at, key))
    elif isinstance(value, list):
        for item in value:
            yield from leaves(item, (*at, "*"))
    elif isinstance(value, float):
        yield at, str(value).removesuffix(".0")
    elif type(value) in (str, int) and value != "":
        yield at, str(value)
