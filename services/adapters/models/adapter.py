"""`ModelAdapter` is the interface through which a model is called, and `HostedModel` implements it for providers."""

import asyncio
import importlib
import importlib.util
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Protocol

from interlock.contracts.capabilities import Capability
from interlock.contracts.errors import InterlockError
from interlock.contracts.model_settings import ModelSource
from interlock.contracts.prompts import Prompt, Reply
from interlock.contracts.tools import Context
from interlock.services.adapters.models import pricing

if TYPE_CHECKING:
    from interlock.services.adapters.models.provider import Provider

# Any other provider's name is checked with pydantic-ai, which is too slow to import for every command.
_USUAL_PROVIDERS = frozenset(
    {"openai", "openai-chat", "openai-responses", "azure", "azure-responses", "anthropic", "google", "google-cloud"}
    | {"bedrock", "ollama", "vllm", "openrouter", "litellm", "deepseek", "groq", "mistral", "xai"}
)


class ModelAdapter(Protocol):
    """One language model, as the execute stage calls it."""

    @property
    def capability(self) -> Capability: ...

    async def prepare(self) -> None:
        """Does the slow setup before the first call, so that the setup does not count against the call's timeout."""

    async def consult(self, prompt: Prompt, context: Context) -> Reply:
        """Sends a prompt and returns the model's reply.

        Raises the same exceptions as a read tool. After a `TimeoutError`, the provider may have charged for the call.
        """


class HostedModel:
    """A model from the settings, at any provider that pydantic-ai knows.

    `prepare` imports the client library.
    """

    def __init__(self, name: str, source: ModelSource) -> None:
        self._source, self._price = source, pricing.price_of(source)
        self._provider: Provider | None = None
        self.capability = Capability(
            name=name,
            kind="model",
            description=source.name,
            arguments=True,
            result=True,
            max_tokens=source.max_tokens,
            usd_per_token=pricing.highest_rates(self._price) if self._price else None,
        )

    async def prepare(self) -> None:
        if self._provider is None:
            if importlib.util.find_spec("pydantic_ai") is None:
                raise InterlockError("tool_error", "calling a model needs an extra: install Interlock with [models]")
            # pydantic-ai takes seconds to import. The import runs on a thread, so that the worker keeps renewing its
            # leases.
            module = await asyncio.to_thread(importlib.import_module, "interlock.services.adapters.models.provider")
            self._provider = self._provider or await asyncio.to_thread(module.Provider, self._source, self._price)

    async def consult(self, prompt: Prompt, context: Context) -> Reply:
        assert self._provider is not None
        return await self._provider.consult(prompt)


def load_models(sources: Mapping[str, ModelSource]) -> dict[str, ModelAdapter]:
    """Returns the adapters by name. This works without the `models` extra, so specs can be checked and dry-run."""
    for source in sources.values():
        if source.provider not in _USUAL_PROVIDERS and importlib.util.find_spec("pydantic_ai"):
            from interlock.services.adapters.models.clients import provider_class

            with suppress(ImportError):
                provider_class(source)
    return {name: HostedModel(name, source) for name, source in sources.items()}
