"""Where taint starts: the parts of a value that an input or a tool declares `untrusted`."""

import re
from collections.abc import Iterable
from dataclasses import replace

from interlock.contracts.types.shapes import Shape, path_parts
from interlock.contracts.types.taint import Taint


def distrusted(shape: Shape, where: bool | Iterable[str], origin: str) -> Shape:
    """Taints the whole value as untrusted if `where` is True, or else the fields at the dotted paths in `where`.

    A path that meets a list applies to each item.
    """
    if isinstance(where, bool):
        return shape.tainted(Taint((origin,))) if where else shape
    for path in where:
        # A list has one shape for all its items, so a path to one item taints them all.
        shape = _distrust(shape, path_parts(re.sub(r"\[\d+\]", "[*]", path)), Taint((f"{origin}.{path}",)))
    return shape


def _distrust(shape: Shape, parts: list[str], taint: Taint) -> Shape:
    if not parts:
        return shape.tainted(taint)
    if parts[0] == "*":
        fields = {name: _distrust(each, parts[1:], taint) for name, each in shape.fields.items()}
        # A closed shape cannot taint the fields that its schema did not list, so the whole value is tainted.
        rest = _distrust(shape.other, parts[1:], taint)
        return shape.tainted(taint) if shape.closed else replace(shape, fields=fields, rest=rest)
    if "list" in shape.kinds and "map" not in shape.kinds:
        return replace(shape, rest=_distrust(shape.other, parts, taint))
    inner = shape.fields.get(parts[0]) or (None if shape.closed else shape.other)
    # If the path cannot be followed, or may lead through a list, no part is known to be trusted.
    if inner is None or "list" in shape.kinds:
        return shape.tainted(taint)
    return replace(shape, fields={**shape.fields, parts[0]: _distrust(inner, parts[1:], taint)})
