"""`Shape` is the static type of a value: its possible JSON kinds, its fields, and its taint."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce

from interlock.contracts.json_schema.formats import DECIMAL, NATIVE, PLAIN
from interlock.contracts.types.taint import UNTAINTED, Taint

EVERY_KIND = frozenset({"null", "bool", "int", "double", "string", "list", "map"})
NUMBERS = frozenset({"int", "double"})
# A shape past these limits is widened. Otherwise steps that nest each other's values could double a shape's size at
# every step.
_MAX_SIZE = 4000
_MAX_DEPTH = 24
_WORDS = {
    "null": "null",
    "bool": "true or false",
    "int": "a whole number",
    "double": "a decimal number",
    "string": "text",
    "list": "a list",
    "map": "a mapping",
}


@dataclass(frozen=True)
class Shape:
    """What the compiler knows about a value. The default shape, `ANY`, says nothing."""

    kinds: frozenset[str] = EVERY_KIND
    """The JSON kinds that the value may have. The set is empty for the items of an empty list."""
    fields: Mapping[str, "Shape"] = field(default_factory=dict)
    closed: bool = False
    """Whether a mapping has no fields but those in `fields`."""
    rest: "Shape | None" = None
    """The shape of a list's items, or of a mapping's unlisted fields, if it is known."""
    required: frozenset[str] = frozenset()
    maybe_missing: frozenset[str] = frozenset()
    """The fields that were written on only some of the workflow's paths to the current step."""
    taint: Taint = UNTAINTED
    formats: frozenset[str] = frozenset()
    """The formats, such as `decimal`, that the value may have if it is a string.

    They also apply to any part of the value that has no shape of its own.
    """
    keys: "Shape | None" = None
    """The shape of a mapping's keys, if they are not plain text."""
    defaulted: frozenset[str] = frozenset()
    """The fields for which the value's schema has a default."""

    @property
    def other(self) -> "Shape":
        """`rest`, or the shape to assume when `rest` is unknown."""
        return self.rest or (Shape(formats=uncertain(self.formats)) if self.formats else ANY)

    @cached_property
    def all_formats(self) -> frozenset[str]:
        return any_format([self.formats, *(part.all_formats for part in (*self.parts, self.keys) if part)])

    @property
    def parts(self) -> list["Shape"]:
        return [*self.fields.values(), *filter(None, [self.rest])]

    @cached_property
    def all_taint(self) -> Taint:
        """The union of this value's taint and the taints of all its parts."""
        return taint_of(self.parts, self.taint)

    @cached_property
    def extent(self) -> tuple[int, int]:
        """The size and the depth of the shape's tree."""
        extents = [part.extent for part in self.parts]
        return 1 + sum(size for size, _ in extents), 1 + max((depth for _, depth in extents), default=0)

    @property
    def words(self) -> str:
        """The possible kinds in English, for a message."""
        return " or ".join(words for kind, words in _WORDS.items() if kind in self.kinds)

    def is_only(self, *kinds: str) -> bool:
        return bool(self.kinds) and self.kinds <= set(kinds)

    def cannot_be(self, *kinds: str) -> bool:
        return bool(self.kinds) and self.kinds.isdisjoint(kinds)

    def tainted(self, taint: Taint) -> "Shape":
        return self if taint == UNTAINTED else replace(self, taint=self.taint | taint)

    def get(self, name: str) -> "Shape | None":
        """The shape of a field, or None if the value cannot have that field."""
        if name in self.fields:
            return self.fields[name].tainted(self.taint)
        return None if self.closed or self.cannot_be("map") else self.other.tainted(self.taint)

    def element(self) -> "Shape":
        """The shape of any one item of a list, or value of a mapping."""
        others = [] if self.closed and "list" not in self.kinds else [self.other]
        return join([*self.fields.values(), *others]).tainted(self.taint)

    def widened(self) -> "Shape":
        """This shape without its parts. Their taints and formats move up to the whole value."""
        return Shape(self.kinds, taint=self.all_taint, formats=uncertain(self.all_formats))

    def only_formats(self) -> "Shape":
        """This shape with everything forgotten but the formats of its strings."""
        if not self.all_formats:
            return ANY
        fields = {name: each.only_formats() for name, each in self.fields.items()}
        keys = self.keys and self.keys.only_formats()
        return Shape(fields=fields, rest=self.rest and self.rest.only_formats(), formats=self.formats, keys=keys)

    def stored(self) -> "Shape":
        """The shape of the value once it is stored, which turns CEL's timestamps and durations into strings."""
        if not self._has_native:
            return self
        fields = {name: each.stored() for name, each in self.fields.items()}
        return replace(self, fields=fields, rest=self.rest and self.rest.stored(), formats=self.formats - {NATIVE})

    @cached_property
    def _has_native(self) -> bool:
        return NATIVE in self.formats or any(part._has_native for part in self.parts)

    def bounded(self) -> "Shape":
        """This shape, widened if it has grown too large."""
        size, depth = self.extent
        return self.widened() if size > _MAX_SIZE or depth > _MAX_DEPTH else self

    def map_taint(self, change: Callable[[Taint], Taint]) -> "Shape":
        fields = {name: each.map_taint(change) for name, each in self.fields.items()}
        return replace(self, fields=fields, rest=self.rest and self.rest.map_taint(change), taint=change(self.taint))


def of(*kinds: str, taint: Taint = UNTAINTED) -> Shape:
    return Shape(frozenset(kinds), taint=taint)


ANY = Shape()
NOTHING = of()
STRING = of("string")


def uncertain(formats: frozenset[str]) -> frozenset[str]:
    """The same formats, for a string that may also be ordinary text."""
    return formats and formats | {PLAIN}


def any_format(options: Iterable[frozenset[str]]) -> frozenset[str]:
    """The formats of a value that has any one of the sets in `options`."""
    typed = [each for each in options if each]
    found = frozenset[str]().union(*typed)
    return found if all(NATIVE in each for each in typed) else found - {NATIVE}


def _either_format(first: Shape, second: Shape) -> frozenset[str]:
    found = any_format([first.formats, second.formats])
    return uncertain(found) if any("string" in each.kinds and not each.formats for each in (first, second)) else found


def taint_of(shapes: Iterable[Shape], start: Taint = UNTAINTED) -> Taint:
    return reduce(lambda taint, shape: taint | shape.all_taint, shapes, start)


def record(fields: Mapping[str, Shape]) -> Shape:
    return Shape(frozenset({"map"}), fields, closed=True, required=frozenset(fields)).bounded()


def list_of(item: Shape) -> Shape:
    return Shape(frozenset({"list"}), rest=item).bounded()


def of_constant(value: object) -> Shape:
    kind = {type(None): "null", bool: "bool", int: "int", float: "double", str: "string"}.get(type(value))
    return of(kind) if kind else ANY


def join(shapes: Iterable[Shape]) -> Shape:
    """The union type: the shape of a value that may have any one of these shapes."""
    options = list(shapes)
    if len(options) <= 2:
        return reduce(_either, options) if options else NOTHING
    # Join by halves. Joining one at a time would copy all the fields gathered so far at each join.
    middle = len(options) // 2
    return _either(join(options[:middle]), join(options[middle:]))


def _either(first: Shape, second: Shape) -> Shape:
    if first is second or not second.kinds:
        return first.tainted(second.taint)
    if not first.kinds:
        return second.tainted(first.taint)
    maps = [each for each in (first, second) if "map" in each.kinds]
    fields: dict[str, Shape] = {}
    maybe_missing = set(first.maybe_missing | second.maybe_missing)
    for name in {**first.fields, **second.fields}:
        found = [each.fields.get(name) or (None if each.closed else each.other) for each in maps]
        fields[name] = join(filter(None, found))
        if None in found:
            maybe_missing.add(name)
    holders = [each for each in (first, second) if "list" in each.kinds or ("map" in each.kinds and not each.closed)]
    return Shape(
        first.kinds | second.kinds,
        fields,
        closed=bool(maps) and all(each.closed for each in maps),
        rest=join(each.other for each in holders) if first.rest or second.rest else None,
        required=frozenset.intersection(*(each.required for each in maps)) if maps else frozenset(),
        maybe_missing=frozenset(maybe_missing),
        taint=first.taint | second.taint,
        formats=(first.formats or second.formats) and _either_format(first, second),
        keys=join(each.keys or STRING for each in maps) if first.keys or second.keys else None,
        defaulted=first.defaulted | second.defaulted,
    ).bounded()


def narrowed(value: Shape, declared: Shape) -> Shape:
    """The shape of `value` after it has passed the schema `declared`. It keeps its taint and its unlisted fields."""
    if declared == ANY:
        return value
    # Validation turns an int into a float, or the reverse, as the schema says.
    kinds = (value.kinds | NUMBERS if value.kinds & NUMBERS else value.kinds) & declared.kinds or declared.kinds
    if declared.kinds >= NUMBERS and value.kinds & NUMBERS and not declared.taint.retyped:
        kinds = kinds - NUMBERS | value.kinds & NUMBERS
    unlisted = ANY if value.closed else value.other
    fields = {
        name: narrowed(value.fields.get(name, unlisted), declared.fields.get(name) or declared.other)
        for name in {**declared.fields, **value.fields}
    }
    rest = narrowed(value.other, declared.other) if value.rest or declared.rest else None
    # Validation lets unlisted fields through. If those are untrusted, the shape must stay open to keep their taint.
    closed = value.closed or (declared.closed and not unlisted.all_taint.untrusted)
    required = value.required | declared.required
    maybe_missing = value.maybe_missing - declared.required - declared.defaulted
    taint = value.taint | Taint(retyped=declared.taint.retyped)
    formats = _narrowed_formats(value.formats if kinds & {"string", "list", "map"} else frozenset(), declared.formats)
    keys, defaulted = declared.keys or value.keys, value.defaulted | declared.defaulted
    return Shape(kinds, fields, closed, rest, required, maybe_missing, taint, formats, keys, defaulted).bounded()


def _narrowed_formats(own: frozenset[str], declared: frozenset[str]) -> frozenset[str]:
    return next((each for each in (declared, own) if each and PLAIN not in each), own | declared)


def as_argument(value: Shape, declared: Shape) -> Shape:
    """The shape of a tool's arguments as the tool receives them, with the formats and defaults of its schema."""
    if not (declared.all_formats or declared.parts):
        return value
    fields = {
        name: as_argument(each, declared.fields.get(name) or declared.other) for name, each in value.fields.items()
    }
    for name, each in declared.fields.items() if "map" in value.kinds else ():
        if name not in fields and not value.closed:
            fields[name] = as_argument(value.other, each)
        elif name not in fields and name in declared.defaulted:
            fields[name] = each
    # A tool may turn a number into a decimal's text.
    kinds = value.kinds | {"string"} if value.kinds & NUMBERS and DECIMAL in declared.formats else value.kinds
    return replace(
        value,
        kinds=kinds,
        fields=fields,
        rest=as_argument(value.other, declared.other) if value.rest or declared.rest else None,
        maybe_missing=value.maybe_missing - declared.defaulted,
        formats=_narrowed_formats(value.formats, declared.formats),
        keys=declared.keys or value.keys,
    ).bounded()


def with_formats_of(value: Shape, other: Shape) -> Shape:
    """Adds the formats of `other` to `value`. Use it where `other` may replace `value`, as a fallback may."""
    if not other.all_formats:
        return value
    names = value.fields if value.closed else {**value.fields, **other.fields}
    fields = {
        name: with_formats_of(value.fields.get(name) or value.other, other.fields.get(name) or other.other)
        for name in names
    }
    rest = with_formats_of(value.other, other.other) if value.rest or other.rest else None
    return replace(value, fields=fields, rest=rest, formats=value.formats or uncertain(other.formats)).bounded()


def merged(first: Shape, second: Shape) -> Shape:
    """The shape of `merge()` on two closed mappings.

    At run time, either mapping may still hold unlisted fields. Those fields carry that mapping's taint.
    """
    fields = {}
    for key in {**first.fields, **second.fields}:
        sources = [second.get(key)] if key in second.required else [first.get(key), second.get(key)]
        fields[key] = join(filter(None, sources)).tainted(second.taint)
    unlisted = first.taint | second.taint
    shape = record(fields)
    return replace(shape, closed=False, rest=ANY.tainted(unlisted)) if unlisted.untrusted else shape


def path_parts(path: str) -> list[str]:
    """Splits a dotted path such as `lines[*].sku`. The part `*` stands for every list item or mapping value."""
    return re.sub(r"\[\*?\]", ".*", path).removeprefix(".").split(".")


def dead_end(shape: Shape, parts: list[str]) -> tuple[str, Shape] | None:
    """Follows a path into a shape.

    Returns the first part that does not exist, with the shape that lacks that part. Returns None if the path exists.
    """
    for part in parts:
        if part == "*":
            shape = shape.element()
            continue
        while shape.is_only("list", "null") and "list" in shape.kinds:
            shape = shape.element()
        if (inner := shape.get(part)) is None:
            return part, shape
        shape = inner
    return None
