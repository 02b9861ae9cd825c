"""Says what each line of a procedure is, as a Markdown parser reads it. This module does no I/O."""

import unicodedata
from dataclasses import dataclass
from typing import Literal

from markdown_it import MarkdownIt
from mdit_py_plugins.front_matter import front_matter_plugin

Kind = Literal["text", "heading", "code", "table_header", "table_row", "front_matter"]

# Plain text is often indented, and skills use tags such as <example>. Neither may hide the structure inside it.
_PARSER = MarkdownIt("commonmark").enable("table").disable(["code", "html_block", "inline"]).use(front_matter_plugin)
_KINDS: dict[str, Kind] = {
    "front_matter": "front_matter",
    "fence": "code",
    "heading_open": "heading",
    "thead_open": "table_header",
    "tbody_open": "table_row",
}


@dataclass
class Line:
    """One line of a procedure."""

    number: int
    text: str
    kind: Kind = "text"
    level: int = 0
    """For a heading, its level."""
    depth: int = 0
    """For the first line of a list item, how many lists it is inside."""
    opens_list: bool = False
    in_list: bool = False
    is_fence: bool = False


def lines_of(text: str) -> list[Line]:
    text = unicodedata.normalize("NFC", text).replace("\r\n", "\n").replace("\r", "\n")
    text = text.replace("\N{NO-BREAK SPACE}", " ")
    lines, depth = [Line(number, each) for number, each in enumerate(text.split("\n"), 1)], 0
    for token in _PARSER.parse(text):
        depth += token.nesting if token.type.startswith("list_item") else 0
        if not token.map:
            continue
        block = lines[token.map[0] : token.map[1]]
        if token.type == "list_item_open":
            block[0].depth = depth
            for line in block:
                line.in_list = True
        block[0].opens_list |= token.type.endswith("_list_open")
        block[0].is_fence |= token.type == "fence"
        for line in block if token.type in _KINDS else ():
            line.kind, line.level = _KINDS[token.type], int(token.tag[1]) if token.type == "heading_open" else 0
    return lines
