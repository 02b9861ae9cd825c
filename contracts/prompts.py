"""What is sent to a model and what comes back, in a form that is the same for every provider."""

import json
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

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


class Block(Part, frozen=True):
    """One part of a reply, with what its provider needs in order to accept it back."""

    kind: Literal["thinking", "text", "call"]
    text: str = ""
    """What the model thought or wrote. A call's block has none, and stands for the next of the reply's `calls`."""
    id: str | None = None
    signature: str | None = None
    details: dict[str, Json] | None = None


class Reasoning(Part, frozen=True):
    """A reply's reasoning and signatures, in order among its other parts. Only the model that wrote it is sent it."""

    model: str
    """The model's `name` in the settings."""
    blocks: tuple[Block, ...]

    @property
    def text(self) -> str:
        """As much of the reasoning as the provider lets people read."""
        return "\n\n".join(block.text for block in self.blocks if block.kind == "thinking" and block.text)


class Attachment(Part, frozen=True):
    """An image or a PDF that is shown to a model. The file itself is in `Prompt.files`, under `digest`."""

    name: str
    """The expression in `attach` that gave it."""
    digest: str
    size: int
    estimated_tokens: int
    media_type: str | None = None
    untrusted: bool = False


class Message(Part, frozen=True):
    """One message of a conversation with a model."""

    role: Literal["user", "assistant", "tool"]
    text: str
    calls: tuple[ToolCall, ...] = ()
    """The calls that an assistant's message asks for, or the one call that a tool's message answers."""
    reasoning: Reasoning | None = None
    attachments: tuple[Attachment, ...] = ()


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
    files: dict[str, str] = msgspec.field(default_factory=dict)
    """The attached files, as text. The execute stage adds them for the model's adapter: a stored prompt has none."""

    @property
    def attachments(self) -> list[Attachment]:
        return [each for message in self.messages for each in message.attachments]

    @property
    def estimated_tokens(self) -> int:
        """An estimate of the prompt's tokens. It overestimates for prose, which takes about four bytes a token."""
        text = msgspec.json.encode(replace(self, files={}))
        return len(text) // _BYTES_PER_TOKEN + sum(each.estimated_tokens for each in self.attachments)


class Reply(Part, frozen=True):
    """A model's answer to one prompt, with what it cost."""

    text: str
    calls: tuple[ToolCall, ...] = ()
    finish: Finish = "complete"
    input_tokens: int = 0
    output_tokens: int = 0
    usd: float = 0.0
    reasoning: Reasoning | None = None


def schema_instruction(schema: Json) -> str:
    """Returns the line of a prompt's instructions that states the schema of the reply."""
    return f"Answer with one JSON object and nothing else. Its schema: {json.dumps(schema, ensure_ascii=False)}"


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
