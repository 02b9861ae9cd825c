"""Side by side: a model follows the text without seeing the spec, and the engine runs the spec, in the same world."""

import re
from collections.abc import Iterator

from interlock.contracts import events as e
from interlock.contracts.capabilities import Catalog
from interlock.contracts.ir import IR, Agent, Call
from interlock.contracts.types.shapes import Shape
from interlock.contracts.values import Json
from interlock.services.authoring.dry_run.generation import Trial
from interlock.services.authoring.prose import prompts
from interlock.services.authoring.prose.clauses import plain
from interlock.services.authoring.prose.model_client import ModelClient, compact


async def differences(
    counsel: ModelClient, prose: str, catalog: Catalog, ir: IR, output: Shape, trial: Trial
) -> list[str]:
    offered = {name: tool for name, tool in catalog.items() if tool.kind != "model"}
    world = trial.world
    # Every tool's answer, used or not, so that the walker cannot tell which way the spec went.
    facts = [
        (step.use.capability if isinstance(step, Call) else f"Your judgment of {step.id}")
        + f": {compact(_said(world['tools'][step.id][0]))}"
        for step in ir.steps.values()
        if isinstance(step, Call | Agent)
    ]
    facts += [f"A person, if asked: {compact(turns[0])}" for turns in world["people"].values() if turns != ["approve"]]
    case = f"The case: {compact(world['inputs'])}\n" + "\n".join(facts)
    walked = await counsel.ask(
        prompts.WALKER,
        f"The procedure:\n{prose}\n\n{prompts.tools(offered)}\n\n{case}",
        prompts.walk_schema(offered, output),
    )
    return [f"for {' '.join(case.splitlines())}: {each}" for each in _compare(walked, ir, trial)]


def _said(reply: Json) -> Json:
    return reply.get("error") or reply.get("returns")


def _compare(walked: Json, ir: IR, trial: Trial) -> Iterator[str]:
    run, events = trial.rehearsal.run, trial.rehearsal.events
    read = {event.capability for event in events if isinstance(event, e.Invoke)}
    # A spec may look up more than a reader needs to, since it reads ahead. It may not look up less.
    if skipped := sorted(set(walked["looked_up"]) - read):
        yield f"the text looks up {', '.join(skipped)}, and the spec does not"
    changes = [
        {"tool": event.mutation.capability, "args": event.mutation.args}
        for event in events
        if isinstance(event, e.Apply)
    ]
    if len(changes) != len(walked["changes"]) or not all(map(_alike, changes, walked["changes"])):
        yield f"the text makes the changes {compact(walked['changes'])}, and the spec {compact(changes)}"
    # Policy may ask for approvals that the text knows nothing of.
    opened = [event for event in events if isinstance(event, e.TaskOpened)]
    own = any(
        task.kind != "approval" or any(reason.startswith("the spec") for reason in task.reasons) for task in opened
    )
    if walked["asks_a_person"] != own and not (walked["asks_a_person"] and opened):
        yield f"the {'spec' if own else 'text'} asks a person, and the {'text' if own else 'spec'} does not"
    if run.status == "succeeded" and not _alike(run.output, walked["result"]):
        yield f"the text gives {compact(walked['result'])}, and the spec {compact(run.output)}"


def _alike(ours: Json, theirs: Json) -> bool:
    """In what the spec gives. Words match in any case, and sentences need not match."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return all(_alike(value, theirs.get(key)) for key, value in ours.items())
    if isinstance(ours, list) and isinstance(theirs, list):
        return len(ours) == len(theirs) and all(map(_alike, ours, theirs))
    if isinstance(ours, str) and isinstance(theirs, str):
        return plain(ours) == plain(theirs) or bool(re.search(r"(\w+ ){4}", ours))
    return bool(ours == theirs) and isinstance(ours, bool) == isinstance(theirs, bool)
