"""The export of a run: its records, ledgers, blobs and data key, and their encoding as JSON Lines."""

import base64
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec
from msgspec import Raw, Struct

from interlock.contracts import envelopes
from interlock.contracts.envelopes import Envelope, Malformed, NewerFormat
from interlock.contracts.errors import InterlockError
from interlock.contracts.events import Archived
from interlock.contracts.values import Json
from interlock.journal import encryption, sharing
from interlock.journal.run.references import References
from interlock.journal.storage import Record
from interlock.journal.store import Journal, OpenedRecord, require_genuine


class Line(Struct, omit_defaults=True):
    """One line of an export. `kind` is record, ledger, blob or key.

    A record's bytes appear unchanged in `envelope` if they are one line of JSON, and otherwise in `base64`.
    """

    kind: str
    sequence: int = 0
    subject: str = ""
    hash: str = ""
    envelope: Raw = Raw(b"")
    text: str | None = None
    base64: str | None = None


@dataclass
class Export:
    """A run's records, with everything needed to read and audit them offline."""

    records: list[Record] = field(default_factory=list)
    ledgers: dict[str, list[Record]] = field(default_factory=dict)
    blobs: dict[str, bytes] = field(default_factory=dict)
    keys: dict[str, bytes] = field(default_factory=dict)
    """The run's own data key by name, if the run has one. An audit does not need the key."""
    mislabelled: list[int] = field(default_factory=list)
    """The sequence number of each record whose line has a `hash` field that does not match the record's bytes."""

    @property
    def archived(self) -> Archived | None:
        """The note that the run has been archived, if it has. The export then has only the run's later records."""
        notes = self.messages([each for each in self.records if b'"archived"' in each.data], of_any_format=True)
        return next((each.event for each in reversed(list(notes)) if isinstance(each.event, Archived)), None)

    @property
    def sealed_run(self) -> str | None:
        """The run's id, if the run is encrypted and the export lacks its key."""
        with suppress(InterlockError):
            if self.records and not self.keys and (first := envelopes.decode(self.records[0].data)).key:
                return first.run
        return None

    def messages(self, records: list[Record] | None = None, *, of_any_format: bool = False) -> Iterator[OpenedRecord]:
        """Opens `records`, by default the run's own, and skips any that are malformed.

        A record in a newer format raises `NewerFormat`. With `of_any_format`, it is skipped too.
        """
        values: dict[tuple[str, str | None, str], Json] = {}
        for record in self.records if records is None else records:
            with suppress(Malformed, NewerFormat if of_any_format else Malformed):
                envelope = envelopes.decode(record.data)
                offloaded = self.blobs.get(envelope.blob, b"") if envelope.blob else None
                envelope = encryption.unpacked(envelope, offloaded, self.keys.get(envelope.key or ""))
                if envelope.shared:
                    envelope = self._with_shared(envelope, values)
                require_genuine(record, envelope)
                yield OpenedRecord(record, envelope)

    def _with_shared(self, envelope: Envelope, values: dict[tuple[str, str | None, str], Json]) -> Envelope:
        """Puts the envelope's shared values back. `values` holds the ones that earlier records have decoded."""
        run, name = envelope.run, envelope.key
        for each in envelope.shared:
            if (run, name, each.blob) not in values:
                blob = self.blobs.get(each.blob, b"")
                values[run, name, each.blob] = sharing.value_in(blob, run, self.keys.get(name or ""))
        return sharing.restored(envelope, [values[run, name, each.blob] for each in envelope.shared])

    def lines(self) -> Iterator[Line]:
        for record in self.records:
            yield _record_line("record", record)
        for records in self.ledgers.values():
            yield from (_record_line("ledger", record) for record in records)
        for blob, data in self.blobs.items():
            yield Line("blob", hash=blob, text=data.decode(errors="replace"))
        for name, key in self.keys.items():
            yield Line("key", subject=name, base64=base64.b64encode(key).decode())

    def add(self, line: Line) -> None:
        if line.kind == "blob":
            self.blobs[line.hash] = (line.text or "").encode()
            return
        data = bytes(line.envelope) if line.base64 is None else base64.b64decode(line.base64)
        if line.kind == "key":
            self.keys[line.subject] = data
            return
        record = Record(line.sequence, line.subject, data)
        if line.hash != record.hash:
            self.mislabelled.append(line.sequence)
        if line.kind == "ledger":
            self.ledgers.setdefault(line.subject.rpartition(".")[0], []).append(record)
        else:
            self.records.append(record)

    def encode(self) -> bytes:
        return b"".join(msgspec.json.encode(line) + b"\n" for line in self.lines())

    @staticmethod
    def decode(text: str) -> "Export":
        """Reads JSON Lines, or the one document that `journal --json` prints."""
        export = Export()
        for number, row in enumerate(text.split("\n"), 1):
            try:
                if row.strip():
                    whole = msgspec.json.decode(row, type=_Document).journal
                    for line in [msgspec.json.decode(row, type=Line)] if whole is None else whole:
                        export.add(line)
            except ValueError as error:
                raise InterlockError("invalid_input", f"line {number} is not part of a journal: {error}") from None
        return export


class _Document(Struct):
    journal: list[Line] | None = None


def _record_line(kind: str, record: Record) -> Line:
    line = Line(kind, record.sequence, record.subject, record.hash)
    if _is_one_json_line(record.data):
        line.envelope = Raw(record.data)
    else:
        line.base64 = base64.b64encode(record.data).decode()
    return line


def _is_one_json_line(data: bytes) -> bool:
    try:
        msgspec.json.decode(data)
    except (ValueError, RecursionError):
        return False
    return data == data.strip() and b"\n" not in data and b"\r" not in data


async def gather(journal: Journal, run: str) -> Export:
    """Reads a run and everything that it refers to from the journal."""
    export, references = Export(await journal.read_fresh(journal.history(run))), References()
    if archived := export.archived:
        export.records = [record for record in export.records if record.sequence > archived.through]
    for record in export.records:
        references.add(record)
    await _fetch_blobs(journal, export, references)
    with suppress(Malformed):
        name = envelopes.decode(export.records[0].data).key if export.records else None
        if name and (key := await journal.data_keys.get(name, cached=False)):
            export.keys[name] = key
    for message in export.messages():
        references.add(message.record, message.envelope.events)
    export.ledgers = await read_ledgers(journal, references, known={})
    await _fetch_blobs(journal, export, references)
    return export


async def read_ledgers(
    journal: Journal, references: References, known: dict[str, list[Record]]
) -> dict[str, list[Record]]:
    """Returns the ledgers that `references` names, and adds to `references` the blobs that those ledgers use.

    Only the ledgers that are not in `known` are read.
    """
    ledgers = {history: known.get(history) or await journal.read_fresh(history) for history in references.ledgers}
    for records in ledgers.values():
        for record in records:
            references.add(record)
    return ledgers


async def _fetch_blobs(journal: Journal, export: Export, references: References) -> None:
    """Adds the referenced blobs to the export. Their digests are left for the audit to check."""
    for blob in references.blobs:
        if blob not in export.blobs and (data := await journal.blobs.get_blob(blob)) is not None:
            export.blobs[blob] = data
