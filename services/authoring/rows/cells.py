"""Parses numbers and booleans as people write them in a spreadsheet's cells. This module does no I/O."""

import re
from contextlib import suppress
from decimal import Decimal

from interlock.contracts.errors import InterlockError

TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?", re.ASCII)
# A comma or point is certainly a thousands separator if it is repeated (1,234,567), or if the other of the two marks
# follows it (1,234.5).
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(?P<mark>[,.])\d{3}(((?P=mark)\d{3})+|((?P=mark)\d{3})*(?!(?P=mark))[,.]\d+)")


def number_text(cell: str, decimal_comma: bool, where: str) -> str:
    """Returns the number without thousands separators, and with a point as its decimal mark.

    Raises `invalid_input` unless the cell can be read as exactly one number. `decimal_comma` says that the file may
    come from a country where a point separates thousands.
    """
    text = cell.strip().replace("\u2212", "-")
    if re.fullmatch(rf"[-+]?[1-9]\d{{0,2}}[,{'.' * decimal_comma}]\d{{3}}", text):
        fix = f"write {re.sub('[,.]', '', text)} or {text.replace(',', '.')}{'0' * decimal_comma}"
        raise InterlockError("invalid_input", f"{where} is {cell.strip()}, which may be thousands or decimals; {fix}")
    if grouped := _GROUPED.fullmatch(text):
        text = text.replace(grouped["mark"], "")
    text = re.sub(r"(?<=\d)[ \xa0\u202f](?=\d{3}\b)", "", text).replace(",", ".")
    if not _PLAIN.fullmatch(text):
        raise InterlockError("invalid_input", f"{where} must be a plain number, not {cell.strip()!r:.60}")
    return text


def number(cell: str, decimal_comma: bool, where: str) -> int | float:
    text = number_text(cell, decimal_comma, where)
    return int(text) if re.fullmatch(r"[-+]?\d{1,30}", text) else float(text)


def ends_in_totals(rows: list[list[str]], decimal_comma: bool) -> bool:
    """Whether the last row is labelled as a total, and holds the sum of one of the columns above it."""
    if len(rows) < 3 or not re.fullmatch(r"(grand )?totals?:?|sum:?", rows[-1][0].strip().casefold()):
        return False
    for column in zip(*rows, strict=True):
        with suppress(InterlockError):
            *above, last = (Decimal(number_text(cell, decimal_comma, "a cell")) for cell in column)
            if last and last == sum(above):
                return True
    return False
