"""What a worker announces about a tool, and all that the compiler knows of it."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from interlock.contracts.values import Json


class Capability(Struct, frozen=True, kw_only=True, omit_defaults=True):
    name: str
    kind: Literal["read", "effect"]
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


Catalog = Mapping[str, Capability]
