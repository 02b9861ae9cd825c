"""Extracts the numbers, comparisons and named outcomes from a clause, and from a step."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal

from interlock.contracts import durations
from interlock.contracts.cel import syntax
from interlock.contracts.values import Json
from interlock.services.check.analysis import Facts

_SPELT = ("two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve")
_WORDS = {word: number for number, word in enumerate(_SPELT, 2)}
_NUMBER = re.compile(
    rf"(?<![\w.])(?<!\w-)([$€£])?(\d+(?:,\d{{3}})*(?:\.\d+)?|\b(?:{'|'.join(_WORDS)})\b)(?!\.?\d)"
    r"\s*(%|percent|dollars|euros|weeks?|days?|hours?|minutes?)?",
    re.IGNORECASE,
)
_REFERENCE = re.compile(
    r"\b(?:section|step|clause|version|table|figure|tier|level)s? \d+(?:\.\d+)*|\b\d+\.\d+\.\d+\b", re.IGNORECASE
)
_SECONDS = {"week": 604_800, "day": 86_400, "hour": 3600, "minute": 60}
# The words before a number that imply each operator. Order matters, since the first pattern that matches is used.
_BEFORE = {
    "<=": r"<=|≤|at most|up to|within|(?:no|not) (?:more|greater|higher|older|longer) than"
    r"|not exceed(?:s|ing)?|less than or equal to",
    ">=": r">=|≥|at least|(?:no|not) (?:less|fewer|lower) than|greater than or equal to",
    ">": r">|\b(?:over|above|exceeds?|exceeding|(?:more|greater|higher|older|longer|larger) than)",
    "<": r"<|\b(?:under|below|(?:less|fewer|lower|younger|shorter|smaller) than)",
}
_AFTER = {
    ">=": r"\+|(?:\w+ )?or (?:more|over|above|higher|older)",
    "<=": r"(?:\w+ )?or (?:less|fewer|under|below|lower)",
}
_OUTCOME = re.compile(r"[\"“`]([^\"”`]{2,40})[\"”`]|(?<!\w)'([^']{2,40})'(?!\w)|\b([A-Z]{2,}(?:_[A-Z]+)+)\b")
MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}


@dataclass(frozen=True)
class Quantity:
    """A number in the text, with the comparison that the words around it imply."""

    written: str
    values: frozenset[Decimal]
    """The numbers that a spec could use for this quantity.

    For example, a spec may write dollars as cents, a percentage as a fraction, or days as hours.
    """
    operator: str | None


def quantities(text: str) -> list[Quantity]:
    text = _REFERENCE.sub(" ", text)
    found = []
    for match in _NUMBER.finditer(text):
        value, unit = (
            Decimal(_WORDS.get(match[2].lower(), match[2].replace(",", ""))),
            (match[3] or "").lower().removesuffix("s"),
        )
        values = {value}
        if match[1] or unit in ("dollar", "euro"):
            values.add(value * 100)
        elif unit in ("%", "percent"):
            values.add(value / 100)
        elif unit in _SECONDS:
            values.update(value * _SECONDS[unit] / each for each in (1, *_SECONDS.values()) if each <= _SECONDS[unit])
        before, after = text[: match.start()].rstrip().lower(), text[match.end() :].lstrip().lower()
        operators = [each for each, words in _BEFORE.items() if re.search(f"(?:{words})$", before)]
        operators += [each for each, words in _AFTER.items() if re.match(words, after)]
        found.append(Quantity(match[0].strip(), frozenset(values), operators[0] if operators else None))
    return found


def outcomes(text: str) -> list[str]:
    return [next(filter(None, groups)) for groups in _OUTCOME.findall(text)]


@dataclass
class Terms:
    """The numbers, comparisons and words in one step or switch case, not counting the steps inside it."""

    numbers: set[Decimal] = field(default_factory=set)
    comparisons: set[tuple[str, Decimal]] = field(default_factory=set)
    words: list[str] = field(default_factory=list)
    endings: list[str] = field(default_factory=list)
    """The literal texts in the output, if the step ends the run."""

    def add(self, other: "Terms") -> None:
        self.numbers |= other.numbers
        self.comparisons |= other.comparisons
        self.words += other.words


def _number(value: object) -> Decimal | None:
    return abs(Decimal(str(value))) if isinstance(value, int | float) and not isinstance(value, bool) else None


def _literals(value: Json) -> Iterator[Json]:
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _literals(child)
    else:
        yield value


def _durations(text: object) -> set[Decimal]:
    try:
        return {Decimal(str(durations.seconds(text)))}
    except ValueError:
        return set()


def terms_of(facts: Facts, own: Json, under: tuple[str | int, ...] = ()) -> Terms:
    """Extracts a step's terms.

    `own` is the step's part of the document. `under` is a path within the step, which selects one switch case.
    """
    terms, path = Terms(), (*facts.path, *under)
    for literal in _literals(own):
        terms.numbers |= {*filter(None, [_number(literal)]), *_durations(literal)}
        terms.words += [literal] if isinstance(literal, str) else []
    terms.endings = [each for each in _literals(own.get("end")) if isinstance(each, str) and "${" not in each]
    for reading in facts.all_readings:
        nodes = list(syntax.walk(reading.tree)) if reading.tree and reading.path[: len(path)] == path else []
        # A currency's number of decimal places is no quantity of the procedure's.
        places = [
            node.children[-1] for node in nodes if node.kind == "call" and node.name in ("to_minor", "from_minor")
        ]
        for node in nodes:
            if node.kind == "constant" and node not in places:
                terms.numbers |= {*([] if (n := _number(node.value)) is None else [n]), *_durations(node.value)}
            elif node.kind == "call" and (operator := node.name.strip("_")) in MIRRORED:
                for side, facing in zip(node.children, (MIRRORED[operator], operator), strict=True):
                    if side.kind == "constant" and (number := _number(side.value)) is not None:
                        terms.comparisons.add((facing, number))
    return terms
