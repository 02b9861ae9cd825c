"""The results of the dataflow analysis of a spec. The passes, lowering and the burden metrics all read them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from interlock.contracts import spec as s
from interlock.contracts.capabilities import Catalog
from interlock.contracts.cel import expressions, syntax
from interlock.contracts.errors import FieldPath, did_you_mean, path_text
from interlock.contracts.ir import Scope, Use
from interlock.contracts.json_schema import subschemas
from interlock.contracts.step_ref import called_id
from interlock.contracts.types import typed_text
from interlock.contracts.types.shapes import ANY, Shape
from interlock.contracts.types.taint import LEVELS, UNTAINTED, Taint
from interlock.contracts.values import Json
from interlock.services.check import nesting
from interlock.services.check.expression_reader import Reading
from interlock.services.check.linking import Callee, Unlinked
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
    """Whether the capability is an agent's tool or effect, so that the model chooses its arguments."""

    @property
    def mutates(self) -> bool:
        return self.kind == "effect"

    def lowered(self, scope: Scope | None = None, callers_scopes: tuple[Scope, ...] = ()) -> Use:
        taint = self.args.all_taint | self.seen
        types = typed_text.text_type(self.args) if self.args.all_formats else None
        untrusted, level = bool(taint.untrusted), LEVELS[taint.level]
        condition, schema = (scope.condition, scope.schema) if scope else (None, None)
        return Use(self.capability, self.template, condition, untrusted, level, schema, types, callers_scopes)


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
    overwrites_outer: str | None = None
    """For a step inside a `for_each`, an artifact that it writes and that already exists outside that loop."""
    final_in: set[FieldPath] = field(default_factory=set)
    """The paths of the loops that cannot start another iteration once this step has run."""
    callee: "Analysis | None" = None
    """For a `workflow` step, the analysis of that workflow with this step's arguments."""
    unlinked: Unlinked | None = None
    proposable: list["Facts"] = field(default_factory=list)
    """For an agent, the facts of each of its `effects`."""

    @property
    def name(self) -> str:
        return self.step.id or f"the {nesting.kind(self.step)} at {path_text(self.path)}"

    @property
    def reads(self) -> tuple[str, ...]:
        return names_read([*self.readings, *self.gate_readings])

    @property
    def all_readings(self) -> list[Reading]:
        proposable = (reading for each in self.proposable for reading in each.all_readings)
        return [*self.readings, *self.gate_readings, *self.collect_readings, *proposable]

    def with_called(self) -> Iterator[tuple[str, "Facts"]]:
        """Yields this step and every step that it may run, as a call of a workflow or as an agent. Each has its id."""
        yield self.step.id or "", self
        for inner in self.callee.facts.values() if self.callee else self.proposable:
            yield from ((called_id(self.step.id, name), each) for name, each in inner.with_called())

    def effects(self) -> dict[str, s.EffectStep]:
        """Returns the effects that the step is, calls or may propose, by id."""
        return {name: each.step for name, each in self.with_called() if isinstance(each.step, s.EffectStep)}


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
class Call:
    """The step that calls a workflow, in the spec that `analysis` is about."""

    analysis: "Analysis"
    facts: Facts
    callee: Callee
    args: dict[str, Shape]
    loops: dict[FieldPath, bool]
    """The loops around the step in all its callers, by `Analysis.placed` path, each with whether it is a `while`."""

    @property
    def site(self) -> FieldPath:
        return self.analysis.placed((*self.facts.path, "workflow"))

    @property
    def id(self) -> str:
        return self.analysis.full_id(self.facts.step.id or "")


@dataclass(eq=False)
class Analysis:
    """What the analysis found out about a whole spec. A called workflow is analysed anew for each call of it."""

    structure: Structure
    spec: s.Spec
    catalog: Catalog
    call: Call | None = None
    facts: dict[FieldPath, Facts] = field(default_factory=dict)
    """The facts of every step, by path, in the order in which the steps are written."""
    inputs: dict[str, Shape] = field(default_factory=dict)
    header: list[Reading] = field(default_factory=list)
    """The expressions that are written outside both `steps` and `acceptance`."""
    acceptance: list[Reading] = field(default_factory=list)
    unreachable: list[FieldPath] = field(default_factory=list)
    output: Shape = ANY
    lacks_end: bool = False
    _suggestions: int = 0

    def lineage(self) -> list["Analysis"]:
        """Returns the analyses of the run's own spec, of each workflow on the way here, and last of this one."""
        return [*self.call.analysis.lineage(), self] if self.call else [self]

    def family(self) -> Iterator["Analysis"]:
        """Yields this analysis, and those of all the workflows that it calls, however deeply."""
        yield self
        yield from (each for facts in self.facts.values() if facts.callee for each in facts.callee.family())

    def placed(self, path: FieldPath) -> FieldPath:
        """Returns a path of this spec as taints and the IR give it, which is unique among all of a run's workflows."""
        return (*self.call.site, *path) if self.call else path

    def full_id(self, step: str) -> str:
        return called_id(self.call.id if self.call else None, step)

    def named(self, name: str) -> Facts | None:
        """Returns the step with an id such as `pay`, or `match.pay` for a step of a called workflow."""
        first, _, rest = name.partition(".")
        found = self.by_id.get(first)
        if found is None or not rest:
            return found
        if found.callee:
            return found.callee.named(rest)
        return next((each for each in found.proposable if each.step.id == rest), None)

    def fan_outs_around(self, facts: Facts) -> set[FieldPath]:
        return {loop for loop in facts.loops if isinstance(self.facts[loop].step, s.ForEachStep)}

    def repeating(self, facts: Facts) -> list[tuple[FieldPath, Facts]]:
        """Returns the loops that may run a step again, here or in a caller, outermost first, with `placed` paths."""
        outer = self.call.analysis.repeating(self.call.facts) if self.call else []
        return outer + [(self.placed(at), self.facts[at]) for at in facts.loops if at not in facts.final_in]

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
            for name in nesting.artifacts(facts.step):
                found.setdefault(name, []).append(facts)
        return found

    @cached_property
    def scopes(self) -> dict[str, str | None]:
        return {grant.name: grant.scope for grant in self.spec.capabilities}

    def use(self, usage: CapabilityUse) -> Use:
        """Lowers one use of a capability to the IR, with the scopes that this spec and its callers give it."""
        *callers, own = (each._scope(usage.capability) for each in self.lineage())
        return usage.lowered(own, tuple(filter(None, callers)))

    def _scope(self, capability: str) -> Scope | None:
        """A scope is evaluated with the tool's default arguments filled in, unless it tests which are supplied."""
        if (scope := self.scopes[capability]) is None:
            return None
        schema = self.catalog[capability].arguments
        has_defaults = any("default" in each for _, each in subschemas.walk(schema))
        return Scope(scope, schema if has_defaults and not _asks_presence(expressions.parse(scope)) else None)

    def with_proposable(self) -> Iterator[Facts]:
        """Yields the facts of every step, and of every effect that an agent may propose."""
        return (each for facts in self.facts.values() for each in (facts, *facts.proposable))

    def usages(self) -> Iterator[tuple[Facts, CapabilityUse]]:
        return ((facts, usage) for facts in self.with_proposable() for usage in facts.usages)

    def readings(self) -> Iterator[tuple[Facts | None, Reading]]:
        yield from ((None, reading) for reading in (*self.header, *self.acceptance))
        yield from ((facts, reading) for facts in self.facts.values() for reading in facts.all_readings)
