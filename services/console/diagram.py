"""Lays a run's IR out as nested rows of boxes, each with its step's state, for `run.html` to draw."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import assert_never

from interlock.contracts import diagram_words
from interlock.contracts import ir as i
from interlock.contracts.cel import notes
from interlock.contracts.step_ref import StepRef

_SHOWN_AS = {"ready": "running", "deferred": "running", "paused": "waiting"}
_UNDO_FAILED, _UNDO_WAITS = "still applied; undo failed", "applied; undo waits"
_UNDO_SHOWN_AS = {"verified": "undone", "failed": _UNDO_FAILED, "cancelled": _UNDO_FAILED, "waiting": _UNDO_WAITS}
_MOST_URGENT_FIRST = (
    *(_UNDO_FAILED, "failed", _UNDO_WAITS, "waiting", "retrying", "undoing", "running"),
    *("cancelled", "undone", "verified"),
)


@dataclass
class Box:
    """One step, or one `if`, `switch`, `while`, `try` or `undo`, as it is drawn."""

    title: str
    action: str = ""
    kind: str = "control"
    state: str = ""
    counts: list[tuple[str, int]] = field(default_factory=list)
    """For a step that ran more than once, how many of its executions are in each state."""
    arms: list[tuple[str, "Rows"]] = field(default_factory=list)
    """The blocks inside this box, each with its caption."""


Rows = list[list[Box]]
"""A block of steps, from top to bottom. The boxes in one row can run at the same time."""


def draw(ir: i.IR, statuses: Mapping[str, str]) -> Rows:
    """Returns the workflow's top-level block. `statuses` maps each started step's name to its status."""
    return _Layout(ir, statuses).top_level()


def _statuses_inside(ir: i.IR, statuses: Mapping[str, str]) -> dict[str, set[str]]:
    """Returns, for each execution of a step that holds others, the statuses of the innermost steps in it."""
    holders = {step.id: step for step in ir.steps.values() if _captions(step)}
    paths = {each.id: each.path for each in (*holders.values(), *ir.nodes) if not isinstance(each, i.Group)}
    found: dict[str, set[str]] = defaultdict(set)
    for name, status in statuses.items():
        if status != "verified" and (ref := StepRef.parse(name)).id not in holders and not ref.is_undo:
            for holder in (each for each in holders.values() if ir.steps[ref.id].path.startswith(f"{each.path}.")):
                # An agent's numbered call is a parent too, but it has no path and holds only its effect.
                outer = (each for each in ref.parents if holder.path.startswith(f"{paths.get(each.id)}."))
                found[StepRef(holder.id, tuple(outer)).name].add(_SHOWN_AS.get(status, status))
    return found


def _shown(status: str, inside: set[str]) -> str:
    """A step that holds others is shown as waiting if they only wait, and as cancelled if they were interrupted."""
    if status == "ready" and "waiting" in inside and inside.isdisjoint({"running", "retrying"}):
        return "waiting"
    return "cancelled" if status == "failed" and inside == {"cancelled"} else _SHOWN_AS.get(status, status)


class _Layout:
    """Nests the flat IR by spec path. For example, `steps[0].do[2]` is the third part of the block `steps[0].do`."""

    def __init__(self, ir: i.IR, statuses: Mapping[str, str]) -> None:
        self._ir = ir
        self._tallies: dict[str, Counter[str]] = defaultdict(Counter)
        inside = _statuses_inside(ir, statuses)
        for name, own in statuses.items():
            if not (step := StepRef.parse(name)).is_undo:
                undo = statuses.get(step.undo.name)
                status = own if undo is None else _UNDO_SHOWN_AS.get(undo, "undoing")
                self._tallies[step.id][_shown(status, inside[name])] += 1
        self._parts: dict[str, i.Group | i.Branch | i.Loop | i.Undo | i.Handler] = {
            each.path: each for each in ir.handlers
        }
        self._overruns: list[i.Overrun] = []
        for node in ir.nodes:
            if isinstance(node, i.Group):
                if isinstance(first := ir.steps[node.steps[0]], i.Overrun):
                    self._overruns.append(first)
                else:
                    self._parts[first.path] = node
            elif not isinstance(node, i.Collect):
                self._parts[node.path] = node

    def top_level(self) -> Rows:
        """Returns the rows of the top-level block.

        The compiler adds a step for each budget that can be overrun. Such a step is drawn last, and only if it has run.
        """
        return self._block("steps") + [[self._step(step)] for step in self._overruns if self._tallies[step.id]]

    def _block(self, path: str) -> Rows:
        rows: Rows = []
        while part := self._parts.get(f"{path}[{sum(map(len, rows))}]"):
            rows += self._group(part) if isinstance(part, i.Group) else [[self._control(part)]]
        return rows

    def _arms(self, path: str, captions: dict[str, str]) -> list[tuple[str, Rows]]:
        """Returns the non-empty blocks inside the part at `path`. `captions` maps each block's name to its caption."""
        return [(caption, rows) for name, caption in captions.items() if (rows := self._block(f"{path}.{name}"))]

    def _group(self, group: i.Group) -> Rows:
        depths: dict[str, int] = {}
        rows: dict[int, list[Box]] = defaultdict(list)
        for step in map(self._ir.step, group.steps):
            depths[step.id] = 1 + max((depths[name] for name in step.after), default=0)
            rows[depths[step.id]].append(self._step(step))
        return list(rows.values())

    def _step(self, step: i.AnyStep) -> Box:
        kind, tally = str(step.__struct_config__.tag), self._tallies[step.id]
        state = next((status for status in _MOST_URGENT_FIRST if tally[status]), "not run")
        counts = tally.most_common() if tally.total() > 1 else []
        title = kind if StepRef(step.id).is_generated else step.id
        return Box(title, _action(step), kind, state, counts, self._arms(step.path, _captions(step)))

    def _control(self, part: i.Branch | i.Loop | i.Undo | i.Handler) -> Box:
        match part:
            case i.Branch(arms=[(condition, _)]) if f"{part.path}.switch[0].then[0]" not in self._parts:
                title, action = "if", notes.written(condition)
                captions = {name: name for name in ("then", "else", "default")}
            case i.Branch():
                cases = {f"switch[{n}].then": f"when {notes.written(when)}" for n, (when, _) in enumerate(part.arms)}
                title, action, captions = "switch", "", cases | {"default": "default"}
            case i.Loop():
                title, action, captions = "while", notes.written(part.condition), {"do": f"at most {part.max} times"}
            case i.Undo():
                title, action, captions = "undo", ", ".join(part.targets), {}
            case i.Handler():
                interrupt = f"interrupt {diagram_words.interrupt(part.interrupt)}" if part.interrupt else ""
                title, action, captions = "try", interrupt, {"try": ""}
                for n, (codes, _) in enumerate(part.catches):
                    captions[f"catch[{n}].then"] = f"catch {', '.join(codes) or 'any error'}"
            case _:
                assert_never(part)
        return Box(title, action, arms=self._arms(part.path, captions))


def _captions(step: i.AnyStep) -> dict[str, str]:
    """Returns the caption of each block inside a step, by the block's path from that step."""
    if isinstance(step, i.Parallel):
        return {f"parallel.{name}": name for name in step.branches}
    if isinstance(step, i.Agent) and step.effects:
        return {"agent.effects": "may propose"}
    return {"workflow.steps": ""} if isinstance(step, i.Workflow) else {"do": ""} if isinstance(step, i.ForEach) else {}


def _action(step: i.AnyStep) -> str:
    match step:
        case i.Call() | i.Effect():
            return f"{step.__struct_config__.tag} {step.use.capability}"
        case i.Agent():
            return f"agent {step.oracle.use.capability}"
        case i.Ask():
            return f"ask {step.audience.role or 'the submitter'}"
        case i.Wait():
            signals = f"for {' or '.join(step.signals)}{diagram_words.about(step)}"
            return f"wait {signals if step.signals else diagram_words.wait(step)}"
        case i.ForEach():
            return f"for each {step.item}"
        case i.Parallel():
            return ""
        case i.Workflow():
            return f"workflow {step.workflow}"
        case i.Set():
            return "set"
        case i.End() | i.Fail() | i.Overrun():
            return ""
    assert_never(step)
