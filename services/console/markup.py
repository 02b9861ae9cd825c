"""Renders a run's text and values as HTML, so that they cannot run a script, or hide or reorder text on the page."""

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


def _replace_invisible(text: str, spell: Callable[[str], str]) -> str:
    return _UNUSUAL.sub(
        lambda found: spell(found[0]) if unicodedata.category(found[0]) in _INVISIBLE else found[0], text
    )


def visible(text: str) -> str:
    """Replaces control, direction and zero-width characters with their JSON escapes."""
    return _replace_invisible(text, lambda character: json.dumps(character)[1:-1].replace("\x7f", "\\u007f"))


def finalize(printed: object) -> object:
    """Makes invisible characters visible in a plain string. Jinja calls this on everything that a template prints."""
    return visible(printed) if isinstance(printed, str) and not isinstance(printed, Markup) else printed


def json_text(value: Json) -> str:
    return visible(json.dumps(value, ensure_ascii=False, indent=2))


def _escaped(text: str) -> str:
    return _replace_invisible(
        str(escape(text)), lambda character: f'<span class="escape">U+{ord(character):04X}</span>'
    )


def exact(value: Json) -> Markup:
    """Renders the whole of a value, for a person who must decide on it."""
    return Markup(_Writer(float("inf"), float("inf")).html(value))


def brief(value: Json) -> Markup:
    """Renders a value, cut short if it is large."""
    return Markup(_Writer(_BRIEF_VALUES, _BRIEF_CHARACTERS).html(value))


def prose(text: str, limit: int | None = 2000) -> Markup:
    """Renders free text, cut short after `limit` characters."""
    if text == HIDDEN:
        return brief(text)
    return Markup(f'<bdi class="prose">{_Writer(1, limit or float("inf")).text(text)}</bdi>')


class _Writer:
    """Renders JSON as HTML, until it has written a given number of values or characters."""

    def __init__(self, values: float, characters: float) -> None:
        self._values, self._characters = values, characters

    def text(self, text: str) -> str:
        kept = text[: int(min(len(text), max(self._characters, 80)))]
        self._characters -= len(kept)
        return _escaped(kept) + _more(len(text) - len(kept), "characters")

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
    """Renders an ISO 8601 instant as a `time` element, in UTC."""
    shown = datetime.fromisoformat(instant).astimezone(UTC).strftime(form)
    return Markup('<time datetime="{0}" title="{0}">{1}</time>').format(instant, shown)


def capitalized(message: str) -> str:
    """Capitalizes an error message, which is worded to follow `error:`. A name at its start keeps its case."""
    first = message.partition(" ")[0]
    starts_with_word = first in ("the", "this", "that", "there", "too", "an", "a", "no", "give")
    return message[:1].upper() + message[1:] if starts_with_word else message


def sentence(message: str) -> str:
    return capitalized(message).rstrip(".") + "."
