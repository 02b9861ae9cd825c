"""Converts the source's stages into the steps of a draft spec."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count

from interlock.contracts.cel import expressions
from interlock.contracts.errors import FieldPath
from interlock.contracts.json_schema import schemas
from interlock.contracts.values import Json
from interlock.services.authoring.importer.names import GAP, Names, Namespace, is_identifier
from interlock.services.authoring.importer.source import Record, Stage, as_name, folded, is_set, shown

Note = Callable[[FieldPath, str], None]

_ROLLBACKS = {"reversible": "tool", "irreversible": "none"}
_NAMES_NO_ROLE = ("true", "yes", "always", "required", "manual", "human")
_HOLE = re.compile(r"\{\{([^{}]*)\}\}|\{([^{}]*)\}")
_TYPES = {name: name for name in ("string", "integer", "number", "boolean", "array", "object")} | {
    "text": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "list": "array",
}


def number(value: Json) -> float | None:
    if isinstance(value, str) and re.fullmatch(r"[0-9]{1,15}(\.[0-9]+)?", value.strip()):
        return float(value)
    return value if type(value) in (int, float) else None


def schema_of(fields: Record, path: FieldPath, note: Note) -> dict[str, Json]:
    """Returns the draft's `schema` key, if the source gives a schema or names a JSON type."""
    given = fields.take("schema")
    if given is None and (given := fields.take("type")) is None:
        return {}
    if isinstance(given, str) and folded(given) in _TYPES:
        return {"schema": {"type": _TYPES[folded(given)]}}
    if isinstance(given, dict) and not schemas.schema_problem(given):
        return {"schema": given}
    note((*path, "schema"), f"write a JSON Schema for the source's type {shown(given)}")
    return {}


def sign_off(name: str, role: str | None, question: str) -> dict[str, Json]:
    """Returns an `ask` step that lets the run continue only if a person answers yes."""
    return {
        "id": name,
        "ask": {"role": role, "question": question.replace("${", "${'${'}")},
        "schema": {"type": "boolean"},
        "checks": {"agreed": "self == true"},
    }


@dataclass
class Grants:
    """What the source's `capabilities` section says about approvals and scopes."""

    space: Namespace
    declared: dict[str, str] = field(default_factory=dict)
    undeclared: dict[str, str] = field(default_factory=dict)
    approvals: dict[str | None, Json] = field(default_factory=dict)
    """The capabilities that need approval, each with its own approvalPolicy if it has one."""
    scopes: dict[str | None, list[Json]] = field(default_factory=dict)
    """For each capability, the source's scopes that refer to inputs.

    A scope in a spec can read only `args`, so these scopes become checks instead.
    """


class Steps:
    """Builds the draft's list of steps, one stage at a time."""

    def __init__(self, names: Names, grants: Grants, note: Note) -> None:
        self.names, self.grants, self.note = names, grants, note
        self.steps: list[dict[str, Json]] = []
        self.written = set(names.inputs)

    @property
    def next_path(self) -> FieldPath:
        return ("steps", len(self.steps))

    def add(self, stage: Stage) -> None:
        fields, name = stage.fields, self.names.steps[stage.id]
        given, key, effect = stage.capability, stage.key, stage.effect
        wanted = None if given is None else as_name(given, (*fields.path, "capability"))
        policy = fields.take("approvalPolicy", "approval")
        flagged = is_set(fields.take("approvalRequired", "requiresApproval"))
        approved = is_set(policy) or flagged or wanted in self.grants.approvals
        if is_set(inherited := self.grants.approvals.get(wanted)) and inherited != policy:
            policy = [policy, inherited] if is_set(policy) else inherited
        reads = stage.is_read
        after = [self.names.steps[other] for other in stage.depends_on]
        if approved and reads:
            after = [*after, self._ask_first(stage, policy, after)]
        path, kind = self.next_path, "call" if reads else "effect"
        if name != stage.id:
            self.note((*path, "id"), f"renamed from {shown(stage.id)}")
        step: dict[str, Json] = {"id": name, kind: self._capability(wanted, (*path, kind))}
        step |= {"after": after} if after else {}
        step["with"] = {}
        self.note((*path, "with"), f"give the arguments of {step[kind] or 'the tool'}; the source has none")
        if reads:
            self._explain_read(effect, key, path)
        else:
            step |= self._key(key, (*path, "key")) | self._rollback(effect, (*path, "rollback"))
            step |= {"approval": {"role": self._role(policy, (*path, "approval", "role"))}} if approved else {}
        step |= self._output(stage, path) | self._limits(fields, path)
        for message in (*fields.leftovers(), *stage.output_fields.leftovers()):
            self.note(path, message)
        self.steps.append(step)
        for scope in self.grants.scopes.get(wanted, ()):
            self._check_scope(scope, reads)

    def add_check(self, section: str, name: str, condition: str) -> FieldPath:
        """Adds a condition to the last step's `checks` or `confirm`, and returns the condition's path."""
        checks = self.steps[-1].setdefault(section, {})
        name = next(each for number in count(1) if (each := name + f"_{number}" * (number > 1)) not in checks)
        checks[name] = condition
        return "steps", len(self.steps) - 1, section, name

    def _check_scope(self, scope: Json, reads: bool) -> None:
        condition = self.names.comparison(scope, () if reads else ("args",))
        if condition and not expressions.names_in(condition) <= {"args", *self.names.inputs}:
            condition = None
        path = self.add_check("checks", "in_scope", condition or GAP)
        if condition is None:
            subject = "self" if reads else "args"
            self.note(path, f"write the scope {shown(scope)} as a condition over {subject} and the inputs")
        if reads:
            self.note(path, "a read is checked after it is made; take its arguments from the inputs that limit it")

    def _capability(self, wanted: str | None, path: FieldPath) -> str | None:
        grants = self.grants
        if wanted is None:
            self.note(path, "name the capability that does this; the stage has none")
            return None
        if wanted in grants.declared:
            return grants.declared[wanted]
        if wanted not in grants.undeclared:
            grants.undeclared[wanted] = grants.space.claim(wanted)
        self.note(
            path, f"the source does not declare {shown(wanted)}; add it to capabilities if it is meant to be used"
        )
        return grants.undeclared[wanted]

    def _ask_first(self, stage: Stage, policy: Json, after: list[str]) -> str:
        name, path = self.names.space.claim(f"allow_{self.names.steps[stage.id]}"), self.next_path
        self.note(path, "only effects take an approval, so this asks before the read; give the role to no submitter")
        step = sign_off(name, self._role(policy, (*path, "ask", "role")), f"May the stage {stage.id} run?")
        self.steps.append(step | ({"after": after} if after else {}))
        return name

    def _role(self, policy: Json, path: FieldPath) -> str | None:
        role = Record(policy, ()).take("role", "approver") if isinstance(policy, dict) else policy
        if isinstance(role, str) and is_set(role) and folded(role) not in _NAMES_NO_ROLE:
            self.note(path, f"confirm this role, from the approvalPolicy {shown(policy)}; it is asked every time")
            return role
        said = "" if policy is None else f"; the approvalPolicy is {shown(policy)}"
        self.note(path, f"name the role that approves this{said}")
        return None

    def _explain_read(self, effect: Json, key: Json, path: FieldPath) -> None:
        if folded(effect) == "preview":
            self.note((*path, "call"), "a preview is a read: name a read tool, or rely on the effect's own preview")
        if key is not None:
            self.note(path, f"a read takes no key, so the idempotencyKey {shown(key)} was left out")

    def _rollback(self, effect: Json, path: FieldPath) -> dict[str, Json]:
        if rollback := _ROLLBACKS.get(folded(effect)):
            if rollback == "tool":
                self.note(
                    path,
                    "the source calls this reversible, and does not say how; confirm that the tool's rollback "
                    "undoes it, and add an `undo` step where it should: a failure undoes nothing by itself",
                )
            return {"rollback": rollback}
        said = "has a key but no effect" if effect is None else f"has the unknown effect {shown(effect)}"
        self.note(path, f"the stage {said}; write `tool` if it can be undone, else `none`")
        return {}

    def _key(self, key: Json, path: FieldPath) -> dict[str, Json]:
        if key is None or not str(key).strip():
            self.note(path, 'give the key that makes this happen at most once, such as "pay:${invoice.id}"')
            return {}
        holes = list(_HOLE.finditer(key)) if isinstance(key, str) else []
        sources = {hole[0]: self._key_part((hole[1] or hole[2] or "").strip(), path) for hole in holes}
        if not isinstance(key, str) or None in sources.values() or re.search("[{}]", _HOLE.sub("", key)):
            self.note(path, f"write the idempotencyKey {shown(key)} with ${{...}}; it could not be translated")
            return {}
        if not holes:
            self.note(
                path, "this key is constant, so every run shares one effect; confirm that, or name what it changes"
            )
        if "${" in key:
            self.note(path, f"the '$' in {shown(key)} is kept as text; remove it if it only marked the placeholder")
        return {"key": _HOLE.sub(lambda hole: f"${{{sources[hole[0]]}}}", key)}

    def _key_part(self, reference: str, path: FieldPath) -> str | None:
        if found := self.names.expression(reference):
            return found
        if reference == "run.id":
            self.note(path, "this key differs in every run, so a second run repeats the effect; name what it changes")
            return reference
        root = reference.partition(".")[0]
        if re.fullmatch(r"[\w.]+", reference, re.ASCII) and is_identifier(root) and root not in self.names.space.given:
            self.note(path, f"the key reads {root}, which is no input or output of the source; say where it comes from")
            return reference
        return None

    def _output(self, stage: Stage, path: FieldPath) -> dict[str, Json]:
        artifact = self.names.written[stage.id]
        if stage.output and artifact != stage.output and stage.output != stage.id:
            self.note((*path, "writes"), f"renamed from {shown(stage.output)}")
        if artifact in self.written:
            self.note((*path, "writes"), f"this replaces the {artifact} from above; confirm that, or rename one")
        self.written.add(artifact)
        writes = {} if artifact == self.names.steps[stage.id] else {"writes": artifact}
        return writes | schema_of(stage.output_fields, path, self.note)

    def _limits(self, fields: Record, path: FieldPath) -> dict[str, Json]:
        limits: dict[str, Json] = {}
        if (given := fields.take("timeoutSeconds")) is not None:
            seconds = number(given) or 0
            limits["timeout"] = f"{seconds:.3f}".rstrip("0").rstrip(".") + "s" if 0.001 <= seconds < 1e9 else GAP
            if limits["timeout"] == GAP:
                self.note((*path, "timeout"), f"write a duration such as 30s; timeoutSeconds is {shown(given)}")
        if (given := fields.take("maxAttempts")) is not None:
            attempts = number(given) or 0
            limits["retry"] = {"attempts": int(attempts) if 1 <= attempts <= 10_000 and not attempts % 1 else GAP}
            if limits["retry"]["attempts"] == GAP:
                self.note((*path, "retry"), f"write a count from 1 to 10000; maxAttempts is {shown(given)}")
        return limits
