"""Resolves citations, such as a step's `clause`, to the clauses of a procedure. This module does no I/O."""

import re
from collections.abc import Sequence
from functools import cached_property

from interlock.services.authoring.prose.clauses import ITEM, Clause, id_of, plain

_SHORTEST_QUOTATION = 9
_MAX_JOINED = 30


class Citations:
    """A citation is an id, a section number, a heading or a quotation; a range `A to B`; or a list of these."""

    def __init__(self, clauses: Sequence[Clause]) -> None:
        self._clauses = clauses
        self._positions = {each.id: index for index, each in enumerate(clauses)}
        self._resolved: dict[str, dict[Clause, int] | None] = {}

    def __call__(self, citation: str) -> dict[Clause, int] | None:
        """Returns the clauses that a citation names, or None if any part of it matches no clause.

        Each clause comes with its breadth: the number of clauses in the narrowest part that names it.
        """
        if citation not in self._resolved:
            parts = [self._part(part.strip()) or self._quoted(part) for part in re.split("[,;]", citation)]
            # A heading or a quotation may have commas of its own.
            whole = self._titled(citation) or self._quoted(citation, exactly=all(parts))
            parts = [whole] if not all(parts) or (whole and len(parts) > 1) else parts
            found = {each: len(part) for part in sorted(parts, key=len, reverse=True) for each in part}
            self._resolved[citation] = {each: found[each] for part in parts for each in part} or None
        return self._resolved[citation]

    def _part(self, part: str) -> list[Clause]:
        first, _, last = part.partition(" to ")
        if (start := self._named(first)) and (end := self._named(last)):
            return list(self._clauses[self._positions[start[0].id] : self._positions[end[-1].id] + 1])
        return self._named(part)

    def _named(self, name: str) -> list[Clause]:
        if not (name := name.strip().casefold()):
            return []
        if name in self._positions:
            return [self._clauses[self._positions[name]]]
        if re.fullmatch(r"c[0-9a-f]{5}(-\d+)?", name):
            return self._joined.get(name.partition("-")[0], []) if name.partition("-")[0] not in self._positions else []
        numbered = [each for each in self._clauses if re.match(re.escape(name) + r"($|[. ])", each.section)]
        return numbered or self._titled(name)

    def _titled(self, title: str) -> list[Clause]:
        wanted = plain(title)
        titles = {each.titles[-1] for each in self._clauses if each.titles and plain(each.titles[-1]) == wanted}
        return [each for each in self._clauses if titles.intersection(each.titles)]

    def _quoted(self, citation: str, *, exactly: bool = False) -> list[Clause]:
        """Returns the clauses that hold a quotation and, unless `exactly`, those that it holds."""
        if len(quoted := plain(citation)) < _SHORTEST_QUOTATION:
            return []
        return [
            each
            for each, text in self._plain_texts
            if quoted in text or (not exactly and each.kind != "heading" and f" {text} " in f" {quoted} ")
        ]

    @cached_property
    def _plain_texts(self) -> list[tuple[Clause, str]]:
        return [(each, plain(each.text)) for each in self._clauses]

    @cached_property
    def _joined(self) -> dict[str, list[Clause]]:
        """The id of the words of each run of clauses. A citation thus survives when its clause is split in two.

        Specs may also hold ids that were made from decomposed accents.
        """
        found = {id_of(each.text, "NFD"): [each] for each in self._clauses}
        for length in range(2, _MAX_JOINED):
            for start in range(len(self._clauses) - length + 1):
                run = list(self._clauses[start : start + length])
                if (
                    any(each.kind == "code" for each in run[:2])
                    or length <= 3
                    or ITEM.match(run[1].marker + run[1].text)
                ):
                    found.setdefault(id_of(" ".join(each.text for each in run)), run)
        return found
