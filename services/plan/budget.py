"""Token and dollar budgets. A model call reserves the most that it could use, so concurrent calls cannot overspend."""

import math

import msgspec

from interlock.contracts import events as e
from interlock.contracts.errors import InterlockError
from interlock.contracts.ir import Agent, ModelCall
from interlock.contracts.prompts import Prompt
from interlock.contracts.step_ref import StepRef
from interlock.contracts.views import Usage
from interlock.services.plan.context import DecisionContext

_SHORTEST_REPLY_TOKENS = 16


def reserve(context: DecisionContext, model: ModelCall, prompt: Prompt) -> tuple[Prompt, Usage] | None:
    """Reserves budget for a model call. Returns the prompt, limited to the remaining budget, and the reservation.

    Returns None if the call should wait, because calls in flight may yet give budget back.
    """
    limits, state = context.ir.telemetry, context.state
    input_tokens, reply_tokens = prompt.estimated_tokens, float(prompt.max_tokens)
    input_usd = input_tokens * model.input_usd
    if limits.tokens is not None or limits.usd is not None:
        held = [*state.reserved.values(), *context.reserved]
        used = sum(held, state.inbox.usage)
        allowances = 1 + _extensions(context)
        if limits.tokens is not None:
            reply_tokens = min(reply_tokens, limits.tokens * allowances - used.tokens - input_tokens)
        if limits.usd is not None and (model.input_usd or model.output_usd):
            left = limits.usd * allowances - used.usd - input_usd
            reply_tokens = min(
                reply_tokens, left / model.output_usd if model.output_usd else math.copysign(math.inf, left)
            )
        if reply_tokens < prompt.max_tokens and held:
            return None
        if reply_tokens < min(_SHORTEST_REPLY_TOKENS, prompt.max_tokens):
            spent = f"it has used {used.tokens:,} tokens and ${used.usd:.4f}"
            raise InterlockError("budget_exceeded", f"the run's budget cannot cover another model call: {spent}")
    context.reserved.append(Usage(input_tokens + int(reply_tokens), input_usd + int(reply_tokens) * model.output_usd))
    return msgspec.structs.replace(prompt, max_tokens=int(reply_tokens)), context.reserved[-1]


def _extensions(context: DecisionContext) -> int:
    """Counts how often a person has approved going on after the budget ran out. Each approval adds one full budget."""
    return sum(_is_about_spending(context, task) for task in context.state.approved_tasks())


def _is_about_spending(context: DecisionContext, task: e.TaskOpened) -> bool:
    """Whether the task's error came from `reserve`, which runs just before an agent's or a judge's model call.

    Other limits raise `budget_exceeded` too. `max_turns` raises it while the step is running, and a signal's timeout
    while the step is paused. A loop's `max`, a fan-out's `max` and the time budget raise it in a step that is not an
    agent and has no candidate for a judge.
    """
    status, candidate = context.state.opened_from[task.id]
    calls_model = candidate is not None or isinstance(context.ir.steps.get(StepRef.parse(task.step).id), Agent)
    over_budget = task.failure is not None and task.failure.code == "budget_exceeded"
    return over_budget and calls_model and status in ("ready", "retrying", "deferred")
