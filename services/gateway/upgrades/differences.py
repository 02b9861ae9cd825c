"""Compares values and step definitions across two revisions, and words what differs. It does no I/O."""

import json
from collections.abc import Collection

import msgspec
from msgspec import UNSET, Struct

from interlock.contracts.cel import notes
from interlock.contracts.values import Json, canonical_digest

# The fields of the IR that say where a step stands, or that the compiler or the settings derive.
_PLACE = {"path", "clause", "after", "unlocks", "reads", "gate_reads", "arg_reads", "body", "branches", "node"}
_DERIVED = {"revision", "types", "scope_schema", "asserts_formats", "classification", "input_usd", "output_usd"}
# The fields of a step that have no bearing on what it asked for or on how its result was judged.
_INCIDENTAL = {"writes", "labels", "fresh", "timeout_s", "attempts", "backoff_s", "escalation", "rollback"}
_IGNORED = frozenset(_PLACE | _DERIVED | _INCIDENTAL)
_MAX_QUOTED = 200


class Difference(Exception):
    """The first way in which a revision would not have had a run's history. Its text is a sentence."""


def same(first: Json, second: Json) -> bool:
    """Whether two values are equal as JSON, where `true` is not `1`."""
    return first is second or (first == second and canonical_digest(first) == canonical_digest(second))


def changed_field(old: Struct, new: Struct, fields: Collection[str] = ()) -> str | None:
    """Returns the first of `fields`, by default all that matter, in which two parts of an IR differ."""
    if type(old) is not type(new):
        return "kind"
    names = fields or [name for name in old.__struct_fields__ if name not in _IGNORED]
    return next((name for name in names if not alike(getattr(old, name), getattr(new, name))), None)


def alike(old: object, new: object) -> bool:
    """Whether two parts of an IR mean the same."""
    return same(_meaning(old), _meaning(new))


def _meaning(part: object) -> Json:
    if isinstance(part, Struct):
        kept = (name for name in part.__struct_fields__ if name not in _IGNORED)
        return [type(part).__name__, *(_meaning(getattr(part, name)) for name in kept)]
    if isinstance(part, dict):
        return {key: _meaning(each) for key, each in part.items()}
    if isinstance(part, list | tuple):
        return [_meaning(each) for each in part]
    return notes.written(part) if isinstance(part, str) else {"unset": True} if part is UNSET else part


def quoted(value: Json) -> str:
    text = json.dumps(msgspec.to_builtins(value), ensure_ascii=False, sort_keys=True)
    return text if len(text) <= _MAX_QUOTED else f"{text[:_MAX_QUOTED]}..."


def require_same(what: str, new: Json, old: Json) -> None:
    """Raises `Difference` unless the values are equal. `what` starts its sentence, as in "pay would have sent"."""
    if not same(new, old):
        raise Difference(f"{what} {quoted(new)}, not {quoted(old)}")
