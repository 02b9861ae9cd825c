"""Sends one request to a model's provider, through pydantic-ai's direct API.

The plan stage decides on retries, so the client libraries' own retries are turned off.
"""

import copy
import json
import os
import time
from collections.abc import Iterator
from typing import Any

from pydantic_ai import exceptions, messages
from pydantic_ai.direct import model_request
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from interlock.contracts.errors import InterlockError
from interlock.contracts.prompts import Finish, Prompt, Reply, ToolCall
from interlock.contracts.reasoning import without_reasoning
from interlock.contracts.settings import ModelSource
from interlock.contracts.tools import ToolError, TransientError
from interlock.contracts.values import MAX_VALUE_BYTES, storable_text, why_unstorable
from interlock.services.adapters.http.retry_after import retry_after_s
from interlock.services.adapters.models.pricing import Price

_FINISHES: dict[str | None, Finish] = {"length": "truncated", "content_filter": "refused", "error": "refused"}
_DATA_KEYWORDS = ("const", "enum", "default", "examples")
_SCHEMA_MAP_KEYWORDS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_TRANSIENT_STATUSES = (408, 409, 425, 429)
# The client's timeout is a day, so that the step's own timeout is what ends a call.
_NO_TIMEOUT_S = 86_400.0
# pydantic-ai drops text after an unclosed `<think>`, and cuts a quoted `<think>` out of JSON. Giving it thinking tags
# that never occur in a reply prevents both.
_NO_THINKING_TAGS = ("<\0>", "</\0>")


def _api_key(source: ModelSource) -> str:
    variable = source.key_variable
    if variable and not os.environ.get(variable, "").strip():
        raise InterlockError("tool_error", f"{source.name} needs its key in the environment variable {variable}")
    return os.environ[variable].strip() if variable else "none"


def _model(source: ModelSource, key: str) -> Model:
    options: dict[str, Any] = {"api_key": key, "base_url": source.base_url, "max_retries": 0, "timeout": _NO_TIMEOUT_S}
    if source.provider == "anthropic":
        from anthropic import AsyncAnthropic
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        return AnthropicModel(source.model, provider=AnthropicProvider(anthropic_client=AsyncAnthropic(**options)))
    from openai import AsyncOpenAI
    from pydantic_ai.profiles.openai import OpenAIModelProfile
    from pydantic_ai.providers.openai import OpenAIProvider

    from interlock.services.adapters.models.openai_chat import CompatibleChatModel

    profile = OpenAIModelProfile(thinking_tags=_NO_THINKING_TAGS)
    if source.base_url:
        # Ollama ignores `max_completion_tokens` and could exceed the budget. Compatible servers all read `max_tokens`.
        profile["openai_chat_supports_max_completion_tokens"] = False
    provider = OpenAIProvider(openai_client=AsyncOpenAI(**options))
    return CompatibleChatModel(source.model, provider=provider, profile=profile)


class Provider:
    """The client for one model. It converts a `Prompt` to pydantic-ai's messages, and the response to a `Reply`."""

    def __init__(self, source: ModelSource, price: Price | None) -> None:
        self._source, self._price, self._key = source, price, _api_key(source)
        self._model = _model(source, self._key)

    async def consult(self, prompt: Prompt) -> Reply:
        settings = ModelSettings(max_tokens=prompt.max_tokens)
        if self._source.temperature is not None:
            settings["temperature"] = self._source.temperature
        try:
            response = await model_request(
                self._model,
                list(_messages(prompt)),
                model_settings=settings,
                model_request_parameters=self._parameters(prompt),
            )
        except exceptions.ModelHTTPError as error:
            message = f"the provider answered with status {error.status_code}: {self._without_key(error.body)}"
            if error.status_code >= 500 or error.status_code in _TRANSIENT_STATUSES:
                pause_s = retry_after_s((error.headers or {}).get("retry-after"), time.time())
                raise TransientError(message, retry_after=pause_s) from None
            raise ToolError(message) from None
        except exceptions.ModelConnectionError as error:
            if error.phase in ("pool", "connect"):
                raise TransientError("the provider cannot be reached") from None
            raise TimeoutError("the connection to the provider was lost") from None
        except (exceptions.ModelRequestRejectedError, exceptions.UserError) as error:
            raise ToolError(self._without_key(error)) from None
        except exceptions.AgentRunError as error:
            raise TimeoutError(f"the provider's reply cannot be read: {self._without_key(error)}") from None
        return self._reply(prompt, response)

    def _without_key(self, detail: object) -> str:
        return str(detail).replace(self._key, "[key]")[:500] if self._key != "none" else str(detail)[:500]

    def _parameters(self, prompt: Prompt) -> ModelRequestParameters:
        tools = [
            ToolDefinition(name=each.name, description=each.description, parameters_json_schema=_open_keys(each.schema))
            for each in prompt.tools
        ]
        supported = self._model.profile.get("supports_json_schema_output", False)
        # A server that enforces a schema with a grammar leaves the model no way to call a tool.
        blocks_tools = bool(tools) and self._source.provider == "openai" and self._source.base_url is not None
        # Anthropic can enforce a schema only if every object in the schema names its keys.
        cannot_express = self._source.provider == "anthropic" and any(map(_names_no_keys, _subschemas(prompt.schema)))
        if prompt.schema is None or not (supported and self._source.enforce_schema) or blocks_tools or cannot_express:
            return ModelRequestParameters(function_tools=tools)
        wanted = OutputObjectDefinition(json_schema=_open_keys(prompt.schema), name="answer")
        return ModelRequestParameters(
            function_tools=tools, output_mode="native", output_object=wanted, prompted_output_template=False
        )

    def _reply(self, prompt: Prompt, response: messages.ModelResponse) -> Reply:
        text = "".join(part.content for part in response.parts if isinstance(part, messages.TextPart))
        calls = tuple(_call(part) for part in response.parts if isinstance(part, messages.ToolCallPart))
        # If the server reports no usage, the tokens are estimated, so that the budget still applies.
        input_tokens = max(response.usage.input_tokens, 0) or prompt.estimated_tokens
        estimated_output = len(f"{text}{calls or ''}".encode(errors="replace")) // 3
        output_tokens = max(response.usage.output_tokens, 0) or estimated_output
        usd = self._price(input_tokens, output_tokens) if self._price else 0.0
        finish = _FINISHES.get(response.finish_reason, "complete")
        # If a reasoning block is never closed, the whole text is kept, and the verify stage refuses it.
        text = text if (answer := without_reasoning(text)) is None else answer
        return Reply(storable_text(text, MAX_VALUE_BYTES), calls, finish, input_tokens, output_tokens, usd)


def _names_no_keys(schema: dict[str, Any]) -> bool:
    """Whether a schema describes an object that has no `properties` and may hold any keys."""
    kind = schema.get("type")
    is_object = kind == "object" or (isinstance(kind, list) and "object" in kind)
    return is_object and "properties" not in schema and schema.get("additionalProperties") is not False


def _subschemas(schema: Any) -> Iterator[dict[str, Any]]:
    """Yields a JSON Schema and every schema nested in it."""
    if isinstance(schema, dict):
        yield schema
        for keyword, value in schema.items():
            if keyword not in _DATA_KEYWORDS:
                by_name = keyword in _SCHEMA_MAP_KEYWORDS and isinstance(value, dict)
                yield from _subschemas(list(value.values()) if by_name else value)
    elif isinstance(schema, list):
        for each in schema:
            yield from _subschemas(each)


def _open_keys(schema: Any) -> Any:
    """Returns a copy of a schema in which each object with no `properties` explicitly allows any keys.

    pydantic-ai otherwise sets `additionalProperties` to false, and the model could answer only `{}`.
    """
    schema = copy.deepcopy(schema)
    for each in list(filter(_names_no_keys, _subschemas(schema))):
        each.setdefault("additionalProperties", True)
    return schema


def _call(part: messages.ToolCallPart) -> ToolCall:
    """Converts a model's tool call.

    Arguments that are not storable JSON are kept as text, and the plan stage then refuses the call.
    """
    written = part.args if isinstance(part.args, str) else json.dumps(part.args or {})
    try:
        args = json.loads("{}" if written.strip() in ("", "null") else written)
        exact = not any(map(why_unstorable, _scalars(args)))
    except (ValueError, RecursionError):
        exact = False
    args = args if exact else storable_text(written)
    return ToolCall(storable_text(part.tool_call_id), storable_text(part.tool_name), args)


def _scalars(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        for child in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _scalars(child)
    else:
        yield value


def _messages(prompt: Prompt) -> Iterator[messages.ModelMessage]:
    pending: list[messages.ModelRequestPart] = [messages.SystemPromptPart(prompt.instructions)]
    for message in prompt.messages:
        if message.role == "user":
            pending.append(messages.UserPromptPart(message.text))
        elif message.role == "tool":
            pending.append(messages.ToolReturnPart(message.calls[0].name, message.text, message.calls[0].id))
        else:
            yield messages.ModelRequest(pending)
            pending = []
            calls = [
                messages.ToolCallPart(each.name, each.args if isinstance(each.args, dict) else {}, each.id)
                for each in message.calls
            ]
            yield messages.ModelResponse([*([messages.TextPart(message.text)] if message.text else []), *calls])
    yield messages.ModelRequest(pending)
