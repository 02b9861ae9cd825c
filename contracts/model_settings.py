"""The pydantic models of the `models` section of `interlock.yaml`."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

from interlock.contracts.errors import InvalidValue
from interlock.contracts.validation import Model

_KEY_VARIABLES = {
    "openai": "OPENAI_API_KEY",
    "openai-chat": "OPENAI_API_KEY",
    "openai-responses": "OPENAI_API_KEY",
    "anthropic": "ANTHROPIC_API_KEY",
}


class Price(Model):
    """A model's price, in dollars per million tokens."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cache_read: float | None = Field(default=None, ge=0)
    """The price of input that is read from the provider's cache. It defaults to `input`."""
    cache_write: float | None = Field(default=None, ge=0)
    """The price of input that is written to the provider's cache. It defaults to `input`."""


def _model_name(name: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9/-]*:\S+", name):
        hint = "write PROVIDER:MODEL, such as anthropic:MODEL, google:MODEL or, for any compatible server, openai:MODEL"
        raise InvalidValue(f"{name!r} names no provider", hint)
    return name


class ModelSource(Model):
    """A model that specs may use. `name` is PROVIDER:MODEL, with any provider that pydantic-ai knows."""

    name: Annotated[str, AfterValidator(_model_name)]
    base_url: Annotated[str, Field(pattern=r"^https?://\S+$")] | None = None
    api_key_env: str | None = None
    price: Price | None = None
    max_tokens: int = Field(default=4096, ge=1)
    temperature: float | None = Field(default=None, ge=0, le=2)
    enforce_schema: bool = True
    """Set it to false for a server that refuses `response_format` or `strict`. The result is validated either way."""

    @property
    def provider(self) -> str:
        return self.name.partition(":")[0]

    @property
    def key_variable(self) -> str | None:
        """The environment variable that holds the API key, or None if it is left to the provider's client to find one.

        A provider's usual variable is not used with a custom `base_url`, so that the provider's key never goes to
        another server. Azure is the exception, since each of its customers has an address of their own.
        """
        if self.provider in ("azure", "azure-responses"):
            return self.api_key_env or "AZURE_OPENAI_API_KEY"
        return self.api_key_env or (None if self.base_url else _KEY_VARIABLES.get(self.provider))

    @property
    def model(self) -> str:
        return self.name.partition(":")[2]
