"""Differential testing: a model follows the procedure without seeing the spec, and is compared with a dry run."""

import re
from collections.abc import Iterator

from interlock.contracts import events as e
from interlock.contracts.capabilities import Catalog
from interlock.contracts.ir import IR, Agent, Call, Effect, Parallel
from interlock.contracts.types.shapes import Shape
from interlock.contracts.values import Json
from interlock.services.authoring.dry_run.clock import reads_clock
from interlock.services.authoring.dry_run.generation import Trial
from interlock.services.authoring.dry_run.samples import START
from interlock.services.authoring.prose import prompts
from interlock.services.authoring.prose.clauses import plain
from interlock.services.authoring.prose.model_client import ModelClient, compact


async def differences(
    model_client: ModelClient, prose: str, catalog: Catalog, ir: IR, output: Shape, trial: Trial
) -> list[str]:
    """Has the model follow the procedure in a trial's world, and describes how the spec's run differed."""
    offered = {name: tool for name, tool in catalog.items() if tool.kind != "model"}
    world = trial.world
    # The model gets every tool's answer, even those the run did not use, so it cannot tell which branch the spec took.
    facts = [
        (step.use.capability if isinstance(step, Call) else f"Your judgment of {step.id}")
        + f": {compact(_said(world['tools'][step.id][0]))}"
        for step in ir.steps.values()
        if isinstance(step, Call | Agent)
    ]
    facts += [f"A person, if asked: {compact(turns[0])}" for turns in world["people"].values() if turns != ["approve"]]
    facts += _happenings(ir, world)
    case = f"The case: {compact(world['inputs'])}\n" + "\n".join(facts)
    model_result = await model_client.ask(
        prompts.WALKER,
        f"The procedure:\n{prose}\n\n{prompts.tools(offered)}\n\n{case}",
        prompts.differential_schema(offered, output),
    )
    return [f"for {' '.join(case.splitlines())}: {each}" for each in _compare(model_result, ir, trial)]


def _happenings(ir: IR, world: Json) -> Iterator[str]:
    """Yields the facts about time, signals and interrupts, if the spec has any use for them."""
    if reads_clock(ir):
        yield f"The time at the start: {world.get('now', START)}"
    for name, payloads in world["signals"].items():
        yield from (f"If you wait for it, the signal {name} comes, with {compact(each)}" for each in payloads)
    for step, (entry, *_) in world["interrupts"].items():
        what = "the time limit runs out" if entry == "timeout" else f"this signal comes: {compact(entry)}"
        yield f"Before the step {step} is done, {what}"


def _said(reply: Json) -> Json:
    return reply.get("error") or reply.get("returns")


def _compare(model_result: Json, ir: IR, trial: Trial) -> Iterator[str]:
    run, events = trial.dry_run.run, trial.dry_run.events
    read = {event.capability for event in events if isinstance(event, e.Invoke)}
    # A spec may read data before it is known to be needed, so it may call more read tools than the model did. It must
    # call every one that the model called.
    if skipped := sorted(set(model_result["looked_up"]) - read):
        yield f"the text looks up {', '.join(skipped)}, and the spec does not"
    applied = (event.mutation for event in events if isinstance(event, e.Apply))
    changes = [{"tool": each.capability, "args": each.args} for each in applied]
    if not _same_changes(changes, model_result["changes"], any(isinstance(s, Parallel) for s in ir.steps.values())):
        yield f"the text makes the changes {compact(model_result['changes'])}, and the spec {compact(changes)}"
    # The policy may ask for approvals that the text does not mention, so only the spec's own tasks count.
    opened = [event for event in events if isinstance(event, e.TaskOpened)]
    own = any(task.kind != "approval" or _is_asked_by_spec(task, ir) for task in opened)
    if model_result["asks_a_person"] != own and not (model_result["asks_a_person"] and opened):
        yield f"the {'spec' if own else 'text'} asks a person, and the {'text' if own else 'spec'} does not"
    if run.status == "succeeded" and not _alike(run.output, model_result["result"]):
        yield f"the text gives {compact(model_result['result'])}, and the spec {compact(run.output)}"


def _same_changes(ours: list[Json], theirs: list[Json], in_any_order: bool) -> bool:
    """Branches make their changes in any order."""
    left = list(theirs)
    for change in ours:
        candidates = left if in_any_order else left[:1]
        if (index := next((index for index, each in enumerate(candidates) if _alike(change, each)), None)) is None:
            return False
        del left[index]
    return not left


def _is_asked_by_spec(task: e.TaskOpened, ir: IR) -> bool:
    step = ir.step(task.step)
    own = step.approval.requirement if isinstance(step, Effect) and step.approval else None
    own_reasons = own.reasons if own else ()
    return any(reason in task.reasons for reason in own_reasons)


def _alike(ours: Json, theirs: Json) -> bool:
    """Whether the spec's value (`ours`) matches the model's (`theirs`), in the fields that the spec's value has.

    Short texts match in any letter case. If the spec's text is a sentence, any text from the model matches it.
    """
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return all(_alike(value, theirs.get(key)) for key, value in ours.items())
    if isinstance(ours, list) and isinstance(theirs, list):
        return len(ours) == len(theirs) and all(map(_alike, ours, theirs))
    if isinstance(ours, str) and isinstance(theirs, str):
        return plain(ours) == plain(theirs) or bool(re.search(r"(\w+ ){4}", ours))
    return bool(ours == theirs) and isinstance(ours, bool) == isinstance(theirs, bool)
