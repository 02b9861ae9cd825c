"""Measures how much of its space a JetStream journal has used."""

from typing import NamedTuple

from interlock.journal.backends.jetstream import limits, names
from interlock.journal.backends.jetstream.api import Api
from interlock.journal.backends.jetstream.timer_room import USABLE_SHARE

ACCOUNT, SERVER = "account", "server"


class Usage(NamedTuple):
    """The bytes that a stream, an account, a server or a file holds, and the most that it may hold."""

    store: str
    used: int
    limit: int | None

    @property
    def share(self) -> float:
        return self.used / self.limit if self.limit else 0.0


async def measure(api: Api, shards: int) -> list[Usage]:
    """Returns the usage of each stream, and lastly that of the account."""
    found, replicas = [], 1
    for stream in names.all_streams(shards):
        info = await api.call(f"STREAM.INFO.{stream}")
        size, replicas = info["config"]["max_bytes"], info["config"]["num_replicas"]
        size = int(size * USABLE_SHARE) if stream == names.TIMERS else size
        found.append(Usage(stream, info["state"]["bytes"], size if size > 0 else None))
    account = await api.call("INFO")
    tier = limits.tier(account, replicas)
    # Usage counts every replica. A tier's limit is for one of them.
    size = tier["limits"]["max_storage"] * (replicas if account.get("tiers") else 1)
    return [*found, Usage(ACCOUNT, tier["storage"], size if size > 0 else None)]
