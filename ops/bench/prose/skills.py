"""Three procedures in the style of coding agents' skills and runbooks, each with its tools and labelled cases."""

from pathlib import Path
from typing import Any

import yaml

from interlock.contracts.capabilities import Capability
from interlock.contracts.ir import Ask, Call, Effect
from interlock.contracts.scenarios import World
from interlock.contracts.settings import Settings
from interlock.contracts.step_ref import UNDO, StepRef
from interlock.services.authoring.dry_run.runner import DryRun, execute_dry_run
from interlock.services.authoring.dry_run.scripted import Script, ScriptedTool
from interlock.services.client.specs import compile_in
from interlock.services.project import Project
from ops.bench.sop.scoring import Outcome

FOLDER = Path(__file__).with_name("skills")
NAMES = sorted(each.stem for each in FOLDER.glob("*.md"))
_SETTINGS = {"journal": ":memory:", "policy": [{"name": "all", "allow": ["*"]}]}


def _schema(shape: Any) -> dict[str, Any]:
    """A shape is a type's name, a mapping of fields, a list of one shape, or a list of an enum's values."""
    if isinstance(shape, dict):
        fields = {name: _schema(each) for name, each in shape.items()}
        return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
    if isinstance(shape, list):
        return {"type": "array", "items": _schema(shape[0])} if len(shape) == 1 else {"type": "string", "enum": shape}
    return {"type": shape}


def _capability(name: str, tool: dict[str, Any]) -> Capability:
    takes = _schema(tool.get("takes", {}))
    return Capability(
        name=name,
        kind="effect" if "effect" in tool else "read",
        description=tool.get("description", ""),
        arguments=takes,
        result=_schema(tool["gives"]),
        preview=takes if "effect" in tool else None,
        can_undo=tool.get("effect") == "undoable",
    )


def project_with(tools: dict[str, Any]) -> Project:
    """Returns a project whose tools have schemas and no code, which is enough for dry runs."""
    project = Project(Settings.model_validate(_SETTINGS), FOLDER / "interlock.yaml")
    project.tools = {name: ScriptedTool(_capability(name, each), Script(World())) for name, each in tools.items()}
    return project


class Skill:
    def __init__(self, name: str) -> None:
        self.name, self.text = name, (FOLDER / f"{name}.md").read_text(encoding="utf-8")
        described = yaml.safe_load((FOLDER / f"{name}.yaml").read_text(encoding="utf-8"))
        self._cases, self.project = described["cases"], project_with(described["tools"])

    async def grade(self, spec: Path) -> list[tuple[Outcome, bool]]:
        """Dry-runs each case. Everyone approves and says yes. The text decides every case."""
        text, first = spec.read_text(encoding="utf-8"), self._cases[0]
        ir = compile_in(self.project, text, None).ir
        assert ir is not None
        people: dict[str, Any] = {step.id: "approve" for step in ir.steps.values() if isinstance(step, Effect)}
        flags = (step for step in ir.steps.values() if isinstance(step, Ask) and step.schema == {"type": "boolean"})
        people |= {step.id: {"answer": True} for step in flags}
        used = {step.id: step.use.capability for step in ir.steps.values() if isinstance(step, Call | Effect)}
        # An input whose name is a reserved word, such as `package`, has another name in the spec.
        renamed = (each for name, each in first["inputs"].items() if name not in ir.inputs)
        inputs = {name: first["inputs"].get(name) or next(renamed, None) for name in ir.inputs}
        inputs, graded = {name: each for name, each in inputs.items() if each is not None}, []
        for case in self._cases:
            tools = {
                name: [{"returns": each} for each in given] for name, given in (first["tools"] | case["tools"]).items()
            }
            tools |= {name: [{"error": "tool_error"}] for name in case.get("fails", ())}
            script = Script(World.model_validate({"inputs": inputs, "tools": tools, "people": people}))
            dry_run = await execute_dry_run(self.project, text, ir, script, self.project.settings.default_principal)
            graded.append((_outcome(case, dry_run, used), True))
        return graded


def _outcome(case: dict[str, Any], dry_run: DryRun, used: dict[str, str]) -> Outcome:
    run, asks = dry_run.run, any(section == "people" for section, _ in dry_run.script.used)
    if run.tasks or (asks and not case.get("asks")):
        return "escalated"
    if run.status != "succeeded" or not isinstance(run.output, dict):
        return "failed"
    steps = [(StepRef.parse(each.step), each.args) for each in dry_run.script.sent]
    made = [(used[step.id] + UNDO * step.is_undo, args) for step, args in steps]
    wanted = [next(iter(each.items())) if isinstance(each, dict) else (each, {}) for each in case.get("changes", ())]
    same_changes = len(made) == len(wanted) and all(
        tool == name and some.items() <= args.items() for (tool, args), (name, some) in zip(made, wanted, strict=True)
    )
    is_right = run.output.get("status") == case["status"] and same_changes and asks == case.get("asks", False)
    return "right" if is_right else "wrong"
