"""What a worker announces about a tool, and all that the compiler knows of it."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from interlock.contracts.values import Json


class Capability(Struct, frozen=True, kw_only=True, omit_defaults=True):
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
    """Put before an effect's key, where the provider sees it."""
    provider: str = ""
    """Names the server that an effect is sent to, where that is known."""
    max_tokens: int = 0
    usd_per_token: tuple[float, float] | None = None
    """A model's highest rates, for input and output, where they are known."""


Catalog = Mapping[str, Capability]
