"""Separates a model's answer from the reasoning that it wrote between tags such as `<think>`."""

import json
import re

_NAMES = "think|thinking|thought|thoughts|reasoning|reflection|scratchpad|inner_monologue"
# Each model family's opening and closing marks.
_OPENING = (
    rf"<(?:\w+:)?(?:{_NAMES})(?: [^<>\n]{{0,200}})?(?<!/)>"
    r"|\[think\]|◁think▷|<\|(?:begin_of_thought|start_thinking)\|>|<\|channel\|>analysis|<\|channel>thought"
)
_CLOSING = (
    rf"</(?:\w+:)?(?:{_NAMES}) *>"
    r"|\[/think\]|◁/think▷|<\|(?:end_of_thought|end_thinking)\|>|<\|channel\|>final<\|message\|>|<channel\|>"
)
_ANY_MARK = re.compile(f"{_OPENING}|{_CLOSING}", re.IGNORECASE)
_IN_BACKTICKS = rf"(?<![`\w])`(?:(?:{_OPENING})(?:[^`\n]{{0,200}}(?:{_CLOSING}))?|{_CLOSING})`(?!`)"
_TOKEN = re.compile(
    rf'{_IN_BACKTICKS}|(?P<opening>{_OPENING})|(?P<closing>{_CLOSING})|(?P<json>\{{\s*"|\[\s*")', re.IGNORECASE
)
_DECODER = json.JSONDecoder()


def without_reasoning(text: str) -> str | None:
    """Returns the text outside the reasoning, or None if the reasoning never ends.

    Some servers put the opening tag in the prompt, so everything before a closing tag with no opening one is reasoning.
    A tag inside a JSON value or between backticks is a quotation, and is kept.
    """
    if not _ANY_MARK.search(text) or _is_json(text):
        return text
    kept: list[str] = []
    open_tags: list[str] = []
    start = at = 0
    while token := _TOKEN.search(text, at):
        at, name = token.end(), _name(token[0])
        if token["json"]:
            at = _end_of_json(text, token.start()) or token.start() + 1
        elif token["opening"] and name not in open_tags:
            kept += [] if open_tags else [text[start : token.start()]]
            open_tags.append(name)
        elif token["closing"]:
            if name in open_tags:
                del open_tags[open_tags.index(name) :]
            else:
                kept, open_tags = [], []
            start = at
    return None if open_tags else "".join([*kept, text[start:]]).strip()


def _name(mark: str) -> str:
    """Returns the word that an opening tag and its closing tag have in common."""
    found = re.search(rf"channel|(?:{_NAMES})(?![a-z])", mark.lower())
    return found[0] if found else ""


def _end_of_json(text: str, start: int) -> int | None:
    try:
        return _DECODER.raw_decode(text, start)[1]
    except (ValueError, RecursionError):
        return None


def _is_json(text: str) -> bool:
    return _end_of_json(text.strip(), 0) == len(text.strip())
