"""The MCP tools that stand for a principal's offers: their names, their schemas, and the calls that they make."""

from collections import Counter
from collections.abc import Sequence

from mcp import types

from interlock.contracts import verbs
from interlock.contracts.errors import InterlockError
from interlock.contracts.types import from_schema
from interlock.contracts.values import Json, canonical_digest
from interlock.contracts.views import Offer

MAX_NAME_LENGTH = 64
"""The longest tool name that model providers take."""
REQUEST_ID = "request_id"

_REQUEST_ID_SCHEMA = {
    "type": "string",
    "description": (
        "Leave this out, also when you retry. The same arguments are applied only once; "
        "give a new value here only if the user wants the same thing done another time."
    ),
}

STATUS = types.Tool(
    name="interlock_status",
    description="Tells what became of an earlier call that was still waiting or running. It changes nothing.",
    input_schema={
        "type": "object",
        "properties": {
            "run": {"type": "string", "description": "The `run` in that call's result."},
            "wait": {"type": "boolean", "description": "Whether to wait a short while for a person's decision."},
        },
        "required": ["run"],
        "additionalProperties": False,
    },
    annotations=types.ToolAnnotations(read_only_hint=True),
)


def by_tool_name(offers: Sequence[Offer]) -> dict[str, Offer]:
    """Names each offer's tool, with dots as underscores.

    Where names clash, all of them get a suffix and none keeps the plain name. So a name that an agent learnt before
    the clash cannot come to mean another tool.
    """
    plain = [offer.name.replace(".", "_") for offer in offers]
    uses = Counter([*plain, STATUS.name])
    named = [
        name if uses[name] == 1 and len(name) <= MAX_NAME_LENGTH else _with_suffix(name, offer)
        for name, offer in zip(plain, offers, strict=True)
    ]
    # Anyone who may publish could name a workflow exactly as a suffixed tool is named.
    uses = Counter(named)
    return {
        _with_suffix(name, offer) if uses[name] > 1 and name == offer.name.replace(".", "_") else name: offer
        for name, offer in zip(named, offers, strict=True)
    }


def _with_suffix(name: str, offer: Offer) -> str:
    suffix = canonical_digest([offer.kind == "workflow", offer.name])[-8:]
    return f"{name[: MAX_NAME_LENGTH - len(suffix) - 1]}_{suffix}"


def _declares_request_id(offer: Offer) -> bool:
    return REQUEST_ID in from_schema.shape_of(offer.arguments).fields


def describe(name: str, offer: Offer) -> types.Tool:
    schema: dict[str, Json] = (offer.arguments if isinstance(offer.arguments, dict) else {}) | {"type": "object"}
    schema.setdefault("properties", {})
    if not offer.only_reads and not _declares_request_id(offer):
        schema["properties"] = schema["properties"] | {REQUEST_ID: _REQUEST_ID_SCHEMA}
    hints = types.ToolAnnotations(read_only_hint=offer.only_reads, idempotent_hint=True)
    return types.Tool(
        name=name, title=offer.name, description=offer.description or offer.name, input_schema=schema, annotations=hints
    )


def call_of(offer: Offer, arguments: dict[str, Json]) -> verbs.Call:
    """Returns the request for a tool call. A `request_id` that the tool itself can take stays among its arguments."""
    is_open_read = offer.only_reads and not from_schema.shape_of(offer.arguments, strict=True).closed
    if is_open_read or _declares_request_id(offer):
        return verbs.Call(offer.kind, offer.name, arguments)
    args = dict(arguments)
    request_id = args.pop(REQUEST_ID, None)
    if request_id is not None and type(request_id) not in (str, int):
        raise InterlockError("invalid_input", f"{REQUEST_ID} must be text", path=REQUEST_ID)
    return verbs.Call(offer.kind, offer.name, args, request_id=None if request_id is None else str(request_id))
