"""Splits a procedure into clauses. Every word of the text is in one of them. This module does no I/O."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from interlock.services.authoring.prose.markdown import Kind, Line, lines_of

OBLIGING = re.compile(r"\b(must|shall|never|always|unless)\b", re.IGNORECASE)

# Word's bullets are private characters of the Symbol and Wingdings fonts.
_BULLET = r"[•◦▪▫■□●○‣·➢➤✓☐\N{EN DASH}\uf000-\uf0ff]"
ITEM = re.compile(rf"\s*(?:{_BULLET}\s|\S\t|\(?(?:[a-z]|[ivx]+)[.)]\s|\((?:[A-Z]|\d+)\)\s)")
"""The start of a list's item that Markdown does not know, such as `(a)` or a word processor's bullet."""
_MARKER = re.compile(
    rf"\s*(?:(#+)\s+)?(?:(?:[-*+]|{_BULLET})\s+)?\**"
    r"(?:(\d+(?:\.\d+)*)(?:[.)]|(?<=\.\d)|(?<=\.\d\d))\s+|step\s+(\d+)\b[:.]?\s*)?",
    re.IGNORECASE,
)
_MARKUP = re.compile(r"<!--((?!-->).)*-->|(</?\w+>\s*)+")
_STATES_A_RULE = re.compile(r"\d|\bif\b|[\"“].+[\"”]", re.IGNORECASE)
_SENTENCE_END = re.compile(r"(?<!\be\.g\.)(?<!\bi\.e\.)(?<=[.!?])\s+(?=[A-Z])")
# With an article, as in "Check the scope", a heading is more likely an instruction.
_BACKGROUND = re.compile(
    r"^(?!.*\b(?:the|an?)\b).*\b(?:purpose|scope|definition|background|overview|introduction|glossary|reference)s?\b"
    r"|^inputs?\b",
    re.IGNORECASE,
)
_MINOR_WORDS = ("and", "or", "of", "for", "in", "on", "to", "with")
_LONGEST_TITLE_WORDS = 8
_SHORTEST_WRAPPED_LINE = 61
_TITLE_LEVEL = 10
"""Numbered titles rank below all Markdown headings."""


class Clause(Struct, frozen=True):
    """One sentence, heading, table row or line of code in a written procedure, which steps can cite."""

    id: str
    """An id derived from the clause's words, so that an edit elsewhere in the procedure does not change the id."""
    line: int
    last_line: int
    text: str
    marker: str
    """The indentation and the bullet or number that come before the text."""
    section: str
    """The clause's section number, such as `5.7` or `5.7 step 2`, if the procedure numbers its parts."""
    titles: tuple[str, ...]
    """The headings that the clause is under, outermost first. A heading is under itself."""
    kind: Kind
    normative: bool
    """Whether it may ask for something. Otherwise it is background, unless a step cites it."""
    lead_in: int | None = None
    """The index of the clause that introduces this one, such as "If they fail:" or a table's header."""


def plain(text: str, form: Literal["NFC", "NFD"] = "NFC") -> str:
    return " ".join(re.sub(r"[\W_]+", " ", unicodedata.normalize(form, text).casefold()).split())


def id_of(text: str, form: Literal["NFC", "NFD"] = "NFC") -> str:
    return "c" + hashlib.sha256(plain(text, form).encode()).hexdigest()[:5]


def _marker(text: str) -> re.Match[str]:
    found = _MARKER.match(text)
    assert found is not None
    return found


def _continues(held: list[Line], line: Line) -> bool:
    """Whether a line is the rest of the ones before it, and not the start of something new."""
    first, last = held[0], held[-1]
    if line.kind != first.kind or line.depth or not line.text.strip():
        return False
    if line.kind == "code":
        return last.text.endswith("\\")
    if line.kind == "front_matter":
        return line.text[0] in " \t"
    is_marked = (
        _marker(line.text)[0].strip(" \t*") or line.text.lstrip().startswith(("* ", "|")) or ITEM.match(line.text)
    )
    length = len(first.text.rstrip()) + sum(len(each.text.strip()) + 1 for each in held[1:_SHORTEST_WRAPPED_LINE])
    wraps = length >= _SHORTEST_WRAPPED_LINE or line.text.lstrip()[:1].islower()
    return line.kind == "text" and wraps and not is_marked and not first.text.lstrip().startswith(("#", "|"))


def _paragraphs(lines: list[Line]) -> Iterator[list[Line]]:
    """Yields the lines of each paragraph, list item, heading, row or command."""
    held: list[Line] = []
    for line in lines:
        if held and not _continues(held, line):
            yield held
            held = []
        if re.search(r"\w", line.text) and not line.is_fence:
            held.append(line)
    if held:
        yield held


@dataclass
class _Outline:
    """Follows the numbers and headings of a text from top to bottom."""

    number: str = ""
    step: str = ""
    chapter: str = ""
    is_item: bool = False
    """Whether `number` is that of a list's item, and so ends with the list."""
    nested: dict[int, str] = field(default_factory=dict)
    titles: dict[int, str] = field(default_factory=dict)

    @property
    def section(self) -> str:
        number = ".".join(filter(None, [self.number, *self.nested.values()]))
        return f"{number} step {self.step}".strip() if self.step else number

    def leave_lists(self, line: Line) -> None:
        """Forgets the numbers of the items that end before a paragraph."""
        if self.is_item and not line.in_list:
            self.number, self.is_item = "", False
        if line.depth or not line.text[0].isspace():
            self.nested = {depth: each for depth, each in self.nested.items() if depth < line.depth}

    def enter(self, line: Line, marker: re.Match[str], words: str, following: Line | None) -> bool:
        """Moves on to a paragraph, and returns whether it is a heading."""
        number, step, after = marker[2] or "", marker[3], following.text if following else ""
        is_listed = bool(number) and "." not in number and bool("." in self.number or self.step)
        is_short = len(words.split()) <= _LONGEST_TITLE_WORDS and not re.search(r"[.!?<>=]|: \S", words)
        has_body = bool(after) and not re.match(r"\s*\d+[.)]\s", after)
        is_nested = line.depth > 1 and line.text[0].isspace()
        may_be_title = bool(number or step) and is_short and has_body and (words.istitle() or not is_listed)
        may_be_title = line.kind == "heading" or (may_be_title and not is_nested)
        if number and "." not in number and is_nested:
            self.nested[line.depth] = "" if is_listed else number
        elif number and (may_be_title or not is_listed):
            self.number, self.step, self.is_item = (
                number,
                "",
                bool(line.depth) and (not may_be_title or after[0] == " "),
            )
        self.step = step or self.step
        # "5.4.1 Suspend the account" is an instruction, unless parts of it follow.
        next_number = _marker(after)[2] or ""
        is_named = all(word in _MINOR_WORDS or not word[0].islower() for word in words.split())
        is_named |= bool(_BACKGROUND.search(words.partition(" ")[0]))
        has_parts = bool(number) and next_number.startswith(f"{number}.")
        is_heading = line.kind == "heading" or (may_be_title and (has_parts or (is_named and not next_number)))
        if may_be_title and (line.kind == "heading" or (number and "." not in number)):
            self.chapter = words if is_heading else ""
        if is_heading:
            level = line.level or _TITLE_LEVEL + (number.count(".") if number else _TITLE_LEVEL)
            self.titles = {each: title for each, title in self.titles.items() if each < level} | {level: words}
        return is_heading


class _LeadIns:
    """Finds the clause that introduces each list, table or block of code."""

    def __init__(self) -> None:
        self._of_list: dict[int, int | None] = {}
        self._of_block: int | None = None
        self._of_items: int | None = None

    def of(self, line: Line, before: list[Clause]) -> int | None:
        last = len(before) - 1 if before and before[-1].kind not in ("heading", "front_matter") else None
        announced = last if last is not None and before[last].text.endswith(":") else None
        if line.kind in ("code", "table_row"):
            self._of_block = self._of_block if before and before[-1].kind == line.kind else last
            return self._of_block
        if not line.depth:
            is_next_item = announced is None and last is not None and ITEM.match(line.text)
            self._of_list = self._of_list if line.text[0].isspace() else {}
            self._of_items = self._of_items if is_next_item else announced
            return self._of_items
        self._of_items = None
        if line.opens_list or line.depth not in self._of_list:
            self._of_list[line.depth] = last if line.depth > 1 else announced
        return self._of_list[line.depth]


def _may_ask(sentence: str, kind: Kind, chapter: str) -> bool:
    if kind == "code":
        return not (sentence.startswith(("#", "//")) or _BACKGROUND.search(chapter))
    if kind == "table_header":
        return False
    if OBLIGING.search(sentence):
        return True
    if kind == "front_matter" or _BACKGROUND.search(chapter) or _MARKUP.fullmatch(sentence):
        return False
    # A heading or a lead-in only names what follows, unless it has a condition, a number or an outcome of its own.
    only_names = not sentence.endswith((".", "!")) if kind == "heading" else sentence.endswith(":")
    return not only_names or (kind != "heading" and bool(_STATES_A_RULE.search(sentence)))


def _sentences(words: str, paragraph: list[Line]) -> Iterator[tuple[str, int, int]]:
    """Yields each sentence of a paragraph's words, with its first line and its last."""
    end = row = 0
    for sentence in _SENTENCE_END.split(words) if paragraph[0].kind != "front_matter" else [words]:
        start = words.index(sentence, end)
        first = row + words.count("\n", end, start)
        end, row = start + len(sentence), first + sentence.count("\n")
        yield " ".join(sentence.split()), paragraph[first].number, paragraph[row].number


def split(text: str) -> list[Clause]:
    clauses: list[Clause] = []
    outline, lead_ins, paragraphs = _Outline(), _LeadIns(), list(_paragraphs(lines_of(text)))
    named_last: set[int] = set()
    for paragraph, following in zip_longest(paragraphs, [each[0] for each in paragraphs[1:]]):
        first, kind = paragraph[0], paragraph[0].kind
        whole = "\n".join([first.text.rstrip(), *(each.text.strip() for each in paragraph[1:])])
        prefix, words = whole[: len(whole) - len(whole.lstrip())], whole.strip()
        outline.leave_lists(first)
        if kind in ("text", "heading") and re.search(r"\w", whole[(marker := _marker(whole)).end() :]):
            prefix, words = marker[0].replace("**", "").replace("\n", " "), whole[marker.end() :].replace("**", "")
            kind = "heading" if outline.enter(first, marker, words, following) else kind
        lead_in = None if kind == "heading" else lead_ins.of(first, clauses)
        place = outline.section, tuple(outline.titles.values())
        is_numbered_over_body = bool(re.search(r"\d", prefix) and following and not following.depth)
        for said, line, last_line in _sentences(words, paragraph):
            may_be_title = is_numbered_over_body and said == words and not said.endswith(".")
            if may_be_title or kind in ("heading", "front_matter", "code"):
                named_last.add(len(clauses))
            normative = _may_ask(said, kind, outline.chapter)
            clauses.append(Clause(id_of(said), line, last_line, said, prefix, *place, kind, normative, lead_in))
            prefix = " " * len(prefix)
    return _with_unique_ids(_with_bare_titles(clauses), named_last)


def _with_bare_titles(clauses: list[Clause]) -> list[Clause]:
    """A heading or a lead-in with nothing under it is all that the text says there, so it may ask for something."""
    found = []
    for each, after in zip_longest(clauses, clauses[1:]):
        if each.kind == "heading":
            is_bare = after is None or after.titles[: len(each.titles)] != each.titles
        else:
            is_bare = each.kind == "text" and each.text.endswith(":") and (after is None or after.kind == "heading")
        asks = is_bare and not any(map(_BACKGROUND.search, each.titles))
        found.append(replace(each, normative=True) if asks else each)
    return found


def _with_unique_ids(clauses: list[Clause], named_last: set[int]) -> list[Clause]:
    """Numbers the clauses that have the same words. Sentences go first, so that a title cannot take one's id."""
    seen: Counter[str] = Counter()
    for index in sorted(range(len(clauses)), key=named_last.__contains__):
        name = clauses[index].id
        seen[name] += 1
        clauses[index] = replace(clauses[index], id=name + f"-{seen[name]}" * (seen[name] > 1))
    return clauses
