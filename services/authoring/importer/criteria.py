"""Converts the source's acceptance criteria, and checks each criterion at the first step where it can be decided."""

import re
from contextlib import suppress
from dataclasses import dataclass

from interlock.contracts.cel import expressions
from interlock.contracts.cel.syntax import STRING_LITERAL
from interlock.contracts.values import Json
from interlock.services.authoring.importer.names import GAP, Names, Namespace
from interlock.services.authoring.importer.source import Record, Stage, as_text, folded, shown
from interlock.services.authoring.importer.steps import Note, Steps, sign_off

_ADVICE = {
    "schema": "put a JSON Schema in the step's `schema`, and a condition here",
    "evaluation": "give the step a check with an evaluator (`call`, `min`), and put a condition here",
}


@dataclass
class _Criterion:
    name: str
    condition: str
    """A CEL condition. If a person judges the criterion, the condition reads their answer."""
    reads: frozenset[str]
    question: str | None = None
    subject: str | None = None


class Criteria:
    """The source's acceptance criteria, as conditions and as questions for a person."""

    def __init__(self, source: Record, names: Names, note: Note) -> None:
        self._names, self._note = names, note
        records = source.entries("acceptance", "acceptanceCriteria", named_by="id", shorthand="expected")
        ids = [as_text(fields.take("id", "name") or f"criterion_{index}") for index, fields in enumerate(records, 1)]
        space = Namespace(ids)
        self._all = [self._read(space.claim(given), given, fields) for given, fields in zip(ids, records, strict=True)]
        if not self._all:
            note(("acceptance",), "add a condition that tells a good outcome from a bad one")

    @property
    def acceptance(self) -> dict[str, str]:
        return {each.name: each.condition for each in self._all}

    def _read(self, name: str, given: str, fields: Record) -> _Criterion:
        path = ("acceptance", name)
        if name != given:
            self._note(path, f"renamed from {shown(given)}")
        kind, target, expected = fields.take("kind"), fields.take("target"), fields.take("expected")
        found = self._names.locate(target)
        criterion = _Criterion(name, GAP, frozenset(found[:1] if found else ()))
        if folded(kind) == "human":
            about = "" if target is None else f" for {as_text(target)}"
            criterion.question = f"Does this hold{about}? {given if expected is None else as_text(expected)}"
            criterion.subject = self._names.expression(target)
        elif (kind is None or folded(kind) in ("invariant", "test")) and (
            condition := self._condition(target, expected)
        ):
            criterion.condition = condition
            with suppress(expressions.ExpressionError):  # `check` reports it.
                criterion.reads = expressions.names_in(condition)
        else:
            said = shown({"kind": kind, "target": target, "expected": expected})
            self._note(path, f"{_ADVICE.get(folded(kind), 'write this as a condition')}: {said}")
            if not criterion.reads:
                self._note(path, "acceptance is judged after every effect, so also check it at the first step that can")
        for message in fields.leftovers():
            self._note(path, message)
        return criterion

    def _condition(self, target: Json, expected: Json) -> str | None:
        """Returns a CEL condition if the criterion is a plain comparison, or else None.

        Any other text could be either a literal value or prose, so the workflow's owner must translate it.
        """
        subject = self._names.expression(target)
        if subject and isinstance(expected, bool | int | float):
            return f"{subject} == {shown(expected)}"
        if not isinstance(expected, str):
            return None
        if subject and (bound := re.fullmatch(r"\s*([=!<>]=|[<>])\s*(-?[0-9]{1,15}(\.[0-9]+)?)\s*", expected)):
            return f"{subject} {bound[1]} {bound[2]}"
        return None if target is not None and subject is None else self._names.comparison(expected)

    def add_stages(self, stages: list[Stage], steps: Steps) -> None:
        """Adds the source's stages as steps, and checks each criterion as soon as the values that it reads exist."""
        stages = self._reads_first(stages)
        writer = {self._names.written[stage.id]: index for index, stage in enumerate(stages)}
        effects = [index for index, stage in enumerate(stages) if not stage.is_read]
        # For each criterion: the index of the last stage that it waits for, or -1 if it reads only inputs.
        ready = [(each, max((writer.get(name, -1) for name in each.reads), default=-1)) for each in self._all]
        asked_at = {
            each.name: next((index for index in effects if index >= at), len(stages))
            for each, at in ready
            if each.question
        }
        for index, stage in enumerate([*stages, None]):
            for each, at in ready:
                if asked_at.get(each.name) == index:
                    self._ask(each, steps, stage if at == index else None)
            if stage is None:
                break
            steps.add(stage)
            for each, at in ready:
                # An untranslated criterion already has a TODO under `acceptance`. It gets a second one at this step
                # only if a check at this step could stop a later effect.
                matters = each.condition != GAP or any(effect > at for effect in effects)
                if each.reads and not each.question and max(at, 0) == index and matters:
                    self._check(each, steps, self._names.written[stage.id] if at == index else None)

    def _reads_first(self, stages: list[Stage]) -> list[Stage]:
        """Moves each read stage that a criterion needs ahead of the effects that the read does not depend on."""
        needed = {name for each in self._all for name in each.reads}
        writes = [self._names.written[stage.id] for stage in stages]
        urgent: set[str] = set()
        for stage, name in reversed(list(zip(stages, writes, strict=True))):
            if name in needed or stage.id in urgent:
                urgent |= {stage.id, *stage.depends_on}
        # A stage is not moved if another stage writes an output of the same name, since their order decides the value.
        movable = [
            stage
            for stage, name in zip(stages, writes, strict=True)
            if stage.id in urgent and stage.is_read and writes.count(name) == 1 and name not in self._names.inputs
        ]
        placed: dict[str, Stage] = {}
        for stage in stages:
            for read in () if stage.is_read else movable:
                if placed.keys() >= set(read.depends_on):
                    placed.setdefault(read.id, read)
            placed.setdefault(stage.id, stage)
        return list(placed.values())

    def _ask(self, criterion: _Criterion, steps: Steps, judged_effect: Stage | None) -> None:
        step = sign_off(self._names.space.claim(f"review_{criterion.name}"), None, criterion.question or "")
        if judged_effect:
            reason = f"this is asked before {judged_effect.id}, so that a no prevents it"
            self._note((*steps.next_path, "with"), f"{reason}; show the person what will be sent")
        elif criterion.subject:
            step["with"] = {"subject": f"${{{criterion.subject}}}"}
        self._note((*steps.next_path, "ask", "role"), f"name the role that judges {criterion.name}")
        steps.steps.append(step)
        criterion.condition = f"{step['id']} == true"

    def _check(self, criterion: _Criterion, steps: Steps, own: str | None) -> None:
        """Adds the criterion to the last step as a check.

        `own` names that step's artifact, if the criterion reads it.
        """
        condition = criterion.condition
        if own:
            tokens = rf"{STRING_LITERAL}|(?<![\w.])(?<!\.\?)(?P<own>{own})\b"
            condition = re.sub(tokens, lambda found: "self" if found["own"] else found[0], condition)
        path = steps.add_check(
            "confirm" if own and "effect" in steps.steps[-1] else "checks", criterion.name, condition
        )
        if condition == GAP:
            over = f", with `self` for {own}" if own else ""
            self._note(path, f"write the criterion {criterion.name} here too{over}, so that it stops the effects below")
