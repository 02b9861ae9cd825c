"""Finds the effect keys that other runs had used before a recorded run came to them. This module does no I/O."""

from collections.abc import Iterable, Iterator

from interlock.contracts import events as e
from interlock.contracts.ledger_entries import Applied, Entry, Started
from interlock.contracts.step_ref import StepRef
from interlock.contracts.values import canonical_digest
from interlock.journal import ledger
from interlock.journal.subjects import Address


def answered_by_ledger(events: Iterable[e.Event]) -> set[str]:
    """Returns the steps that sent nothing because their key was in use: each reused a receipt, or met a conflict."""
    last = {each.step: each for each in events if isinstance(each, e.ReceiptVerified | e.Failed)}
    return {
        step
        for step, result in last.items()
        if (result.failure.code == "effect_conflict" if isinstance(result, e.Failed) else result.reused)
        and not StepRef.parse(step).is_undo
    }


def earlier_entries(run: str, events: list[e.Event]) -> Iterator[tuple[Address, Entry]]:
    """Yields ledger entries that give a dry run the reuses and conflicts which other runs gave the recorded run.

    They are made from the run's own events, since the other runs' entries may be encrypted or erased.
    """
    mutations = {each.step: each.mutation for each in events if isinstance(each, e.EffectCommand)}
    addresses = {step: ledger.address_of(step, mutation) for step, mutation in mutations.items()}
    received = {each.step: each for each in events if isinstance(each, e.ReceiptReceived)}
    verified = {each.step: each for each in events if isinstance(each, e.ReceiptVerified)}
    # A key was still free if this run applied it, or came as far as asking for approval.
    early = {each.step for each in events if isinstance(each, e.TaskOpened) and each.kind == "approval"}
    early |= {step for step, receipt in verified.items() if not receipt.reused}
    done = {addresses[step] for step in early}
    # The attempt is in this run's name, so that policy does not look for another run's owner.
    attempt = ledger.command_name(run, "(earlier)", 0)
    for step in sorted(answered_by_ledger(events) & addresses.keys(), key=lambda step: (step not in verified, step)):
        if (address := addresses[step]) in done:
            continue
        done.add(address)
        if step in verified:
            found, written = received.get(step), mutations[step].args
            args, receipt = (found.args, found.receipt) if found else (written, verified[step].value)
            yield address, Started(attempt, args, canonical_digest(written), None, "", 0, 0)
            yield address, Applied((attempt,), receipt, "tool")
        else:
            # The other run's arguments are unknown. An erased receipt is a conflict whatever the arguments are.
            yield address, Started(attempt, {}, "", None, "", 0, 0)
            yield address, Applied((attempt,), None, "tool", erased=True)
