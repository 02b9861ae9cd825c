"""Extracts the numbers, comparisons and words from a step. This module does no I/O."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, fields
from decimal import Decimal
from typing import NamedTuple

from interlock.contracts import durations
from interlock.contracts.cel import syntax
from interlock.contracts.values import Json
from interlock.services.authoring.prose.quantities import quantities
from interlock.services.check.expression_reader import Reading

_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}
# The last argument of these is a position or a number of decimal places, and no quantity of the procedure's.
_MECHANICAL = ("to_minor", "from_minor", "round_decimal", "substring", "charAt", "_[_]", "slice")


class Threshold(NamedTuple):
    """A comparison with a number, turned so that the number is on the right."""

    operator: str
    number: Decimal
    is_whole: bool
    names: frozenset[str]
    """The fields and artifacts on the left."""


@dataclass
class Terms:
    """What one step or switch case says, not counting the steps inside it."""

    numbers: set[Decimal] = field(default_factory=set)
    mentioned: set[Decimal] = field(default_factory=set)
    """Numbers that can meet a clause, but need no support from one: those inside texts, and in options."""
    thresholds: set[Threshold] = field(default_factory=set)
    bounds: set[Decimal] = field(default_factory=set)
    """The limits on repeats, such as a loop's `max`."""
    periods: dict[Decimal, str] = field(default_factory=dict)
    """The durations inside comparisons by `<` or `>`: their seconds, and how they are written."""
    names: set[str] = field(default_factory=set)
    """The fields and artifacts that it reads."""
    words: set[str] = field(default_factory=set)
    endings: set[str] = field(default_factory=set)
    """The literal texts in the output, if the step ends the run."""

    @property
    def every_number(self) -> set[Decimal]:
        return self.numbers | self.mentioned | self.bounds


def together(parts: Iterable[Terms]) -> Terms:
    whole = Terms()
    for part in parts:
        for each in fields(Terms):
            getattr(whole, each.name).update(getattr(part, each.name))
    return whole


def literals(value: Json) -> Iterator[Json]:
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from literals(child)
    else:
        yield value


def numbers_in(value: object) -> set[Decimal]:
    """Returns a literal's size if it is a number, or its seconds if it is a duration."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return {abs(Decimal(str(value)))}
    try:
        return {Decimal(str(durations.seconds(value)))} if isinstance(value, str) else set()
    except ValueError:
        return set()


def _mentioned(text: str) -> set[Decimal]:
    digits = re.findall(r"\d{1,18}(?:\.\d{1,18})?", text)
    return {*map(Decimal, digits), *(each.number for each in quantities(text))}


def _constant(node: syntax.Node) -> Decimal | None:
    """Returns the number that one side of a comparison is, such as `500`, `'99.50'` or `duration('3d')`."""
    if node.kind == "call" and node.name in ("duration", "double") and node.children:
        node = node.children[0]
    if isinstance(node.value, str) and node.kind == "constant" and re.fullmatch(r"\d{1,18}\.\d{1,18}", node.value):
        return Decimal(node.value)
    return next(iter(numbers_in(node.value)), None) if node.kind == "constant" else None


def _names(node: syntax.Node) -> frozenset[str]:
    return frozenset(each.name for each in syntax.walk(node) if each.kind in ("ident", "select", "has"))


def _texts(node: syntax.Node) -> list[str]:
    return [each.value for each in syntax.walk(node) if each.kind == "constant" and isinstance(each.value, str)]


def terms_of(written: Json, options: Json, readings: Iterable[Reading]) -> Terms:
    """Extracts terms from a step's own part of the document, from its options, and from its expressions."""
    terms = Terms()
    for literal in literals(written):
        terms.numbers |= numbers_in(literal)
    for literal in literals(options):
        terms.mentioned |= numbers_in(literal)
    texts = [each for each in literals([written, options]) if isinstance(each, str)]
    terms.words.update(texts)
    for reading in (each for each in readings if each.tree):
        assert reading.tree
        nodes = list(syntax.walk(reading.tree))
        texts = [each.replace(reading.source, " ") for each in texts]
        # The 30 in '30h' does not meet "30 days".
        texts += [text for text in _texts(reading.tree) if not numbers_in(text)]
        terms.names |= _names(reading.tree)
        places = {id(node.children[-1]) for node in nodes if node.kind == "call" and node.name in _MECHANICAL}
        for node in nodes:
            if node.kind == "constant" and id(node) not in places:
                terms.numbers |= numbers_in(node.value)
            elif node.kind == "call" and (operator := node.name.strip("_")) in _MIRRORED:
                left, right = node.children
                if operator[0] in "<>":
                    terms.periods |= {seconds: text for text in _texts(node) for seconds in numbers_in(text)}
                for side, other, facing in ((right, left, operator), (left, right, _MIRRORED[operator])):
                    if (number := _constant(side)) is not None:
                        terms.numbers.add(number)
                        terms.thresholds.add(Threshold(facing, number, isinstance(side.value, int), _names(other)))
    terms.mentioned.update(*map(_mentioned, texts))
    return terms
