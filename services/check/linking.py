"""Finds the workflow that each `workflow` step calls, and refuses calls that could not be compiled in."""

from dataclasses import dataclass
from typing import NamedTuple

from interlock.contracts import documents
from interlock.contracts.errors import Diagnostic, FieldPath, InterlockError, did_you_mean
from interlock.contracts.library import Library
from interlock.contracts.positions import Document
from interlock.contracts.values import digest
from interlock.services.check.structure import MAX_STEPS, Structure, count_steps, read_structure

MAX_DEPTH = 8


@dataclass(frozen=True)
class Callee:
    """A called workflow's spec."""

    file: str
    revision: str
    document: Document
    structure: Structure


class Unlinked(NamedTuple):
    """Why a call has no workflow to run. `within` holds the errors in that workflow's own `file`, if it has any."""

    message: str
    hint: str
    file: str | None = None
    within: tuple[Diagnostic, ...] = ()
    is_missing: bool = False


class Linker:
    """Resolves calls. A call's *site* is the path of its `workflow` key, after the site of any call around it."""

    def __init__(self, library: Library, own_steps: int) -> None:
        self._library = library
        self._loaded: dict[str, tuple[Callee | Unlinked, int]] = {}
        self._sites: set[FieldPath] = set()
        self._steps = own_steps
        self.noted: dict[FieldPath, Structure] = {}
        """The specs to use at some sites in place of those in the library. See `annotation`."""

    def link(self, name: str, site: FieldPath, callers: list[str]) -> Callee | Unlinked:
        """Returns the workflow to run at a site. `callers` names the workflows that lead there, outermost first."""
        if name in callers:
            cycle = " -> ".join([*callers[callers.index(name) :], name])
            return Unlinked(f"a workflow cannot call itself: {cycle}", "repeat steps with `while` or `for_each`")
        if len(callers) > MAX_DEPTH:
            return Unlinked(f"calls are nested more than {MAX_DEPTH} deep", "move some steps up into their caller")
        if name not in self._loaded:
            self._loaded[name] = self._load(name)
        callee, steps = self._loaded[name]
        if site not in self._sites:
            if self._steps + steps > MAX_STEPS:
                message = f"with the workflows that it calls, the spec has more than {MAX_STEPS:,} steps"
                return Unlinked(message, "each call counts in full: put repeated calls in one for_each")
            self._sites.add(site)
            self._steps += steps
        return callee

    def _load(self, name: str) -> tuple[Callee | Unlinked, int]:
        """Returns the workflow, and how many steps it has."""
        if clash := self._library.ambiguous.get(name):
            return Unlinked(clash, "rename one"), 0
        if (found := self._library.workflows.get(name)) is None:
            return Unlinked(f"there is no workflow named {name!r}", self._hint(name), is_missing=True), 0
        try:
            document = documents.load(found.text, "invalid_spec")
        except InterlockError as error:
            errors = error.diagnostics
        else:
            structure = read_structure(document.value)
            if structure.spec:
                return Callee(found.file, digest(found.text.encode()), document, structure), count_steps(document.value)
            errors = tuple(map(document.locate, structure.findings))
        return Unlinked(f"{name} is not a valid spec", f"correct {found.file}", found.file, errors), 0

    def _hint(self, name: str) -> str:
        if guess := did_you_mean(name, self._library.workflows):
            return guess
        if unreadable := self._library.unreadable:
            return f"it may be in {' or '.join(unreadable[:3])}, which cannot be parsed: run `interlock check` on that"
        return "put its spec in a folder that `workflows` names in interlock.yaml, or publish it"
