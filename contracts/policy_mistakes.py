"""Finds `deny` and `require_approval` rules that can never apply, because a capability or a role is misspelt."""

from collections.abc import Iterator
from typing import NamedTuple

from interlock.contracts import policy
from interlock.contracts.capabilities import Catalog
from interlock.contracts.errors import closest, did_you_mean
from interlock.contracts.settings import Settings


class Mistake(NamedTuple):
    """A warning about one rule."""

    message: str
    hint: str
    unguarded: list[str]
    """The capabilities that the rule was probably meant to guard."""


def mistakes(settings: Settings, catalog: Catalog) -> Iterator[Mistake]:
    roles = {role.casefold(): role for role in sorted(settings.known_roles)}
    for rule in settings.policy:
        patterns = (*rule.deny, *rule.require_approval)
        for pattern in patterns:
            if not any(policy.matches(name, [pattern]) for name in catalog):
                guess = did_you_mean(pattern.lower(), catalog)
                meant = [name] if (name := closest(pattern.lower(), catalog)) else []
                message = f"the rule {rule.name} names {pattern}, which matches no capability"
                yield Mistake(message, guess or "correct it in interlock.yaml, or remove it", meant)
        for role in (rule.roles or ()) if patterns else ():
            if role not in settings.known_roles:
                guess = did_you_mean(roles.get(role.casefold(), role), roles.values())
                meant = [name for name in catalog if guess and policy.matches(name, patterns)]
                message = f"the rule {rule.name} applies to the role {role}, which nobody has"
                yield Mistake(message, guess or "give a principal that role, or remove it from the rule", meant)
