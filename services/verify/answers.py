"""Finds the value in what a model wrote. Pure."""

import json
import re

from interlock.contracts import prompts
from interlock.contracts.errors import ErrorCode, InterlockError
from interlock.contracts.events import Replied
from interlock.contracts.json_schema import schemas
from interlock.contracts.reasoning import without_reasoning
from interlock.contracts.values import Json, canonical_digest, require_storable

FAILED: ErrorCode = "verification_failed"
_OBJECT_START = re.compile(r'\{\s*["}]')
_UNFINISHED = {
    "truncated": "the answer was truncated at its token limit; give a shorter one",
    "refused": "the model refused to answer, or its provider filtered the answer",
}


def require_finished(reply: Replied) -> None:
    """Refuses a truncated or refused reply, even one that would parse: a list that was cut short looks complete."""
    if reply.finish in _UNFINISHED:
        raise InterlockError(FAILED, _UNFINISHED[reply.finish])


def answer_in(text: str, schema: Json, with_confidence: bool) -> tuple[Json, float | None]:
    """Returns the value in a model's text, not yet checked against its schema, and the model's confidence in it."""
    text = _after_reasoning(text)
    if not prompts.is_wrapped(schema, with_confidence):
        if schema is None and not text.strip():
            raise InterlockError(FAILED, "the answer is empty")
        return text.strip() if schema is None else one_object(text), None
    if not with_confidence and (bare := _bare(text, schema)):
        return bare[0], None
    wrapper = prompts.reply_schema(True, with_confidence) | {"additionalProperties": True}
    found = schemas.conform(wrapper, one_object(text), FAILED, "answer")
    if schema is None and not isinstance(found["value"], str):
        raise InterlockError(FAILED, "answer.value must be text")
    return found["value"], found["confidence"] if with_confidence else None


def _after_reasoning(text: str) -> str:
    if (answer := without_reasoning(text)) is None:
        advice = "close its tag and then answer, or put a tag that is only mentioned in backticks"
        raise InterlockError(FAILED, f"the reasoning never ends, so there is no answer; {advice}")
    return answer


def _bare(text: str, schema: Json) -> list[Json]:
    """Returns `[value]` if the whole text is a valid value that lacks the `{"value": ...}` wrapper, and else `[]`."""
    try:
        value = _DECODER.decode(re.sub(r"^```\w*|```$", "", text.strip()).strip())
        require_storable(value, FAILED, "answer")
    except (ValueError, RecursionError, InterlockError):
        return []
    is_wrapper = isinstance(value, dict) and list(value) == ["value"]
    return [] if is_wrapper or schemas.violations(schema, value) else [value]


def _without_repeats(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    if len(mapping := dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    return mapping


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)


def one_object(text: str) -> Json:
    """Returns the one JSON object in the text, which may stand alone, in a code fence or among prose.

    A malformed object is refused. It is not searched for nested objects, since none of them would be the answer.
    """
    found: dict[str, Json] = {}
    text, at = _after_reasoning(text), 0
    while start := _OBJECT_START.search(text, at):
        try:
            value, at = _DECODER.raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            raise InterlockError(FAILED, f"the answer is not valid JSON: {getattr(error, 'msg', error)}") from None
        require_storable(value, FAILED, "answer")
        found[canonical_digest(value)] = value
    if len(found) != 1:
        raise InterlockError(FAILED, f"the answer must hold one JSON object, and holds {len(found) or 'none'}")
    return found.popitem()[1]
