"""How the time and memory of `migrate` and `archive` grow when a journal has ten times the runs.

Run it as `python -m ops.bench.migrate [--runs 1000]`. It needs a nats-server. A sixth of the runs are parked. Each
figure is that of the whole command, in a process of its own. It exits 1 if one takes more than twelve times as long, or
more than half as much memory again.
"""

import argparse
import asyncio
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from interlock.services.host.local import children
from interlock.services.host.nats import server
from ops.migration import fill, trial

MOST_TIME, MOST_MEMORY = 12.0, 1.5


def timed(folder: Path, *arguments: str) -> tuple[float, float]:
    """Returns a command's seconds, and its peak memory in MB."""
    started_at = time.monotonic()
    process = subprocess.Popen([*children.INTERLOCK, *arguments], cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"interlock {' '.join(arguments)} failed")
    return time.monotonic() - started_at, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def measure(folder: Path, runs: int) -> dict[str, tuple[float, float]]:
    trial.make_project(folder, "30d")
    filling = [sys.executable, fill.__file__, str(folder), str(runs - runs // 6), str(runs // 6)]
    subprocess.run(filling, stdout=subprocess.DEVNULL, check=True)
    nats, url = asyncio.run(server.start(server.find(), folder / "nats", 0))
    try:
        return {
            "SQLite to NATS": timed(folder, "migrate", "--to", url),
            "NATS to SQLite": timed(folder, "migrate", "--from", url, "--to", "back.db"),
            "archive on SQLite": timed(folder, "archive", "--from", "back.db", "--before", "0s", "--to", "archive"),
        }
    finally:
        asyncio.run(children.stop([nats], 15))


def main() -> int:
    parser = argparse.ArgumentParser("python -m ops.bench.migrate", description=__doc__)
    parser.add_argument("--runs", type=int, default=1000, help="the smaller size")
    runs, is_linear = parser.parse_args().runs, True
    os.environ.pop("INTERLOCK_JOURNAL", None)
    with TemporaryDirectory() as folder:
        small, large = (measure(Path(folder, str(size)), size) for size in (runs, 10 * runs))
    print(f"| Command | {runs:,} runs | {10 * runs:,} runs | Time | Memory |\n|---|---|---|---|---|")
    for name, (seconds, memory) in small.items():
        more_seconds, more_memory = large[name]
        print(
            f"| {name} | {seconds:.1f} s, {memory:.0f} MB | {more_seconds:.1f} s, {more_memory:.0f} MB "
            f"| {more_seconds / seconds:.1f}x | {more_memory / memory:.2f}x |"
        )
        is_linear &= more_seconds <= MOST_TIME * seconds and more_memory <= MOST_MEMORY * memory
    return 0 if is_linear else 1


if __name__ == "__main__":
    sys.exit(main())
