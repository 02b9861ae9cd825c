"""Reads the answers of a procedure's owner. This module does no I/O."""

import re
from collections.abc import Collection
from contextlib import suppress

from interlock.contracts import documents
from interlock.contracts.errors import InterlockError
from interlock.contracts.values import Json

_ENTRY = re.compile(r"^(c[0-9a-f]{3,7}(?:-\d+)?)[^\S\n]*:", re.MULTILINE)
_COMMENT = re.compile(r"^(?:#(?!\d).*|---\s*)$", re.MULTILINE)


def _as_typed(answer: str) -> str:
    """Returns an answer word for word, unless all of it is one quoted text or block of YAML."""
    if re.fullmatch(r"\".*\"|'.*'|[|>][-+]?\s*\n.*", answer, re.DOTALL):
        with suppress(InterlockError):
            return str(documents.load_value(f"answer: {answer}", "invalid_input")["answer"]).strip()
    return " ".join(answer.split())


def parse(text: str) -> Json:
    """Reads `CLAUSE: answer` lines, or else JSON or YAML. An answer is prose, in which `: ` and ` #` mean nothing."""
    before, *entries = _ENTRY.split(_COMMENT.sub("", "\n".join(text.splitlines())))
    if before.strip() or not entries:
        return documents.load_value(text, "invalid_input")
    found: dict[str, str] = {}
    for clause, answer in zip(entries[::2], entries[1::2], strict=True):
        found[clause] = f"{found.get(clause, '')} {_as_typed(answer.strip())}".strip()
    return found


def by_clause(given: Json, ids: Collection[str]) -> dict[str, str]:
    """Takes a mapping from clause to answer, or the list of questions with an `answer` added to each."""
    given = given.get("questions", given) if isinstance(given, dict) else given or {}
    if isinstance(given, list) and all(
        isinstance(each, dict) and {"clause", "answer"} <= each.keys() for each in given
    ):
        given = {str(each["clause"]): each["answer"] for each in given}
    if not isinstance(given, dict):
        raise InterlockError("invalid_input", "start each answer with its clause's id, as in `c41f0a: Over 14 days.`")
    for unknown in given.keys() - set(ids):
        raise InterlockError("invalid_input", f"the text has no clause {unknown!r}; has it been edited since?")
    return {clause: str(answer) for clause, answer in given.items() if answer not in (None, "")}
