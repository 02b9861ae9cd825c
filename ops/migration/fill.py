"""Fills a project's journal with runs: `python fill.py FOLDER ENDED PARKED`. It works with every release."""

import asyncio
import sys
from pathlib import Path

from interlock import contracts
from interlock.services.client import Client

PAUSES = ("task", "signal", "timer")


def cases(ended: int, parked: int) -> dict[str, str]:
    """Returns each invoice with what it waits for. Those with timers come last, so that none is due meanwhile."""
    pauses = ["none"] * ended + sorted(PAUSES[number % len(PAUSES)] for number in range(parked))
    return {f"inv-{number}": pause for number, pause in enumerate(pauses)}


async def fill(folder: Path, ended: int, parked: int) -> None:
    spec, remaining = (folder / "invoice.yaml").read_text(), iter(cases(ended, parked).items())

    async def submit(client: Client) -> None:
        for invoice, pause in remaining:
            run = await client.run(spec, {"invoice": invoice, "pause": pause}, id=invoice, detach=pause == "timer")
            # A run that waits for less than a minute is shown as running, and as waiting for a date.
            while (
                pause == "timer" and run.status == "running" and not any(each[0].isdigit() for each in run.waiting_for)
            ):
                await asyncio.sleep(0.02)
                run = await client.show(invoice)
            if run.status not in (("succeeded",) if pause == "none" else ("running", "waiting")):
                raise RuntimeError(f"{invoice} is {run.status}: {run.error}")

    async with Client(folder, principal="clerk") as client:
        await asyncio.gather(*(submit(client) for _ in range(16)))
        (folder / "public.pem").write_text(await client.key())


if __name__ == "__main__":
    asyncio.run(fill(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])))
    print(Path(contracts.__file__).resolve().parents[1])
