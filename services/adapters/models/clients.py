"""Builds pydantic-ai's client for a model in the settings."""

import inspect
import os
import re
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from pydantic_ai import exceptions
from pydantic_ai.models import Model, infer_model, known_model_names
from pydantic_ai.providers import Provider, infer_provider_class
from pydantic_ai.providers.gateway import gateway_provider

from interlock.contracts.errors import InterlockError, did_you_mean
from interlock.contracts.model_settings import ModelSource

# The client's timeout is a day, so that the step's own timeout is what ends a call.
NO_TIMEOUT_S = 86_400.0
# The key that is sent to a `base_url` which has no `api_key_env`. Given none, a client would send the provider's own.
NO_KEY = "none"
# These sign their requests with a cloud's credentials, which stand in for a key at a private endpoint too.
_CLOUDS = ("bedrock", "bedrock-mantle", "google-cloud")
_OPENAI = ("openai", "openai-chat", "openai-responses")
# It matches a gateway's or a deployment's name for such a model too, as in `openai/gpt-5` or `prod-o3`.
_OPENAI_REASONING_MODEL = re.compile(r"(?<![a-z0-9])(gpt-[5-9]|o[1-9])(?![a-z0-9])(?!.*-search)")
# pydantic-ai drops text after an unclosed `<think>`, and cuts a quoted `<think>` out of JSON. Giving it thinking tags
# that no model writes by itself prevents both. They are printable, since it sends some providers reasoning in them.
_THINKING_TAGS = ("<reasoning-7c1e>", "</reasoning-7c1e>")


def provider_class(source: ModelSource) -> type[Provider[Any]]:
    """Raises `invalid_settings` if pydantic-ai has no such provider, and `ImportError` if its package is missing."""
    try:
        return infer_provider_class(source.provider)
    except (ValueError, exceptions.UserError):
        known = {name.partition(":")[0] for name in known_model_names() if ":" in name} | {"azure", "ollama", "vllm"}
        hint = did_you_mean(source.provider, known) or f"for a compatible server, write openai:{source.name}"
        raise InterlockError("invalid_settings", f"there is no model provider {source.provider!r}; {hint}") from None


def connect(source: ModelSource, legacy_limit: bool) -> tuple[Model, str | None]:
    """Returns the client and its key. Raises `tool_error` if a package, a credential or an address is missing.

    With `legacy_limit`, a Chat Completions server is sent `max_tokens` instead of `max_completion_tokens`.
    """
    try:
        kind = provider_class(source)
        key = _api_key(source, kind)
        provider = _provider(source, kind, key)
        return _model(source, provider, legacy_limit), key
    except ImportError as error:
        extra = re.search(r"pydantic-ai-slim\[[\w-]+\]", str(error))
        advice = f"pip install '{extra[0]}'" if extra else str(error)
        raise InterlockError("tool_error", f"{source.name} needs a package that is not installed: {advice}") from None
    except exceptions.UserError as error:
        raise InterlockError("tool_error", f"{source.name} cannot be set up: {_advice(source, error)}") from None


def _advice(source: ModelSource, error: exceptions.UserError) -> str:
    """Rewords pydantic-ai's advice, which is about Python arguments, for someone who has only the settings."""
    if source.provider.startswith("bedrock") and "region" in str(error):
        return "set the environment variable AWS_DEFAULT_REGION"
    if not (variable := re.search(r"`([A-Z0-9]+_[A-Z0-9_]+)`", str(error))):
        return str(error)
    is_address = variable[1].endswith(("_URL", "_ENDPOINT"))
    return f"{'give it a base_url, or ' if is_address else ''}set the environment variable {variable[1]}"


def is_azure(source: ModelSource) -> bool:
    url = urlsplit(source.base_url or "")
    by_address = (url.hostname or "").endswith(".azure.com") or "api-version=" in url.query
    return source.provider.startswith("azure") or (source.provider in _OPENAI and by_address)


def is_openai(source: ModelSource) -> bool:
    """Whether the model is at OpenAI itself, and not at a compatible server."""
    host = urlsplit(source.base_url or "https://api.openai.com").hostname or ""
    return source.provider in _OPENAI and f".{host}".endswith(".api.openai.com")


def takes_legacy_limit(source: ModelSource) -> bool:
    """Whether to send `max_tokens`, which every compatible server reads and OpenAI's reasoning models refuse.

    Ollama ignores `max_completion_tokens`, and could then exceed the budget.
    """
    return source.provider in _OPENAI and not is_openai(source) and not _OPENAI_REASONING_MODEL.search(source.model)


def _api_key(source: ModelSource, kind: type[Provider[Any]]) -> str | None:
    if variable := source.key_variable:
        variables: tuple[str, ...] = (variable,)
    elif source.provider in _CLOUDS or source.provider.startswith("gateway/"):
        return NO_KEY if source.base_url and source.provider not in _CLOUDS else None
    elif source.base_url:
        return NO_KEY
    else:
        variables = kind.credential_env_vars
    key = next(filter(None, (os.environ.get(each, "").strip() for each in variables)), None)
    if variables and key is None:
        raise InterlockError("tool_error", f"{source.name} needs its key in the environment variable {variables[0]}")
    return key


def _provider(source: ModelSource, kind: type[Provider[Any]], key: str | None) -> Provider[Any]:
    address, _, query_text = (source.base_url or "").partition("?")
    url, query = address or None, dict(parse_qsl(query_text))
    if source.provider.startswith("azure"):
        return kind(**_azure_arguments(url, query, key))
    if source.provider.startswith("gateway/"):
        return gateway_provider(source.provider.removeprefix("gateway/"), api_key=key, base_url=url)
    takes = inspect.signature(kind).parameters
    sdk: dict[str, Any] = {"api_key": key, "base_url": url, "default_query": query, "timeout": NO_TIMEOUT_S}
    arguments: dict[str, Any]
    if "anthropic_client" in takes:
        from anthropic import AsyncAnthropic

        arguments = {"anthropic_client": AsyncAnthropic(**sdk)}
    elif source.provider in _OPENAI or (query and "openai_client" in takes):
        from openai import AsyncOpenAI

        arguments = {"openai_client": AsyncOpenAI(**sdk)}
    else:
        arguments = {}
        for setting, names, value in (
            ("base_url", ("base_url", "api_base"), url),
            ("api_key_env", ("api_key", "token"), key),
            ("query in its base_url", (), query),
        ):
            if value and (name := next((each for each in names if each in takes), None)):
                arguments[name] = value
            elif value:
                raise InterlockError("tool_error", f"{source.name} takes no {setting}")
    if "retry_options" in takes:
        from google.genai.types import HttpRetryOptions

        # Google's Interactions API has no setting for one request's retries.
        arguments["retry_options"] = HttpRetryOptions(attempts=1)
    return kind(**arguments)


def _azure_arguments(url: str | None, query: dict[str, str], key: str | None) -> dict[str, Any]:
    """Accepts a resource's address, its `/openai/v1`, or a deployment's address with an `api-version`."""
    url = (url or os.environ.get("AZURE_OPENAI_ENDPOINT", "")).rstrip("/")
    url = url.removesuffix("/chat/completions").removesuffix("/responses")
    version = None if url.endswith("/v1") else query.get("api-version") or os.environ.get("OPENAI_API_VERSION")
    if version and "/openai/deployments/" in url:
        from openai import AsyncAzureOpenAI

        return {"openai_client": AsyncAzureOpenAI(base_url=url, api_version=version, api_key=key)}
    if url and not url.endswith("/v1"):
        url = re.sub(r"/openai(/.*)?$", "", url) + ("" if version else "/openai/v1")
    return {"azure_endpoint": url or None, "api_version": version, "api_key": key}


def _model(source: ModelSource, provider: Provider[Any], legacy_limit: bool) -> Model:
    kind = source.provider
    if kind == "openai" and not (is_openai(source) and _OPENAI_REASONING_MODEL.search(source.model)):
        kind = "openai-chat"
    model = infer_model(f"{kind}:{source.model}", lambda _: provider)
    if model.system == "bedrock":
        # botocore has no setting for one request's retries. A handler that answers first decides for it.
        provider.client.meta.events.register_first("needs-retry.bedrock-runtime", lambda **_: False)
    profile: dict[str, Any] = {"thinking_tags": _THINKING_TAGS}
    if legacy_limit:
        profile["openai_chat_supports_max_completion_tokens"] = False
    model_class: Any = type(model)
    if model_class.__name__ == "OpenAIChatModel":
        from interlock.services.adapters.models.openai_chat import CompatibleChatModel

        model_class = CompatibleChatModel
    configured: Model = model_class(source.model, provider=provider, profile=profile)
    return configured
