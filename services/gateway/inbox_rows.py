"""Reduces a task to one row of an inbox, and searches and sorts such rows. It does no I/O."""

import json
import re
import unicodedata
from collections.abc import Callable, Iterator
from decimal import Decimal

from msgspec.structs import replace

from interlock.contracts.console_views import Amount, InboxOrder, InboxRow
from interlock.contracts.json_schema import formats
from interlock.contracts.values import Json
from interlock.contracts.views import Task
from interlock.services.check import secret_paths

_AMOUNT = re.compile(r"(?:^|[_ -])(amount|total|sum|price|cost|cents|pence|usd|eur|gbp)(?:$|[_ -])")
_MAX_FACTS, _MAX_FACT_LENGTH, _MAX_MESSAGE_LENGTH, _MAX_SEARCHED_LENGTH = 3, 60, 200, 4000


def row(task: Task, workflow: str | None = None, opened_at: str | None = None) -> InboxRow:
    held = (task.args, task.preview, task.show, task.candidate)
    values = [each for each in held if isinstance(each, dict) and each]
    amount = next(filter(None, map(_amount, values)), None)
    told = {amount.name, "currency" if amount.currency else None} if amount else set()
    scalars = [
        (_cut(name, _MAX_FACT_LENGTH), _cut(_text(value), _MAX_FACT_LENGTH))
        for name, value in _own_then_nested(values[0] if values else {})
        if name not in told and isinstance(value, str | int | float) and value != ""
    ]
    brief = replace(_without_values(task), message=_cut(task.message, _MAX_MESSAGE_LENGTH), title=task.title)
    return InboxRow(task=brief, workflow=workflow, opened_at=opened_at, amount=amount, facts=dict(scalars[:_MAX_FACTS]))


def _own_then_nested(values: dict[str, Json]) -> Iterator[tuple[str, Json]]:
    """Yields the values, and then the fields of the objects among them. An object's `name` stands for that object."""
    for name, value in values.items():
        yield (name, value["name"]) if isinstance(value, dict) and "name" in value else (name, value)
    for name, value in values.items():
        if isinstance(value, dict):
            yield from ((f"{name}.{key}", each) for key, each in value.items() if key != "name")


def hidden(shown: InboxRow) -> InboxRow:
    """Returns a row with none of its run's values."""
    return InboxRow(task=_without_values(shown.task), workflow=shown.workflow, opened_at=shown.opened_at)


def _without_values(task: Task) -> Task:
    nothing = dict.fromkeys(("hash", "key", "args", "preview", "show", "candidate", "schema", "error", "title"))
    return replace(task, **nothing, message="", history=(), conversation=(), truncated=True)


def _text(value: Json) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[:limit] + "…"


def _amount(values: dict[str, Json]) -> Amount | None:
    """Returns the first number whose name says that it is a sum of money. Its unit is never guessed."""
    for name, value in values.items():
        words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
        if _AMOUNT.search(words) and len(text := _text(value)) <= _MAX_FACT_LENGTH and formats.fits("decimal", text):
            currency = values.get("currency")
            return Amount(name, text, _cut(currency, 8) if isinstance(currency, str) else None)
    return None


def folded(text: str) -> str:
    """Returns text as a search compares it, without case and accents."""
    return "".join(each for each in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(each))


def spellings(word: str) -> set[str]:
    """Returns a search's word and, for a number such as `6,000.10` or `6.000,10`, the ways that it may be stored."""
    if not re.fullmatch(r"[0-9][0-9.,]*[0-9]", word):
        return {word}
    return {word} | {
        word.replace(group, "").replace(point, ".")
        for group, point in (",.", ".,")
        if re.fullmatch(rf"(\d+|\d{{1,3}}([{group}]\d{{3}})+)([{point}]\d+)?", word)
    }


def public_words(shown: InboxRow) -> str:
    task = shown.task
    return folded(f"{task.id} {shown.workflow} {task.step} {task.kind} {task.capability or ''} {task.submitter}")


def private_words(task: Task) -> str:
    values = [task.title, task.key, task.args, task.show, task.preview, task.message, task.candidate]
    return folded(" ".join(text for _, text in secret_paths.leaves(values))[:_MAX_SEARCHED_LENGTH])


def ordered(rows: list[InboxRow], order: InboxOrder) -> list[InboxRow]:
    """Sorts rows. Those that tie, or that lack what is sorted by, stay oldest first."""

    def age(each: InboxRow) -> tuple[bool, str, str, int]:
        return each.opened_at is None, each.opened_at or "", each.task.run, int(each.task.id.rpartition(".")[2])

    keys: dict[str, Callable[[InboxRow], tuple[bool, Decimal | str]]] = {
        "amount": lambda each: (each.amount is None, -Decimal(each.amount.value if each.amount else 0)),
        "expiry": lambda each: (each.task.expires_at is None, each.task.expires_at or ""),
    }
    rows = sorted(rows, key=age, reverse=order == "newest")
    return sorted(rows, key=keys[order]) if order in keys else rows
