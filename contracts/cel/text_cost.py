"""The prices of the functions on text, for the estimate in `cost`."""

from collections.abc import Sequence

from interlock.contracts.cel import patterns
from interlock.contracts.cel.sizes import SCALAR, SLOT, Items, Scalar, Size, Text
from interlock.contracts.cel.tally import NODE_NS, Tally
from interlock.contracts.cel.totals import Scope, Value

LONGEST_SCALAR_TEXT, _LONGEST_FORMATTED_NUMBER = 64, 1400
_MAX_NEEDLES = 20
# The estimate's own work to list one of the texts that a value may be.
_TEXT_NS = 400
_SAME_TEXT = frozenset({"trim", "substring"})


def price(tally: Tally, name: str, values: Sequence[Value], scope: Scope, read: patterns.Read) -> Value | None:
    """Adds a call to the tally, and returns what it gives. Returns None if the function is not one on text."""
    match name, values:
        case (("contains" | "indexOf" | "lastIndexOf"), [text, needle, *_]):
            _search(tally, text, needle)
            return scope.value(Scalar(text.size.chars))
        case "matches", [text, pattern]:
            states, compile_ns = patterns.cost(pattern.size, read)
            tally.estimating_ns += _TEXT_NS * len(pattern.size.texts or ())
            tally.spend_estimating(NODE_NS * pattern.size.breadth)
            tally.spend(scope.runs * compile_ns + 6 * states * text.chars)
            return scope.value(SCALAR)
        case "replace", [text, old, new, *_]:
            times, before, after = _occurrences(tally, text, old), text.size, new.size
            size: Size = Text(
                before.chars + times * after.chars, lambda each: before.count(each) + times * after.count(each)
            )
            result = scope.value(size, text.total + min(text.total * after.chars, times * new.total))
            tally.spend(30 * min(scope.runs * times, text.total))
        case "split", [text, separator, *_]:
            pieces, piece = _occurrences(tally, text, separator) + 1, Text(text.size.chars, text.size.count)
            size = Items(pieces, piece, text.size.weight + SLOT * pieces)
            result = scope.value(size, 2 * text.total + SLOT * min(scope.runs * pieces, text.chars))
        case "join", [texts, *separator]:
            item, length = texts.size.part("item"), texts.size.length
            between = separator[0].size if separator else SCALAR
            chars = min(texts.size.weight, length * item.chars) + length * between.chars
            size = Text(chars, lambda each: length * (item.count(each) + between.count(each)))
            result = scope.value(size, texts.total + texts.entries * between.chars)
            tally.spend(SLOT * texts.entries)
        case "format", [form, given]:
            numbers = _LONGEST_FORMATTED_NUMBER if form.size.count(".") else _LONGEST_FORMATTED_NUMBER / 4
            padding = min(form.size.count("%"), given.size.length) * numbers
            size = Text(form.size.chars + 2 * given.size.weight + padding)
            result = scope.value(size, form.total + 2 * given.total + scope.runs * padding)
        case (("lowerAscii" | "upperAscii"), [text]):
            source = text.size
            size = Text(source.chars, lambda each: sum(map(source.count, {each, each.swapcase()})))
            result = scope.value(size, text.total)
        case _, [text, *_] if name in _SAME_TEXT:
            result = scope.value(Text(text.size.chars, text.size.count), text.total)
        case (("string" | "bytes"), [only]):
            source, digits = only.size, LONGEST_SCALAR_TEXT
            size = Text(max(source.chars, digits), lambda each: max(source.count(each), digits * (each not in "{\\")))
            result = scope.value(size, only.total + scope.runs * digits)
        case "quote", [_, text]:
            result = scope.value(Text(3 * text.size.chars + 2), 3 * text.total)
        case _:
            return None
    tally.spend(3 * result.total, 2 * result.total)
    return result


def _search(tally: Tally, text: Value, needle: Value) -> None:
    tally.spend(text.chars * (3 + needle.size.chars / 50))


def _occurrences(tally: Tally, text: Value, needle: Value) -> float:
    """Prices a search, and returns how often the needle may be found: no more often than any of its characters."""
    _search(tally, text, needle)
    needles = needle.size.texts
    tally.estimating_ns += _TEXT_NS * len(needles or ())
    if needles is None or "" in needles:
        return text.size.chars + 1
    most = text.size.chars // min(map(len, needles), default=1)
    if len(needles) > _MAX_NEEDLES:
        return most
    tally.spend_estimating(
        len(needles) * (text.size.chars + NODE_NS) * min(text.size.breadth, 1) + NODE_NS * text.size.breadth
    )
    rare = (sorted(set(each[:100]), key=lambda character: (character.isalnum(), character))[:4] for each in needles)
    return min(most, max((min(map(text.size.count, characters)) for characters in rare), default=0))
