"""The schema pass checks names, options and expressions, and checks each value against its schema."""

from collections.abc import Iterator
from functools import lru_cache

import msgspec

from interlock.contracts import spec as s
from interlock.contracts.cel import syntax, templates
from interlock.contracts.errors import ACTIONS, FieldPath, Severity, did_you_mean, path_text
from interlock.contracts.json_schema import formats, schemas, subschemas
from interlock.contracts.positions import Finding
from interlock.contracts.types import from_schema, shapes
from interlock.contracts.types.shapes import Shape
from interlock.contracts.values import Json
from interlock.services.check import nesting
from interlock.services.check.analysis import Analysis, Facts

_DEGRADABLE = {code for code, actions in ACTIONS.items() if "degrade" in actions}
_WHERE_READABLE = {
    "self": "in a step's checks, confirm, fresh, labels and amend; an effect's checks read args and preview",
    "args": "in a scope, and in an effect's checks, approval and confirm",
    "preview": "in an effect's checks and approval",
    "output": "in acceptance",
    "error": "inside a catch",
    "loop": "inside while and for_each",
    "run": "everywhere but in a scope",
}


def _invalid(
    message: str, path: FieldPath, hint: str | None, on_key: bool = False, severity: Severity = "error"
) -> Finding:
    return Finding("invalid_spec", message, path, hint, severity, on_key=on_key)


def findings(analysis: Analysis) -> Iterator[Finding]:
    spec = analysis.spec
    yield from _expressions(analysis)
    yield from _schema(spec.output, ("output",))
    yield from _actions(spec.on_error, ("on_error",))
    yield from _inputs(analysis)
    yield from _redactions(analysis)
    for facts in analysis.facts.values():
        yield from _identity(analysis, facts)
    for facts in analysis.with_proposable():
        step, path = facts.step, facts.path
        for usage in facts.usages:
            if (tool := analysis.catalog.get(usage.capability)) and usage.kind != "model" and not usage.is_chosen:
                where = usage.args_path if usage.template else usage.path
                yield from fit(usage.template, usage.args, tool.arguments, where, tool.name)
        if isinstance(step, s.ValueStep | s.WhileStep):
            yield from _actions(step.on_error, (*path, "on_error"))
        if (about := facts.shapes.get("about")) and about.cannot_be("string", "int"):
            where = (*path, "wait" if isinstance(step, s.WaitStep) else "interrupt", "about")
            yield _invalid(f"`about` is text or a whole number, but this is {about.words}", where, "name an id in it")
        if isinstance(step, s.EffectStep):
            yield from _key_spelling(facts)
        if isinstance(step, s.AgentStep):
            yield from _attachments(facts, step)
        if isinstance(step, s.ValueStep):
            yield from _value_step(analysis, facts, step)
        elif isinstance(step, s.TryStep):
            yield from _catches(step, path)
        elif isinstance(step, s.EndStep) and not schemas.schema_problem(spec.output):
            yield from fit(step.end, facts.shapes["end"], spec.output, (*path, "end"), "the output", True)


def _attachments(facts: Facts, step: s.AgentStep) -> Iterator[Finding]:
    for index, template in enumerate(step.agent.attach):
        path, shape = (*facts.path, "agent", "attach", index), facts.shapes[f"attach.{index}"]
        file = shape.rest if shape.rest and shape.cannot_be("string") and not shape.cannot_be("list") else shape
        if "${" not in template:
            hint = (
                "write ${NAME}, for an input or a tool's result that holds the file; `run --file NAME=PATH` gives one"
            )
            yield _invalid("an attachment is a value of the run, not a path", path, hint)
        elif file.cannot_be("string", "list", "null"):
            yield _invalid(
                f"an attachment is a file, but this is {shape.words}", path, "name the field that holds its bytes"
            )


def _expressions(analysis: Analysis) -> Iterator[Finding]:
    for _, reading in analysis.readings():
        for problem in reading.problems:
            part = reading.part(problem.start, problem.length)
            yield Finding("invalid_spec", problem.message, reading.path, problem.hint, problem.severity, part)
        for name, (offset, _) in reading.unwritten.items():
            in_scope = reading.path[0] == "capabilities"
            if name in _WHERE_READABLE or in_scope:
                hint = "a scope reads only args" if in_scope else f"it can be read {_WHERE_READABLE[name]}"
                part = reading.part(offset, len(name))
                yield Finding(
                    "invalid_spec", f"{syntax.as_written(name)!r} cannot be read here", reading.path, hint, part=part
                )


def _schema(schema: Json, path: FieldPath) -> Iterator[Finding]:
    if schema is not None and (problem := schemas.schema_problem(schema)):
        hint = "write JSON Schema 2020-12, with local references only"
        if problem[0][-1:] == ("type",):
            problem = problem[0], "there is no such type"
            hint = "the types are string, integer, number, boolean, array, object and 'null'"
        yield _invalid(f"this is not a valid schema: {problem[1]}", (*path, *problem[0]), hint)


def _actions(on_error: dict[str, str], path: FieldPath) -> Iterator[Finding]:
    for code, action in on_error.items():
        if code not in ACTIONS:
            hint = did_you_mean(code, ACTIONS) or f"the codes are: {', '.join(ACTIONS)}"
            yield _invalid(f"there is no error code {code!r}", (*path, code), hint, on_key=True)
        elif action not in ACTIONS[code]:
            hint = f"choose from: {', '.join(ACTIONS[code])}"
            yield _invalid(f"{action!r} is not an action for {code}", (*path, code), hint)


def _inputs(analysis: Analysis) -> Iterator[Finding]:
    for name, given in analysis.spec.inputs.items():
        yield from _schema(given.schema_, ("inputs", name, "schema"))
        yield from _decimal_defaults(given.schema_, ("inputs", name, "schema"))
        for index, field in enumerate([] if isinstance(given.untrusted, bool) else given.untrusted):
            path = ("inputs", name, "untrusted", index)
            yield from _field_path(analysis.inputs[name], name, shapes.path_parts(field), path)


def _decimal_defaults(schema: Json, path: FieldPath) -> Iterator[Finding]:
    """Warns when a decimal field's default is a number. This is not an error, since a run may never use the default."""
    for pointer, each in () if schemas.schema_problem(schema) else subschemas.walk(schema):
        if type(each.get("default")) not in (int, float):
            continue
        shape = from_schema.shape_of({"$defs": schema.get("$defs", {}), **each})
        if formats.DECIMAL in shape.formats and shape.cannot_be(*shapes.NUMBERS):
            parts = (part.replace("~1", "/").replace("~0", "~") for part in pointer.split("/")[1:])
            where = (*path, *(int(part) if part.isdecimal() else part for part in parts), "default")
            message = "this default is a number, and a decimal is text, so it cannot be used"
            yield _invalid(message, where, "put it in quotes, as in '250.00'", severity="warning")


def _redactions(analysis: Analysis) -> Iterator[Finding]:
    for index, text in enumerate(analysis.spec.telemetry.redact):
        root, *parts = shapes.path_parts(text) or [""]
        writers = analysis.writers.get(root, ())
        found = [facts.artifact if nesting.artifact(facts.step) == root else shapes.ANY for facts in writers]
        found += [analysis.inputs[root]] if root in analysis.inputs else []
        path = ("telemetry", "redact", index)
        if found:
            yield from _field_path(shapes.join(found), root, parts, path)
        elif root != "output" and root not in analysis.structure.maybe_defined:
            hint = analysis.suggest(root, [*analysis.inputs, *analysis.writers]) or "start with the name of one"
            yield _invalid(f"there is no input or artifact {root!r} to redact", path, hint)


def _field_path(shape: Shape, name: str, parts: list[str], path: FieldPath) -> Iterator[Finding]:
    if stuck := shapes.dead_end(shape, parts):
        part, holder = stuck
        hint = did_you_mean(part, holder.fields) or f"the fields there are: {', '.join(holder.fields) or 'none'}"
        yield _invalid(f"{name} has no field {'.'.join(parts)!r}", path, hint)


def _identity(analysis: Analysis, facts: Facts) -> Iterator[Finding]:
    step, path = facts.step, (*facts.path, "id")
    if step.id and (first := analysis.by_id[step.id]) is not facts:
        hint = f"give each step its own id; to write one artifact from both, add `writes: {step.id}`"
        yield _invalid(f"the id {step.id!r} is already used at {path_text(first.path)}", path, hint)
    elif isinstance(step, s.ValueStep) and step.id in analysis.spec.inputs and not step.writes:
        hint = f"choose another id, or say that you mean it with `writes: {step.id}`"
        yield _invalid(f"this step replaces the input {step.id!r}", path, hint, severity="warning")


def _value_step(analysis: Analysis, facts: Facts, step: s.ValueStep) -> Iterator[Finding]:
    path = facts.path
    yield from _schema(step.schema_, (*path, "schema"))
    degrades = [code for code in step.on_error if step.on_error[code] == "degrade" and code in _DEGRADABLE]
    if degrades and "fallback" not in facts.shapes and not isinstance(step, s.EffectStep):
        yield _invalid(f"{facts.name} has no fallback to use", (*path, "on_error", degrades[0]), "add a fallback")
    if "fallback" in facts.shapes and not isinstance(step, s.EffectStep):
        if not degrades and "degrade" not in analysis.spec.on_error.values():
            hint = "add, for example, on_error: {tool_error: degrade}"
            yield _invalid("this fallback is never used", (*path, "fallback"), hint, True, "warning")
        tool = analysis.catalog.get(step.call) if isinstance(step, s.CallStep) else None
        schema = tool.result if tool and step.schema_ is None else step.schema_
        shape, is_own = facts.shapes["fallback"], step.schema_ is not None
        yield from fit(step.fallback, shape, schema, (*path, "fallback"), "the fallback", is_own)
    if isinstance(step, s.SetStep) and step.schema_ is not None:
        yield from fit(step.set, facts.shapes["set"], step.schema_, (*path, "set"), step.id, True)
    if isinstance(step, s.ForEachStep) and (items := facts.shapes["for_each"]).cannot_be("list"):
        hint = "go through sorted_keys(...)" if "map" in items.kinds else 'write the list as "${name}"'
        yield _invalid(f"for_each needs a list, but this is {items.words}", (*path, "for_each"), hint)
    if isinstance(step, s.CallStep) and step.min_confidence is not None and facts.artifact.get("confidence") is None:
        hint = "have it return a `confidence` field from 0 to 1, or use a check"
        yield _invalid(f"{step.call} does not say how confident it is", (*path, "min_confidence"), hint, on_key=True)
    if isinstance(step, s.WaitStep):
        yield from _wait_time(facts, step.wait)
    for name in step.labels:
        if (label := facts.shapes[f"labels.{name}"]).cannot_be("string", "bool", "null", *shapes.NUMBERS):
            hint = "name one of its fields or items, such as ${self.id}"
            yield _invalid(f"a label is text or a number, but this is {label.words}", (*path, "labels", name), hint)
    if isinstance(step, s.WaitStep) and nesting.artifact(step) is None and step.checks:
        yield _invalid("a wait with no id writes nothing to check", (*path, "checks"), "give it an id", on_key=True)


def _wait_time(facts: Facts, wait: s.Wait) -> Iterator[Finding]:
    if (shape := facts.shapes.get("wait")) is None:
        return
    key, kind = ("until", formats.DATE_TIME) if wait.until else ("for", formats.DURATION)
    path, wanted = (*facts.path, "wait", key), formats.comparable(frozenset({kind}))
    hint = f"give it a value such as {formats.EXAMPLES[kind]}"
    if shape.cannot_be("string"):
        yield _invalid(f"`{key}` needs a {kind}, but this is {shape.words}", path, hint)
    elif shape.formats and formats.PLAIN not in shape.formats and shape.formats.isdisjoint(wanted):
        hint = "use `until` for a time, and `for` for a duration"
        yield _invalid(f"`{key}` needs a {kind}, but this is a {min(shape.formats)}", path, hint)
    elif wait.until and "${" not in wait.until and formats.read(wait.until, wanted) is None:
        yield _invalid(f"{wait.until!r} is not a date or a time", path, f'{hint}, or an expression in "${{...}}"')


def _key_spelling(facts: Facts) -> Iterator[Finding]:
    for reading in facts.readings:
        if reading.path == (*facts.path, "key") and reading.shape.taint.retyped and "double" in reading.shape.kinds:
            message = "the schema decides whether this number is written 100 or 100.0, and each makes another key"
            hint = "write it as the keys already applied have it: int(...) for 100, double(...) for 100.0"
            if reading.tree and reading.tree.name != "double":
                yield Finding("invalid_spec", message, reading.path, hint, "warning", reading.part())


def _catches(step: s.TryStep, path: FieldPath) -> Iterator[Finding]:
    catchable = [code for code in ACTIONS if code != "effect_unknown"]
    for index, catch in enumerate(step.catch):
        here = (*path, "catch", index, "codes")
        if catch.codes == []:
            yield _invalid("this catch names no code", here, "name some, or leave `codes` out to catch them all")
        for position, code in enumerate(catch.codes or ()):
            if code == "effect_unknown":
                hint = "the run cannot go on until it is known what happened; it is reconciled, or a person resolves it"
                yield _invalid("effect_unknown cannot be caught", (*here, position), hint)
            elif code not in catchable:
                hint = did_you_mean(code, catchable) or f"the codes are: {', '.join(catchable)}"
                yield _invalid(f"there is no error code {code!r} to catch", (*here, position), hint)


@lru_cache(maxsize=4096)
def _accepted_by(schema: bytes) -> Shape:
    return from_schema.shape_of(msgspec.json.decode(schema), strict=True)


def fit(
    template: Json, value: Shape, schema: Json, path: FieldPath, name: str, assert_formats: bool = False
) -> Iterator[Finding]:
    """Checks a template against a schema: its expressions by their shapes, and its literal parts by validation."""

    def words(inner: FieldPath) -> str:
        return f"{path_text(inner)} of {name}" if inner else name

    reported: set[FieldPath] = set()
    for subject, problem, hint, key in from_schema.mismatches(value, _accepted_by(msgspec.json.encode(schema))):
        reported.add(inner := subject if key is None else (*subject, key))
        hint = hint or "pass a value of that type"
        yield _invalid(f"{words(subject)} {problem}", (*path, *inner), hint, on_key=key is not None)
    if schema is None or schemas.schema_problem(schema):
        return
    computed = [inner for inner, text in templates.strings_in(template) if "${" in text]
    filled = schemas.with_defaults(schema, template) if assert_formats else template
    for inner, reason in schemas.violations(schema, filled, not computed, assert_formats=assert_formats):
        if not any(other[: len(inner)] == inner for other in (*computed, *reported)):
            reported.add(inner)
            hint = "give a value that its schema allows"
            yield _invalid(f"{words(inner)} does not fit: {reason}", (*path, *inner), hint)
