"""Builds a form from a JSON Schema, and reads what was posted as a value. The gateway validates that value again.

A form starts from a value, such as a review's candidate. Whatever the person did not edit stays exactly as it was.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count

from msgspec import UNSET

from interlock.contracts.errors import FieldPath, InterlockError, path_text
from interlock.contracts.json_schema import formats, schemas
from interlock.contracts.values import Json
from interlock.services.console import typed_values
from interlock.services.console.form_schemas import Flat, Kind, flatten
from interlock.services.console.markup import json_text, visible
from interlock.services.console.typed_values import Unreadable

MAX_FIELDS = 300
"""A value that starts with more fields than this is written as JSON."""
_MAX_POSTED_FIELDS = 2000
_ROOT = "value"
_READERS: dict[str, Callable[[str], Json]] = {
    "integer": typed_values.integer,
    "number": typed_values.number,
    "decimal": typed_values.decimal,
    "choice": typed_values.json_value,
    "json": typed_values.json_value,
}
# For each format that fits on one line, what it is called and a phone's keyboard for it.
_ONE_LINE = {
    "date": ("a date", ""),
    "date-time": ("a date with a time", ""),
    "time": ("a time of day", ""),
    "duration": ("a duration", ""),
    "email": ("an e-mail address", "email"),
    "uri": ("a full address, such as https://example.com", "url"),
    "uuid": ("a UUID", ""),
}
_SCALAR_KEYWORDS = (
    *("type", "enum", "format", "pattern", "minLength", "maxLength"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
)


@dataclass
class Field:
    """One input of a form, or a group of inputs for an object or a list."""

    name: str
    label: str
    kind: Kind
    required: bool
    hint: str = ""
    text: str = ""
    """What the input holds. For a list, it is the ids of the items."""
    choices: list[tuple[str, str]] = field(default_factory=list)
    """For a `choice`, each option's JSON and its caption."""
    keyboard: str = ""
    """The input's `inputmode`."""
    is_one_line: bool = False
    """Whether this is text, such as a date, whose format allows no line break."""
    children: dict[str | int, "Field"] = field(default_factory=dict)
    """An object's fields by property, or a list's items by id."""
    value: Json = UNSET
    """What the field gives. It is UNSET if the field is left out."""
    is_edited: bool = False
    is_blank: bool = False
    is_new: bool = False
    """Whether this is the item that has just been added to its list."""
    error: str = ""

    def walk(self) -> Iterator["Field"]:
        yield self
        for child in self.children.values():
            yield from child.walk()

    def paths(self, path: FieldPath = ()) -> Iterator[tuple[FieldPath, "Field"]]:
        """Yields each field that has a value, with that value's path."""
        yield path, self
        given = ((key, child) for key, child in self.children.items() if child.value is not UNSET)
        for index, (key, child) in enumerate(given):
            yield from child.paths((*path, index if self.kind == "list" else key))


@dataclass
class Form:
    """A form as it is shown, with the value that it holds."""

    root: Field
    is_reshaped: bool
    """Whether the post only added or removed a list's item, and so must be shown again instead of being sent."""

    @property
    def errors(self) -> list[Field]:
        return [each for each in self.root.walk() if each.error]

    @property
    def is_ready(self) -> bool:
        return not (self.is_reshaped or self.errors)

    def place(self, error: InterlockError, prefix: str = "") -> bool:
        """Puts each of the gateway's refusals beside its field. `prefix` is the gateway's name for the value."""
        messages = {each.path: each.message for each in error.diagnostics} or {error.path: error.message}
        fields = {path_text(path): each for path, each in self.root.paths((prefix,) if prefix else ())}
        named = [path for path, each in fields.items() if path in messages and each is not self.root]
        for path in named:
            fields[path].error = messages[path]
        return bool(named)


class _TooManyFields(Exception):
    pass


def build(
    schema: Json,
    noun: str,
    start: Json = UNSET,
    typed: Mapping[str, str] | None = None,
    *,
    as_json: bool = False,
    assert_formats: bool = False,
    may_be_empty: bool = False,
) -> Form:
    """Returns the form for a value called `noun`. If it was posted, `typed` is what it held, and is checked.

    With `may_be_empty`, a form that is left empty gives null.
    """
    try:
        root = _Builder(schema, {}, MAX_FIELDS, as_json).root(noun, start, may_be_empty)
    except _TooManyFields:
        root = _Builder(schema, {}, MAX_FIELDS, as_json := True).root(noun, start, may_be_empty)
    if typed is None:
        return _unchecked(Form(root, False))
    try:
        root = _Builder(schema, typed, _MAX_POSTED_FIELDS, as_json, assert_formats).root(noun, start, may_be_empty)
    except _TooManyFields:
        raise InterlockError("too_large", f"a form has at most {_MAX_POSTED_FIELDS:,} fields; write JSON") from None
    if "reshape" in typed:
        return _unchecked(Form(root, True))
    if schema is not None:
        places, value = dict(root.paths()), schemas.with_defaults(schema, root.value)
        for path, reason in schemas.violations(schema, value, assert_formats=assert_formats):
            nearest = next(places[path[:n]] for n in range(len(path), -1, -1) if path[:n] in places)
            # Where a part has its own error, an error about the whole only repeats it.
            if not any(each.error for each in nearest.walk()):
                nearest.error = reason
    return Form(root, False)


def _unchecked(form: Form) -> Form:
    for each in form.errors:
        each.error = ""
    return form


@dataclass
class _Builder:
    """Makes the fields of one form, and reads each as it is made."""

    schema: Json
    typed: Mapping[str, str]
    room: int
    as_json: bool
    assert_formats: bool = False

    def root(self, noun: str, start: Json, may_be_empty: bool) -> Field:
        made = self._field(_ROOT, noun, {} if self.as_json else self.schema, start, not may_be_empty, frozenset())
        made.value = None if made.value is UNSET else made.value
        return made

    def _field(self, name: str, label: str, schema: Json, start: Json, is_needed: bool, outer: frozenset[str]) -> Field:
        """`is_needed` says that the value may not be left out. `outer` holds the references of the fields around it."""
        self.room -= 1
        if self.room < 0:
            raise _TooManyFields
        flat = flatten(schema, self.schema)
        if start is UNSET and is_needed:
            start = flat.schema.get("default", UNSET)
        kind = "json" if self.as_json else _kind(flat, start, outer)
        title = label if name == _ROOT else str(flat.schema.get("title") or label)
        made = Field(name, title, kind, is_needed and not flat.is_nullable, _hint(flat, kind, start))
        if kind == "object":
            self._object(made, flat, start, outer | flat.references)
        elif kind == "list":
            self._list(made, flat, start)
        else:
            self._input(made, flat, start)
        if not made.is_edited and start is not UNSET:
            made.value = start
        elif made.is_blank and not made.required:
            made.value = None if flat.is_nullable and (is_needed or start is not UNSET) else UNSET
        elif made.is_blank and kind not in ("object", "list"):
            made.value, made.error = None, "this needs a value"
        if made.value is UNSET or made.value is None:
            for inner in list(made.walk())[1:]:
                inner.error = ""
        elif not made.error and kind in ("text", "integer", "number", "decimal", "choice"):
            made.error = self._violation(flat, made.value)
        return made

    def _violation(self, flat: Flat, value: Json) -> str:
        """Checks one input alone. Inside an `anyOf`, a check of the whole value would not say which input is wrong."""
        own = {keyword: flat.schema[keyword] for keyword in _SCALAR_KEYWORDS if keyword in flat.schema}
        if schemas.schema_problem(own):
            return ""
        name = own.get("format")
        if name in _ONE_LINE and schemas.violations({"format": name}, value, assert_formats=self.assert_formats):
            return f"this is not {_ONE_LINE[name][0]}"
        return next((reason for _, reason in schemas.violations(own, value, assert_formats=self.assert_formats)), "")

    def _input(self, made: Field, flat: Flat, start: Json) -> None:
        shown = _text(made.kind, start)
        made.text = typed_values.lines(self.typed.get(made.name, shown))
        made.is_edited, made.is_blank = made.text != shown, not made.text.strip()
        if made.kind == "choice":
            made.choices = [(json.dumps(value), caption) for value, caption in flat.choices if value is not None]
            made.choices = made.choices or [("true", "Yes"), ("false", "No")]
            made.choices += [(shown, shown)] if shown and shown not in dict(made.choices) else []
        elif made.kind in ("integer", "number", "decimal") and not _may_be_negative(flat, shown):
            made.keyboard = "numeric" if made.kind == "integer" else "decimal"
        elif made.kind == "text" and str(flat.schema.get("format")) in _ONE_LINE and "\n" not in shown:
            made.is_one_line, made.keyboard = True, _ONE_LINE[flat.schema["format"]][1]
        # A phone puts a space after a word. In an effect's key, that space would make a second payment.
        made.value = made.text.strip() if made.is_one_line or shown == shown.strip() else made.text
        if made.is_edited and not made.is_blank and made.kind != "text":
            try:
                made.value = _READERS[made.kind](made.text.strip())
            except Unreadable as error:
                made.error = str(error)

    def _object(self, made: Field, flat: Flat, start: Json, outer: frozenset[str]) -> None:
        given, properties = start if isinstance(start, dict) else {}, flat.schema["properties"]
        prefix = "field" if made.name == _ROOT else made.name
        for n, key in enumerate([*properties, *(key for key in given if key not in properties)]):
            schema = properties.get(key, flat.schema.get("additionalProperties"))
            is_needed = key in flat.schema.get("required", ())
            made.children[key] = self._field(f"{prefix}-{n}", key, schema, given.get(key, UNSET), is_needed, outer)
        parts = made.children.values()
        # A part that shows only its default does not bring an optional object into being.
        made.is_blank = all(part.is_blank or not (given or part.is_edited) for part in parts)
        made.is_edited = any(part.is_edited for part in parts)
        values = given | {str(key): part.value for key, part in made.children.items()}
        made.value = {key: value for key, value in values.items() if value is not UNSET}

    def _list(self, made: Field, flat: Flat, start: Json) -> None:
        """An item's id is its index in `start`. A new item has a higher one, so removing an item renames no other."""
        given = start if isinstance(start, list) else []
        shown = " ".join(map(str, range(len(given) if start is not UNSET else int(made.required))))
        posted = self.typed.get(made.name, shown).split()
        ids = list(dict.fromkeys(int(each) for each in posted if each.isdecimal() and len(each) < 6))
        action, prefix = self.typed.get("reshape"), "field" if made.name == _ROOT else made.name
        added = next(n for n in count(len(given)) if n not in ids) if action == f"add {made.name}" else None
        ids = [n for n in (*ids, added) if n is not None and action != f"remove {prefix}-{n}"]
        for position, n in enumerate(ids, 1):
            item = given[n] if n < len(given) else UNSET
            child = self._field(f"{prefix}-{n}", "", flat.schema["items"], item, True, frozenset())
            child.label, child.is_new, made.children[n] = f"{made.label} #{position}", n == added, child
            if n >= len(given) and not child.is_edited:
                child.value = UNSET
                _unchecked(Form(child, False))
        kept = {n: child for n, child in made.children.items() if child.value is not UNSET}
        made.text, made.value, made.is_blank = " ".join(map(str, ids)), [each.value for each in kept.values()], not kept
        made.is_edited = list(kept) != list(range(len(given))) or any(each.is_edited for each in kept.values())
        # A list whose items were all removed is empty, and is not left out.
        made.is_blank &= not given


def _kind(flat: Flat, start: Json, outer: frozenset[str]) -> Kind:
    """Returns the schema's kind of input, or `json` where that input could not show the value truly."""
    kind = flat.kind(start)
    if start is UNSET or start is None:
        # Otherwise the fields of a recursive schema would have no end.
        return "json" if kind == "object" and flat.references & outer else kind
    if kind == "text":
        # A text box would hide invisible characters from the person who submits them. JSON shows their escapes.
        return kind if isinstance(start, str) and visible(start) == start else "json"
    expected = {"object": dict, "list": list}.get(kind, object)
    return kind if isinstance(start, expected) else "json"


def _text(kind: Kind, start: Json) -> str:
    if start is UNSET or (start is None and kind != "json"):
        return ""
    if kind == "choice":
        return json.dumps(start)
    return visible(start) if isinstance(start, str) and kind != "json" else json_text(start)


def _may_be_negative(flat: Flat, shown: str) -> bool:
    """Whether the schema or the value speaks of negative numbers. Some phones' number keyboards have no minus."""
    bounds = (flat.schema.get(keyword) for keyword in ("minimum", "exclusiveMinimum", "maximum"))
    return shown.startswith("-") or any(isinstance(each, int | float) and each < 0 for each in bounds)


def _hint(flat: Flat, kind: Kind, start: Json) -> str:
    schema = flat.schema
    example = formats.EXAMPLES.get(str(schema.get("format"))) if kind == "text" else None
    has_default = start is UNSET and schema.get("default") is not None
    sentences = (
        str(schema.get("description", "")).strip().rstrip("."),
        example and f"Write it like {example}",
        has_default and f"If left empty: {json.dumps(schema['default'], ensure_ascii=False)[:80]}",
    )
    return ". ".join(each for each in sentences if each)
