"""The IR as nested rows of boxes, each with the state of its step, for a template to draw. Pure."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from interlock.contracts import ir as i
from interlock.contracts.cel import notes
from interlock.contracts.step_ref import StepRef

# The IR is flat, but a path such as `steps[2].switch[0].then[1]` still says what is inside what.
_SEGMENT = re.compile(r"((?:switch|catch)\[\d+\]\.then|\w+)\[(\d+)\]")
_SHOWN = {"ready": "running", "deferred": "running", "paused": "waiting"}
_MOST_PRESSING_FIRST = ("failed", "waiting", "retrying", "running", "cancelled", "undone", "verified")
_LAST = 10**9


@dataclass
class Box:
    title: str = "try"
    action: str = ""
    kind: str = "control"
    state: str = ""
    counts: list[tuple[str, int]] = field(default_factory=list)
    """For a step that ran more than once."""
    row: tuple[int, int] = (0, 0)
    captions: dict[str, str] = field(default_factory=dict)
    inside: dict[str, dict[int, "Box"]] = field(default_factory=dict)

    @property
    def arms(self) -> list[tuple[str, list[list["Box"]]]]:
        names = sorted(self.inside, key=_arm_order)
        return [(self.captions.get(name, name), _rows(self.inside[name])) for name in names]


def _arm_order(name: str) -> tuple[bool, bool, int]:
    return name in ("else", "default"), name.startswith("catch"), int("".join(filter(str.isdecimal, name)) or 0)


def _rows(block: dict[int, Box]) -> list[list[Box]]:
    rows: dict[tuple[int, int], list[Box]] = defaultdict(list)
    for _, box in sorted(block.items()):
        rows[box.row].append(box)
    return [rows[key] for key in sorted(rows)]


def draw(ir: i.IR, statuses: Mapping[str, str]) -> list[list[Box]]:
    """Boxes in one row can run at the same time."""
    root, tallies = Box(), _tallies(statuses)
    for node in ir.nodes:
        if isinstance(node, i.Group):
            _group(root, [ir.steps[name] for name in node.steps], tallies)
        elif not isinstance(node, i.Collect):
            _control(_place(root, node.path), node)
    for handler in ir.handlers:
        _place(root, handler.path).captions = {"try": ""} | {
            f"catch[{number}].then": f"catch {', '.join(codes) or 'any error'}"
            for number, (codes, _) in enumerate(handler.catches)
        }
    return _rows(root.inside.get("steps", {}))


def _tallies(statuses: Mapping[str, str]) -> dict[str, Counter[str]]:
    tallies: dict[str, Counter[str]] = defaultdict(Counter)
    for name, own in statuses.items():
        if not StepRef.parse(name).is_undo:
            undo = statuses.get(StepRef.parse(name).undo.name)
            status = own if undo is None else "undone" if undo == "verified" else undo
            tallies[StepRef.parse(name).id][_SHOWN.get(status, status)] += 1
    return tallies


def _place(root: Box, path: str) -> Box:
    box = root
    for arm, number in _SEGMENT.findall(path):
        box = box.inside.setdefault(arm, {}).setdefault(int(number), Box(row=(int(number), 0)))
    return box


def _group(root: Box, steps: list[i.AnyStep], tallies: dict[str, Counter[str]]) -> None:
    depths: dict[str, int] = {}
    first = None
    for step in steps:
        tally = tallies[step.id]
        if isinstance(step, i.Overrun) and not tally:
            continue
        is_written = not isinstance(step, i.Overrun) and _SEGMENT.search(step.path)
        box = _place(root, step.path if is_written else f"steps[{_LAST + len(root.inside.get('steps', ()))}]")
        first = box.row[0] if first is None else first
        depths[step.id] = 1 + max((depths.get(name, 0) for name in step.after), default=0)
        box.row, box.kind = (first, depths[step.id]), str(step.__struct_config__.tag)
        box.title, box.action = box.kind if "-" in step.id else step.id, _action(step)
        box.state = next((status for status in _MOST_PRESSING_FIRST if tally[status]), "not run")
        box.counts = tally.most_common() if tally.total() > 1 else []
        box.captions = {"do": ""}


def _control(box: Box, node: i.Branch | i.Loop | i.Undo) -> None:
    match node:
        case i.Branch(arms=[(condition, _)]) if not any(name.startswith("switch") for name in box.inside):
            box.title, box.action = "if", notes.written(condition)
            box.captions = {"switch[0].then": "then"}
        case i.Branch():
            box.title = "switch"
            box.captions = {
                f"switch[{n}].then": f"when {notes.written(condition)}" for n, (condition, _) in enumerate(node.arms)
            }
        case i.Loop():
            box.title, box.action, box.captions = (
                "while",
                notes.written(node.condition),
                {"do": f"at most {node.max} times"},
            )
        case i.Undo():
            box.title, box.action = "undo", ", ".join(node.targets)


def _action(step: i.Step) -> str:
    match step:
        case i.Call() | i.Effect():
            return f"{step.__struct_config__.tag} {step.use.capability}"
        case i.Agent():
            return f"agent {step.oracle.use.capability}"
        case i.Ask():
            return f"ask {step.audience.role or 'the submitter'}"
        case i.Wait():
            return f"wait for {step.signal}" if step.signal else f"wait {step.for_s or 0:.10g}s"
        case i.ForEach():
            return f"for each {step.item}"
        case i.Set():
            return "set"
    return ""
