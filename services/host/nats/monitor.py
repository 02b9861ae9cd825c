"""Reads what only a nats-server's monitoring port shows: its fsync setting, and the size of its store."""

import httpx2
import msgspec
from msgspec import Struct

from interlock.journal.backends.jetstream.usage import SERVER, Usage


class _Config(Struct):
    max_storage: int = 0
    sync_always: bool = False


class JetStreamReport(Struct):
    """Part of the answer to `/jsz`."""

    config: _Config
    storage: int = 0

    @property
    def usage(self) -> Usage:
        return Usage(SERVER, self.storage, self.config.max_storage if self.config.max_storage > 0 else None)


async def report(address: str) -> JetStreamReport | None:
    """Returns the server's report, or None if the address is not a NATS monitoring port that answers."""
    address = address if "://" in address else f"http://{address}"
    try:
        async with httpx2.AsyncClient(trust_env=False, timeout=5) as http:
            return msgspec.json.decode((await http.get(f"{address.rstrip('/')}/jsz")).content, type=JetStreamReport)
    except (httpx2.HTTPError, httpx2.InvalidURL, msgspec.MsgspecError):
        return None
