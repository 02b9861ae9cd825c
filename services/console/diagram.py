"""Lays a run's IR out as nested rows of boxes, each with its step's state, for `run.html` to draw."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import assert_never

from interlock.contracts import ir as i
from interlock.contracts.cel import notes
from interlock.contracts.step_ref import StepRef

_SHOWN_AS = {"ready": "running", "deferred": "running", "paused": "waiting"}
_MOST_URGENT_FIRST = ("failed", "waiting", "retrying", "running", "cancelled", "undone", "verified")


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


class _Layout:
    """Nests the flat IR by spec path. For example, `steps[0].do[2]` is the third part of the block `steps[0].do`."""

    def __init__(self, ir: i.IR, statuses: Mapping[str, str]) -> None:
        self._ir = ir
        self._tallies: dict[str, Counter[str]] = defaultdict(Counter)
        for name, own in statuses.items():
            if not (step := StepRef.parse(name)).is_undo:
                undo = statuses.get(step.undo.name)
                status = own if undo is None else "undone" if undo == "verified" else undo
                self._tallies[step.id][_SHOWN_AS.get(status, status)] += 1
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
        arms = self._arms(step.path, {"do": ""}) if isinstance(step, i.ForEach) else []
        return Box(kind if StepRef(step.id).is_generated else step.id, _action(step), kind, state, counts, arms)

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
                title, action, captions = "try", "", {"try": ""}
                for n, (codes, _) in enumerate(part.catches):
                    captions[f"catch[{n}].then"] = f"catch {', '.join(codes) or 'any error'}"
            case _:
                assert_never(part)
        return Box(title, action, arms=self._arms(part.path, captions))


def _action(step: i.AnyStep) -> str:
    match step:
        case i.Call() | i.Effect():
            return f"{step.__struct_config__.tag} {step.use.capability}"
        case i.Agent():
            return f"agent {step.oracle.use.capability}"
        case i.Ask():
            return f"ask {step.audience.role or 'the submitter'}"
        case i.Wait():
            return f"wait for {' or '.join(step.signals)}" if step.signals else f"wait {notes.written(step.words)}"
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
