"""`interlock replay --spec`: dry-runs a revised spec, with the replies and decisions that a real run recorded."""

import json
from collections.abc import Iterator

import msgspec

from interlock.contracts import events as e
from interlock.contracts.durations import instant_text
from interlock.contracts.errors import InterlockError
from interlock.contracts.scenarios import Reply, World
from interlock.contracts.step_ref import StepRef
from interlock.contracts.tools import Context
from interlock.contracts.values import Json, canonical_digest
from interlock.contracts.views import Run
from interlock.journal.run import views
from interlock.services.authoring.dry_run.runner import execute_dry_run
from interlock.services.authoring.dry_run.scripted import Script, prompt_text
from interlock.services.authoring.replay.decisions import Replay
from interlock.services.client.specs import compile_in
from interlock.services.project import Project

_TOOL_ERRORS = ("tool_error", "transient_tool_error")


class _Recording(Script):
    """A script that answers a call only if the recorded run made the same call. Any other call is unscripted."""

    def __init__(self, replay: Replay) -> None:
        super().__init__(_world(replay))
        self._replies: dict[str, list[Reply]] = {}
        self._previews: dict[str, Json] = {}
        asked: dict[tuple[str, int], str] = {}
        for event in replay.events:
            if isinstance(event, e.Query):
                args = prompt_text(event.prompt) if isinstance(event, e.CallModel) else event.args
                asked[event.step, event.turn] = _call(event.capability, event.step, args)
            elif isinstance(event, e.EffectCommand):
                asked[event.step, event.turn] = _call(event.mutation.capability, event.step, event.mutation.args)
            elif isinstance(event, e.Previewed | e.FusedPreviewVerified) and (event.step, event.turn) in asked:
                self._previews[asked[event.step, event.turn]] = _literal(event.preview)
            elif isinstance(event, e.Report) and (reply := _reply(event)) and (event.step, event.turn) in asked:
                self._replies.setdefault(asked.pop((event.step, event.turn)), []).append(reply)

    def reply(self, capability: str, context: Context, args: Json, take: bool = True) -> Reply:
        call = _call(capability, context.step, args)
        reply = self.next_entry("tools", self._replies, [call], take) or Reply()
        return reply.model_copy(update={"preview": self._previews[call]}) if call in self._previews else reply


def _call(capability: str, step: str, args: Json) -> str:
    return canonical_digest([capability, StepRef.parse(step).is_undo, args])


def _reply(event: e.Report) -> Reply | None:
    match event:
        # A command that is answered and verified in one process may store only the verify stage's event.
        case e.Produced() | e.ToolObserved() | e.Verified() | e.ReceiptVerified():
            return Reply(returns=_literal(event.value))
        case e.ReceiptReceived():
            return Reply(returns=_literal(event.receipt))
        case e.Replied():
            calls = [{"name": each.name, "args": each.args} for each in event.calls]
            return Reply.model_validate({"text": event.text, "calls": calls, "truncated": event.finish != "complete"})
        case e.Failed() if event.failure.stage != "verify" and event.failure.code in _TOOL_ERRORS:
            return Reply.model_validate({"error": event.failure.code})
    return None


def _literal(value: Json) -> Json:
    """Escapes `${` in a recorded value, because a scenario's replies are rendered as templates."""
    if isinstance(value, dict):
        return {key: _literal(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_literal(each) for each in value]
    return value.replace("${", "${'${'}") if isinstance(value, str) else value


def _world(replay: Replay) -> World:
    """Builds a scenario from the recorded run's inputs, start time, decisions and signals."""
    state, inbox = replay.state, replay.state.inbox
    assert inbox.submitted is not None
    people: dict[str, list[Json]] = {}
    for event in replay.events:
        if (
            isinstance(event, e.TaskClosed)
            and event.outcome != "withdrawn"
            and state.tasks[event.task].kind != "reconcile"
        ):
            decision = inbox.decisions[event.task] if event.outcome == "decided" else None
            word = {"approved": "approve", "rejected": "reject"}.get(decision.verdict) if decision else "expire"
            people.setdefault(state.tasks[event.task].step, []).append(word or {"answer": decision and decision.value})
    signals = {name: [each.value for each in sent] for name, sent in inbox.signals.items()}
    now = instant_text(state.began.at if state.began else inbox.submitted_at)
    submitted = inbox.submitted
    # If a run was started by a published spec's name, its fingerprint is a digest of that name instead of the spec.
    published = submitted.fingerprint != canonical_digest([submitted.principal, submitted.spec, submitted.inputs])
    start = {"as": state.principal, "now": now, "inputs": submitted.inputs, "published": published}
    return World.model_validate(start | {"people": people, "signals": signals})


async def divergences(replay: Replay, project: Project, text: str) -> list[str]:
    """Returns a sentence for each way in which the spec in `text` would have behaved differently from the run."""
    compiled = compile_in(project, text, replay.state.principal)
    if compiled.ir is None:
        raise InterlockError.from_diagnostics(compiled.diagnostics)
    script = _Recording(replay)
    new = await execute_dry_run(project, text, compiled.ir, script, replay.state.principal, run=replay.state.run)
    old = views.run_view(replay.state, replay.ir)
    if script.unscripted:
        unknown = (
            f"it would have called {script.unscripted[0]} in a way that this run did not, so the journal has no answer"
        )
        return [*_steps(old, new.run, so_far=True), unknown]
    return [*_steps(old, new.run), *_effects(replay.events, new.events), *_ending(old, new.run), *new.problems]


def _steps(old: Run, new: Run, so_far: bool = False) -> Iterator[str]:
    before, after = ({step.id: None for step in run.steps if step.status == "verified"} for run in (old, new))
    yield from (f"it would have taken {name}, which this run did not" for name in after if name not in before)
    yield from (f"it would not have got through {name}" for name in before if name not in after and not so_far)


def _effects(old: list[e.Event], new: list[e.Event]) -> Iterator[str]:
    before, after = (
        {each.step: each.mutation for each in events if isinstance(each, e.Apply)} for events in (old, new)
    )
    for step, mutation in after.items():
        was = before.get(step)
        if was is None or canonical_digest([was.key, was.args]) != canonical_digest([mutation.key, mutation.args]):
            instead = f", not {_text(was.args)} under {was.key}" if was else ""
            yield f"{step} would have sent {_text(mutation.args)} under {mutation.key}{instead}"
    yield from (f"{step} would not have been sent" for step in before if step not in after)
    asked, asks = (
        {(each.step, each.kind) for each in events if isinstance(each, e.TaskOpened)} for events in (old, new)
    )
    yield from (f"{step} would have waited for a person ({kind})" for step, kind in sorted(asks - asked))
    skipped = sorted((step, kind) for step, kind in asked - asks if kind == "approval" and step in after)
    yield from (f"{step} would have been sent with no approval" for step, _ in skipped)


def _ending(old: Run, new: Run) -> Iterator[str]:
    was, would = (f"{run.status} ({run.error.code if run.error else _text(run.output)})" for run in (old, new))
    if was != would:
        yield f"it would have been {would}, not {was}"


def _text(value: Json) -> str:
    return json.dumps(msgspec.to_builtins(value), ensure_ascii=False, sort_keys=True)
