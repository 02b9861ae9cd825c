"""`doctor`'s check of the room that a NATS server has left."""

import secrets

from interlock.contracts.errors import Unavailable
from interlock.contracts.views import Diagnosis
from interlock.journal.backends.jetstream import tables
from interlock.journal.backends.jetstream.api import SILENT_STORE, Api, Refused
from interlock.journal.backends.jetstream.usage import ACCOUNT, SERVER, Usage

_NEARLY_FULL, _FULL = 0.8, 0.99
# A worker that serves no queue. Every service's login may announce one.
_PROBE = b"[]".ljust(16 * 1024)
_LIMITS = {ACCOUNT: "the account's max_file", SERVER: "the server's max_file_store"}
_FIX = "raise that limit, or free space with `interlock archive`; waiting runs then go on by themselves"


async def room(api: Api, usages: list[Usage]) -> Diagnosis:
    """Checks that the store takes writes, and how near it is to a limit."""
    fullest = max(usages, key=lambda each: each.share)
    limit = _LIMITS.get(fullest.store, f"the max_bytes of {fullest.store}")
    measured = f"{fullest.used:,} of the {fullest.limit or 0:,} bytes that {limit} allows are used"
    if fullest.share >= _FULL:
        return Diagnosis("storage", "error", f"the store is full: {measured}", _FIX)
    try:
        # A server's own limit shows only in a refusal, and it refuses only once a write has taken it over that limit.
        for _ in range(2):
            await api.publish(tables.subject("workers", secrets.token_hex(8)), _PROBE, tables.expiry(1))
    except Refused as refusal:
        if refusal.full:
            return Diagnosis("storage", "error", f"the store is full: {refusal.full}", _FIX)
        return Diagnosis("storage", "error", refusal.message, "see the server's log")
    except Unavailable:
        return Diagnosis(
            "storage", "error", SILENT_STORE, "see the server's log. If its disk is full, make room and restart it"
        )
    if fullest.share >= _NEARLY_FULL:
        return Diagnosis("storage", "warning", f"the store is nearly full: {measured}", _FIX)
    held = next(each.used for each in usages if each.store == ACCOUNT)
    return Diagnosis("storage", "ok", measured if fullest.limit else f"it takes writes, and holds {held:,} bytes")
