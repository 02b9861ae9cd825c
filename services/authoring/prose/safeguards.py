"""Checks that a clause's undos and approvals are in its steps. This module does no I/O."""

import re
from collections.abc import Sequence

from interlock.contracts import policy
from interlock.contracts import spec as s
from interlock.contracts.settings import Settings
from interlock.services.authoring.prose.clauses import plain
from interlock.services.authoring.prose.parts import Part
from interlock.services.authoring.prose.terms import Terms
from interlock.services.check.analysis import Analysis, Facts

Missing = tuple[str, str, bool]
"""A violation's kind, its message, and whether it is sure."""

_UNDO = re.compile(r"\b(undo|revert|roll(?:s|ed|ing)?(?: \w+){0,3} back|rollback)", re.IGNORECASE)
# These words may also name a change of its own, so they count only where the spec has something to undo.
_TAKE_BACK = re.compile(
    r"\b(release|cancel|void|reverse|restore|revoke|withdraw|reinstate|unlock)"
    r"(?= (?:the|any|all|both|each|every|its?|them|their|that)\b)"
    r"|(?<=\bbe )(releas|cancel|void|revers|restor|revok|reinstat|unlock)l?ed\b",
    re.IGNORECASE,
)
_APPROVAL = re.compile(
    r"\b(?:must|shall|has to|have to|needs? to) (?:first )?"
    r"(?:be (?:approved|authori[sz]ed|signed off)|approve|sign off)\b"
    r"|\b(?:needs?|requires?|get|obtain) (?:[\w'\u2019]+ ){0,3}(?:approval|authori[sz]ation|sign-off)\b",
    re.IGNORECASE,
)
_DENIAL = re.compile(r"(?:\b(?:no|not|never|cannot|without)\b|n't)[^.,;]*$", re.IGNORECASE)


def _asked(pattern: re.Pattern[str], text: str) -> str | None:
    """Returns the first words that match, unless the text denies them, as in "do not undo"."""
    found = (each for each in pattern.finditer(text) if not _DENIAL.search(text[: each.end()][-80:]))
    return next((each[0] for each in found), None)


def _involves_a_person(facts: Facts) -> bool:
    step = facts.step
    if isinstance(step, s.ValueStep) and any(isinstance(each, s.HumanCheck) for each in step.checks.values()):
        return True
    if isinstance(step, s.EffectStep):
        return step.approval is not None
    return isinstance(step, s.AskStep | s.WaitStep | s.AgentStep) or bool(facts.callee)


class Safeguards:
    """The undos and approvals of one spec."""

    def __init__(self, analysis: Analysis, whole: Terms, settings: Settings) -> None:
        self._catalog, self._whole, self._settings = analysis.catalog, whole, settings
        self._facts = [facts for each in analysis.family() for facts in each.facts.values()]
        steps = [facts.step for facts in self._facts]
        self._undone = {name for step in steps if isinstance(step, s.UndoStep) for name in step.undo}
        self._undoable = [step for step in steps if isinstance(step, s.EffectStep) and step.rollback == "tool"]

    def missing(self, text: str, own: Sequence[Part], inside: Sequence[Part]) -> list[Missing | None]:
        """`own` are the parts that cite the text, and `inside` adds the parts inside them."""
        return [self._undo(text, own, inside), self._approval(text, inside)]

    def _undo(self, text: str, own: Sequence[Part], inside: Sequence[Part]) -> Missing | None:
        plainly = _asked(_UNDO, text)
        word = plainly or (_asked(_TAKE_BACK, text) if self._undoable else None)
        tools = [self._catalog[each.effect] for part in inside for each in part.facts.effects().values()]
        described = plain(" ".join(f"{each.name} {each.description}" for each in tools if not each.can_undo))
        if not word or any(part.facts.callee for part in inside) or _UNDO.search(described):
            return None
        forgotten = [
            step.id
            for step in self._undoable
            if step.id not in self._undone and f" {plain(step.id)}" in f" {plain(text.partition(word)[2])}"
        ]
        if any(isinstance(part.facts.step, s.UndoStep) for part in inside):
            message = f'says "{word}", and no `undo` names {" or ".join(forgotten)}'
            return ("undo_missing", message, False) if forgotten else None
        # An effect in a branch may be what makes up for an earlier one.
        effects = [part for part in own if isinstance(part.facts.step, s.EffectStep)]
        is_sure = bool(self._undoable) and not self._undone and not any("then" in part.path for part in effects)
        if not plainly:
            handles_failure = any("catch" in part.path for part in inside)
            acts = any(part.facts.effects() for part in inside if "catch" in part.path or not handles_failure)
            if acts or not (handles_failure or forgotten):
                return None
            is_sure &= handles_failure
        return "undo_missing", f'says "{word}", and none of its steps is an `undo`', is_sure

    def _approval(self, text: str, inside: Sequence[Part]) -> Missing | None:
        if not (words := _asked(_APPROVAL, text)):
            return None
        if any(_involves_a_person(part.facts) for part in inside):
            return self._role(text, inside)
        tools = {each.effect for facts in self._facts for each in facts.effects().values()}
        # Policy may ask for the approval, or a tool may get it or say that it was given.
        if any(policy.matches(tool, rule.require_approval) for tool in tools for rule in self._settings.policy):
            return None
        elsewhere = re.search("approv|authori|sign", " ".join([*self._whole.names, *tools]), re.IGNORECASE)
        asks_anyone = any(map(_involves_a_person, self._facts))
        is_sure = any(part.facts.effects() for part in inside) and not (elsewhere or asks_anyone)
        return "approval_missing", f'says "{words}", and none of its steps has an `approval`', is_sure

    def _role(self, text: str, inside: Sequence[Part]) -> Missing | None:
        """Warns if the text names one of the project's roles, and the steps ask only roles that it does not name."""
        asked = {part.written.get(key, {}).get("role") for part in inside for key in ("approval", "ask")} - {None}
        roles = {role for each in self._settings.principals.values() for role in each.roles}
        named = {role for role in roles if re.search(rf"\b{plain(role)}\b", plain(text))}
        if not (asked and named) or asked & named:
            return None
        return (
            "role_differs",
            f"names {' and '.join(sorted(named))}, and its steps ask {' and '.join(sorted(asked))}",
            False,
        )
