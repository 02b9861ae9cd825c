"""Refuses a policy rule that compares a principal with an address in capitals, since the two could never be equal."""

import re

from interlock.contracts.errors import InvalidValue

_PRINCIPAL = r"(?<![\w.])(?:principal|key_owner|workflow_owner)\b"
_STRING = r"""(?:'[^']*'|"[^"]*")"""
_COMPARISON = re.compile(
    rf"{_PRINCIPAL}\s*(?:[=!]=|in\s*\[|\.\s*(?:starts|ends)With\s*\()(?:\s*{_STRING}\s*,?)+"
    rf"|{_STRING}\s*[=!]=\s*{_PRINCIPAL}(?!\s*\.)"
)


def require_lower_case(condition: str) -> None:
    for comparison in _COMPARISON.findall(condition):
        for literal in re.findall(_STRING, comparison):
            if "@" in literal and literal != literal.lower():
                problem = f"no principal can match {literal}, because addresses are kept in lower case"
                raise InvalidValue(problem, f"write {literal.lower()}")
