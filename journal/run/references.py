"""Collects the blobs and ledgers that a run refers to. The run's export and attestation both cover them. Pure."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from interlock.contracts import envelopes
from interlock.contracts import events as e
from interlock.journal import attestation, ledger
from interlock.journal.storage import Record

_REFERRING = frozenset(
    {e.Submitted, e.Parsed, e.Compiled, e.UpgradeRequested, e.Attested, *e.EffectCommand.__subclasses__()}
)


@dataclass(slots=True)
class References:
    """The digests of a run's blobs and the names of its ledger histories, in order of first use."""

    blobs: dict[str, None] = field(default_factory=dict)
    ledgers: dict[str, None] = field(default_factory=dict)

    def add(self, record: Record, events: Iterable[e.Event] = ()) -> None:
        for blob in envelopes.blobs_of(record.data):
            self.blobs[blob] = None
        for event in events:
            if type(event) not in _REFERRING:
                continue
            match event:
                case e.Submitted():
                    self.blobs |= dict.fromkeys([event.spec, *(text for text, _ in event.called.values())])
                case e.UpgradeRequested(revision=new):
                    self.blobs |= dict.fromkeys([new.spec, new.ir, *(text for text, _ in new.called.values())])
                case e.Parsed(document=blob) | e.Compiled(ir=blob):
                    self.blobs[blob] = None
                case e.EffectCommand():
                    self.ledgers[ledger.address_of(event.step, event.mutation).history] = None
                # Once the run is erased, only its attestation still lists the blobs and ledgers that the run used.
                case e.Attested() if claim := attestation.claim_in(event.attestation):
                    self.blobs |= dict.fromkeys(claim.blobs)
                    self.ledgers |= dict.fromkeys(claim.ledgers)
