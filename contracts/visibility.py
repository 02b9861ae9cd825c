"""Decides who may see a run.

The gateway checks before it shows a run, and commit before it shares an encrypted receipt.
"""

from collections.abc import Iterable

from interlock.contracts.views import RunSummary

OPERATOR = "operator"
AUDITOR = "auditor"


def may_see(principal: str, roles: Iterable[str], run: RunSummary) -> bool:
    return principal == run.principal or not {OPERATOR, AUDITOR, *run.roles}.isdisjoint(roles)
