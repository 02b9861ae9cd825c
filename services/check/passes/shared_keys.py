"""Finds pairs of different effects that can send the same idempotency key to the same provider."""

import re
from collections.abc import Iterator
from itertools import combinations, islice, product
from typing import NamedTuple

from interlock.contracts.capabilities import Capability
from interlock.contracts.cel import templates
from interlock.contracts.cel.expressions import ExpressionError
from interlock.contracts.errors import ErrorCode, FieldPath
from interlock.contracts.positions import Finding
from interlock.services.check.analysis import Analysis

# The most comparisons of keys for one spec. Without a limit, the time grows with the square of the number of effects.
_MAX_COMPARISONS = 20_000
# A key's pattern is its text, with each distinct expression replaced by one private-use Unicode character (a "hole").
_FIRST_HOLE = 0xF0000
_MAX_HOLES = 0x10FFFF - _FIRST_HOLE
_HOLE = re.compile("[\U000f0000-\U0010ffff]")


def findings(analysis: Analysis, code: ErrorCode) -> Iterator[Finding]:
    """Warns when two effects can have equal keys.

    The ledger keeps each effect's keys apart, but a provider may not. Such a provider would treat the second effect as
    a repeat of the first, and answer with the first effect's reply.
    """
    keys = _keys(analysis)
    pairs = (
        pair
        for one, other in combinations(keys, 2)
        if _may_share_provider(analysis.catalog[one], analysis.catalog[other])
        for pair in product(keys[one].items(), keys[other].items())
    )
    reported: set[str] = set()
    for (one_key, one), (other_key, other) in islice(pairs, _MAX_COMPARISONS):
        # Two effects of one called workflow are reported in that workflow's own file.
        if other.name not in reported and one.path != other.path and _can_be_equal(one_key, other_key):
            reported.add(other.name)
            message = (
                f"{one.name} and {other.name} can send the same key for different effects, "
                "so a provider that replays by key would apply only one"
            )
            hint = f"give {one.tool} and {other.tool} each a different `key_prefix`, where the tools are declared"
            yield Finding(code, message, other.path, hint, "warning")


class _Sender(NamedTuple):
    """An effect step. `path` is its key in this spec, or else the call that leads to it."""

    name: str
    tool: str
    path: FieldPath


def _effects(analysis: Analysis) -> Iterator[tuple[_Sender, str]]:
    """Yields each effect step of the spec and of the workflows that it calls, with the step's key."""
    for facts in analysis.facts.values():
        path = (*facts.path, "workflow" if facts.callee else "agent" if facts.proposable else "key")
        yield from ((_Sender(name, step.effect, path), step.key) for name, step in facts.effects().items() if step.key)


def _keys(analysis: Analysis) -> dict[str, dict[str, _Sender]]:
    """For each effect, the patterns of the keys that its provider sees, each with the first step that sends it."""
    keys: dict[str, dict[str, _Sender]] = {}
    holes: dict[str, str] = {}
    for sender, key in _effects(analysis):
        if (tool := analysis.catalog.get(sender.tool)) is None or tool.kind != "effect":
            continue
        try:
            parts = templates.split(key)
        except ExpressionError:
            continue
        pattern = tool.key_prefix + "".join(
            holes.setdefault(part.source.strip(), chr(_FIRST_HOLE + len(holes) % _MAX_HOLES))
            if isinstance(part, templates.Hole)
            else part
            for part in parts
        )
        keys.setdefault(tool.name, {}).setdefault(pattern, sender)
    return keys


def _may_share_provider(one: Capability, other: Capability) -> bool:
    """Whether two capabilities may have the same provider.

    Compares the providers' addresses. If either is unknown, compares the first part of each name, such as `payments`.
    """
    if one.provider and other.provider:
        return one.provider == other.provider
    return one.name.rpartition(".")[0].partition(".")[0] == other.name.rpartition(".")[0].partition(".")[0]


def _can_be_equal(one: str, other: str) -> bool:
    """Whether two key patterns can give the same key.

    An expression may give any non-empty text. An expression that is in both patterns gives the same text in both.
    """
    for _ in ("from the start", "from the end"):
        pairs = enumerate(zip(one, other, strict=False))
        same = next((at for at, (ours, theirs) in pairs if ours != theirs), min(len(one), len(other)))
        one, other = one[same:][::-1], other[same:][::-1]
    if not one or not other:
        return one == other
    return all(_HOLE.match(one[end]) or _HOLE.match(other[end]) for end in (0, -1))
