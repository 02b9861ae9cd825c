"""Finds the logic of a CEL expression: how its comparisons combine, and its `?:` choices. This module does no I/O."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Literal, NamedTuple

from msgspec.structs import replace

from interlock.contracts.cel import expressions, notes
from interlock.contracts.cel.syntax import STRING_LITERAL, Node
from interlock.services.authoring.dry_run.comparisons import Comparison, bound_inside, comparison_at

_TERNARY = "_?_:_"
_LOGIC: dict[str, Literal["&&", "||", "!"]] = {"_&&_": "&&", "_||_": "||", "!_": "!"}
# `.?` and `[?` select an optional, and are no part of a `?:`.
_TOKEN = re.compile(rf"{STRING_LITERAL}|//[^\n]*|\.\s*\?|\[\s*\?|[][(){{}},?:]", re.DOTALL)


class Logic(NamedTuple):
    """An `&&`, `||` or `!` with its operands. An operand is None if it is not made of comparisons."""

    operator: Literal["&&", "||", "!"]
    operands: tuple["Logic | Comparison | None", ...]


Formula = Logic | Comparison | None


class Choice(NamedTuple):
    """One `?:`. `offset` is that of its `?`."""

    offset: int
    condition: str
    arms: tuple[str, str]
    formula: Formula
    source: str
    """The condition alone, as an expression that can be evaluated."""
    within: tuple[int, int] | None
    """The offset and the arm of the nearest `?:` that must choose this one."""


def _formula(source: str, node: Node, bound: dict[str, str]) -> Formula:
    if node.kind == "call" and node.name in _LOGIC:
        return Logic(_LOGIC[node.name], tuple(_formula(source, child, bound) for child in node.children))
    if node.kind == "loop" and (step := node.children[3]).name in ("_&&_", "_||_"):
        return _formula(source, step.children[1], bound_inside(node, bound))
    return comparison_at(source, node, bound)


def _formulas(source: str, node: Node, bound: dict[str, str], *, may_be_flag: bool) -> Iterator[Formula]:
    """Yields each largest part of the expression that is made of comparisons."""
    is_name = node.kind in ("select", "ident")
    found = _formula(source, node, bound) if may_be_flag or not is_name else None
    yield found
    known = set(comparisons_of(found))
    for index, child in enumerate(node.children):
        inside = bound_inside(node, bound) if node.kind == "loop" and index else bound
        is_tested = node.kind in ("list", "map") or (node.name == _TERNARY and index == 0)
        if node.kind != "loop" or index in (0, 3):
            inner = _formulas(source, child, inside, may_be_flag=is_tested)
            yield from (each for each in inner if not known.issuperset(comparisons_of(each)))


@lru_cache(maxsize=4096)
def formulas_in(source: str) -> tuple[Logic | Comparison, ...]:
    return tuple(dict.fromkeys(filter(None, _formulas(source, expressions.parse(source), {}, may_be_flag=True))))


def comparisons_of(formula: Formula) -> Iterator[Comparison]:
    if isinstance(formula, Comparison):
        yield formula
    elif formula:
        yield from (each for operand in formula.operands for each in comparisons_of(operand))


@lru_cache(maxsize=4096)
def comparisons_in(source: str) -> tuple[Comparison, ...]:
    return tuple(dict.fromkeys(each for formula in formulas_in(source) for each in comparisons_of(formula)))


def value_of(formula: Formula, holds: Mapping[Comparison, bool]) -> bool | None:
    """Returns a formula's value, or None if that depends on a comparison whose outcome is not known."""
    if not isinstance(formula, Logic):
        return holds.get(formula) if formula else None
    values = [value_of(each, holds) for each in formula.operands]
    if formula.operator == "!":
        return None if values[0] is None else not values[0]
    settles = formula.operator == "||"
    return settles if settles in values else None if None in values else not settles


def deciding(formula: Formula, holds: Mapping[Comparison, bool]) -> Iterator[Comparison]:
    """Yields each comparison that would reverse the formula's value, if it alone were reversed."""
    if (value := value_of(formula, holds)) is not None:
        for each in comparisons_of(formula):
            if each in holds and value_of(formula, {**holds, each: not holds[each]}) == (not value):
                yield each


def _extent(text: str, offset: int) -> tuple[int, int, int]:
    """Returns where the `?:` whose `?` is at `offset` starts, where its `:` is, and where it ends."""
    starts, found, depth, waiting = [0], [], 0, 0
    for token in _TOKEN.finditer(text):
        mark = token[0][0]
        if mark in "([{":
            starts.append(token.end())
        elif token.start() == offset:
            found, depth = [starts[-1]], len(starts)
        elif found and len(starts) == depth and mark in ")]},?:":
            if mark == "?" or (mark == ":" and waiting):
                waiting += 1 if mark == "?" else -1
            elif len(found) == 1:
                found.append(token.start())
            else:
                return found[0], found[1], token.start()
        elif mark in ")]}":
            starts.pop()
        elif mark in ",?:":
            starts[-1] = token.end()
    return found[0], found[1], len(text)


def _choices(source: str, node: Node, within: tuple[int, int] | None) -> Iterator[Choice]:
    if is_choice := node.kind == "call" and node.name == _TERNARY:
        text, note = notes.detach(source)
        start, colon, end = _extent(text, node.offset)
        parts = (text[start : node.offset], text[node.offset + 1 : colon], text[colon + 1 : end])
        condition, first, second = (" ".join(part.split()) for part in parts)
        # Spaces keep the offsets, by which the note names operations.
        own = {offset: each for offset, each in note.by_value.items() if start <= offset < node.offset}
        alone = notes.attach(" " * start + parts[0], replace(note, by_value=own))
        yield Choice(node.offset, condition, (first, second), _formula(source, node.children[0], {}), alone, within)
    # A `?:` in the body of a macro chooses anew for each item, and is not counted.
    for index, child in enumerate(node.children[:1] if node.kind == "loop" else node.children):
        yield from _choices(source, child, (node.offset, index - 1) if is_choice and index else within)


@lru_cache(maxsize=4096)
def choices_in(source: str) -> tuple[Choice, ...]:
    """Returns an expression's `?:` choices, each before those inside it."""
    return tuple(_choices(source, expressions.parse(source), None)) if "?" in source else ()


def arms_taken(source: str, scope: expressions.Scope) -> list[tuple[Choice, int]]:
    """Returns each choice that an evaluation makes, with its arm: 0 if the condition holds, and 1 if not."""
    taken: dict[tuple[int, int] | None, tuple[Choice, int]] = {}
    for choice in choices_in(source):
        if choice.within is None or choice.within in taken:
            with suppress(expressions.ExpressionError):
                arm = int(not expressions.holds(choice.source, scope))
                taken[choice.offset, arm] = choice, arm
    return list(taken.values())
