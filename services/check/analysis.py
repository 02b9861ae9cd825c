"""The results of the dataflow analysis of a spec. The passes, lowering and the burden metrics all read them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from interlock.contracts import spec as s
from interlock.contracts.capabilities import Catalog
from interlock.contracts.cel import expressions, syntax
from interlock.contracts.errors import FieldPath, did_you_mean, path_text
from interlock.contracts.ir import Use
from interlock.contracts.json_schema import subschemas
from interlock.contracts.types import typed_text
from interlock.contracts.types.shapes import ANY, Shape
from interlock.contracts.types.taint import LEVELS, UNTAINTED, Taint
from interlock.contracts.values import Json
from interlock.services.check import nesting
from interlock.services.check.expression_reader import Reading
from interlock.services.check.structure import Structure

_MAX_SUGGESTIONS = 30


@dataclass
class CapabilityUse:
    """One use of a capability by a step.

    `path` is where the spec names the capability, and `args_path` is where it gives the arguments (`with`).
    """

    capability: str
    path: FieldPath
    args_path: FieldPath
    template: dict[str, Json]
    args: Shape
    kind: str = "read"
    """The kind of capability that this use needs: read, effect or model."""
    seen: Taint = UNTAINTED
    """The taint of what the capability receives besides `args`: a model's prompt, or arguments that a model chose."""
    is_chosen: bool = False
    """Whether the capability is an agent's tool, so that the model chooses its arguments."""

    @property
    def mutates(self) -> bool:
        return self.kind == "effect"

    def lowered(self, scope: str | None, scope_schema: Json = None) -> Use:
        taint = self.args.all_taint | self.seen
        types = typed_text.text_type(self.args) if self.args.all_formats else None
        untrusted, level = bool(taint.untrusted), LEVELS[taint.level]
        return Use(self.capability, self.template, scope, untrusted, level, scope_schema, types)


@dataclass
class Facts:
    """What the analysis found out about one step."""

    step: s.Step
    path: FieldPath
    loops: tuple[FieldPath, ...]
    """The paths of the loops that enclose the step, outermost first."""
    readings: list[Reading] = field(default_factory=list)
    gate_readings: list[Reading] = field(default_factory=list)
    collect_readings: list[Reading] = field(default_factory=list)
    usages: list[CapabilityUse] = field(default_factory=list)
    shapes: dict[str, Shape] = field(default_factory=dict)
    """The shapes of the step's own templates, by key, such as `set`, `key` or `labels.invoice`."""
    artifact: Shape = ANY
    overwrites_outer: bool = False
    """Whether the step is inside a `for_each`, and writes an artifact that already exists outside that loop."""
    final_in: set[FieldPath] = field(default_factory=set)
    """The paths of the loops that cannot start another iteration once this step has run."""

    @property
    def name(self) -> str:
        return self.step.id or f"the {nesting.kind(self.step)} at {path_text(self.path)}"

    @property
    def reads(self) -> tuple[str, ...]:
        return names_read([*self.readings, *self.gate_readings])

    @property
    def all_readings(self) -> list[Reading]:
        return [*self.readings, *self.gate_readings, *self.collect_readings]


def _asks_presence(node: syntax.Node) -> bool:
    """Whether a scope's condition depends on which arguments a call supplies, and not only on their values."""
    if node.kind == "has" or node.name in ("_?._", "_[?_]"):
        return True
    if node.kind == "select":
        return node.children[0].kind != "ident" and _asks_presence(node.children[0])
    return (node.kind, node.name) == ("ident", "args") or any(map(_asks_presence, node.children))


def names_read(readings: list[Reading]) -> tuple[str, ...]:
    return tuple(sorted({name for reading in readings for name in reading.names}))


@dataclass
class Analysis:
    """What the analysis found out about a whole spec."""

    structure: Structure
    spec: s.Spec
    catalog: Catalog
    facts: dict[FieldPath, Facts] = field(default_factory=dict)
    """The facts of every step, by path, in the order in which the steps are written."""
    inputs: dict[str, Shape] = field(default_factory=dict)
    header: list[Reading] = field(default_factory=list)
    """The expressions that are written outside both `steps` and `acceptance`."""
    acceptance: list[Reading] = field(default_factory=list)
    unreachable: list[FieldPath] = field(default_factory=list)
    lacks_end: bool = False
    _suggestions: int = 0

    def suggest(self, name: str, known: Iterable[str]) -> str | None:
        """Returns a "did you mean" hint, but only for the first few mistakes, since each search scans every name."""
        self._suggestions += 1
        return did_you_mean(name, known) if self._suggestions <= _MAX_SUGGESTIONS else None

    @cached_property
    def by_id(self) -> dict[str, Facts]:
        return {facts.step.id: facts for facts in reversed(self.facts.values()) if facts.step.id}

    @cached_property
    def writers(self) -> dict[str, list[Facts]]:
        found: dict[str, list[Facts]] = {}
        for facts in self.facts.values():
            if name := nesting.artifact(facts.step):
                found.setdefault(name, []).append(facts)
        return found

    @cached_property
    def scopes(self) -> dict[str, str | None]:
        return {grant.name: grant.scope for grant in self.spec.capabilities}

    def use(self, usage: CapabilityUse) -> Use:
        """Lowers one use of a capability to the IR.

        The capability's scope will be evaluated with the tool's default arguments filled in, unless the scope tests
        which arguments the call supplies.
        """
        scope, schema = self.scopes[usage.capability], self.catalog[usage.capability].arguments
        if scope is None or not any("default" in each for _, each in subschemas.walk(schema)):
            return usage.lowered(scope)
        return usage.lowered(scope, None if _asks_presence(expressions.parse(scope)) else schema)

    def usages(self) -> Iterator[tuple[Facts, CapabilityUse]]:
        return ((facts, usage) for facts in self.facts.values() for usage in facts.usages)

    def readings(self) -> Iterator[tuple[Facts | None, Reading]]:
        yield from ((None, reading) for reading in (*self.header, *self.acceptance))
        yield from ((facts, reading) for facts in self.facts.values() for reading in facts.all_readings)
