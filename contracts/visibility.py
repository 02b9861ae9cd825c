"""Decides who may see a run.

The gateway applies this rule before showing a run. The commit stage applies it before sharing an encrypted receipt.
"""

from collections.abc import Iterable

from interlock.contracts.views import RunSummary

OPERATOR = "operator"
AUDITOR = "auditor"


def may_see(principal: str, roles: Iterable[str], run: RunSummary) -> bool:
    return principal == run.principal or not {OPERATOR, AUDITOR, *run.roles}.isdisjoint(roles)
