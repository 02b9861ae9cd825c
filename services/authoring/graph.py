"""`interlock graph`: draws a spec's IR as a Mermaid flowchart."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple, assert_never

from interlock.contracts import diagram_words, policy
from interlock.contracts import ir as i
from interlock.contracts.cel import notes, templates
from interlock.contracts.cel.syntax import as_written
from interlock.contracts.json_schema import formats
from interlock.contracts.settings import Settings
from interlock.contracts.step_ref import StepRef, generated_id, own_id

_LINE_LENGTH = 160
# Mermaid reads syntax even inside quotes (`%%`, `$$`, Markdown, HTML, `direction TB`), so all but the plainest
# characters are written as entities.
_SYNTAX = re.compile(r"[^\w .,'()=+/?!-]|(?<![^\W_])_|_(?![^\W_])|(?<=direction) |(?<=www)\.")
# Mermaid interprets maths, icons, line breaks and its own entity placeholders even after decoding entities.
# An invisible word joiner is inserted to break each such sequence.
_READ_TWICE = re.compile(r"(?<=\$)(?=\$)|(?<=:)(?=fa-)|(?<=\\)(?=n)|(?<=\ufb02)(?=\xb0)|(?<=\xb6)(?=\xdf)")
_SHAPES = {
    "effect": "[[{}]]",
    "set": "({})",
    "ask": "[/{}/]",
    "wait": ">{}]",
    "for_each": "[/{}\\]",
    "collect": "[\\{}/]",
    "parallel": "[/{}\\]",
    "branch": "{{{}}}",
    "approval": "{{{{{}}}}}",
    "undo": "[[{}]]",
    **dict.fromkeys(("start", "end", "fail", "overrun"), "([{}])"),
}
_CLASSES = {"effect": "effect", "undo": "effect", "approval": "person", "ask": "person"} | dict.fromkeys(
    ("fail", "overrun"), "failure"
)
_COLOURS = {
    "effect": "fill:#ffe3c2,stroke:#b45309,color:#000",
    "person": "fill:#dbeafe,stroke:#1d4ed8,color:#000",
    "failure": "fill:#fee2e2,stroke:#b91c1c,color:#000",
}


class _Box(NamedTuple):
    """A Mermaid subgraph, drawn around a loop's body, a `try`, a branch, a called workflow, or concurrent steps."""

    id: str
    title: str
    handler: int | None = None
    """For a box around a `try`, the index of that `try`'s handler in the IR's `handlers`."""


def mermaid(ir: i.IR, settings: Settings, principal: str) -> str:
    """Returns the flowchart's Mermaid source.

    The chart shows the approvals that the spec asks for, and those that the policy may require when `principal` runs
    the spec.
    """
    return "\n".join(_Chart(ir, settings, principal).lines()) + "\n"


def _text(line: str) -> str:
    line = " ".join(line.split())
    line = line if len(line) <= _LINE_LENGTH else line[:_LINE_LENGTH] + "..."
    visible = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)
    return _SYNTAX.sub(lambda found: f"#{ord(found[0])};", _READ_TWICE.sub("\u2060", visible))


def _label(lines: Iterable[str]) -> str:
    return '"' + "<br/>".join(_text(notes.written(line)) for line in lines if line) + '"'


def _vertex_id(name: str) -> str:
    """Returns a step's Mermaid id.

    The prefix keeps the id from being a Mermaid keyword. Generated step names get a different prefix, so that `end-1`
    cannot collide with an author's `end_1`. Each call around a step is written after its length, for the same reason.
    """
    *calls, own = name.split(".")
    own = "".join(f"{len(call)}{call}_" for call in calls) + own
    return f"auto_{own.replace('-', '__')}" if StepRef(name).is_generated else f"step_{own}"


def _approval_id(name: str) -> str:
    return _vertex_id(name).replace("step_", "approve_", 1)


def _listed(word: str, names: Iterable[str]) -> str:
    return f"{word} {joined}" if (joined := ", ".join(names)) else ""


def _title(step_id: str) -> str:
    return "" if StepRef(step_id).is_generated else step_id


def _boxes(ir: i.IR) -> dict[tuple[str, ...], _Box]:
    """Returns a box for each loop, fan-out, branch, call and `try`, outermost first.

    A box's key holds the prefixes of the spec paths that are inside the box.
    """
    loops = [each.path for each in (*ir.nodes, *ir.steps.values()) if isinstance(each, i.Loop | i.ForEach)]
    boxes: dict[tuple[str, ...], _Box] = {}
    for path in loops:
        boxes[f"{path}.do[", f"{path}.collect"] = _Box(_box_id("do", path), "repeat")
    for index, handler in enumerate(ir.handlers):
        boxes[(f"{handler.path}.try[",)] = _Box(_box_id("try", handler.path), "try", index)
    for step in ir.steps.values():
        if isinstance(step, i.Workflow):
            boxes[(f"{step.path}.workflow.",)] = _Box(_box_id("call", step.path), f"workflow {step.workflow}")
        for name in step.branches if isinstance(step, i.Parallel) else ():
            boxes[(f"{step.path}.parallel.{name}[",)] = _Box(_box_id("branch", f"{step.path}.{name}"), f"branch {name}")
    return dict(sorted(boxes.items()))


def _box_id(kind: str, path: str) -> str:
    """A branch's name may hold `-` and `_`. They are spelt out, so that no two names give the same id."""
    return "_".join([kind, *re.findall(r"\w+", path.replace("_", "__u").replace("-", "__h"))])


def _while_open(task: i.Assignee | i.Requirement) -> Iterator[str]:
    """Yields the label lines for a task's reminders and escalation."""
    if task.remind_s:
        yield f"reminder every {diagram_words.length(task.remind_s)}"
    if task.escalate:
        yield f"also {task.escalate.role} after {diagram_words.length(task.escalate.after_s)}"


def _approval(requirement: i.Requirement, source: str, when: str | None) -> Iterator[str]:
    people = f"{requirement.count} of " if requirement.count > 1 else ""
    yield f"approval by {people}{' or '.join(requirement.roles)} ({source})"
    yield f"when {when}" if when else "always"
    yield from _while_open(requirement)


def _action(step: i.AnyStep) -> list[str]:
    match step:
        case i.Call():
            return [f"call {step.use.capability}"]
        case i.Agent():
            tools = _listed("may call", [tool.use.capability for tool in step.tools])
            return [f"agent {step.oracle.use.capability}", tools]
        case i.Effect():
            undo = "can be undone" if step.rollback == "tool" else "irreversible"
            return [f"effect {step.use.capability}, {undo}", f"key {step.key}" if step.key else ""]
        case i.Ask():
            return [f"ask {step.audience.role}", step.question, *_while_open(step.audience)]
        case i.Wait():
            return [f"wait {diagram_words.wait(step)}"]
        case i.ForEach():
            return [f"for each {step.item}, at most {step.max}, {step.concurrency} at a time"]
        case i.Parallel():
            return [f"parallel {', '.join(step.branches)}"]
        case i.Workflow():
            return [f"workflow {step.workflow}"]
        case i.Fail():
            return ["fail", step.reason]
        case i.Overrun():
            return ["over budget", step.reason]
        case i.Set() | i.End():
            return [str(step.__struct_config__.tag)]
    assert_never(step)


def _assessment(check: i.Assessor) -> str:
    match check:
        case i.Reviewer():
            return f"{check.name} reviewed by {check.audience.role}"
        case i.Judge():
            return f"{check.name} judged by {check.oracle.use.capability}"
        case i.Evaluator():
            return f"{check.name} scored by {check.use.capability}"
    return f"confidence of at least {check.minimum:g}"


def _description(step: i.AnyStep) -> list[str]:
    checks = _listed("checks", [*step.checks, *(step.confirm if isinstance(step, i.Effect) else ())])
    reads, writes = _listed("reads", map(as_written, step.reads)), f"writes {step.writes}" if step.writes else ""
    labels = _listed("labels", step.labels)
    return [_title(step.id), *_action(step), reads, writes, labels, checks, *map(_assessment, step.assessors)]


class _Chart:
    """Collects the vertices, edges and boxes of one flowchart."""

    def __init__(self, ir: i.IR, settings: Settings, principal: str) -> None:
        self.ir, self.settings, self.principal = ir, settings, principal
        self.contents: dict[_Box | None, dict[_Box | str, None]] = defaultdict(dict)
        self.edges: list[str] = []
        self.classes: dict[str, list[str]] = defaultdict(list)
        self.boxes = _boxes(ir)
        self._ends: dict[str, list[str]] = defaultdict(list)
        """The `end` steps of each called workflow, by the id of its call."""
        for step in (step for step in ir.steps.values() if isinstance(step, i.End)):
            self._ends[step.id.rpartition(".")[0]].append(step.id)
        self.tries: dict[int, _Box] = {}
        self.approvals = {
            step.id: approval
            for step in ir.steps.values()
            if isinstance(step, i.Effect) and (approval := list(self._approvals(step)))
        }

    def lines(self) -> Iterator[str]:
        ir = self.ir
        self._vertex("start", "start", [f"workflow {ir.workflow}", _listed("inputs", ir.inputs)], [])
        self._go("start", ir.entry)
        if ir.overtime is not None:
            self._go("start", ir.overtime, "out of time", "-.->")
        for index, node in sorted(enumerate(ir.nodes), key=lambda each: self._position(each[1])):
            self._node(node, index)
        for index, box in self.tries.items():
            self._handler(ir.handlers[index], box)
        yield "flowchart TD"
        yield from self._inside(None, "  ")
        yield from (f"  {edge}" for edge in self.edges)
        for name, members in self.classes.items():
            yield f"  classDef {name} {_COLOURS[name]}"
            yield f"  class {','.join(members)} {name}"

    def _handler(self, handler: i.Handler, box: _Box) -> None:
        for codes, target in handler.catches:
            if not (handler.interrupt and codes == ("interrupted",)):
                self._go(box.id, target, _listed("catch", codes) or "catch any error", "-.->")
        if handler.interrupt is None:
            return
        label = f"interrupt {diagram_words.interrupt(handler.interrupt)}"
        # The error goes to the nearest `catch` for it, which may be outside a loop, a branch or a called workflow.
        outer = (each for each in self.ir.handlers if handler.path.startswith(f"{each.path}.try["))
        catches = (
            catch for each in (handler, *sorted(outer, key=lambda each: -len(each.path))) for catch in each.catches
        )
        caught_at = next((target for codes, target in catches if not codes or "interrupted" in codes), None)
        if caught_at is None:
            self._vertex(f"{box.id}_interrupted", "fail", ["fail", "interrupted"], self._boxes_around(handler.path))
            self._edge(box.id, f"{box.id}_interrupted", label, "-.->")
        else:
            self._go(box.id, caught_at, label, "-.->")

    def _boxes_around(self, path: str) -> list[_Box]:
        return [box for prefixes, box in self.boxes.items() if path.startswith(prefixes)]

    def _path(self, node: i.AnyNode) -> str:
        return self.ir.steps[node.steps[0]].path if isinstance(node, i.Group) else node.path

    def _position(self, node: i.AnyNode) -> list[int]:
        return [int(number) for number in re.findall(r"\d+", self._path(node))]

    def _inside(self, box: _Box | None, indent: str) -> Iterator[str]:
        for content in self.contents[box]:
            if isinstance(content, str):
                yield indent + content
            else:
                yield f"{indent}subgraph {content.id} [{_label([content.title])}]"
                yield from self._inside(content, indent + "  ")
                yield f"{indent}end"

    def _vertex(self, name: str, kind: str, lines: list[str], boxes: list[_Box]) -> None:
        declaration = name + _SHAPES.get(kind, "[{}]").format(_label(lines))
        chain: list[_Box | str] = [*boxes, declaration]
        for outer, inner in zip([None, *boxes], chain, strict=True):
            self.contents[outer][inner] = None
        if kind in _CLASSES:
            self.classes[_CLASSES[kind]].append(name)

    def _edge(self, source: str, target: str, label: str = "", arrow: str = "-->") -> None:
        self.edges.append(f"{source} {arrow}{f'|{_label([label])}|' if label else ''} {target}")

    def _go(self, source: str, index: int, label: str = "", arrow: str = "-->") -> None:
        """Draws an edge from `source` to each step that starts the IR node at `index`."""
        if index == i.NOWHERE:
            return
        node = self.ir.nodes[index]
        first = (
            [name for name in node.steps if not self.ir.steps[name].after] if isinstance(node, i.Group) else [node.id]
        )
        for name in first:
            self._edge(source, _approval_id(name) if name in self.approvals else _vertex_id(name), label, arrow)

    def _node(self, node: i.AnyNode, index: int) -> None:
        boxes = self._boxes_around(self._path(node))
        self.tries |= {box.handler: box for box in reversed(boxes) if box.handler is not None}
        if isinstance(node, i.Group):
            self._group(node, index, boxes)
        else:
            self._control(node, boxes)

    def _control(self, node: i.Branch | i.Loop | i.Collect | i.Undo, boxes: list[_Box]) -> None:
        name, title, reads = _vertex_id(node.id), _title(node.id), _listed("reads", map(as_written, node.reads))
        match node:
            case i.Branch(arms=[(condition, target)]):
                self._vertex(name, "branch", [title, f"if {condition}", reads], boxes)
                self._go(name, target, "yes")
                self._go(name, node.otherwise, "no")
            case i.Branch():
                self._vertex(name, "branch", [title, "switch", reads], boxes)
                for number, (condition, target) in enumerate(node.arms, 1):
                    self._go(name, target, f"case {number}, when {condition}")
                self._go(name, node.otherwise, "default")
            case i.Loop():
                self._vertex(name, "branch", [title, f"while {node.condition}", reads], boxes)
                self._go(name, node.body, "yes")
                self._go(name, node.next, "no")
                self._go(name, node.at_max, f"after {node.max} rounds", "-.->")
            case i.Collect():
                self._vertex(name, "collect", ["join" if node.path.endswith(".join") else "collect", reads], boxes)
            case i.Undo():
                self._vertex(name, "undo", [title, _listed("undo", node.targets)], boxes)
                self._go(name, node.next)
            case _:
                assert_never(node)

    def _group(self, group: i.Group, index: int, boxes: list[_Box]) -> None:
        steps = [self.ir.steps[name] for name in group.steps]
        is_chain = all(above.id in below.after for above, below in pairwise(steps))
        if not is_chain:
            boxes = [*boxes, _Box(f"group_{index}", "in parallel")]
        for step in steps:
            name = _vertex_id(step.id)
            if step.id in self.approvals:
                self._vertex(_approval_id(step.id), "approval", self.approvals[step.id], boxes)
                self._edge(_approval_id(step.id), name)
            self._vertex(name, str(step.__struct_config__.tag), _description(step), boxes)
            for before in step.after:
                self._edge(_vertex_id(before), name)
            for effect in step.effects if isinstance(step, i.Agent) else ():
                self._go(name, effect.node, "may propose", "-.->")
                self._edge(_vertex_id(generated_id(effect.step, "join")), name, "the outcome", "-.->")
            if isinstance(step, i.ForEach):
                self._go(name, step.body, f"each {step.item}", "==>")
                self._go(_vertex_id(generated_id(step.id, "collect")), group.next, "all items done")
            elif isinstance(step, i.Parallel):
                for branch, start in step.branches.items():
                    self._go(name, start, branch, "==>")
                self._go(_vertex_id(generated_id(step.id, "join")), group.next, "all branches done")
            elif isinstance(step, i.Workflow):
                self._go(name, step.body, "call", "==>")
                for end in self._ends[step.id]:
                    self._go(_vertex_id(end), group.next, f"{own_id(step.id)} returns")
            elif isinstance(step, i.Overrun):
                if step.on_error.get("budget_exceeded") == "escalate":
                    self._go(name, group.next, "if a person allows more", "-.->")
            elif not step.unlocks:
                self._go(name, group.next)

    def _approvals(self, step: i.Effect) -> Iterator[str]:
        """Yields the label lines for the approvals that an effect may need."""
        if (own := step.approval) and own.requirement:
            yield from _approval(own.requirement, "spec", own.when)
        facts = policy.facts(self.ir.workflow, step.use)
        # Arguments that may hold a decimal or a time count as unknown, since comparing them needs the tool's schema.
        texts = (text for _, text in templates.strings_in(step.use.args))
        if not step.chosen_by and not any(
            "${" in text or formats.read(text, formats.FORMATS) is not None for text in texts
        ):
            facts["args"] = step.use.args
        ruling = policy.rule_on(self.settings, self.principal, step.use.capability, facts, mutates=True)
        conditions = {rule.name: rule.when for rule in self.settings.policy}
        for requirement in ruling.required:
            for rule in requirement.reasons:
                yield from _approval(requirement, f"policy {rule}", conditions.get(rule))
        if own and own.amend and (own.requirement or ruling.required):
            yield _listed("may amend", own.amend)
