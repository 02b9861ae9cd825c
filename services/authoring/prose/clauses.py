"""Splits a procedure into clauses, and resolves a step's `clause` citation. This module does no I/O."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec import Struct

_MARKER = re.compile(
    r"\s*(?:(#+)\s+)?(?:[-*+•]\s+)?\**(?:(\d+(?:\.\d+)*)(?:[.)]|(?<=\.\d)|(?<=\.\d\d))\s+|step\s+(\d+)\b[:.]?\s*)?",
    re.IGNORECASE,
)
_SENTENCE_END = re.compile(r"(?<!\be\.g\.)(?<!\bi\.e\.)(?<=[.!?])\s+(?=[A-Z])")
_BACKGROUND = re.compile(
    r"purpose|scope|definition|background|overview|introduction|glossary|reference|^inputs?\b", re.IGNORECASE
)
_OBLIGING = re.compile(r"\b(must|shall|never|always|unless)\b", re.IGNORECASE)
_SECTION = r"\d+(?:\.\d+)*"
_LONGEST_TITLE_WORDS = 8


class Clause(Struct, frozen=True):
    """One statement of a written procedure, which steps can cite."""

    id: str
    """An id derived from the clause's words, so that an edit elsewhere in the procedure does not change the id."""
    line: int
    text: str
    section: str
    """The clause's section number, such as `5.7` or `5.7 step 2`, if the procedure numbers its parts."""
    title: str
    normative: bool


def plain(text: str) -> str:
    return " ".join(re.sub(r"[\W_]+", " ", text.casefold()).split())


def _paragraphs(text: str) -> Iterator[tuple[int, str]]:
    """Yields each paragraph, list item or heading with its line number, and with its wrapped lines joined."""
    start, held = 0, ""
    for number, line in enumerate([*text.split("\n"), ""], 1):
        marked = bool((found := _MARKER.match(line)) and found[0].strip(" \t*")) or line.lstrip().startswith(
            ("* ", "|")
        )
        wraps = len(held) > 60 or line.lstrip()[:1].islower()
        if held and (marked or not line.strip() or not wraps or held.lstrip().startswith(("#", "|"))):
            yield start, held
            held = ""
        if re.search(r"\w", line) and not line.lstrip().startswith("```"):
            start, held = (start, f"{held}\n{line.strip()}") if held else (number, line.rstrip())


def split(text: str) -> list[Clause]:
    text = re.sub(
        r"\A---\n.*?\n---\n",
        lambda front: "\n" * front[0].count("\n"),
        text.replace("\r\n", "\n").replace("\r", "\n"),
        flags=re.DOTALL,
    )
    clauses: list[Clause] = []
    seen: Counter[str] = Counter()
    number = step = title = chapter = ""
    paragraphs = list(_paragraphs(text))
    for index, (line, paragraph) in enumerate(paragraphs):
        marker = _MARKER.match(paragraph)
        assert marker is not None
        words, following = (
            paragraph[marker.end() :].replace("**", ""),
            "".join(each for _, each in paragraphs[index + 1 : index + 2]),
        )
        listed = marker[2] and "." not in marker[2] and ("." in number or step)
        is_short = len(words.split()) <= _LONGEST_TITLE_WORDS and not re.search(r"[.!?<>=]|: \S", words)
        has_body = following.strip() and not re.match(r"\s*\d+[.)]\s", following)
        is_title = bool(
            marker[1] or ((marker[2] or marker[3]) and is_short and has_body and (words.istitle() or not listed))
        )
        if marker[2] and (is_title or not listed):
            number, step = marker[2], ""
        step = marker[3] or step
        if is_title:
            title, chapter = words, words if marker[1] or "." not in (marker[2] or ".") else chapter
            if not re.search(r"\d", words):
                continue
        for sentence in _SENTENCE_END.split(words):
            at = line + words[: words.index(sentence)].count("\n")
            name = "c" + hashlib.sha256(plain(sentence).encode()).hexdigest()[:5]
            seen[name] += 1
            introduces = sentence.rstrip().endswith(":") and not re.search(r"\d|\bif\b", sentence, re.IGNORECASE)
            normative = not introduces and bool(_OBLIGING.search(sentence) or not _BACKGROUND.search(chapter))
            section = f"{number} step {step}".strip() if step else number
            clauses.append(
                Clause(
                    name + f"-{seen[name]}" * (seen[name] > 1),
                    at,
                    " ".join(sentence.split()),
                    section,
                    title,
                    normative,
                )
            )
    return clauses


def cited(citation: str, clauses: Sequence[Clause]) -> list[Clause] | None:
    """Returns the clauses that a citation names, or None if any part of the citation matches no clause.

    A citation is an id, a section (`5.2`, `5.2 to 5.5`), a quotation, or several of these separated by commas.
    """
    parts = [_cited(part.strip(), clauses) for part in re.split("[,;]", citation)]
    if all(parts):
        return list(dict.fromkeys(clause for part in parts for clause in part))
    quoted = plain(citation)
    return [
        each for each in clauses if len(quoted) > 8 and (quoted in plain(each.text) or plain(each.text) in quoted)
    ] or None


def _cited(part: str, clauses: Sequence[Clause]) -> list[Clause]:
    if span := re.fullmatch(f"({_SECTION}) to ({_SECTION})", part):
        first, last = _cited(span[1], clauses), _cited(span[2], clauses)
        return list(clauses[clauses.index(first[0]) : clauses.index(last[-1]) + 1]) if first and last else []
    part = part.casefold()
    return [
        each for each in clauses if part and (each.id == part or re.match(re.escape(part) + r"($|[. ])", each.section))
    ]
