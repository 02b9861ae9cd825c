"""Measures one engine on a new store, in its own process, and prints the figures as JSON."""

import asyncio
import json
import sys
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from ops.bench.speed.workload import Figures, measure


async def trial(module: str, variant: str, seconds: float) -> Figures:
    with TemporaryDirectory(prefix="bench-") as folder:
        async with import_module(f"ops.bench.speed.{module}").engine(variant, Path(folder)) as run:
            return await measure(run, seconds)


if __name__ == "__main__":
    # Every engine gets the event loop that Interlock's commands use.
    import uvloop

    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as loop:
        print(json.dumps(loop.run(trial(sys.argv[1], sys.argv[2], float(sys.argv[3])))))
