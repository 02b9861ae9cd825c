"""The audit, which checks an exported run against its attestation. It needs only the public key."""

from collections.abc import Iterator, Sequence

from interlock.contracts.errors import InterlockError
from interlock.contracts.events import Attested, Submitted
from interlock.contracts.values import digest
from interlock.contracts.views import AuditReport
from interlock.journal import attestation
from interlock.journal.attestation import Link
from interlock.journal.export import Export
from interlock.journal.ledger import History
from interlock.journal.storage import Record


def audit(export: Export, pems: Sequence[str]) -> AuditReport:
    """Checks the attestation's signature, then compares the run's records, ledgers and blobs with the signed hashes."""
    keys = [key for pem in pems for key in attestation.read_public_keys(pem)]
    opened = list(export.messages(of_any_format=True))
    attested = [(each.record, each.event) for each in opened if isinstance(each.event, Attested)]
    if not attested:
        if archived := export.archived:
            raise InterlockError("not_found", f"the run has been {archived.words}; audit that file")
        list(export.messages())  # Raises `NewerFormat` if a record was skipped for being too new to read.
        return AuditReport(ok=False, problems=("there is no attestation: the run has not ended, or it was removed",))
    attesting_record, event = attested[-1]
    verified = attestation.verify(event.attestation, keys)
    if verified is None:
        return AuditReport(ok=False, problems=("the attestation was changed, or was not signed with this key",))
    # Use the attestation that covers the most records. A delayed worker may have stored an older one last.
    for record, earlier in attested[:-1]:
        other = attestation.verify(earlier.attestation, keys)
        if other and len(other[0].records) > len(verified[0].records):
            attesting_record, verified = record, other
    claim, key_id = verified
    problems = [*_differences("record", claim.records, export.records)]
    for history, expected in claim.ledgers.items():
        records = export.ledgers.get(history, [])
        problems += _differences(f"ledger {history[-64:-52]}, record", expected, records)
        problems += _contradictions(export, records)
    for blob in claim.blobs:
        if blob not in export.blobs or digest(export.blobs[blob]) != blob:
            problems.append(f"the stored value {blob} was {'changed' if blob in export.blobs else 'removed'}")
    if not problems and export.mislabelled:
        problems.append(f"the hash shown beside sequence {export.mislabelled[0]} was changed")
    if not problems and export.keys and not any(isinstance(each.event, Submitted) for each in opened):
        problems.append("the data key in the file was changed: it does not open the records")
    return AuditReport(
        ok=not problems,
        run=claim.run,
        status=claim.status,
        key_id=key_id,
        records=len(claim.records),
        ledger_records=sum(len(expected) for expected in claim.ledgers.values()),
        unattested=sum(record is not attesting_record for record in export.records[len(claim.records) :]),
        problems=tuple(problems),
    )


def _differences(noun: str, expected: Sequence[Link], records: Sequence[Record]) -> Iterator[str]:
    """Describes the first record that differs from the attestation, numbering the records from 1.

    Records that were added after the attested ones are ignored.
    """
    found = attestation.links(records)
    for index, link in enumerate(expected):
        here = found[index] if index < len(found) else None
        if here == link:
            continue
        if link in found[index:]:
            verb = "reordered" if here in expected[index:] else "added"
        else:
            verb = "changed" if here and (here[0] == link[0] or here[1] == link[1]) else "removed"
        yield f"{noun} {index + 1} (sequence {here[0] if here and verb == 'added' else link[0]}) was {verb}"
        return


def _contradictions(export: Export, records: list[Record]) -> Iterator[str]:
    """Describes each attempt in a ledger that returned a receipt after it was recorded as not applied."""
    history = History()
    for entry in export.messages(records, of_any_format=True):
        history.add(entry.event)
    for attempt in history.contradicted:
        yield f"{attempt} gave a receipt after it was recorded as not applied: check the provider for a repeat"
