"""What is sent to a model and what comes back, in a form that is the same for every provider."""

from typing import Literal

import msgspec
from msgspec import Struct

from interlock.contracts.values import Json

Finish = Literal["complete", "truncated", "refused"]

_BYTES_PER_TOKEN = 3
JUDGE_SCHEMA: Json = {
    "type": "object",
    "properties": {"reason": {"type": "string"}, "score": {"type": "number", "minimum": 0, "maximum": 1}},
    "required": ["reason", "score"],
    "additionalProperties": False,
}


class Part(Struct, frozen=True, omit_defaults=True):
    """The base of this module's types, which are immutable and are stored without their defaults."""


class ToolCall(Part, frozen=True):
    """A model's request to call one tool."""

    id: str
    name: str
    args: Json


class Message(Part, frozen=True):
    """One message of a conversation with a model."""

    role: Literal["user", "assistant", "tool"]
    text: str
    calls: tuple[ToolCall, ...] = ()
    """The calls that an assistant's message asks for, or the one call that a tool's message answers."""


class OfferedTool(Part, frozen=True):
    """A tool as it is described to a model."""

    name: str
    description: str
    schema: Json


class Prompt(Part, frozen=True):
    """One whole request to a model. `schema` is the schema of the reply, or None for plain text."""

    instructions: str
    messages: tuple[Message, ...]
    max_tokens: int
    schema: Json = None
    tools: tuple[OfferedTool, ...] = ()

    @property
    def estimated_tokens(self) -> int:
        """An estimate of the prompt's tokens. It overestimates for prose, which takes about four bytes a token."""
        return len(msgspec.json.encode(self)) // _BYTES_PER_TOKEN


class Reply(Part, frozen=True):
    """A model's answer to one prompt, with what it cost."""

    text: str
    calls: tuple[ToolCall, ...] = ()
    finish: Finish = "complete"
    input_tokens: int = 0
    output_tokens: int = 0
    usd: float = 0.0


def is_wrapped(schema: Json, with_confidence: bool) -> bool:
    """Whether the value is asked for as `{"value": ...}`. Providers enforce only the schemas of objects."""
    return with_confidence or (schema is not None and not (isinstance(schema, dict) and schema.get("type") == "object"))


def reply_schema(schema: Json, with_confidence: bool) -> Json:
    """Returns the schema that the model is asked to follow, or None for plain text."""
    if not is_wrapped(schema, with_confidence):
        return schema
    inner = _rebased(schema) if isinstance(schema, dict) else {"type": "string"} if schema is None else {}
    shared = {"$defs": inner.pop("$defs")} if "$defs" in inner else {}
    confidence = {"confidence": {"type": "number", "minimum": 0, "maximum": 1}} if with_confidence else {}
    fields = {"value": inner} | confidence
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False, **shared}


def _rebased(schema: Json) -> Json:
    """Rewrites a schema's `$ref`s to resolve once the schema is under `value` and its `$defs` are at the top."""
    if isinstance(schema, list):
        return [_rebased(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    moved = {key: _rebased(each) for key, each in schema.items()}
    reference = schema.get("$ref")
    if isinstance(reference, str) and reference.startswith("#") and not reference.startswith("#/$defs"):
        moved["$ref"] = "#/properties/value" + reference[1:]
    return moved
