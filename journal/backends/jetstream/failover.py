"""Moves a connection to another server of its cluster when its requests keep going unanswered.

A server that is cut off from the others keeps its clients and answers their pings, so nats-py would never leave it.
"""

import logging
import time

from nats.aio.client import Client


class Failover:
    """Watches one connection's requests. Tell it how each one ends."""

    def __init__(self, client: Client, patience_s: float) -> None:
        self._client, self._patience_s = client, patience_s
        self._silent_since: float | None = None
        self._reconnects_before_move: int | None = None

    @property
    def is_moving(self) -> bool:
        """Whether the connection is down only because it is being moved."""
        return self._client.stats["reconnects"] == self._reconnects_before_move

    def answered(self) -> None:
        self._silent_since = None

    async def unanswered(self) -> None:
        """Reconnects if nothing has been answered for too long."""
        if len(self._client.servers) < 2 or not self._client.is_connected:
            return
        now = time.monotonic()
        self._silent_since = self._silent_since or now
        if now - self._silent_since >= self._patience_s:
            self._silent_since, self._reconnects_before_move = now, self._client.stats["reconnects"]
            logging.getLogger("interlock").warning("this NATS server gets no answers, so the next one is tried")
            await self._client.force_reconnect()
