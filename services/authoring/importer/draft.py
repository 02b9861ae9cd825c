"""Writes a draft spec as YAML, with a TODO comment at each place that the workflow's owner must fill in."""

import json
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from interlock.contracts.errors import FieldPath, path_text
from interlock.contracts.values import Json

_WIDTH = 116
_PLAIN = re.compile(r"([^\W\d_]|[0-9]+s$)([\w ./=<>()+-]*[\w.)])?")
_WORDS = ("true", "false", "null", "yes", "no", "on", "off", "y", "n")


@dataclass(frozen=True)
class Todo:
    """Something that the importer could not translate, and that the owner must settle."""

    path: FieldPath
    """The path in the draft that the TODO is about. The path may name a key that the owner has yet to add."""
    message: str


@dataclass(frozen=True)
class Draft:
    """An imported spec, with the list of what remains to be done."""

    spec: dict[str, Json]
    todo: tuple[Todo, ...]

    def text(self) -> str:
        comments: dict[FieldPath, list[str]] = defaultdict(list)
        for todo in self.todo:
            place = _nearest(self.spec, todo.path)
            missing = path_text(todo.path[len(place) :])
            comments[place].append(f"TODO{f' ({missing})' if missing else ''}: {todo.message}")
        return "\n".join(_Writer(comments).document(self.spec)) + "\n"


def _nearest(value: Json, path: FieldPath) -> FieldPath:
    """Returns the longest prefix of `path` that exists in the value."""
    for depth, part in enumerate(path):
        if not isinstance(value, dict | list) or part not in (value if isinstance(value, dict) else range(len(value))):
            return path[:depth]
        value = value[part]  # type: ignore[index]
    return path


def _printable(text: str) -> str:
    return "".join(
        char if char.isprintable() else f"\\u{ord(char):04x}" if ord(char) <= 0xFFFF else f"\\U{ord(char):08x}"
        for char in text
    )


def _flow(value: Json) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_flow(key)}: {_flow(child)}" for key, child in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_flow, value)) + "]"
    if isinstance(value, str) and _PLAIN.fullmatch(value) and value.lower() not in _WORDS:
        return value
    return _printable(json.dumps(value, ensure_ascii=False))


def _children(value: Json) -> list[tuple[str | int, Json]]:
    if isinstance(value, dict):
        return list(value.items())
    return list(enumerate(value)) if isinstance(value, list) else []


class _Writer:
    """Writes YAML with comments, which PyYAML cannot do."""

    def __init__(self, comments: dict[FieldPath, list[str]]) -> None:
        self.comments = comments
        self.annotated = {path[:depth] for path in comments for depth in range(len(path))}

    def document(self, spec: Json) -> Iterator[str]:
        yield "# A draft. Settle each TODO, then run `interlock check` on this file."
        yield from self._comments((), "")
        yield from self._block(spec, (), "")

    def _comments(self, path: FieldPath, indent: str) -> Iterator[str]:
        for comment in self.comments.get(path, ()):
            lines = textwrap.wrap(_printable(comment), _WIDTH - len(indent), break_on_hyphens=False)
            yield from (f"{indent}# {'  ' if number else ''}{line}" for number, line in enumerate(lines))

    def _fits_a_line(self, value: Json, path: FieldPath) -> bool:
        children = _children(value)
        is_flat = not any(_children(child) for _, child in children)
        return not children or (len(path) > 1 and is_flat and path not in self.annotated and len(_flow(value)) <= 72)

    def _block(self, value: Json, path: FieldPath, indent: str) -> Iterator[str]:
        for key, child in _children(value):
            here, lead = (*path, key), f"{indent}-" if isinstance(key, int) else f"{indent}{_flow(key)}:"
            yield from self._comments(here, indent)
            if self._fits_a_line(child, here):
                yield f"{lead} {_flow(child)}"
                continue
            lines = list(self._block(child, here, indent + "  "))
            if isinstance(key, int):
                first = next(number for number, line in enumerate(lines) if not line.lstrip().startswith("#"))
                yield from (line[2:] for line in lines[:first])
                yield f"{lead} {lines[first].lstrip()}"
                yield from lines[first + 1 :]
            else:
                yield lead
                yield from lines
