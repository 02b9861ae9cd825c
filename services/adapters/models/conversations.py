"""Converts a `Prompt` to pydantic-ai's messages, and a response to a `Reply`."""

import json
from collections.abc import Iterator
from typing import Any

from pydantic_ai import messages
from pydantic_core import to_jsonable_python

from interlock.contracts import media
from interlock.contracts.prompts import Block, Finish, Message, Prompt, Reasoning, Reply, ToolCall
from interlock.contracts.reasoning import without_reasoning
from interlock.contracts.tools import ToolError
from interlock.contracts.values import MAX_VALUE_BYTES, coerce_storable, storable_text, why_unstorable
from interlock.services.adapters.models.pricing import Price, Tokens

_FINISHES: dict[str | None, Finish] = {"length": "truncated", "content_filter": "refused", "error": "refused"}


def history(prompt: Prompt, name: str, system: str) -> Iterator[messages.ModelMessage]:
    """Yields the messages for the model that the settings call `name`, and whose provider calls itself `system`."""
    pending: list[messages.ModelRequestPart] = [messages.SystemPromptPart(prompt.instructions)]
    for message in prompt.messages:
        if message.role == "user":
            pending.append(
                messages.UserPromptPart(
                    [*_attached(prompt, message), message.text] if message.attachments else message.text
                )
            )
        elif message.role == "tool":
            pending.append(messages.ToolReturnPart(message.calls[0].name, message.text, message.calls[0].id))
        else:
            yield messages.ModelRequest(pending)
            pending = []
            if message.reasoning and message.reasoning.model == name:
                yield messages.ModelResponse(
                    list(_parts(message, message.reasoning.blocks, system)), provider_name=system
                )
            else:
                plain = [Block("text", message.text)] if message.text else []
                blocks = (*plain, *(Block("call") for _ in message.calls))
                yield messages.ModelResponse(list(_parts(message, blocks, None)))
    yield messages.ModelRequest(pending)


def _attached(prompt: Prompt, message: Message) -> Iterator[str | messages.BinaryContent]:
    """Yields each of a message's files, between the tags that would hold the same value as text."""
    for each in message.attachments:
        data, tag = media.content(prompt.files[each.digest]), "untrusted_data" if each.untrusted else "data"
        if problem := media.problem(data):
            raise ToolError(f"the attachment {each.name} {problem}")
        assert each.media_type is not None
        yield from (f"<{tag}>\n{each.name}:", messages.BinaryContent(data, media_type=each.media_type), f"</{tag}>")


def _parts(message: Message, blocks: tuple[Block, ...], system: str | None) -> Iterator[messages.ModelResponsePart]:
    """Rebuilds a reply in its own order. Calls past a turn's limit are in `blocks` alone, and are left out."""
    calls = iter(message.calls)
    for block in blocks:
        origin: dict[str, Any] = {"id": block.id, "provider_name": system, "provider_details": block.details}
        if block.kind == "thinking":
            yield messages.ThinkingPart(block.text, signature=block.signature, **origin)
        elif block.kind == "text":
            yield messages.TextPart(block.text, **origin)
        elif call := next(calls, None):
            yield messages.ToolCallPart(call.name, call.args if isinstance(call.args, dict) else {}, call.id, **origin)


def reply(prompt: Prompt, response: messages.ModelResponse, name: str, price: Price | None) -> Reply:
    """Converts the response of the model that the settings call `name`."""
    text = "".join(part.content for part in response.parts if isinstance(part, messages.TextPart))
    calls = tuple(_call(part) for part in response.parts if isinstance(part, messages.ToolCallPart))
    reasoning = _reasoning(response, name)
    tokens = _tokens(prompt, response, f"{text}{calls or ''}{reasoning.text if reasoning else ''}")
    finish = _FINISHES.get(response.finish_reason, "complete")
    # If a reasoning block is never closed, the whole text is kept, and the verify stage refuses it.
    text = text if (answer := without_reasoning(text)) is None else answer
    return Reply(_stored(text), calls, finish, tokens.input, tokens.output, price(tokens) if price else 0.0, reasoning)


def _tokens(prompt: Prompt, response: messages.ModelResponse, written: str) -> Tokens:
    """Returns the reported usage, with an estimate for what the server leaves out, so that the budget still applies."""
    usage = response.usage
    read, write = max(usage.cache_read_tokens, 0), max(usage.cache_write_tokens, 0)
    # Some gateways leave the cached tokens out of the prompt's count.
    prompted = max(usage.input_tokens, 0) + (read + write if read + write > usage.input_tokens else 0)
    output = max(usage.output_tokens, 0) or len(written.encode(errors="replace")) // 3
    return Tokens(
        prompted or prompt.estimated_tokens, output, read, write, min(max(usage.cache_write_1h_tokens, 0), write)
    )


def _reasoning(response: messages.ModelResponse, name: str) -> Reasoning | None:
    """Returns what must go back to the model with this reply, or None if its text and calls say it all."""
    blocks = []
    for part in response.parts:
        if isinstance(part, messages.ThinkingPart | messages.TextPart | messages.ToolCallPart):
            details = coerce_storable(to_jsonable_python(part.provider_details, bytes_mode="base64", fallback=str))
            origin: dict[str, Any] = {"id": part.id and _stored(part.id), "details": details or None}
            if isinstance(part, messages.ThinkingPart):
                signature = part.signature and _stored(part.signature)
                blocks.append(Block("thinking", _stored(part.content), signature=signature, **origin))
            elif isinstance(part, messages.TextPart):
                blocks.append(Block("text", _stored(part.content), **origin))
            else:
                blocks.append(Block("call", **origin))
    is_needed = any(block.kind == "thinking" or block.details for block in blocks)
    return Reasoning(name, tuple(blocks)) if is_needed else None


def _stored(text: str) -> str:
    return storable_text(text, MAX_VALUE_BYTES)


def _call(part: messages.ToolCallPart) -> ToolCall:
    """Converts a model's tool call.

    Arguments that are not storable JSON are kept as text, and the plan stage then refuses the call.
    """
    written = part.args if isinstance(part.args, str) else json.dumps(part.args or {})
    try:
        args = json.loads("{}" if written.strip() in ("", "null") else written)
        exact = not any(map(why_unstorable, _scalars(args)))
    except (ValueError, RecursionError):
        exact = False
    args = args if exact else storable_text(written)
    return ToolCall(storable_text(part.tool_call_id), storable_text(part.tool_name), args)


def _scalars(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        for child in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _scalars(child)
    else:
        yield value
