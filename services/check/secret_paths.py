"""Paths into JSON values: finding the ones that a schema marks `writeOnly` or a template reads, and masking them."""

import re
from collections.abc import Iterator
from urllib.parse import unquote

from interlock.contracts.cel import expressions, templates
from interlock.contracts.values import Json

# A path into a JSON value, as its keys from the outermost in. `*` stands for every item of a list or every value of a
# mapping.
Parts = tuple[str, ...]
# The name of an input or artifact, and a path within it.
Place = tuple[str, Parts]

_SELECTOR = r"""\s*(?:\.\s*(\w++)(?!\s*\()|\[\s*(?:'([^'\\]*)'|"([^"\\]*)"|[^\[\]]*)\s*\])"""
_CHAIN = re.compile(rf"(?<![\w.])([A-Za-z_]\w*+)((?:{_SELECTOR})*)")
_NESTED = ("items", "prefixItems", "additionalProperties", "unevaluatedProperties", "unevaluatedItems", "contains")
_ALTERNATIVES = ("allOf", "anyOf", "oneOf", "then", "else")


def write_only(schema: Json) -> set[Parts]:
    """Returns the paths that a schema marks `writeOnly`.

    If a recursive schema has a `writeOnly` field, each nested occurrence of that schema is treated as `writeOnly` in
    full.
    """
    known: dict[str, set[Parts]] = {"#": {()}}

    def referred(reference: str) -> set[Parts]:
        if reference not in known:
            target = _target(schema, reference)
            # The first walk ignores recursion, and finds whether the target has any `writeOnly` path. If it has, the
            # second walk treats each recursive reference to the target as `writeOnly` in full.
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

    return walk(schema) if _has_write_only(schema) else set()


def _has_write_only(schema: Json) -> bool:
    if isinstance(schema, dict):
        return schema.get("writeOnly") is True or any(map(_has_write_only, schema.values()))
    return isinstance(schema, list) and any(map(_has_write_only, schema))


def _target(schema: Json, reference: str) -> Json:
    """Returns the schema that a `$ref` names. A reference that cannot be followed is assumed to be `writeOnly`."""
    if not reference.startswith("#/"):
        return {"writeOnly": True}
    try:
        for token in unquote(reference).split("/")[1:]:
            schema = schema[int(token) if isinstance(schema, list) else token.replace("~1", "/").replace("~0", "~")]
    except (LookupError, TypeError, ValueError):
        return {"writeOnly": True}
    return schema


def read_by(template: Json, parts: Parts = ()) -> Iterator[Place]:
    """Yields the places that a template reads to produce the value at `parts`."""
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
            # A name that does not start a path is used inside an index, like `i` in `a[i]`. Its whole value counts as
            # read.
            yield from ((name, ()) for name in expressions.names_in(source) - {name for name, _ in places})


def _selected(source: str) -> Iterator[Place]:
    names = expressions.names_in(source)
    for chain in _CHAIN.finditer(source):
        if chain[1] in names:
            yield chain[1], tuple("".join(keys) or "*" for keys in re.findall(_SELECTOR, chain[2]))


def within_item(parts: Parts) -> Parts:
    """Makes a path relative to one item of a list, by dropping the leading `*` or index if there is one."""
    return parts[1:] if parts and (parts[0] == "*" or parts[0].isdecimal()) else parts


def overlap(one: Parts, other: Parts) -> bool:
    """Returns whether either path may lie within the other."""
    named = ([part for part in path if part != "*" and not part.isdecimal()] for path in (one, other))
    return all(a == b for a, b in zip(*named, strict=False)) or all(
        "*" in (a, b) or a == b for a, b in zip(one, other, strict=False)
    )


def masked(value: Json, parts: Parts, marker: str) -> Json:
    """Returns a copy of the value, with `marker` in place of whatever is at `parts`."""
    if parts and isinstance(value, list):
        return [masked(item, within_item(parts), marker) for item in value]
    if parts and isinstance(value, dict):
        return {key: masked(item, parts[1:], marker) if parts[0] in (key, "*") else item for key, item in value.items()}
    return marker


def values_at(value: Json, parts: Parts) -> Iterator[Json]:
    """Yields the values that `masked` would hide."""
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
    """Yields the path and the text of each string and number in a value."""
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
