"""`interlock replay --spec`: dry-runs a revised spec, with the replies and decisions that a real run recorded."""

import json
from collections.abc import Iterator
from dataclasses import replace

import msgspec

from interlock.contracts import events as e
from interlock.contracts.errors import InterlockError
from interlock.contracts.values import Json
from interlock.contracts.views import Run
from interlock.journal.run import views
from interlock.services.authoring.dry_run.runner import execute_dry_run
from interlock.services.authoring.replay.decisions import Replay
from interlock.services.authoring.replay.folders import Overlaid
from interlock.services.authoring.replay.likeness import Likeness
from interlock.services.authoring.replay.recording import Recording, stopped_steps
from interlock.services.authoring.replay.used_keys import answered_by_ledger
from interlock.services.client.specs import compile_in
from interlock.services.parse.folders import WorkflowFile
from interlock.services.project import Project


async def divergences(replay: Replay, project: Project, text: str) -> list[str]:
    """Returns a sentence for each way in which the spec in `text` would have behaved differently from the run."""
    project, submitted = _with_recorded_workflows(project, replay), replay.state.inbox.submitted
    compiled = compile_in(project, text, replay.state.principal)
    if compiled.ir is None:
        raise InterlockError.from_diagnostics(compiled.diagnostics)
    if submitted and submitted.is_in_folder:  # Policy then takes the revision for a published spec too.
        project.workflows = Overlaid(project.workflows, [WorkflowFile("(revised)", compiled.ir.workflow, text)])
    likeness = Likeness(replay, compiled.ir)
    script = Recording(replay, compiled.ir, likeness)
    new = await execute_dry_run(project, text, compiled.ir, script, replay.state.principal, run=replay.state.run)
    old = views.run_view(replay.state, replay.ir)
    if script.unscripted:
        unknown = (
            f"it would have called {script.unscripted[0]} in a way that this run did not, so the journal has no answer"
        )
        return [*_steps(old, new.run, so_far=True), unknown]
    # An effect that was released and then stopped by an interrupt was never sent.
    stopped = stopped_steps(replay)
    events = [each for each in replay.events if not (isinstance(each, e.Apply) and each.step in stopped)]
    found = [*_steps(old, new.run), *_effects(events, new.events, likeness), *_ending(old, new.run, likeness)]
    return [*found, *_labels(old, new.run, likeness), *new.problems]


def _with_recorded_workflows(project: Project, replay: Replay) -> Project:
    """Returns a copy of the project that has the recorded text of each called workflow that its folders lack."""
    present = {file.workflow for file in project.workflows.files()}
    missing = [file for file in replay.called if file.workflow not in present]
    copy = replace(project)
    copy.tools, copy.models, copy.workflows = project.tools, project.models, Overlaid(project.workflows, missing)
    return copy


def _steps(old: Run, new: Run, so_far: bool = False) -> Iterator[str]:
    before, after = ({step.id: None for step in run.steps if step.status == "verified"} for run in (old, new))
    yield from (f"it would have taken {name}, which this run did not" for name in after if name not in before)
    yield from (f"it would not have got through {name}" for name in before if name not in after and not so_far)


def _effects(old: list[e.Event], new: list[e.Event], likeness: Likeness) -> Iterator[str]:
    # A step may learn that its key is in use before or after its `Apply`, and sends nothing either way.
    unsent = answered_by_ledger(old) & answered_by_ledger(new)
    before, after = (
        {each.step: each.mutation for each in events if isinstance(each, e.Apply) and each.step not in unsent}
        for events in (old, new)
    )
    for step, mutation in after.items():
        was = before.get(step)
        if was is None or was.key != mutation.key or not likeness.same(was.args, mutation.args):
            instead = f", not {_text(was.args)} under {was.key}" if was else ""
            yield f"{step} would have sent {_text(mutation.args)} under {mutation.key}{instead}"
    yield from (f"{step} would not have been sent" for step in before if step not in after)
    asked, asks = (
        {(each.step, each.kind) for each in events if isinstance(each, e.TaskOpened)} for events in (old, new)
    )
    yield from (f"{step} would have waited for a person ({kind})" for step, kind in sorted(asks - asked))
    skipped = sorted((step, kind) for step, kind in asked - asks if kind == "approval" and step in after)
    yield from (f"{step} would have been sent with no approval" for step, _ in skipped)


def _ending(old: Run, new: Run, likeness: Likeness) -> Iterator[str]:
    was, would = (f"{run.status} ({run.error.code if run.error else _text(run.output)})" for run in (old, new))
    if was != would and not (old.status == new.status == "succeeded" and likeness.same(old.output, new.output)):
        yield f"it would have been {would}, not {was}"


def _labels(old: Run, new: Run, likeness: Likeness) -> Iterator[str]:
    for name in (name for name in old.labels if name in new.labels):
        # A fan-out's items add their values in the order in which they finish.
        was, would = (
            sorted(each, key=_text) if isinstance(each, list) else each for each in (old.labels[name], new.labels[name])
        )
        if not likeness.same(was, would):
            yield f"the label {name} would have been {_text(would)}, not {_text(was)}"


def _text(value: Json) -> str:
    return json.dumps(msgspec.to_builtins(value), ensure_ascii=False, sort_keys=True)
