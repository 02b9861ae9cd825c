"""All that a run's page shows, already redacted: its template is handed nothing else of the run. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from msgspec.structs import replace

from interlock.contracts import ir as i
from interlock.contracts.errors import Diagnostic
from interlock.contracts.values import Json
from interlock.contracts.views import AuditReport, EffectView, Run, RunSummary, Usage
from interlock.journal import fold, views
from interlock.journal.audit import audit
from interlock.journal.export import Export
from interlock.journal.state import ROOT, RunState
from interlock.journal.store import decode_ir
from interlock.services.authoring.account import Happening, account
from interlock.services.console import diagram, offers
from interlock.services.console.redaction import Redaction
from interlock.services.gateway.access import Caller

T = TypeVar("T")

PAGE = 100
# What the timeline tells. Any other detail is left out, so that a new one cannot leak a value.
_FACTS = ("capability", "kind", "task", "roles", "checks", "name", "code", "error", "hash")
_PROSE = ("message", "reason", "failed")


class Page(NamedTuple, Generic[T]):
    items: Sequence[T]
    number: int
    pages: int
    total: int


def _page(items: Sequence[T], number: int) -> Page[T]:
    pages = max(1, -(-len(items) // PAGE))
    number = min(number, pages)
    return Page(items[(number - 1) * PAGE : number * PAGE], number, pages, len(items))


@dataclass
class Dossier:
    summary: RunSummary
    objective: str
    erased_by: str | None
    redacted: bool
    usage: Usage
    waiting_for: Page[str]
    diagnostics: Page[Diagnostic]
    error: dict[str, Json] | None
    output: Json
    labels: dict[str, Json]
    inputs: dict[str, Json]
    artifacts: dict[str, Json]
    graph: list[list[diagram.Box]]
    tasks: Page[offers.Offer]
    effects: Page[EffectView]
    timeline: Page[Happening]
    audit: AuditReport | None
    acts: set[str]


def compile_dossier(caller: Caller, run: Run, export: Export, keys: list[str], pages: dict[str, int]) -> Dossier:
    messages, state = list(export.messages()), RunState(run.run)
    for message in messages:
        fold.fold(state, message)
    ir = decode_ir(export.blobs.get(state.ir, b"")) if state.ir else None
    summary = views.summary(state)
    # The export may be newer than the view. Only the view knows which workers are missing.
    waiting_for, run = run.waiting_for, views.run_view(state, ir)
    inputs, artifacts = _values(state, ir)
    held = [*inputs.items(), *artifacts.items(), ("output", run.output)]
    hide = Redaction(ir, held, sees_secrets=offers.sees_secrets(caller, run.principal))
    ends = [name for name in map(i.step_id, state.steps) if ir and isinstance(ir.steps.get(name), i.End)]
    effects = _page(run.effects, pages.get("effects", 1))
    timeline = _page(list(account(messages))[::-1], pages.get("timeline", 1))
    error = run.error
    return Dossier(
        summary=summary,
        objective=ir.intent.objective if ir else "",
        erased_by=state.inbox.erased.principal if state.inbox.erased else None,
        redacted=hide.active and not run.erased,
        usage=run.usage,
        waiting_for=_page(waiting_for, 1),
        diagnostics=_page(run.diagnostics, 1),
        error={"code": error.code, "step": error.step, "message": hide.prose(error.message)} if error else None,
        output=None if run.output is None else hide.output(run.output, ends),
        labels={name: hide.label(name, value) for name, value in run.labels.items()},
        inputs={name: hide.artifact(name, value) for name, value in inputs.items()},
        artifacts={name: hide.artifact(name, value) for name, value in artifacts.items()},
        graph=diagram.draw(ir, state) if ir else [],
        tasks=_page([offers.on_task(caller, task) for task in run.tasks], pages.get("tasks", 1)),
        effects=effects._replace(items=[_effect(each, hide) for each in effects.items]),
        timeline=timeline._replace(items=[_happening(each, hide) for each in timeline.items]),
        audit=audit(export, keys) if state.ended else None,
        acts=offers.on_run(caller, state),
    )


def _values(state: RunState, ir: i.IR | None) -> tuple[dict[str, Json], dict[str, Json]]:
    """The inputs, and the artifacts of the run's own thread."""
    inputs = getattr(state.inbox.checked, "inputs", state.inbox.submitted.inputs if state.inbox.submitted else {})
    written = {step.writes for step in ir.steps.values()} if ir else set()
    held = state.threads[ROOT].artifacts if ROOT in state.threads else {}
    return inputs, {name: value for name, value in held.items() if name in written}


def _effect(effect: EffectView, hide: Redaction) -> EffectView:
    receipt = None if effect.receipt is None else hide.receipt(effect.step, effect.receipt)
    return replace(effect, key=hide.key(effect.step, effect.key), receipt=receipt)


def _happening(happening: Happening, hide: Redaction) -> Happening:
    told = happening.detail
    # A hash would confirm a guess at the values behind it.
    facts = {name: told[name] for name in _FACTS if name in told and not (name == "hash" and hide.active)}
    return replace(happening, detail=facts | {name: hide.prose(told[name]) for name in _PROSE if name in told})
