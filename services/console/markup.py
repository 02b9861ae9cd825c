"""A run's text and values as HTML that cannot act, hide or reorder anything."""

import json
import re
import unicodedata
from collections.abc import Callable
from datetime import UTC, datetime

from markupsafe import Markup, escape

from interlock.contracts.values import Json
from interlock.services.gateway.details import HIDDEN

_UNUSUAL = re.compile(r"[^\n\t -~]")
_INVISIBLE = ("Cc", "Cf", "Cs", "Zl", "Zp")
_BRIEF_VALUES = 300
_BRIEF_CHARACTERS = 20_000


def _spelled(text: str, spell: Callable[[str], str]) -> str:
    return _UNUSUAL.sub(
        lambda found: spell(found[0]) if unicodedata.category(found[0]) in _INVISIBLE else found[0], text
    )


def visible(text: str) -> str:
    """Control, direction and zero-width characters become JSON's escapes for them."""
    return _spelled(text, lambda character: json.dumps(character)[1:-1].replace("\x7f", "\\u007f"))


def finalize(printed: object) -> object:
    """Applied to all that a template prints."""
    return visible(printed) if isinstance(printed, str) and not isinstance(printed, Markup) else printed


def json_text(value: Json) -> str:
    return visible(json.dumps(value, ensure_ascii=False, indent=2))


def _marked(text: str) -> str:
    return _spelled(str(escape(text)), lambda character: f'<span class="escape">U+{ord(character):04X}</span>')


def exact(value: Json) -> Markup:
    """All of it, for someone who decides on it."""
    return Markup(_Writer(float("inf"), float("inf")).html(value))


def brief(value: Json) -> Markup:
    return Markup(_Writer(_BRIEF_VALUES, _BRIEF_CHARACTERS).html(value))


def prose(text: str, most: int | None = 2000) -> Markup:
    if text == HIDDEN:
        return brief(text)
    return Markup(f'<bdi class="prose">{_Writer(1, most or float("inf")).text(text)}</bdi>')


class _Writer:
    def __init__(self, values: float, characters: float) -> None:
        self._values, self._characters = values, characters

    def text(self, text: str) -> str:
        kept = text[: int(min(len(text), max(self._characters, 80)))]
        self._characters -= len(kept)
        return _marked(kept) + _more(len(text) - len(kept), "characters")

    def html(self, value: Json) -> str:
        self._values -= 1
        if value == HIDDEN:
            return '<span class="redacted">redacted</span>'
        if isinstance(value, str):
            return f'<bdi class="string">{self.text(value)}</bdi>'
        if not (value and isinstance(value, dict | list | tuple)):
            return f'<span class="literal">{json.dumps(value)}</span>'
        rows = []
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if self._values <= 0:
                break
            nested = ' class="nested"' if item and isinstance(item, dict | list | tuple) else ""
            name = self.text(key) if isinstance(key, str) else f"[{key}]"
            rows.append(f"<div{nested}><dt><bdi>{name}</bdi></dt><dd>{self.html(item)}</dd></div>")
        return f'<dl class="value">{"".join(rows)}</dl>{_more(len(value) - len(rows), "entries")}'


def _more(count: int, noun: str) -> str:
    return f'<span class="more">{count:,} more {noun}</span>' if count else ""


def moment(instant: str, form: str = "%Y-%m-%d %H:%M UTC") -> Markup:
    shown = datetime.fromisoformat(instant).astimezone(UTC).strftime(form)
    return Markup('<time datetime="{0}" title="{0}">{1}</time>').format(instant, shown)


def capitalized(message: str) -> str:
    """Messages are worded to follow `error:`. One that starts with a name keeps the name's case."""
    first = message.partition(" ")[0]
    starts_with_word = first in ("the", "this", "that", "there", "too", "an", "a", "no", "give")
    return message[:1].upper() + message[1:] if starts_with_word else message


def sentence(message: str) -> str:
    return capitalized(message).rstrip(".") + "."
