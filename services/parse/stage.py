"""The parse stage reads a submitted spec's YAML or JSON."""

import asyncio

from interlock.contracts import documents
from interlock.contracts.errors import Diagnostic, InterlockError
from interlock.contracts.events import Event, Parsed, Rejected, Submitted
from interlock.contracts.positions import Document
from interlock.journal.lru import LruCache
from interlock.journal.stage import Outcome
from interlock.journal.store import Journal, OpenedRecord

MAX_SPEC_BYTES = 5 * 1024 * 1024


def parse(text: str) -> Document:
    """Parses a spec's text. Raises `invalid_spec`, with diagnostics."""
    if len(text.encode(errors="replace")) > MAX_SPEC_BYTES:
        message = f"the spec is larger than {MAX_SPEC_BYTES // 2**20} MB"
        hint = "pass data as inputs, or split the workflow"
        raise InterlockError.from_diagnostics([Diagnostic(code="invalid_spec", message=message, hint=hint)])
    return documents.load(text, "invalid_spec")


class Parse:
    """Handles a `Submitted` event, and answers with `Parsed` or `Rejected`. Results are cached by spec."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._parsed: LruCache[str, Event] = LruCache(256)

    async def __call__(self, message: OpenedRecord, timer: bool) -> Outcome:
        assert isinstance(message.event, Submitted)
        return Outcome([await self._parsed.get_or_create(message.event.spec, self._parse)])

    async def _parse(self, spec: str) -> Event:
        text = (await self._journal.get_blob(spec)).decode()
        try:
            document = await asyncio.to_thread(parse, text)
        except InterlockError as error:
            return Rejected(error.failure("parse"), error.diagnostics)
        return Parsed(await self._journal.put_blob(document.encode()))
