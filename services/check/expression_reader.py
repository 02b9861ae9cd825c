"""Parses a spec's expressions, and type-checks each against the artifacts that are available where it is written."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from interlock.contracts.cel import expressions, notes, syntax, templates
from interlock.contracts.cel.expressions import ExpressionError
from interlock.contracts.errors import FieldPath, did_you_mean
from interlock.contracts.types import inference, shapes
from interlock.contracts.types.inference import Inference, Problem
from interlock.contracts.types.shapes import ANY, Shape
from interlock.contracts.types.taint import Taint
from interlock.contracts.values import Json

_OPERATORS = {"and": "&&", "or": "||", "not": "!"}


class Unassigned(NamedTuple):
    """Takes the place of an artifact's shape when some path did not write the artifact. `reason` names that path."""

    reason: str


Locals = Mapping[str, Shape]


@dataclass
class Reading:
    """One analysed expression.

    `start` is the expression's offset in the string at `path`. All other offsets count from the expression's start.
    """

    path: FieldPath
    start: int
    source: str
    tree: syntax.Node | None = None
    shape: Shape = ANY
    is_condition: bool = False
    names: dict[str, int] = field(default_factory=dict)
    """The artifacts that the expression reads, each with the offset of its first use."""
    unwritten: dict[str, tuple[int, Unassigned | None]] = field(default_factory=dict)
    """The names that the expression reads and that are not written on every path, each with its offset."""
    problems: list[Problem] = field(default_factory=list)
    by_value: dict[int, notes.Operation] = field(default_factory=dict)

    def part(self, start: int = 0, length: int | None = None) -> tuple[int, int]:
        at = self.start + start
        return at, at + (len(self.source) if length is None else length)


class Reader:
    """Analyses expressions and templates, and appends a `Reading` for each expression to `readings`."""

    def __init__(
        self, names: Iterable[str], look_up: Callable[[str], Shape | Unassigned | None], site: FieldPath = ()
    ) -> None:
        self._site = site
        self._names = set(names)
        self._checker = expressions.environment(self._names)
        self._look_up = look_up
        self._parsed: dict[str, tuple[syntax.Node | None, Problem | None]] = {}
        self._tested: set[str] = set()
        self.readings: list[Reading] = []
        """The list that new readings are appended to. The caller points it at the current step's list."""

    def expression(self, source: str, path: FieldPath, local: Locals, start: int = 0, is_key: bool = False) -> Reading:
        if source not in self._parsed:
            self._parsed[source] = self._parse(source)
        tree, problem = self._parsed[source]
        reading = Reading(path, start, source, tree)
        self.readings.append(reading)

        def resolve(name: str, offset: int) -> Shape:
            if name in local:
                return local[name]
            found = self._look_up(name)
            if isinstance(found, Shape):
                reading.names.setdefault(name, offset)
                return found
            reading.unwritten.setdefault(name, (offset, found))
            return ANY

        if tree:
            # An effect's idempotency key must not change between releases, so `+` in a key concatenates strings, even
            # decimal ones. A key that calls to_minor() is exempt: no key from before decimal arithmetic can call it.
            joins_text = is_key and not any(node.name == "to_minor" for node in syntax.walk(tree))
            inferred = Inference(resolve, self._tested, reading.problems, joins_text, reading.by_value)
            reading.shape = inferred.shape(tree).stored()
        problem = problem or _rewriting_problem(reading)
        if problem and not any(each.severity == "error" for each in reading.problems):
            reading.problems.append(problem)
        return reading

    def condition(self, source: str, path: FieldPath, local: Locals) -> Reading:
        reading = self.expression(source, path, local)
        reading.is_condition = True
        if reading.shape.cannot_be("bool"):
            message = f"a condition must be true or false, but this is {reading.shape.words}"
            reading.problems.append(Problem(0, len(source), message, "compare it with something"))
        return reading

    def template(self, template: Json, path: FieldPath, local: Locals, is_key: bool = False) -> Shape:
        if isinstance(template, dict):
            return shapes.record({key: self.template(each, (*path, key), local) for key, each in template.items()})
        if isinstance(template, list):
            items = (self.template(each, (*path, index), local) for index, each in enumerate(template))
            return shapes.list_of(shapes.join(items))
        if not isinstance(template, str):
            return shapes.of_constant(template)
        try:
            parts = templates.split(template)
        except ExpressionError as error:
            problem = Problem(0, 2, error.problem, error.hint)
            self.readings.append(Reading(path, error.offset or 0, "${", problems=[problem]))
            return ANY
        holes = [part for part in parts if isinstance(part, templates.Hole)]
        found = [self.expression(hole.source, path, local, hole.offset, is_key).shape for hole in holes]
        if len(parts) == len(found) == 1:
            return found[0]
        writes_number = any(each.kinds & {"double", "list", "map"} for each in found)
        written = Taint(texts=frozenset([(*self._site, *path)] if writes_number else ()))
        return shapes.of("string", taint=shapes.taint_of(found, written))

    def _parse(self, source: str) -> tuple[syntax.Node | None, Problem | None]:
        try:
            tree = expressions.parse(source)
        except ExpressionError as error:
            return None, _syntax_problem(source, error)
        try:
            # CEL's checker would stop at an unknown name. The dependency pass reports such a name with a better
            # message.
            known = all(name in self._names or name in syntax.BUILT_IN_NAMES for name in syntax.free_names(tree))
            if known and any(_needs_checker(node) for node in syntax.walk(tree)):
                expressions.type_check(self._checker, source)
        except ExpressionError as error:
            return tree, None if error.is_too_strict else _type_problem(source, error)
        return tree, None


def _rewriting_problem(reading: Reading) -> Problem | None:
    """Checks that the expression still compiles once its operations on decimals and times are rewritten.

    A rewritten operation nests deeper than the operator that it replaces, and cannot take an optional.
    """
    source, own = notes.detach(reading.source)
    try:
        if reading.by_value or own.by_value:
            expressions.require_runnable(notes.attach(source, notes.Note(reading.by_value or own.by_value)))
    except ExpressionError as error:
        return Problem(0, len(source), error.problem, error.hint or "split it with a set step")
    return None


def _needs_checker(node: syntax.Node) -> bool:
    """Whether the node calls a named function. Only those need CEL's slow checker: shape inference covers operators."""
    return node.kind == "call" and node.name[0].isalpha()


def _syntax_problem(source: str, error: ExpressionError) -> Problem:
    message = "this is not a valid expression: " + re.sub(r"^Syntax error: | expecting .*", "", error.problem)
    hint = error.hint
    if not source.strip():
        return Problem(0, 1, "this expression is empty", "write one, or remove it")
    if "${" in source:
        message = "this is already an expression, so it takes no '${'"
        return Problem(source.index("${"), 2, message, "remove '${' and '}'")
    if error.is_odd_space:
        return Problem(error.offset or 0, 1, message, hint)
    if word := re.search(r"\b(and|or|not)\b", source):
        hint = f"write {_OPERATORS[word[1]]} for '{word[1]}'"
    elif re.search(r"[^=!<>]=[^=]", source):
        hint = "write == to compare"
    at = min(max(error.offset or 0, 0), len(source) - 1)
    return Problem(at, 1, message, hint or "check its brackets and quotes")


def _type_problem(source: str, error: ExpressionError) -> Problem:
    if name := error.unknown_function:
        if name in inference.FUNCTIONS:
            advice = "check its arguments, and what goes before the dot"
            return Problem(max(source.find(name), 0), len(name), f"{name}() cannot be called like this", advice)
        hint = "use size()" if name in ("len", "length", "count") else did_you_mean(name, inference.FUNCTIONS)
        return Problem(max(source.find(name), 0), len(name), f"there is no function {name!r}", hint or "check its name")
    hint = error.hint or "check the number and types of its arguments"
    return Problem(max(error.offset or 0, 0), 1, error.problem, hint)
