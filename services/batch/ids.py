"""The template that gives each row of a batch its run's id. This module does no I/O."""

import re
from collections.abc import Mapping

from interlock.contracts.cel import expressions, syntax, templates
from interlock.contracts.errors import InterlockError
from interlock.contracts.names import TOKEN
from interlock.contracts.values import Json

_EXAMPLE = "--id 'pay-${invoice}'"
_TYPE_NAMES = frozenset({"bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"})


class IdTemplate:
    """A template of the spec language. `names` are the inputs and columns that it reads."""

    def __init__(self, text: str | None) -> None:
        """Raises `invalid_request` for a template that could not give each row an id of its own, every time."""
        if text is None:
            reason = "so that repeating the command starts no run twice"
            raise InterlockError(
                "invalid_request", f"--each needs an id for each row, {reason}; add one like {_EXAMPLE}"
            )
        self.text = text
        try:
            parts = templates.split(text)
            self._holes = [part.source for part in parts if isinstance(part, templates.Hole)]
            trees = [expressions.parse(source) for source in self._holes]
        except expressions.ExpressionError as error:
            raise self.refusal(f"is not a valid template: {error.message}") from None
        self.names = sorted({name for tree in trees for name in syntax.free_names(tree)} - _TYPE_NAMES)
        if not self._holes and (meant := re.search(r"[${<%]\{? *([A-Za-z_][\w.]*)", text)):
            raise self.refusal(f"names no column; write ${{{meant[1]}}}, with single quotes around the template")
        if not self.names:
            advice = f"the shell removes ${{...}} unless it is in single quotes, as in {_EXAMPLE}"
            raise self.refusal(f"names no column, so every row would get the same id; {advice}")
        if syntax.NOW in self.names:
            raise self.refusal("calls now(), so repeating the command would start every run again")
        if odd := re.search(r"[^A-Za-z0-9_-]", "".join(part for part in parts if isinstance(part, str))):
            raise self.refusal(f"holds {odd[0]!r}; an id has only letters, digits, '_' and '-'")

    def refusal(self, problem: str) -> InterlockError:
        return InterlockError("invalid_request", f"--id {self.text!r:.120} {problem}")

    def render(self, scope: Mapping[str, Json]) -> str:
        """Returns one row's id. Raises `InterlockError` if the row has no valid one."""
        for source in self._holes:
            if expressions.evaluate(source, scope) in ("", None):
                raise InterlockError("invalid_input", f"the id needs ${{{source}}}, which is empty")
        run = templates.render_text(self.text, scope, whole_numbers=True)
        if re.fullmatch(TOKEN, run):
            return run
        problem = "is longer than 64 characters"
        if odd := re.search(r"[^A-Za-z0-9_-]", run):
            fix = f"${{{self._holes[0]}.replace({odd[0]!r}, '_')}}"
            fix = f", so use another column or a template like {fix}" * (len(self._holes) == 1)
            problem = f"holds {odd[0]!r}; an id has only letters, digits, '_' and '-'{fix}"
        raise InterlockError("invalid_input", f"the id {run!r:.80} {problem}")
