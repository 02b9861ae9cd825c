"""The `agent` step, which is a conversation with a model.

Each model or tool call is its own command, so a call whose result is stored is never paid for again.
"""

from msgspec.structs import replace

from interlock.contracts import events as e
from interlock.contracts.errors import InterlockError
from interlock.contracts.ir import Agent, AgentEffect, AgentTool, Effect, Judge, ModelCall
from interlock.contracts.prompts import Message, Prompt, ToolCall
from interlock.contracts.values import Json, require_storable
from interlock.journal.run.state import FanOut, StepState
from interlock.services.plan import attachments, budget, commands, prompting
from interlock.services.plan.context import DecisionContext, Events
from interlock.services.plan.steps import agent_effects

MAX_CALLS_PER_TURN = 16


def advance(context: DecisionContext, step: StepState, agent: Agent) -> Events:
    """Makes the next tool call that the model asked for, or else calls the model."""
    if step.fan:
        return [] if step.fan.live else [_after_effect(context, step, agent, step.fan)]
    if call := _next_call(step):
        return _use_tool(context, step, agent, call)
    if step.model_call is None:
        args = commands.arguments(context, agent, agent.oracle.use, None)
        attached, files = attachments.attached(context, agent)
        prompt = prompting.opening(context, agent, args, agent_effects.applied_so_far(context.state, step), attached)
    else:
        args, earlier, files = step.model_call.args, step.model_call.prompt, step.model_call.files
        prompt = replace(earlier, messages=(*earlier.messages, *step.new_messages), max_tokens=agent.oracle.max_tokens)
    same_attempt = bool(step.new_messages) and step.new_messages[-1].role == "tool"
    return _call_model(context, step, agent.oracle, prompt, args, step.attempts + (not same_attempt), files)


def judge(context: DecisionContext, step: StepState, check: Judge, subject: dict[str, Json]) -> Events:
    """Asks a model to score the subject, for a step of any kind."""
    definition = context.ir.step(step.name)
    args = commands.arguments(context, definition, check.oracle.use, subject)
    prompt = prompting.judging(context, check, context.scope(definition.reads), subject)
    return _call_model(context, step, check.oracle, prompt, args, step.attempts, {})


def _call_model(
    context: DecisionContext,
    step: StepState,
    model: ModelCall,
    prompt: Prompt,
    args: Json,
    attempt: int,
    files: dict[str, Json],
) -> Events:
    """Calls the agent's own model or, once the step has a candidate result, its next judge."""
    if (allowed := budget.reserve(context, model, prompt)) is None:
        return [] if step.status == "deferred" else [e.ModelCallDeferred(step.name)]
    assessor = None if step.candidate is None else step.passed
    reads = context.scope(context.ir.step(step.name).gate_reads) if assessor is None else {}
    prompt, reserved = allowed
    head = (step.name, step.turn + 1, model.use.capability, context.state.principal)
    return [e.CallModel(*head, attempt, args, reads, assessor, prompt=prompt, reserved=reserved, files=files)]


def on_result(step: StepState, agent: Agent, result: e.Result) -> e.ConversationExtended | None:
    """Adds a request for tools, or a tool's result, to the conversation. Returns None for any other result."""
    if isinstance(result, e.ToolsRequested):
        return _on_request(step, agent, result)
    if not isinstance(step.command, e.Invoke) or step.command.tool is None:
        return None
    untrusted = agent.tools[step.command.tool].untrusted
    if isinstance(result, e.ToolObserved):
        return _observed(step, result.value, untrusted)
    assert isinstance(result, e.Failed)
    told = {"error": result.failure.code, "message": result.failure.message}
    return None if result.failure.code == "transient_tool_error" else _observed(step, told, untrusted=True)


def _on_request(step: StepState, agent: Agent, request: e.ToolsRequested) -> e.ConversationExtended:
    assert step.model_call is not None
    turns = sum(message.role == "assistant" and bool(message.calls) for message in step.model_call.prompt.messages)
    if turns >= agent.max_turns:
        raise InterlockError("budget_exceeded", f"the model still wants tools after its max_turns of {agent.max_turns}")
    said = Message("assistant", request.text, request.calls[:MAX_CALLS_PER_TURN], request.reasoning)
    return e.ConversationExtended(step.name, (said,))


def _next_call(step: StepState) -> ToolCall | None:
    """Returns the first unanswered tool call.

    `step.new_messages` holds the model's request for tools, and then one message for each call that has been answered.
    """
    asked = step.new_messages[0].calls if step.new_messages else ()
    return asked[len(step.new_messages) - 1] if 0 < len(step.new_messages) <= len(asked) else None


def _use_tool(context: DecisionContext, step: StepState, agent: Agent, call: ToolCall) -> Events:
    try:
        tool = _named(context, agent, call.name)
        if not isinstance(call.args, dict):
            raise InterlockError("tool_error", "the arguments must be one JSON object")
        require_storable(call.args, "tool_error", "args")
        if isinstance(tool, AgentTool):
            commands.require_scope(tool.use, call.args)
    except InterlockError as error:
        return [_observed(step, {"error": error.code, "message": error.message}, untrusted=False)]
    if isinstance(tool, AgentTool):
        head = step.name, step.turn + 1, tool.use.capability, context.state.principal
        return [e.Invoke(*head, step.attempts, call.args, tool=agent.tools.index(tool))]
    if earlier := agent_effects.applied_earlier(context.state, step, tool, call.args):
        return [_observed(step, earlier, tool.untrusted)]
    return agent_effects.propose(context, step, agent, tool, call.args)


def _named(context: DecisionContext, agent: Agent, name: str) -> AgentTool | AgentEffect:
    """Returns the tool or effect that the model means, by the name that it was offered under or by its capability."""
    for tool in agent.tools:
        if name in (tool.offered.name, tool.use.capability):
            return tool
    for effect in agent.effects:
        definition = context.ir.steps[effect.step]
        if isinstance(definition, Effect) and name in (effect.offered.name, definition.use.capability):
            return effect
    raise InterlockError("policy_denied", "this step has no such tool")


def _after_effect(context: DecisionContext, step: StepState, agent: Agent, fan: FanOut) -> e.PlanEvent:
    """Tells the model how the effect that it proposed has ended."""
    name, failure = fan.source.effect, next(iter(fan.failed.values()), None)
    if failure and agent_effects.stops_agent(context, failure):
        return e.ErrorRaised(step.thread, failure, step.name)
    untrusted = next(each.untrusted for each in agent.effects if each.step == context.ir.step(name).id)
    return _observed(step, agent_effects.outcome(context.state, name, failure), untrusted or failure is not None)


def _observed(step: StepState, value: Json, untrusted: bool) -> e.ConversationExtended:
    """Returns the event that answers the model's first unanswered tool call with `value`, a result or an error."""
    call = _next_call(step)
    assert call is not None
    text = prompting.fenced("untrusted_data" if untrusted else "data", value)
    return e.ConversationExtended(step.name, (Message("tool", text, (ToolCall(call.id, call.name, None),)),))
