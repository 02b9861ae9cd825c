"""A capability is a tool or a model, as a worker announces it. The catalog holds every capability by name."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from interlock.contracts.values import Json


class Capability(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """All that the compiler knows about a tool or a model. `arguments`, `result` and `preview` are JSON Schemas."""

    name: str
    kind: Literal["read", "effect", "model"]
    description: str = ""
    arguments: Json
    result: Json
    preview: Json = None
    authoritative: bool = False
    untrusted: bool | tuple[str, ...] = False
    can_reconcile: bool = False
    can_undo: bool = False
    idempotent_for_s: float | None = None
    settles_within_s: float | None = None
    key_prefix: str = ""
    """The text that is put before an effect's key when the key is sent to the provider."""
    provider: str = ""
    """The name of the server that an effect is sent to. It is empty if the server is not known."""
    max_tokens: int = 0
    usd_per_token: tuple[float, float] | None = None
    """A model's highest prices in dollars, for one input token and one output token, if they are known."""


Catalog = Mapping[str, Capability]
