"""A run's details from the gateway, cut into the pages that its template shows. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from interlock.contracts.errors import Diagnostic, Failure
from interlock.contracts.values import Json
from interlock.contracts.verbs import Details
from interlock.contracts.views import AuditReport, EffectView, RunSummary, TimelineEntry, Usage
from interlock.services.console import actions, diagram
from interlock.services.gateway.access import Caller

T = TypeVar("T")

PAGE = 100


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
class RunPage:
    summary: RunSummary
    objective: str
    erased_by: str | None
    redacted: bool
    usage: Usage
    waiting_for: Page[str]
    diagnostics: Page[Diagnostic]
    error: Failure | None
    output: Json
    labels: dict[str, Json]
    inputs: dict[str, Json]
    artifacts: dict[str, Json]
    graph: list[list[diagram.Box]]
    tasks: Page[actions.Offer]
    effects: Page[EffectView]
    timeline: Page[TimelineEntry]
    audit: AuditReport | None
    acts: list[str]


def compile_dossier(caller: Caller, details: Details, waiting_for: Sequence[str], pages: dict[str, int]) -> RunPage:
    """`waiting_for` is from `show`, which alone knows which workers are missing."""
    run, ir = details.view, details.ir
    return RunPage(
        summary=details.summary,
        objective=ir.intent.objective if ir else "",
        erased_by=details.erased_by,
        redacted=details.redacted,
        usage=run.usage,
        waiting_for=_page(waiting_for, 1),
        diagnostics=_page(run.diagnostics, 1),
        error=run.error,
        output=run.output,
        labels=run.labels,
        inputs=details.inputs,
        artifacts=details.artifacts,
        graph=diagram.draw(ir, details.statuses) if ir else [],
        tasks=_page([actions.on_task(caller, task) for task in run.tasks], pages.get("tasks", 1)),
        effects=_page(run.effects, pages.get("effects", 1)),
        timeline=_page(details.timeline[::-1], pages.get("timeline", 1)),
        audit=details.audit,
        acts=details.acts,
    )
