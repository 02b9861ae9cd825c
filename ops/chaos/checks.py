"""Checks Interlock's guarantees against the payment provider's own record. This module does no I/O."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal, NamedTuple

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
    vendor: str = ""
    approvers: int = 1
    """How many people must approve. The last of them gives the verdict."""
    is_upgraded: bool = False
    """Whether the run is moved, while it waits for the verdict, to the revision that adds a goodwill payment."""
    is_scheduled: bool = False
    """Whether this is a schedule's run, which nobody submits."""
    approved_at: float | None = None
    """When the last approval that is needed was first sent."""
    ended: Run | None = None
    audited: bool = False
    problems: list[str] = field(default_factory=list)


def violations(refunds: Sequence[Refund], payments: Sequence[Payment]) -> Iterator[str]:
    paid: dict[str, list[Payment]] = defaultdict(list)
    for payment in payments:
        paid[payment.charge].append(payment)
    orders = {refund.order for refund in refunds}
    goodwill = {f"{each.order}-goodwill" for each in refunds if each.is_upgraded and each.verdict == "approve"}
    for order in goodwill - paid.keys():
        yield f"not upgraded: {order} was never paid"
    for order, group in paid.items():
        if len(group) > 1:
            yield f"paid twice: {order} has {len(group)} payments"
        if order not in orders and order not in goodwill:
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


class Pause(NamedTuple):
    """A time for which a worker was stopped."""

    pid: int
    start: float
    end: float


def busiest_period(payments: Sequence[Payment], period_s: float, pauses: Sequence[Pause]) -> int:
    """Returns the most throttled requests that arrived in one period.

    A rate does not cover a request that takes over two seconds to arrive. So this leaves out any that came just as its
    sender woke from a pause of over a second.
    """
    long = [pause for pause in pauses if pause.end - pause.start > 1]
    times = sorted(
        each.at
        for each in payments
        if each.vendor and not any(pause.pid == each.sender and pause.start < each.at < pause.end + 1 for pause in long)
    )
    return max((bisect_left(times, at + period_s) - first for first, at in enumerate(times)), default=0)


def throttle_violations(
    payments: Sequence[Payment], calls: int, period_s: float, pauses: Sequence[Pause]
) -> Iterator[str]:
    """Checks a rate of `calls` in `period_s`, and that no vendor had two requests at once."""
    if (most := busiest_period(payments, period_s, pauses)) > calls:
        yield f"over the rate: {most} requests arrived within {period_s:g}s, and {calls} are allowed"
    for first, second in pairwise(sorted(payments, key=lambda each: (each.vendor, each.at))):
        if first.vendor and first.vendor == second.vendor and second.at < first.at + first.busy_s:
            yield f"over the concurrency: {first.vendor} had {first.id} and {second.id} at once"
