"""Writes a notice as a subject and a body for people to read. It does no I/O."""

import re
import unicodedata
from typing import Literal

from interlock.contracts.notices import Notice
from interlock.contracts.values import storable_text

_NEEDED = {"approval": "Approval", "review": "Review", "question": "Answer", "reconcile": "Reconciliation"}
_PREFIXES = {"task_reminded": "Reminder: ", "task_escalated": "Escalated: "}
_ENDINGS = {
    "run_succeeded": "succeeded",
    "run_failed": "failed",
    "run_cancelled": "was cancelled",
    "run_set_aside": "is stopped until it is resumed",
}
# The characters that make mentions, links and emphasis in chats. An underscore inside a word makes none.
_MARKUP = re.compile(r"[<>\[\]*~`@|\\]|(?<![^\W_])_|_(?![^\W_])")
# Apprise writes a subject as one line, with up to 12 bytes for a character. A mail's line may have 998.
_LONGEST_IN_SUBJECT = 70
_TO_FULL_WIDTH = 0xFEE0
_DIRECTION_OVERRIDES = frozenset({"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"})


def _one_line(text: str) -> str:
    """Keeps a user's text from adding a header, or a line that passes for one of the notice's own."""
    kept = (each for each in text if unicodedata.bidirectional(each) not in _DIRECTION_OVERRIDES)
    return " ".join("".join(" " if unicodedata.category(each) == "Cc" else each for each in kept).split())


def _without_markup(text: str) -> str:
    """Swaps markup for its full-width form. Chats have no escape in common, and some have none at all."""
    return _MARKUP.sub(lambda found: chr(ord(found[0]) + _TO_FULL_WIDTH), text)


def subject_and_body(notice: Notice, form: Literal["mail", "chat", "markdown"]) -> tuple[str, str]:
    """The link is the body's last line. `markdown` is for a chat that takes no plain text, such as Teams."""
    if notice.task:
        about = storable_text(notice.title or notice.workflow or notice.run, _LONGEST_IN_SUBJECT)
        subject = f"{_PREFIXES.get(notice.type, '')}{_NEEDED.get(notice.kind or '', 'Decision')} needed: {about}"
    else:
        subject = f"The run {notice.run} {_ENDINGS[notice.type]}"
    facts = {
        "Title": notice.title,
        "Message": notice.message,
        "For": " or ".join(notice.roles or ()),
        "Expires": notice.expires_at,
        "Error": notice.error,
        "Workflow": notice.workflow,
        "Run": notice.run,
        "Submitted by": notice.submitter,
        "Notice": notice.id,
    }
    # A mail client would decode =?...?= in a subject, to any characters at all.
    lines = [subject.replace("=?", "= ?"), *(f"{name}: {text}" for name, text in facts.items() if text)]
    subject, *body = (_one_line(line) if form == "mail" else _without_markup(_one_line(line)) for line in lines)
    if form == "markdown":
        return subject, "\n\n".join([*body, f"[Open in the console]({notice.link})"])
    return subject, "\n".join([*body, "", notice.link])
