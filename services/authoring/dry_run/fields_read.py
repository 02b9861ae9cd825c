"""Finds the fields that a spec reads from each artifact, so that a made-up value with no schema has them."""

from interlock.contracts import spec as s
from interlock.contracts.cel import syntax, templates
from interlock.contracts.values import Json
from interlock.services.authoring.dry_run.comparisons import is_number
from interlock.services.authoring.dry_run.samples import START, Samples
from interlock.services.check.analysis import Analysis, Facts
from interlock.services.check.expression_reader import Reading

WAIT_SAMPLES = {("wait", "until"): START, ("wait", "for"): "PT1H"}
_CONVERTED = {"timestamp": START, "duration": "1h", "double": "25", "int": "25", "to_minor": "25.00"}
MEANINGFUL_TEXTS = (*WAIT_SAMPLES.values(), *_CONVERTED.values())
"""The guesses that say what a text must hold for the spec to work, and so may replace a made-up text."""
# These keep enough of a text that what is needed of the result is needed of the text too.
_RESHAPING = ("split", "replace", "trim", "lowerAscii", "upperAscii", "_[_]")
Fields = dict[tuple[str, ...], Json]


def paths_read(analysis: Analysis, samples: Samples) -> dict[str, Fields]:
    """Returns the field paths that expressions read from each artifact, each with a sample of the likely type.

    A called workflow's artifacts are named as its steps are, such as `match.order`.
    """
    own: dict[str, Fields] = {}
    called: dict[str, Fields] = {}
    for _, reading in analysis.readings():
        if reading.tree:
            _visit(own, reading.tree, _guess(reading))
    for facts in analysis.facts.values():
        if facts.callee:
            called |= paths_read(facts.callee, samples)
            _add_arguments(own, facts, called, samples)
    return called | {analysis.full_id(name): fields for name, fields in own.items()}


def _guess(reading: Reading) -> Json:
    if reading.is_condition:
        return False
    if reading.path[-1] == "for_each":
        return ["text"]
    return next((sample for keys, sample in WAIT_SAMPLES.items() if reading.path[-2:] == keys), "text")


def _add_arguments(own: dict[str, Fields], facts: Facts, called: dict[str, Fields], samples: Samples) -> None:
    """Adds what a called workflow needs of each input to the caller's value, where that is passed as it is."""
    assert facts.callee and isinstance(facts.step, s.WorkflowStep)
    for name, template in facts.step.with_.items():
        reading = next((each for each in facts.readings if each.path == (*facts.path, "with", name)), None)
        if not (reading and reading.tree and len(templates.split(template)) == 1):
            continue
        root, prefix = _selection(reading.tree)
        if root.kind == "ident":
            schema, fields = facts.callee.spec.inputs[name].schema_, own.setdefault(root.name, {})
            if schema:
                fields[prefix] = samples.of(schema, name)
            for path, guess in called.get(facts.callee.full_id(name), {}).items():
                if not schema or guess in WAIT_SAMPLES.values() or not _has(fields[prefix], path):
                    fields[*prefix, *path] = guess


def _has(value: Json, path: tuple[str, ...]) -> bool:
    return not path or (isinstance(value, dict) and path[0] in value and _has(value[path[0]], path[1:]))


def _selection(node: syntax.Node) -> tuple[syntax.Node, tuple[str, ...]]:
    """Splits an expression such as `order.vendor.id` into what it selects from, and the fields."""
    parts = []
    while node.kind in ("select", "has"):
        parts.append(node.name)
        node = node.children[0]
    return node, tuple(reversed(parts))


def _visit(found: dict[str, Fields], node: syntax.Node, guess: Json) -> None:
    root, path = _selection(node)
    if root.kind == "ident":
        paths = found.setdefault(root.name, {})
        if guess != "text" or path not in paths:
            paths[path] = guess if node.kind != "has" else "text"
        return
    constant = next((child.value for child in root.children if child.kind == "constant"), None)
    operator = root.name.strip("_")
    for index, child in enumerate(root.children):
        if root.kind == "loop" or (root.name == "@in" and index):
            _visit(found, child, [] if index <= 1 else False)
        elif operator in ("&&", "||", "!") or (operator == "?_:" and index == 0):
            _visit(found, child, False)
        elif operator in _CONVERTED:
            _visit(found, child, _CONVERTED[operator])
        elif root.name in _RESHAPING and guess in MEANINGFUL_TEXTS and (child.kind == "call" or operator != "[_]"):
            _visit(found, child, guess)
        elif is_number(constant) or isinstance(constant, bool):
            _visit(found, child, constant if operator != "[_]" else ["text"])
        else:
            _visit(found, child, 1 if operator in ("<", "<=", ">", ">=", "-", "*", "/", "%") else "text")
