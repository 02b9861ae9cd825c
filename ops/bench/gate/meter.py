"""Counts an arm's tokens by what they were spent on."""

import msgspec

from interlock.contracts.prompts import Prompt, Reply
from interlock.contracts.tools import Context
from interlock.services.adapters.models.adapter import ModelAdapter
from ops.bench.gate.shares import Tokens

_INTENT = ("Objective:", "Task:", "Success:", "Constraint:")


class MeteredModel:
    """A model adapter that wraps another, and counts the tokens of its calls."""

    def __init__(self, model: ModelAdapter) -> None:
        self.capability = model.capability
        self._model = model
        self._calls: list[tuple[Prompt, Context, Reply]] = []

    async def prepare(self) -> None:
        await self._model.prepare()

    async def consult(self, prompt: Prompt, context: Context) -> Reply:
        reply = await self._model.consult(prompt, context)
        self._calls.append((prompt, context, reply))
        return reply

    async def tokens(self) -> Tokens:
        """Returns the totals. Every call holds the same intent, so one call is resent without it to find its cost."""
        prompt, context, reply = min(self._calls, key=lambda call: (call[1].run, call[1].step, len(call[0].messages)))
        lines = [line for line in prompt.instructions.splitlines() if not line.startswith(_INTENT)]
        bare = await self._model.consult(msgspec.structs.replace(prompt, instructions="\n".join(lines)), context)
        spent = [(len(sent.messages) > 1, got.input_tokens + got.output_tokens) for sent, _, got in self._calls]
        return Tokens(
            total=sum(tokens for _, tokens in spent),
            reinjection=(reply.input_tokens - bare.input_tokens) * len(spent),
            repair=sum(tokens for is_repair, tokens in spent if is_repair),
        )
