"""Evaluates the policy rules. Nothing is allowed by default. `deny` beats `require_approval`, which beats `allow`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache

import msgspec

from interlock.contracts.capabilities import Capability
from interlock.contracts.cel import expressions
from interlock.contracts.cel.by_value import readings
from interlock.contracts.cel.expressions import Scope
from interlock.contracts.ir import Requirement, Use
from interlock.contracts.names import is_address
from interlock.contracts.quorum import merge
from interlock.contracts.settings import Principal, Rule, Settings
from interlock.contracts.values import Json

# The key under which `facts` holds the arguments' types. The key contains a space, so no rule can name it.
_TYPES = "argument types"


@dataclass(frozen=True)
class Ruling:
    """What policy decided about one use of a capability: the reason for a denial, or the approvals that it needs."""

    denial: str | None = None
    required: tuple[Requirement, ...] = ()
    """The approvals that are needed. A rule that reads a fact that is still missing adds its approval too."""


def matches(capability: str, patterns: Iterable[str]) -> bool:
    """Whether a capability's name matches any of the glob patterns."""
    return _matches(capability, tuple(patterns))


@lru_cache(maxsize=4096)
def _matches(capability: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(capability, pattern) for pattern in patterns)


def facts(workflow: str, use: Use) -> dict[str, Json]:
    """The facts that rules can read before the run starts, and the types that the spec gave the arguments."""
    types = {_TYPES: msgspec.to_builtins(use.types)} if use.types else {}
    return {"workflow": workflow, "untrusted": use.untrusted, "classification": use.classification, **types}


class Permission:
    """The rules that can apply to one principal's use of one capability.

    The schemas of `tool` say which strings in `args` and `preview` are decimals or times, which compare by value. The
    spec declares such types too. A spec's author is not trusted, so where the spec's types change the result of an
    equality, the stricter result counts.
    """

    def __init__(
        self, settings: Settings, principal: str, capability: str, *, mutates: bool, tool: Capability | None = None
    ) -> None:
        self._principal, self._capability, self._mutates, self._tool = principal, capability, mutates, tool
        self._roles = roles = settings.roles_of(principal)
        self._rules = [
            rule
            for rule in settings.policy
            if matches(capability, (*rule.allow, *rule.deny, *rule.require_approval))
            and (rule.roles is None or set(rule.roles) & set(roles))
        ]
        self._constant = self._evaluate({}) if all(rule.when is None for rule in self._rules) else None
        # Otherwise, when a person's roles lapse, a rule that restricts one of those roles would stop applying.
        if settings.oidc and is_address(principal) and principal not in settings.principals:
            self._constant = Ruling(f"{principal} holds no role at present; signing in to the console renews them")

    def rule_on(self, facts: Scope) -> Ruling:
        """Decides on one use. A rule that reads a fact that is missing from `facts` does not deny on this call."""
        return self._constant or self._evaluate(facts)

    def _evaluate(self, facts: Scope) -> Ruling:
        principal, capability, mutates = self._principal, self._capability, self._mutates
        defaults = {"key_owner": principal} | ({} if mutates else {"key": ""})
        facts = {**defaults, **facts, "principal": principal, "roles": self._roles}
        allowed = False
        required: list[Requirement] = []
        for rule in self._rules:
            try:
                verdicts = _verdicts(rule, facts, self._tool)
            except expressions.ExpressionError as error:
                return Ruling(f"the rule {rule.name!r} failed, which denies {capability}: {error.message}")
            applies = any(verdicts)
            if verdicts and not applies:
                continue
            if applies and matches(capability, rule.deny):
                return Ruling(f"the rule {rule.name!r} denies {capability} to {principal}")
            if matches(capability, rule.require_approval):
                if applies and not mutates:
                    reason = f"the rule {rule.name!r} wants approval for {capability}, and a read cannot be approved"
                    return Ruling(reason)
                required.append(_requirement(rule))
            allowed = allowed or (all(verdicts) and matches(capability, rule.allow))
        if not allowed:
            return Ruling(f"no rule allows {principal} to use {capability}")
        return Ruling(required=merge(required) if mutates else ())


def _requirement(rule: Rule) -> Requirement:
    approvers, escalate = tuple(sorted(rule.approvers)), rule.escalate.lowered if rule.escalate else None
    return Requirement(approvers, (rule.name,), rule.expires, rule.count, rule.separate, rule.remind, escalate)


def permissions(
    settings: Settings, tool_of: Callable[[str], Capability | None], *, mutates: bool
) -> Callable[[Settings, str, str], Permission]:
    """Returns a function that gives a principal's `Permission` for a capability, and prepares each only once.

    The function's first argument is settings that hold the principal's current roles.
    """

    @lru_cache(maxsize=4096)
    def prepared(principal: str, roles: tuple[str, ...] | None, capability: str) -> Permission:
        listed = {} if roles is None else {principal: Principal(roles=list(roles))}
        alone = settings.model_copy(update={"principals": listed})
        return Permission(alone, principal, capability, mutates=mutates, tool=tool_of(capability))

    def permission(current: Settings, principal: str, capability: str) -> Permission:
        return prepared(principal, current.standing_of(principal), capability)

    return permission


def rule_on(
    settings: Settings, principal: str, capability: str, facts: Scope, *, mutates: bool, tool: Capability | None = None
) -> Ruling:
    """Decides whether `principal` may use `capability`, for a caller that asks only once."""
    return Permission(settings, principal, capability, mutates=mutates, tool=tool).rule_on(facts)


def _verdicts(rule: Rule, facts: Scope, tool: Capability | None) -> list[bool]:
    """Whether the rule applies, under each interpretation of its condition. The list is empty if a fact is missing."""
    if rule.when is None:
        return [True]
    if rule.reads - facts.keys():
        return []
    scope = {name: each for name, each in facts.items() if name != _TYPES}
    return [expressions.holds(each, scope) for each in conditions(rule.when, facts, tool)]


def conditions(when: str, facts: Scope, tool: Capability | None) -> tuple[str, ...]:
    """Returns each interpretation of a rule's condition, ready to be evaluated."""
    arguments = tool.arguments if tool else None
    preview = arguments if tool is None or tool.preview is None else tool.preview
    typed = ("args", "preview") if preview == arguments else ("args",)
    given = dict.fromkeys(typed, facts[_TYPES]) if _TYPES in facts else {}
    return readings(when, {"args": arguments, "preview": preview}, given)
