"""The label index, which finds the runs that have a label without reading any other run.

A *term* is a keyed hash of a label's name and one of its values. The table `labels.<term>` has a row for each run with
that term. The table `labels` has each run's `Row`, which is what counts: a term's table only says where to look.

Labels are redacted before they come here, and an encrypted run's are stored under its data key. So a row that the
storage has not yet overwritten shows nothing of an erased run.
"""

import base64
import hmac
import logging
from collections.abc import Collection, Iterable
from itertools import islice

import msgspec
from msgspec import Struct

from interlock.contracts.errors import InterlockError
from interlock.contracts.run_filters import label_pairs
from interlock.contracts.values import Json
from interlock.journal import encryption
from interlock.journal.run.cache import RunCache
from interlock.journal.run.state import RunState
from interlock.journal.store import Journal
from interlock.services.gateway import labels
from interlock.services.gateway.disclosure import Disclosure

log = logging.getLogger("interlock")

TABLE = "labels"
# The row that names the data key with which terms are hashed. No run's id can start with `~`.
_HASH_KEY = "~key"
# A `Row` with twice this many terms still fits in one NATS message.
MAX_TERMS = 15_000
_WRITES_AT_ONCE = 500


class Row(Struct, frozen=True, omit_defaults=True):
    """What the index holds of one run."""

    terms: frozenset[str] = frozenset()
    """The terms whose tables list the run."""
    unsettled: frozenset[str] = frozenset()
    """The terms whose tables are being changed. They are noted first, so that a crash leaves no row unaccounted for."""
    shown: str = "{}"
    """The JSON of the labels as lists show them, encrypted if there is a `key`."""
    key: str | None = None


_DECODER = msgspec.json.Decoder(Row)


def table_of(term: str) -> str:
    return f"{TABLE}.{term}"


async def row_of(journal: Journal, run: str) -> Row:
    data = await journal.tables.get(TABLE, run)
    return _DECODER.decode(data) if data else Row()


async def shown(journal: Journal, run: str, row: Row) -> dict[str, Json]:
    """Returns the labels in a run's row, or none if the run's data key has been destroyed."""
    data: bytes | None = row.shown.encode()
    if row.key:
        key = await journal.data_keys.get(row.key)
        data = key and encryption.decrypt(key, row.shown.encode(), _context(run))
    return msgspec.json.decode(data or b"{}", type=dict[str, Json])


async def remove(journal: Journal, run: str) -> None:
    """Removes a run from the index."""
    await _replace(journal, run, Row())


def _context(run: str) -> str:
    return f"{run}/labels"


async def _replace(journal: Journal, run: str, new: Row, doubted: Collection[str] = ()) -> frozenset[str]:
    """Makes the index hold `new`, and returns the terms whose tables it wrote.

    Only the differences are written, and the terms in `doubted`, whatever the stored row says of them.
    """
    old = await row_of(journal, run)
    changed = (old.terms ^ new.terms).union(old.unsettled, doubted)
    if changed:
        noted = Row(old.terms - changed, changed, old.shown, old.key)
        await journal.tables.put(TABLE, run, msgspec.json.encode(noted))
        terms = iter(changed)
        while some := {table_of(term): b"1" if term in new.terms else None for term in islice(terms, _WRITES_AT_ONCE)}:
            await journal.tables.put_rows(run, some)
    if changed or new != old:
        await journal.tables.put_rows(run, {TABLE: None if new == Row() else msgspec.json.encode(new)})
    return changed


class LabelIndex:
    """Turns labels into terms, and keeps the index up to date with runs."""

    def __init__(self, journal: Journal, runs: RunCache, disclosure: Disclosure) -> None:
        self._journal = journal
        self._runs = runs
        self._disclosure = disclosure
        self._hash_key: bytes | None = None

    async def terms(self, pairs: Iterable[tuple[str, str]]) -> list[str]:
        """Returns the term of each (name, text), in order and without repeats."""
        key = self._hash_key = self._hash_key or await self._load_hash_key()
        hashes = (hmac.digest(key, msgspec.json.encode(pair), "sha256")[:8] for pair in pairs)
        return list(dict.fromkeys(base64.urlsafe_b64encode(each).decode().rstrip("=") for each in hashes))

    async def _load_hash_key(self) -> bytes:
        tables, keys = self._journal.tables, self._journal.data_keys
        name = await tables.get(TABLE, _HASH_KEY) or await tables.put_if_absent(
            TABLE, _HASH_KEY, (await keys.create()).encode()
        )
        if (key := await keys.get(name.decode())) is None:
            raise InterlockError(
                "damaged_journal", "the label index's key is gone; restore all streams from one backup"
            )
        return key

    async def update(self, state: RunState, *, rewrite: bool = False) -> None:
        """Indexes a run's labels. It does no I/O for a run that has none. The caller must hold the run's lock.

        Another gateway may be indexing a later state of the run. So after writing, this reads the run again, and
        repeats if its labels have changed. With `rewrite`, every term is written even if the index seems to have it.
        """
        doubted: frozenset[str] = frozenset()
        while doubted or labels.has_labels(state) or state.inbox.erased:
            indexed, row = _labels_now(state), await self._row(state)
            if not (written := await _replace(self._journal, state.run, row, row.terms if rewrite else doubted)):
                return
            state = (await self._runs.load(state.run)).state
            if _labels_now(state) == indexed:
                return
            doubted, rewrite = written, False

    async def _row(self, state: RunState) -> Row:
        key = await self._journal.data_keys.get(state.inbox.key) if state.inbox.key else None
        if not labels.has_labels(state) or (state.inbox.key and key is None):
            return Row()
        public = labels.public(state, await self._disclosure.redaction(state))
        terms = await self.terms(pair for pair in label_pairs(public) if labels.is_searchable(pair[1]))
        if len(terms) > MAX_TERMS and state.ended:
            log.warning("some label values are not indexed", extra={"run": state.run, "limit": MAX_TERMS})
        data = msgspec.json.encode(labels.abridged(public))
        if key:
            data = encryption.encrypt_repeatably(key, data, _context(state.run))
        return Row(frozenset(terms[:MAX_TERMS]), shown=data.decode(), key=state.inbox.key)


def _labels_now(state: RunState) -> bytes:
    """Returns a value that changes when the run's labels do. The state itself is changed in place by a later read."""
    return b"" if state.inbox.erased else msgspec.json.encode(state.labels)
