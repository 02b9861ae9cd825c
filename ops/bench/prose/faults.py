"""Makes copies of a spec that each hold one seeded fault."""

import random
import re
from collections.abc import Iterator
from typing import Any

from interlock.contracts.cel import templates
from interlock.services.authoring.dry_run.conditions import choices_in
from interlock.services.authoring.dry_run.mutations import changed

KINDS = ("inverted condition", "changed threshold", "dropped step", "swapped branches", "wrong artifact")
Place = tuple[str | int, ...]

_BLOCKS = ("steps", "then", "else", "default", "do", "switch")
_THRESHOLD = re.compile(r"(?<=[<>] )\d+(?:\.\d+)?|(?<=[<>]= )\d+(?:\.\d+)?")
_READ = re.compile(r"(?<![\w.'])[a-z_]+\.[a-z_]+\b(?![(.])")


def _places(value: Any, path: Place) -> Iterator[tuple[Place, Any]]:
    yield path, value
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _places(child, (*path, key))


def _edits(spec: dict[str, Any], chance: random.Random) -> Iterator[tuple[str, Place, Any]]:
    places = list(_places(spec["steps"], ("steps",)))
    sources = [
        (path, text) for path, text in places if isinstance(text, str) and ("${" in text or path[-1] in ("if", "when"))
    ]
    reads = sorted({read for _, text in sources for read in _READ.findall(text)})
    for path, text in sources:
        if path[-1] in ("if", "when"):
            yield "inverted condition", path, f"!({text})"
        for found in _THRESHOLD.finditer(text):
            kind = float if "." in found[0] else int
            moved = chance.choice([kind(found[0]) + 1, kind(found[0]) * 2 + 2])
            yield "changed threshold", path, f"{text[: found.start()]}{moved}{text[found.end() :]}"
        for found in _READ.finditer(text) if len(reads) > 1 else ():
            other = chance.choice([read for read in reads if read != found[0]])
            yield "wrong artifact", path, f"{text[: found.start()]}{other}{text[found.end() :]}"
    for path, value in places:
        if isinstance(value, list) and path[-1] in _BLOCKS:
            yield from (("dropped step", path, value[:n] + value[n + 1 :]) for n in range(len(value)))
        if isinstance(value, dict) and "if" in value:
            yield "swapped branches", path, value | {"then": value.get("else", []), "else": value["then"]}
        for n in range(len(value) - 1) if path[-1] == "switch" else ():
            first, second = value[n] | {"then": value[n + 1]["then"]}, value[n + 1] | {"then": value[n]["then"]}
            if first != value[n]:
                yield "swapped branches", path, [*value[:n], first, second, *value[n + 2 :]]


def seeded(spec: dict[str, Any], per_kind: int, seed: int) -> Iterator[tuple[str, dict[str, Any]]]:
    chance = random.Random(seed)
    edits = list(_edits(spec, chance))
    for kind in KINDS:
        choices = [edit for edit in edits if edit[0] == kind]
        for _, path, value in chance.sample(choices, min(per_kind, len(choices))):
            yield kind, changed(spec, path, value)


def inversions_and_swaps(spec: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields every copy with a condition inverted, or with two branches or the two arms of a `?:` swapped."""
    for kind, path, value in _edits(spec, random.Random(0)):
        if kind in ("inverted condition", "swapped branches"):
            yield kind, changed(spec, path, value)
    for path, text in templates.strings_in(spec["steps"], ("steps",)):
        for hole in (each for each in templates.split(text) if isinstance(each, templates.Hole)):
            for choice in choices_in(hole.source):
                first, second = choice.arms
                # Only arms that stand on one line, with the usual spaces, are found.
                head, written = text[: hole.offset + choice.offset], f"? {first} : {second}"
                if text.startswith(written, len(head)):
                    swapped = f"? {f'({second})' if '?' in second else second} : {first}"
                    yield "swapped arms", changed(spec, path, head + swapped + text[len(head + written) :])
