"""Finds the quantities and the named outcomes in a procedure's English. This module does no I/O."""

import re
from dataclasses import dataclass, replace
from decimal import Decimal

_UNITS = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORDS = {word: number for number, word in enumerate(f"{_UNITS} seventeen eighteen nineteen".split())}
_WORDS |= {word: 10 * number for number, word in enumerate(_TENS.split(), 2)}
_SCALES = {"dozen": 12, "hundred": 100, "thousand": 1000, "k": 1000, "million": 10**6, "billion": 10**9}
_IDIOMS = {"once": "1 times", "twice": "2 times", "thrice": "3 times", "fortnight": "14 days", "half": "50%"}
_WORD = rf"(?:{'|'.join(sorted([*_WORDS, *_SCALES.keys() - {'k'}], key=len, reverse=True))})\b"
_SECONDS: dict[str, Decimal | int] = {
    "millisecond": Decimal("0.001"),
    "second": 1,
    "minute": 60,
    "hour": 3600,
    "day": 86_400,
    "week": 604_800,
}
_SECONDS |= {"month": 30 * 86_400, "year": 365 * 86_400}
_BYTES = ("kb", "mb", "gb", "tb")
_SPELLINGS = {"ms": "millisecond", "s": "second", "sec": "second", "min": "minute", "h": "hour", "hr": "hour"}
_SPELLINGS |= {"d": "day", "percent": "%", "per cent": "%", "dollar": "$", "euro": "$", "usd": "$", "eur": "$"}
_SPELLINGS |= dict.fromkeys(("attempt", "trie", "try", "retrie", "retry", "round", "iteration"), "time")
_SPELLINGS |= {f"{each[0]}ib": each for each in _BYTES}
_UNIT = "|".join(sorted([*_SECONDS, *_SPELLINGS, *_BYTES, "time"], key=len, reverse=True))
_NUMBER = re.compile(
    rf"(?<![\w.])(?<![^\W\d]-)(?P<money>[$€£])?(?:(?P<digits>\d{{1,18}}(?:,\d{{3}}(?!\d))*(?:\.\d{{1,18}})?|\.\d{{1,18}})"
    rf"(?!\.?\d)(?:\s?(?P<scale>{'|'.join(_SCALES)})\b)?|(?P<words>{_WORD}(?:[ -](?:(?<=[d] )and )?{_WORD}){{0,8}}))"
    rf"(?:\s*(?P<percent>%)|[ -]?(?:(?:more|further|business|working|calendar) )?(?P<unit>{_UNIT})s?\b)?",
    re.IGNORECASE,
)
_IDIOM = re.compile(
    r"\b(?:(?:twice|thrice)(?! as| the)|fortnight|half(?! an)|once(?= more| again|[.,;]|$))\b", re.IGNORECASE
)
_ONE_OF = re.compile(rf"\b(half )?an? (?={'|'.join(_SECONDS.keys() - {'second'})})(\w+)\b", re.IGNORECASE)
_REFERENCE = re.compile(
    r"\b(?:section|step|clause|version|table|figure|tier|level|phase)s? \d+(?:\.\d+)*|\b\d+\.\d+\.\d+\b|https?://\S+",
    re.IGNORECASE,
)
_RANGE = re.compile(r"\s*(?:-|\N{EN DASH}|to|and|through)\s*")
_MORE, _LESS = "more|greater|higher|older|longer|larger|later", "less|fewer|lower|younger|shorter|smaller|newer"
# The words before a number that imply each operator. Order matters, since the first pattern that matches is used.
_BEFORE = {
    "<=": rf"<=|≤|\b(?:at most|up to|within|(?:no|not) (?:{_MORE}) than|not exceed(?:s|ing)?|max(?:imum)?(?: of)?"
    rf"|(?:{_LESS}) than or equal to|at or (?:below|under))",
    ">=": rf">=|≥|\b(?:at least|(?:no|not) (?:{_LESS}) than|(?:{_MORE}) than or equal to|min(?:imum)?(?: of)?"
    r"|at or (?:above|over))",
    ">": rf"(?<![-=\w])>|\b(?:over|above|exceeds?|exceeding|(?:{_MORE}) than)",
    "<": rf"<|\b(?:under|below|(?:{_LESS}) than)",
}
_AFTER = {
    ">=": rf"\+(?!\s*\d)|(?:\w+ )?(?:or|and) (?:{_MORE}|over|above|up)\b(?! than| \d| to)",
    "<=": rf"(?:\w+ )?(?:or|and) (?:{_LESS}|under|below)\b(?! than| \d)|at most\b",
}
_SUBJECT = re.compile(r"\b([a-z][a-z0-9]*(?:_[a-z0-9]+)+)`?\s*(?:[<>]=?|[≤≥])\s*$")
_CODE = re.compile(r"`[^`]*`")
_OUTCOME = re.compile(r"[\"“]([^\"”]{2,40})[\"”]|(?<!\w)'([^']{2,40})'(?!\w)")
_CONSTANT = re.compile(r"`([A-Z]{2,}(?:_[A-Z]+)*)`|(?<![$\w])([A-Z]{2,}(?:_[A-Z]+)+)\b")
_SPACED_MONEY = re.compile(r"([$€£]) ?(\d{1,3}(?: \d{3}\b)+|\d{1,3}(?:\.\d{3})+(?=,\d\d\b)|\d+)(?:,(\d\d)\b(?!,\d))?")
_BAN = re.compile(r"\b(?:never|not|don't)\b[^.,;]*$")
_CONTEXT = 40


@dataclass(frozen=True)
class Quantity:
    """A number in the text, with its unit and the comparison that the words around it imply."""

    written: str
    number: Decimal
    unit: str
    operator: str | None
    subject: str | None = None
    """The field that the text compares with the number, where it writes one, as in `age_days < 30`."""
    in_range: bool = False
    in_code: bool = False

    @property
    def unit_seconds(self) -> Decimal | int | None:
        """The length of its unit, if that is a time of fixed length."""
        return None if self.unit in ("month", "year") else _SECONDS.get(self.unit)

    @property
    def values(self) -> set[Decimal]:
        """The numbers that a spec could use for it: dollars as cents, a percentage as a share, or days as hours."""
        number = self.number
        if self.unit in _SECONDS:
            others = {number * _SECONDS[self.unit] / each for each in _SECONDS.values()}
            return {number, *others, *[number * 12] * (self.unit == "year")}
        if self.unit in _BYTES:
            power = _BYTES.index(self.unit) + 1
            return {number * Decimal(base) ** each for base in (1000, 1024) for each in range(-1, power + 1)}
        return {number, *{"$": [number * 100], "%": [number / 100]}.get(self.unit, ())}


def _spelt(words: str) -> Decimal:
    total = group = 0
    for word in re.findall(_WORD, words.lower()):
        if word in _WORDS:
            group += _WORDS[word]
        elif _SCALES[word] <= 100:
            group = max(group, 1) * _SCALES[word]
        else:
            total, group = total + max(group, 1) * _SCALES[word], 0
    return Decimal(total + group)


def _quantity(match: re.Match[str], text: str) -> Quantity:
    number = Decimal(match["digits"].replace(",", "")) if match["digits"] else _spelt(match["words"])
    unit = (match["unit"] or "").lower()
    unit = "$" if match["money"] else match["percent"] or _SPELLINGS.get(unit, unit)
    before = text[max(0, match.start() - 2 * _CONTEXT) : match.start()].rstrip(" *_±").lower()
    after = text[match.end() : match.end() + _CONTEXT].lstrip(" *_").lower()
    operators = [each for each, words in _BEFORE.items() if re.search(f"(?:{words})$", before)]
    operators += [each for each, words in _AFTER.items() if re.match(words, after)]
    number *= _SCALES[match["scale"].lower()] if match["scale"] else 1
    subject = _SUBJECT.search(before)
    in_code = text.count("`", 0, match.start()) % 2 == 1
    return Quantity(match[0].strip(), number, unit, next(iter(operators), None), subject and subject[1], False, in_code)


def _plain_money(found: re.Match[str]) -> str:
    """Writes "€ 1 500,00" and "€1.500,00" as "€1500.00"."""
    return found[1] + re.sub(r"\D", "", found[2]) + (f".{found[3]}" if found[3] else "")


def quantities(text: str) -> list[Quantity]:
    text = _SPACED_MONEY.sub(_plain_money, text)
    text = _IDIOM.sub(lambda found: _IDIOMS[found[0].lower()], _REFERENCE.sub(" ", text))
    text = re.sub(r"(?<=\d)[x\N{MULTIPLICATION SIGN}](?=\d)", " by ", text)
    text = _ONE_OF.sub(lambda found: f"{0.5 if found[1] else 1} {found[2]}", text)
    matches = list(_NUMBER.finditer(text))
    found = [_quantity(match, text) for match in matches]
    for index in range(1, len(found)):
        low, high = found[index - 1 : index + 1]
        if _RANGE.fullmatch(text, matches[index - 1].end(), matches[index].start()):
            # In "30-50%" and "$10 to 20", the one unit is that of both ends.
            found[index - 1] = replace(low, unit=low.unit or high.unit, in_range=True)
            found[index] = replace(high, unit=high.unit or low.unit, in_range=True)
    # "Never pay twice" sets no limit of two.
    return [
        each
        for each, match in zip(found, matches, strict=True)
        if each.written != _IDIOMS["twice"]
        or each.operator
        or not _BAN.search(text[: match.start()][-_CONTEXT:].lower())
    ]


def outcomes(text: str) -> list[str]:
    """Returns what the text quotes or writes as a constant. Other text in backticks is a command or a name."""
    found = [*_OUTCOME.findall(_CODE.sub(" ", text)), *_CONSTANT.findall(text)]
    return list(dict.fromkeys(next(filter(None, groups)) for groups in found))
