"""Sends one request to a model's provider, through pydantic-ai's direct API.

The plan stage decides on retries, so the client libraries' own retries are turned off.
"""

import asyncio
import logging
import time

from msgspec.structs import replace
from pydantic_ai import exceptions, messages
from pydantic_ai.direct import model_request

from interlock.contracts.model_settings import ModelSource
from interlock.contracts.prompts import Prompt, Reply, schema_instruction
from interlock.contracts.tools import ToolError, TransientError
from interlock.services.adapters.http.retry_after import retry_after_s
from interlock.services.adapters.models import clients, conversations, requests
from interlock.services.adapters.models.pricing import Price

log = logging.getLogger("interlock")

_TRANSIENT_STATUSES = (408, 409, 425, 429)
_TRANSIENT = (exceptions.ModelRateLimitError, exceptions.ModelUnavailableError, exceptions.ModelServerError)


class Provider:
    """The client for one model."""

    def __init__(self, source: ModelSource, price: Price | None) -> None:
        self._source, self._price = source, price
        self._legacy_limit = clients.takes_legacy_limit(source)
        self._model, self._key = clients.connect(source, self._legacy_limit)
        self._warned: set[str] = set()

    async def consult(self, prompt: Prompt) -> Reply:
        requests.require_readable(self._source, self._model, prompt)
        try:
            response = await self._request(prompt)
        except (exceptions.AgentRunError, exceptions.UserError) as error:
            raise self._failure(error) from None
        return conversations.reply(prompt, response, self._source.name, self._price)

    async def _request(self, prompt: Prompt) -> messages.ModelResponse:
        """Sends the prompt. Two refusals cannot be foreseen and cost nothing, so it corrects the request for those."""
        legacy_limit = self._legacy_limit
        try:
            return await self._send(prompt, self._source.enforce_schema)
        except exceptions.ModelSchemaTooComplexError:
            return await self._send(prompt, enforce=False)
        except exceptions.ModelHTTPError as error:
            # A deployment or a gateway may give a reasoning model any name.
            if not (
                legacy_limit
                and error.status_code == 400
                and "'max_completion_tokens' instead" in error.message.replace("\\", "")
            ):
                raise
        if self._legacy_limit:
            self._model, _ = await asyncio.to_thread(clients.connect, self._source, False)
            self._legacy_limit = False
        return await self._request(prompt)

    async def _send(self, prompt: Prompt, enforce: bool) -> messages.ModelResponse:
        source, model = self._source, self._model
        settings, warnings = requests.settings(source, model, prompt)
        for warning in set(warnings) - self._warned:
            self._warned.add(warning)
            log.warning(warning)
        parameters = requests.parameters(source, model, prompt, enforce)
        is_sent = parameters.output_object is not None
        if prompt.schema is not None and not is_sent and schema_instruction(prompt.schema) not in prompt.instructions:
            prompt = replace(prompt, instructions=f"{prompt.instructions}\n{schema_instruction(prompt.schema)}")
        history = list(conversations.history(prompt, source.name, model.system))
        return await model_request(
            model, history, model_settings=settings, model_request_parameters=parameters, instrument=False
        )

    def _failure(self, error: Exception) -> Exception:
        """Returns the exception that a read tool would raise in place of pydantic-ai's."""
        if isinstance(error, exceptions.ModelHTTPError):
            message = f"the provider answered with status {error.status_code}: {self._without_key(error.body)}"
            is_transient = error.status_code >= 500 or error.status_code in _TRANSIENT_STATUSES
        else:
            message, is_transient = self._without_key(error), False
        if isinstance(error, exceptions.ModelQuotaExceededError):
            return ToolError(f"the account's quota or credit is used up, and waiting will not help; {message}")
        if isinstance(error, exceptions.ModelAPIError) and (is_transient or isinstance(error, _TRANSIENT)):
            header = (getattr(error, "headers", None) or {}).get("retry-after")
            wait = header if error.retry_after is None else f"{error.retry_after:f}"
            return TransientError(message, retry_after=retry_after_s(wait, time.time()))
        if isinstance(error, exceptions.ModelHTTPError | exceptions.ModelRequestRejectedError | exceptions.UserError):
            return ToolError(message)
        if not isinstance(error, exceptions.ModelConnectionError):
            return TimeoutError(f"the provider's reply cannot be read: {message}")
        if error.phase in ("pool", "connect"):
            return TransientError("the provider cannot be reached")
        return TimeoutError("the connection to the provider was lost")

    def _without_key(self, detail: object) -> str:
        secret = self._key if self._key != clients.NO_KEY else None
        return (str(detail).replace(secret, "[key]") if secret else str(detail))[:500]
