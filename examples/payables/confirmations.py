"""Passes the bank's confirmations to the runs that wait for them. Run it as `python confirmations.py`."""

import asyncio
import json
import os
from contextlib import suppress
from pathlib import Path

import httpx2

from interlock.services.client import Client, InterlockError


async def relay() -> None:
    url = os.environ.get("BANK_URL", "http://127.0.0.1:8743")
    async with (
        Client(Path(__file__).parent, principal="ap-bot") as client,
        httpx2.AsyncClient(timeout=None) as bank,
        bank.stream("GET", f"{url}/confirmations") as feed,
    ):
        print(f"following {url}", flush=True)
        async for line in feed.aiter_lines():
            paid = json.loads(line)
            try:
                # The feed starts from the beginning each time. With an id, a signal that is sent again counts once.
                await client.signal(paid["run"], "confirmed", about=paid["invoice"], id=paid["id"], detach=True)
            except InterlockError as error:
                if error.code not in ("conflict", "not_found"):
                    raise
                print(f"{paid['id']}: {error.message}", flush=True)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        asyncio.run(relay())
