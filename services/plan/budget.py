"""Token and dollar budgets. A call reserves the most that it could use, so calls side by side cannot overspend."""

import math

import msgspec

from interlock.contracts.errors import InterlockError
from interlock.contracts.ir import ModelCall
from interlock.contracts.prompts import Prompt
from interlock.contracts.views import Usage
from interlock.services.plan.context import DecisionContext

_SHORTEST_REPLY_TOKENS = 16
_SPENT = "the run's budget cannot cover another model call"


def reserve(context: DecisionContext, oracle: ModelCall, prompt: Prompt) -> tuple[Prompt, Usage] | None:
    """The prompt with its reply limited to what is left. None if calls in flight may yet give some back."""
    limits, state = context.ir.telemetry, context.state
    input_tokens, room = prompt.estimated_tokens, float(prompt.max_tokens)
    input_usd = input_tokens * oracle.input_usd
    if limits.tokens is not None or limits.usd is not None:
        held = [*state.reserved.values(), *context.reserved]
        used = sum(held, state.inbox.usage)
        allowances = 1 + _extensions(context)
        if limits.tokens is not None:
            room = min(room, limits.tokens * allowances - used.tokens - input_tokens)
        if limits.usd is not None and (oracle.input_usd or oracle.output_usd):
            left = limits.usd * allowances - used.usd - input_usd
            room = min(room, left / oracle.output_usd if oracle.output_usd else math.copysign(math.inf, left))
        if room < prompt.max_tokens and held:
            return None
        if room < min(_SHORTEST_REPLY_TOKENS, prompt.max_tokens):
            raise InterlockError("budget_exceeded", f"{_SPENT}: it has used {used.tokens:,} tokens and ${used.usd:.4f}")
    context.reserved.append(Usage(input_tokens + int(room), input_usd + int(room) * oracle.output_usd))
    return msgspec.structs.replace(prompt, max_tokens=int(room)), context.reserved[-1]


def _extensions(context: DecisionContext) -> int:
    """Each approval of a spent budget allows as much again."""
    state = context.state
    approved = (state.tasks[each.task].failure for each in state.inbox.decisions.values() if each.verdict == "approved")
    return sum(bool(failure and failure.message.startswith(_SPENT)) for failure in approved)
