"""Checks Interlock's guarantees against the payment provider's own record. This module does no I/O."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from interlock.contracts.views import Run
from ops.chaos.provider import Payment


@dataclass
class Refund:
    """One refund run: what was requested, and what the trial observed."""

    run: str
    order: str
    amount: int
    verdict: Literal["approve", "reject"] | None = None
    """What finance will say, where the amount needs approval."""
    by_hand: bool = False
    """Whether an unknown outcome goes to a person, with no look-up."""
    approved_at: float | None = None
    """When the approval was first sent."""
    ended: Run | None = None
    audited: bool = False
    problems: list[str] = field(default_factory=list)


def violations(refunds: Sequence[Refund], payments: Sequence[Payment]) -> Iterator[str]:
    paid: dict[str, list[Payment]] = defaultdict(list)
    for payment in payments:
        paid[payment.charge].append(payment)
    orders = {refund.order for refund in refunds}
    for order, group in paid.items():
        if len(group) > 1:
            yield f"paid twice: {order} has {len(group)} payments"
        if order not in orders:
            yield f"unapproved: {order} was paid, and nobody asked for it"
    for refund in refunds:
        yield from refund.problems
        yield from _of_run(refund, paid.get(refund.order, []))


def _of_run(refund: Refund, payments: list[Payment]) -> Iterator[str]:
    for payment in payments:
        if payment.amount != refund.amount:
            yield f"unapproved: {refund.order} was paid {payment.amount}, not {refund.amount}"
        if refund.verdict and (refund.approved_at is None or payment.at < refund.approved_at):
            yield f"unapproved: {refund.order} was paid with no approval before it"
    if (run := refund.ended) is None:
        yield f"stuck: {refund.run} did not end"
        return
    expected = ("failed", "approval_denied") if refund.verdict == "reject" else ("succeeded", None)
    if (run.status, run.error and run.error.code) != expected:
        yield f"wrong end: {refund.run} {run.status} with {run.error}"
    elif run.status == "succeeded" and run.output not in [{"id": each.id, "amount": each.amount} for each in payments]:
        yield f"lost: {refund.run} holds the receipt {run.output}, which the provider does not"
    if not refund.audited:
        yield f"audit: {refund.run} did not pass"
