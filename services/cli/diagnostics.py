"""Renders a diagnostic as text: its message, the underlined line of source, and its hint."""

import unicodedata
from collections.abc import Iterable

from interlock.contracts.errors import Diagnostic

_WIDTH = 140


def _columns(text: str) -> int:
    """Returns how many columns of a terminal the text takes."""
    return sum(0 if unicodedata.combining(each) else 1 + (unicodedata.east_asian_width(each) in "WF") for each in text)


def render(diagnostic: Diagnostic, file: str) -> str:
    margin = " " * len(str(diagnostic.line))
    lines = [
        f"{diagnostic.severity}[{diagnostic.code}]: {diagnostic.message}",
        f"{margin}--> {diagnostic.file or file}:{diagnostic.line}:{diagnostic.column}"
        + (f" ({diagnostic.path})" if diagnostic.path else ""),
    ]
    excerpt, start = diagnostic.excerpt.replace("\t", " ").rstrip(), diagnostic.column - 1
    if excerpt and start <= len(excerpt):
        if start > _WIDTH - 20:
            excerpt, start = "..." + excerpt[start - 40 :], 43
        excerpt = excerpt[:_WIDTH] + ("..." if len(excerpt) > _WIDTH else "")
        underline = " " * _columns(excerpt[:start]) + "^" * max(1, _columns(excerpt[start : start + diagnostic.length]))
        lines += [
            f"{margin} |",
            f"{diagnostic.line} | {excerpt}",
            f"{margin} | {underline} {diagnostic.label or ''}".rstrip(),
        ]
    if diagnostic.call:
        lines.append(f"{margin} = note: as called by the step {diagnostic.call} of {file}")
    if diagnostic.hint:
        lines.append(f"{margin} = help: {diagnostic.hint}")
    return "\n".join(lines)


def render_all(found: Iterable[Diagnostic], file: str) -> str:
    return "\n\n".join(render(each, file) for each in found)
