"""A note is data that the compiler appends to an IR expression, to say which operations work on decimals or times.

The note is a CEL comment on a last line of its own, so the author's text and its offsets stay as they were.
"""

import json
import re

import msgspec
from msgspec import Struct

from interlock.contracts.json_schema.formats import PLAIN

_PREFIX = "\n//interlock:"
_NOTE = re.compile(_PREFIX + r"\{.*\}\n")


class TextType(Struct, frozen=True, omit_defaults=True):
    """Says which strings in a value are decimals or times. `rest` describes list items and unlisted fields.

    A string in a part that is not described may have one of the whole value's `formats`, or may be ordinary text.
    """

    formats: tuple[str, ...] = ()
    fields: dict[str, "TextType"] = {}
    rest: "TextType | None" = None

    @property
    def is_certain(self) -> bool:
        """Whether a string of this type must fit one of `formats`, and so cannot be ordinary text."""
        return bool(self.formats) and PLAIN not in self.formats

    def part(self, key: object = None) -> "TextType":
        """Returns the type of the field `key`, or the type of a list item if no key is given."""
        if isinstance(key, str) and key in self.fields:
            return self.fields[key]
        return self.rest or TextType(self.formats and tuple({*self.formats, PLAIN}))


class Operation(Struct, frozen=True, omit_defaults=True):
    """One operator or function that goes by value: its name as the author writes it, and the type of each operand."""

    name: str
    operands: tuple[TextType, ...]
    optional: bool = False
    """Whether the operands are CEL optionals."""
    or_as_text: bool = False
    """Whether to fall back on string order when the operands cannot be ordered by value."""


class Note(Struct, frozen=True, omit_defaults=True):
    """What the compiler tells the evaluator about one expression."""

    by_value: dict[int, Operation] = {}
    """The operations that go by value, keyed by their offset in the expression."""
    in_key: bool = False
    """Whether the text that holds this expression becomes part of an effect's key."""


def as_json(value: Note | Operation) -> str:
    """Encodes a note or an operation as one line of ASCII JSON."""
    return json.dumps(msgspec.to_builtins(value), separators=(",", ":"), sort_keys=True)


def attach(source: str, note: Note) -> str:
    """Appends a note to an expression. An empty note adds nothing."""
    return source if note == Note() else f"{source}{_PREFIX}{as_json(note)}\n"


def detach(source: str) -> tuple[str, Note]:
    """Splits an IR expression into the author's text and its note."""
    text, found, note = source.rpartition(_PREFIX)
    try:
        return (text, msgspec.json.decode(note, type=Note)) if found else (source, Note())
    except msgspec.MsgspecError:
        return source, Note()


def written(text: str) -> str:
    """Strips the notes from an IR expression or template, so that it can be shown to people."""
    return _NOTE.sub("", text)
