"""The prose compiler's access to a model."""

import asyncio
import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from interlock.contracts import policy
from interlock.contracts.errors import InterlockError, did_you_mean
from interlock.contracts.json_schema import schemas
from interlock.contracts.prompts import Message, Prompt, Reply, schema_instruction
from interlock.contracts.tools import Context
from interlock.contracts.values import Json, digest
from interlock.contracts.views import Usage
from interlock.services.adapters.reads import ReadFailed, read
from interlock.services.project import Project
from interlock.services.verify import answers

_TRIES = 3
# A whole spec is longer than an agent's answer, for which the settings' default is meant.
_DEFAULT_MAX_TOKENS = 16_000


class UnusableReply(InterlockError):
    """Raised when the model does not give what was asked for, even after it is told what was wrong."""

    def __init__(self, message: str) -> None:
        super().__init__("verification_failed", message)


class CutOff(UnusableReply):
    """Raised when the answer is longer than the model may write."""


class ModelClient:
    """Calls a model. Each reply is checked against a schema, cached on disk, and counted against a budget."""

    timeout_s = 600.0

    def __init__(
        self, project: Project, name: str, principal: str, budget: Usage, on_progress: Callable[[str], None]
    ) -> None:
        """A budget of zero means that there is no limit."""
        if name not in project.models:
            hint = did_you_mean(name, project.models) or "add it under `models` in interlock.yaml, or pass --model"
            raise InterlockError("invalid_settings", f"there is no model {name!r}; {hint}")
        facts = {"workflow": "compile", "untrusted": False, "classification": "internal", "args": {}, "preview": {}}
        if denial := policy.rule_on(project.settings, principal, name, facts, mutates=False).denial:
            raise InterlockError("policy_denied", denial)
        self._model, self._budget, self._principal, self.tell = project.models[name], budget, principal, on_progress
        if budget.usd and self._model.capability.usd_per_token is None:
            raise InterlockError("invalid_settings", f"{name} has no known price, so a dollar budget cannot be kept")
        source = project.settings.models.get(name)
        self._identity = source.model_dump_json(include={"name", "base_url", "temperature"}) if source else name
        self._cache = project.folder / ".interlock" / "replies"
        is_default = source is not None and "max_tokens" not in source.model_fields_set
        self._max_tokens = _DEFAULT_MAX_TOKENS if is_default else self._model.capability.max_tokens
        self.spent, self.reused, self.calls = Usage(), Usage(), 0

    async def ask(self, instructions: str, request: str, schema: Json) -> Json:
        """Returns an answer that fits the schema. Raises `UnusableReply`, `budget_exceeded`, or the model's failure."""
        messages, reason = (Message("user", request),), ""
        instructions += f"\n\n{schema_instruction(schema)}"
        conversation: tuple[Message, ...] = messages
        for _ in range(2):
            reply = await self._reply(Prompt(instructions, conversation, self._max_tokens, schema))
            if reply.finish == "truncated":
                raise CutOff(f"the model's answer was cut off at {self._max_tokens:,} tokens; raise its `max_tokens`")
            try:
                if reply.finish == "refused":
                    raise UnusableReply("the model declined to answer")
                return schemas.conform(schema, answers.one_object(reply.text), "verification_failed", "answer")
            except InterlockError as error:
                reason = error.message
                conversation = (
                    *messages,
                    Message("assistant", reply.text or "(nothing)"),
                    Message("user", f"That was refused: {reason}. Answer again."),
                )
        raise UnusableReply(f"the model's answer cannot be used: {reason}")

    async def _reply(self, prompt: Prompt) -> Reply:
        self.calls += 1
        file = self._cache / digest(msgspec.json.encode((self._identity, prompt))).partition(":")[2]
        try:
            reply = msgspec.json.decode(file.read_bytes(), type=Reply)
            self.reused += _usage(reply)
        except (OSError, ValueError):
            reply = await self._call(prompt)
            self.spent += _usage(reply)
            _write_cache(file, msgspec.json.encode(reply))
        return reply

    async def _call(self, prompt: Prompt) -> Reply:
        rates = self._model.capability.usd_per_token or (0.0, 0.0)
        most = self.spent + Usage(
            prompt.estimated_tokens + prompt.max_tokens,
            prompt.estimated_tokens * rates[0] + prompt.max_tokens * rates[1],
        )
        if 0 < self._budget.tokens < most.tokens or 0 < self._budget.usd < most.usd:
            used = f"{self.spent.tokens:,} tokens and ${self.spent.usd:.4f}"
            raise InterlockError(
                "budget_exceeded",
                f"the budget cannot cover another call, after {used}. Replies are kept: run it again to carry on",
            )
        await self._model.prepare()
        attempt = 1
        while True:
            context = Context(
                run="compile",
                step="compile",
                principal=self._principal,
                attempt=attempt,
                deadline=time.time() + self.timeout_s,
            )
            try:
                reply: Reply = await read(
                    self._model.capability.name, self._model.consult(prompt, context), self.timeout_s
                )
                return reply
            except ReadFailed as error:
                if error.code != "transient_tool_error" or attempt == _TRIES:
                    raise
                self.tell(f"{error.message}; trying again")
                await asyncio.sleep(error.retry_after_s or attempt)
                attempt += 1


def _usage(reply: Reply) -> Usage:
    return Usage(reply.input_tokens + reply.output_tokens, reply.usd, reply.input_tokens)


def _write_cache(file: Path, data: bytes) -> None:
    try:
        file.parent.mkdir(0o700, parents=True, exist_ok=True)
        file.write_bytes(data)
    except OSError as error:
        raise InterlockError("invalid_settings", f"cannot keep replies in {file.parent}: {error.strerror}") from None
