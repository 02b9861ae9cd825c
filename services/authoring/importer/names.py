"""Converts the source's names into valid spec names, and its references into CEL expressions."""

import json
import re
import unicodedata
from collections.abc import Callable, Iterable
from itertools import count

from pydantic import TypeAdapter, ValidationError

from interlock.contracts.cel import expressions
from interlock.contracts.names import is_capability
from interlock.contracts.spec import Identifier
from interlock.contracts.values import Json
from interlock.services.authoring.importer.source import Stage, shown

# The placeholder for an untranslated condition or number. No input or artifact is given this name, so `interlock check`
# refuses a draft that still contains it.
GAP = "TODO"
_IDENTIFIER: TypeAdapter[str] = TypeAdapter(Identifier)
_FIELDS = re.compile(r"(\.[\w-]+|\[[0-9]{1,9}\])*")
_COMPARISON = re.compile(r"[=!<>]=|[<>]")
_CEL_KEYWORDS = ("in", "true", "false", "null")


def is_identifier(name: str) -> bool:
    try:
        _IDENTIFIER.validate_python(name)
    except ValidationError:
        return False
    return name != GAP


def unaccented(name: str) -> str:
    return "".join(char for char in unicodedata.normalize("NFKD", name) if not unicodedata.combining(char))


def identifier(name: str) -> str:
    """Returns the valid identifier that is closest to `name`."""
    stem = re.sub(r"\W+", "_", unaccented(name), flags=re.ASCII).strip("_")[:52] or "unnamed"
    stem = stem if stem[0].isalpha() else f"n{stem}"
    return stem if is_identifier(stem) else f"{stem}_"


def capability(name: str) -> str:
    """Returns the valid capability name that is closest to `name`."""
    parts = (re.sub(r"[^\w-]+", "_", part, flags=re.ASCII) for part in re.split(r"[.:/]", unaccented(name)[:100]))
    stem = ".".join(part for part in parts if part) or "unnamed"
    return stem if is_capability(stem) else f"tool.{stem}"


class Namespace:
    """Hands out unique names. Source names that are already valid are reserved, so no converted name can take one."""

    def __init__(
        self,
        wanted: Iterable[str],
        is_valid: Callable[[str], bool] = is_identifier,
        repair: Callable[[str], str] = identifier,
    ) -> None:
        self.repair = repair
        self.reserved = set(filter(is_valid, wanted))
        self.given: set[str] = set()

    def claim(self, name: str) -> str:
        if name not in self.reserved or name in self.given:
            stem = self.repair(name)
            candidates = (stem if number == 1 else f"{stem}_{number}" for number in count(1))
            name = next(each for each in candidates if each not in self.reserved and each not in self.given)
        self.given.add(name)
        return name


class Names:
    """Maps the source's inputs, outputs and stages to their names in the draft."""

    def __init__(self, inputs: Iterable[str], stages: list[Stage]) -> None:
        inputs = list(inputs)
        values = dict.fromkeys([*inputs, *(stage.output for stage in stages if stage.output)])
        self.space = Namespace([*values, *(stage.id for stage in stages)])
        self.values = {name: self.space.claim(name) for name in values}
        self.inputs = {self.values[name] for name in inputs}
        self.steps = {
            stage.id: self.values[stage.id] if stage.output == stage.id else self.space.claim(stage.id)
            for stage in stages
        }
        self.written = {
            stage.id: self.values[stage.output] if stage.output else self.steps[stage.id] for stage in stages
        }
        self.readable = self.written | self.values

    def locate(self, reference: Json) -> tuple[str, str] | None:
        """Splits a reference such as `supplier-invoice.id` in two.

        Returns the draft's name for the input or artifact, and the field path that follows it, such as `.id`.
        """
        if not isinstance(reference, str):
            return None
        whole = reference.strip()
        for text in (whole, re.sub(r"^(\$\.)?((inputs|stages|outputs|artifacts)\.)?", "", whole)):
            for cut in reversed([found.start() for found in re.finditer(r"[.\[]|\Z", text)][:64]):
                if text[:cut] in self.readable and _FIELDS.fullmatch(text[cut:]):
                    return self.readable[text[:cut]], text[cut:]
        return None

    def expression(self, reference: Json) -> str | None:
        found = self.locate(reference)
        return found[0] + re.sub(r"\.([\w-]+)", _selection, found[1]) if found else None

    def comparison(self, text: Json, also: Iterable[str] = ()) -> str | None:
        """Returns the text if it is a comparison that a spec can use unchanged.

        `also` lists extra names that the comparison may read.
        """
        if not isinstance(text, str) or not _COMPARISON.search(text):
            return None
        try:
            read = expressions.names_in(text) - set(also)
        except expressions.ExpressionError:
            return None
        return text if read and all(self.readable.get(name) == name for name in read) else None

    def mentions_input(self, scope: Json) -> bool:
        """Whether a scope refers to an input. `account:{invoice.account}` does, and `invoice:read` does not."""
        words = re.findall(r"[\w$.-]+(?::(?=\w))?", shown(scope))
        return any(found[0] in self.inputs for word in words if (found := self.locate(word.rstrip("."))))


def _selection(found: re.Match[str]) -> str:
    is_plain = re.fullmatch(r"[A-Za-z_]\w*", found[1], re.ASCII) and found[1] not in _CEL_KEYWORDS
    return found[0] if is_plain else f"[{json.dumps(found[1], ensure_ascii=False)}]"
