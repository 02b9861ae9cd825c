"""Converts the top-level sections of an Agent Workflow Specification (the source) into a draft spec.

Where a safeguard in the source cannot be translated, the draft gets a placeholder that `interlock check` refuses.
"""

import re
from typing import get_args

from interlock.contracts.errors import ACTIONS, FieldPath
from interlock.contracts.names import TOKEN, is_capability
from interlock.contracts.spec import Classification
from interlock.contracts.values import Json
from interlock.services.authoring.importer.criteria import Criteria
from interlock.services.authoring.importer.draft import Draft, Todo
from interlock.services.authoring.importer.names import GAP, Names, Namespace, capability, unaccented
from interlock.services.authoring.importer.source import (
    Record,
    as_list,
    as_text,
    by_name,
    folded,
    is_set,
    ordered_stages,
    shown,
)
from interlock.services.authoring.importer.steps import Grants, Steps, number, schema_of

_CODES = {folded(code): code for code in ACTIONS} | {
    "transient": "transient_tool_error",
    "transienterror": "transient_tool_error",
    "transienttoolfailure": "transient_tool_error",
    "toolfailure": "tool_error",
    "verificationfailure": "verification_failed",
    "approvalrejected": "approval_denied",
    "policydenial": "policy_denied",
    "unknowneffect": "effect_unknown",
}
_STOP = ("abort", "fail", "halt", "reject")


def draft(document: Json) -> Draft:
    """Converts a source document. Raises `invalid_spec` or `invalid_graph` if it is too broken to convert."""
    return _Import(Record(document, ())).draft()


class _Import:
    """One conversion, which collects a TODO for everything that it cannot translate."""

    def __init__(self, source: Record) -> None:
        self.source = source
        self.todo: list[Todo] = []
        self.stages = ordered_stages(source)
        self.inputs = by_name(source.entries("inputs", named_by="name", shorthand="type"), "name", "id")
        self.names = Names(self.inputs, self.stages)

    def draft(self) -> Draft:
        spec: dict[str, Json] = {
            "version": self._version(),
            "workflow": self._workflow(),
            "intent": self._intent(),
            "inputs": {self.names.values[name]: self._input(name, fields) for name, fields in self.inputs.items()},
        }
        spec["capabilities"], grants = self._capabilities()
        steps = Steps(self.names, grants, self._note)
        criteria = Criteria(self.source, self.names, self._note)
        criteria.add_stages(self.stages, steps)
        spec["steps"] = [*steps.steps, self._end(steps.next_path)]
        spec |= {"acceptance": criteria.acceptance, "on_error": self._on_error(), "telemetry": self._telemetry()}
        if "escalate" in spec["on_error"].values():
            spec["escalation"] = {"role": None}
            self._note(("escalation", "role"), "name the role that gets escalated tasks, or the submitter gets them")
        self._note_leftovers(self.source, ())
        optional = ("inputs", "on_error", "telemetry")
        return Draft({key: value for key, value in spec.items() if value or key not in optional}, tuple(self.todo))

    def _note(self, path: FieldPath, message: str) -> None:
        self.todo.append(Todo(path, message))

    def _note_leftovers(self, fields: Record, path: FieldPath) -> None:
        self.todo += [Todo(path, message) for message in fields.leftovers()]

    def _version(self) -> int:
        version = self.source.take("version")
        if version is not None and not re.fullmatch(r"v?1(\.0)*", str(version)):
            self._note(("version",), f"this is the language's version; the source's was {shown(version)}")
        return 1

    def _workflow(self) -> str | None:
        if (given := self.source.take("workflowId")) is None:
            self._note(("workflow",), "name the workflow")
            return None
        if re.fullmatch(TOKEN, name := as_text(given)):
            return name
        self._note(("workflow",), f"renamed from {shown(given)}")
        return re.sub(r"[^\w-]+", "-", unaccented(name), flags=re.ASCII).strip("-")[:64] or "imported"

    def _intent(self) -> dict[str, Json]:
        fields = self.source.section("intent", shorthand="objective")
        intent: dict[str, Json] = {}
        for key in ("owner", "objective"):
            intent[key] = as_text(fields.take(key) or "") or None
            if intent[key] is None:
                self._note(("intent", key), f"give the workflow's {key}")
        if success := fields.take("success"):
            intent["success"] = as_text(success)
        if constraints := as_list(fields.take("constraints")):
            intent["constraints"] = list(map(as_text, constraints))
            self._note(("intent", "constraints"), "these are only words; enforce each with a check, scope or rule")
        self._note_leftovers(fields, ("intent",))
        return intent

    def _input(self, name: str, fields: Record) -> dict[str, Json]:
        path = ("inputs", self.names.values[name])
        if path[1] != name:
            self._note(path, f"renamed from {shown(name)}")
        declared = schema_of(fields, path, self._note)
        if (source := fields.take("source")) is not None:
            declared["source"] = as_text(source)
        if (level := fields.take("classification")) is not None:
            is_known = folded(level) in get_args(Classification)
            declared["classification"] = folded(level) if is_known else "restricted"
            if not is_known:
                self._note((*path, "classification"), f"{shown(level)} is no level here, so this is the highest")
        if is_set(fields.take("untrusted")):
            declared["untrusted"] = True
        else:
            self._note((*path, "untrusted"), "list the fields that an outsider controls, if any")
        self._note_leftovers(fields, path)
        return declared

    def _capabilities(self) -> tuple[list[Json], Grants]:
        records = by_name(self.source.entries("capabilities", named_by="name", shorthand="scope"), "name", "id")
        grants = Grants(Namespace(records, is_capability, capability))
        declared: list[Json] = []
        used = {as_text(stage.capability) for stage in self.stages}
        for index, (given, fields) in enumerate(records.items()):
            path = ("capabilities", index)
            name = grants.declared[given] = grants.space.claim(given)
            if name != given:
                self._note(path, f"renamed from {shown(given)}")
            policy = fields.take("approvalPolicy", "approval")
            if is_set(fields.take("approvalRequired", "requiresApproval")) or is_set(policy):
                grants.approvals[given] = policy
            scope = fields.take("scope", "scopes")
            if given in used and (naming := [each for each in as_list(scope) if self.names.mentions_input(each)]):
                grants.scopes[given] = naming
                scope = [each for each in as_list(scope) if each not in naming]
            if scope:
                advice = "as a condition over args, or remove it if the tool itself is limited to that"
                self._note((*path, "scope"), f"write the scope {shown(scope)} {advice}")
            declared.append({"name": name, "scope": GAP} if scope else name)
            self._note_leftovers(fields, path)
        return declared, grants

    def _end(self, path: FieldPath) -> dict[str, Json]:
        needed = {other for stage in self.stages for other in stage.depends_on}
        last = (self.names.written[stage.id] for stage in self.stages if stage.id not in needed)
        self._note((*path, "end"), "confirm the output; the source names none, so it is what the last stages write")
        return {"end": {name: f"${{{name}}}" for name in last}}

    def _on_error(self) -> dict[str, str]:
        chosen: dict[str, str] = {}
        for fields in self.source.entries("failurePolicy", named_by="error", shorthand="action"):
            error, given = fields.take("error", "code", "on"), fields.take("action")
            code, action = _CODES.get(folded(error)), "stop" if folded(given) in _STOP else folded(given)
            left_out = f"the failurePolicy {shown({as_text(error): given})} was left out"
            if code is None:
                self._note(("on_error",), f"{left_out}: no error code here is known to mean that")
            elif action not in ACTIONS[code]:
                allowed = ", ".join(ACTIONS[code])
                self._note(("on_error", code), f"{left_out}: choose from {allowed} (the first is the default)")
            elif chosen.setdefault(code, action) != action:
                self._note(("on_error", code), f"{left_out}: it already has an action")
            elif action == "degrade":
                self._note(("on_error", code), "give a `fallback` to each read that may degrade")
            self._note_leftovers(fields, ("on_error",))
        return chosen

    def _telemetry(self) -> dict[str, Json]:
        fields = self.source.section("telemetry")
        telemetry = {
            "budget": self._budget(fields.take("maxCost")),
            "redact": [self._redaction(index, each) for index, each in enumerate(as_list(fields.take("redact")))],
            "trace": self._trace(as_list(fields.take("traceFields"))),
        }
        self._note_leftovers(fields, ("telemetry",))
        return {key: value for key, value in telemetry.items() if value}

    def _budget(self, cost: Json) -> dict[str, Json]:
        if cost is None:
            return {}
        path = ("telemetry", "budget", "usd")
        amount, currency = cost, None
        if isinstance(cost, dict):
            fields = Record(cost, ("telemetry", "maxCost"))
            amount, currency = fields.take("amount", "value"), fields.take("currency")
            self._note_leftovers(fields, path)
        elif isinstance(cost, str) and (dollars := re.fullmatch(r"\$ ?(.+)|(.+?) ?USD|USD ?(.+)", cost)):
            amount, currency = dollars[1] or dollars[2] or dollars[3], "usd"
        usd = number(amount)
        if usd is None or usd < 0 or (currency is not None and folded(currency) != "usd"):
            self._note(path, f"write the maxCost {shown(cost)} in US dollars")
            return {"usd": GAP}
        if currency is None:
            self._note(path, "confirm that the source's maxCost is in US dollars")
        return {"usd": usd}

    def _redaction(self, index: int, given: Json) -> str:
        if found := self.names.locate(given):
            return "".join(found)
        self._note(
            ("telemetry", "redact", index), f"write {shown(given)} as a path from each input or artifact with it"
        )
        return GAP

    def _trace(self, wanted: list[Json]) -> dict[str, str]:
        trace: dict[str, str] = {}
        for given in wanted:
            found = self.names.locate(given)
            if found and found[0] in self.names.inputs and (source := self.names.expression(given)):
                trace[given] = source
            else:
                reason = "a label can read only inputs and `run`"
                self._note(("telemetry", "trace"), f"the traceField {shown(given)} was left out: {reason}")
        return trace
