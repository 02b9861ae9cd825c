"""`doctor`'s checks of today's tools against the runs that are open, and against `look_first`."""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress

from interlock.contracts import ir as i
from interlock.contracts import policy
from interlock.contracts.capabilities import Catalog
from interlock.contracts.errors import InterlockError
from interlock.contracts.settings import Settings
from interlock.contracts.step_ref import StepRef
from interlock.contracts.types import from_schema
from interlock.contracts.views import Diagnosis
from interlock.journal.backends.jetstream import accounts
from interlock.journal.run.cache import RunCache
from interlock.journal.run.state import RunState
from interlock.journal.store import Journal
from interlock.services.gateway import index
from interlock.services.project import Project

_MAX_NAMED = 20


def look_first_warnings(settings: Settings, catalog: Catalog) -> Iterator[Diagnosis]:
    effects = {name: tool for name, tool in catalog.items() if tool.kind == "effect"}
    for pattern in settings.look_first if catalog else ():
        if not any(policy.matches(name, [pattern]) for name in effects):
            yield Diagnosis("settings", "warning", f"look_first names {pattern}, which is no effect", "correct it")
    for name, tool in effects.items():
        if policy.matches(name, settings.look_first) and not tool.can_reconcile:
            outcome = "is never sent" if name in settings.look_first else "is sent without a look"
            message = f"look_first covers {name}, which has no reconcile function, and so {outcome}"
            yield Diagnosis("settings", "warning", message, "give it a reconcile function, or leave it out")


async def examine_project(project: Project) -> list[Diagnosis]:
    """Opens the project's journal, which must exist, and examines its runs."""
    journal, catalog = await project.open_journal(accounts.GATEWAY), {}
    with suppress(InterlockError):  # Another check reports tools that do not load.
        catalog = dict(project.catalog)
    try:
        return [found async for found in examine_runs(journal, catalog)]
    finally:
        await journal.storage.close()


async def examine_runs(journal: Journal, catalog: Catalog) -> AsyncIterator[Diagnosis]:
    """Yields a warning for each way in which the tools have changed under open runs, naming those runs."""
    runs, found = RunCache(journal, size=1), defaultdict[str, list[str]](list)
    misfits: dict[str, dict[str, list[str]]] = {}
    if not catalog:
        return
    async for entry in index.newest(journal, index.LIVE):
        async with runs.hold(run := entry.summary.run) as cached:
            state = cached.state
            if state.ir is None or state.ended:
                continue
            ir = await journal.ir(state.ir)
            if state.ir not in misfits:
                misfits[state.ir] = {name: list(_misfits(step, catalog)) for name, step in ir.steps.items()}
            for problem in dict.fromkeys(each for step in _ahead(state, ir) for each in misfits[state.ir][step]):
                found[problem].append(run)
    for problem, names in found.items():
        more = f" and {len(names) - _MAX_NAMED:,} more" if len(names) > _MAX_NAMED else ""
        message = f"{problem}, so these open runs may not finish: {', '.join(sorted(names)[:_MAX_NAMED])}{more}"
        yield Diagnosis(
            "runs", "warning", message, "restore the tool, or use `interlock upgrade` or `interlock cancel`"
        )


def _misfits(step: i.Step, catalog: Catalog) -> Iterator[str]:
    """Describes each use of a capability in the step that today's tools would refuse."""
    uses = [step.use] if isinstance(step, i.Call | i.Effect) else []
    uses += [each.use for each in step.assessors if isinstance(each, i.Evaluator)]
    # A model supplies these arguments, or takes any.
    free = [each.oracle.use for each in step.assessors if isinstance(each, i.Judge)]
    free += [step.oracle.use, *(each.use for each in step.tools)] if isinstance(step, i.Agent) else []
    free += [uses.pop(0)] if isinstance(step, i.Effect) and step.chosen_by else []
    for use in (*uses, *free):
        if (tool := catalog.get(use.capability)) is None:
            yield f"{use.capability} is no longer among the tools"
        elif use in uses and (missing := sorted(set(from_schema.shape_of(tool.arguments).required) - set(use.args))):
            yield f"{use.capability} now requires {', '.join(missing)}"
        elif use in uses and isinstance(schema := tool.arguments, dict) and schema.get("additionalProperties") is False:
            known = schema.get("properties", {})
            yield from (f"{use.capability} no longer takes {name}" for name in use.args if name not in known)


def _ahead(state: RunState, ir: i.IR) -> Iterator[str]:
    """Yields the id of each step that the run is at, or may yet come to."""
    waiting = [] if state.began else [ir.entry]
    for thread in state.threads.values():
        yield from (StepRef.parse(name).id for name in thread.active)
        node = None if thread.node == i.NOWHERE or state.halted else ir.nodes[thread.node]
        for step in node.steps if isinstance(node, i.Group) else ():
            done = state.steps.get(step)
            yield from () if done and done.status == "verified" else (step,)
        waiting += _following(ir, node) if node else []
    seen = {i.NOWHERE}
    while waiting:
        if (at := waiting.pop()) not in seen:
            seen.add(at)
            node = ir.nodes[at]
            yield from node.steps if isinstance(node, i.Group) else ()
            waiting += _following(ir, node)


def _following(ir: i.IR, node: i.AnyNode) -> Iterator[int]:
    handler = node.handler
    while handler is not None:
        yield from (target for _, target in ir.handlers[handler].catches)
        handler = ir.handlers[handler].outer
    match node:
        case i.Branch():
            yield from (*(target for _, target in node.arms), node.otherwise)
        case i.Loop():
            yield from (node.body, node.next)
        case i.Undo():
            yield node.next
        case i.Group():
            yield node.next
            for step in (ir.steps[name] for name in node.steps):
                yield from [step.body] if isinstance(step, i.ForEach | i.Workflow) else ()
                yield from step.branches.values() if isinstance(step, i.Parallel) else ()
                yield from (each.node for each in step.effects) if isinstance(step, i.Agent) else ()
