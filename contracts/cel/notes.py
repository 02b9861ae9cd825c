"""The note that the compiler appends to an expression in the IR, to say which of its operations go by value.

A note is a CEL comment on a last line of its own, so the author's text and its offsets stay as they were.
"""

import json
import re

import msgspec
from msgspec import Struct

from interlock.contracts.json_schema.formats import PLAIN

_PREFIX = "\n//interlock:"
_NOTE = re.compile(_PREFIX + r"\{.*\}\n")


class TextType(Struct, frozen=True, omit_defaults=True):
    """Where a value has typed text. A part that is not described has the formats of the whole, or none."""

    formats: tuple[str, ...] = ()
    fields: dict[str, "TextType"] = {}
    rest: "TextType | None" = None

    @property
    def is_certain(self) -> bool:
        """Whether text here must fit one of the formats."""
        return bool(self.formats) and PLAIN not in self.formats

    def part(self, key: object = None) -> "TextType":
        """The type of a field or, with no key, of an item."""
        if isinstance(key, str) and key in self.fields:
            return self.fields[key]
        return self.rest or TextType(self.formats and tuple({*self.formats, PLAIN}))


class Operation(Struct, frozen=True, omit_defaults=True):
    """An operator or a function, by the name that its author writes, with the type of each operand."""

    name: str
    operands: tuple[TextType, ...]
    optional: bool = False
    """Whether the operands are CEL optionals."""
    or_as_text: bool = False
    """Whether texts that cannot be ordered by value are ordered as text."""


class Note(Struct, frozen=True, omit_defaults=True):
    by_value: dict[int, Operation] = {}
    """By offset in the expression."""
    in_key: bool = False
    """Whether the text that holds this expression becomes part of an effect's key."""


def as_json(value: Note | Operation) -> str:
    """On one line, in ASCII."""
    return json.dumps(msgspec.to_builtins(value), separators=(",", ":"), sort_keys=True)


def attach(source: str, note: Note) -> str:
    return source if note == Note() else f"{source}{_PREFIX}{as_json(note)}\n"


def detach(source: str) -> tuple[str, Note]:
    """The author's expression, and its note."""
    text, found, note = source.rpartition(_PREFIX)
    try:
        return (text, msgspec.json.decode(note, type=Note)) if found else (source, Note())
    except msgspec.MsgspecError:
        return source, Note()


def written(text: str) -> str:
    """An expression or a template from the IR as its author wrote it, for people to read."""
    return _NOTE.sub("", text)
